// One run, with one of its nodes in focus.

import { download, get, post } from "./api.js";
import { decision } from "./approvals.js";
import { action, badge, h, notice, Section, table } from "./dom.js";
import { graph, timeline } from "./drawing.js";
import { runLink, took, when } from "./format.js";
import { labelLinks } from "./lists.js";
import { conversation, log } from "./streams.js";
import { shown } from "./values.js";

/** @import {Failure, Me, Page, Run, Visit} from "./types.js" */
/** @typedef {(changes: import("./format.js").Query) => string} Link */

/** @param {Failure | null} error */
const cause = (error) => (error ? `${error.code}: ${error.message}` : "");

/** @param {string} href @param {boolean} isCurrent @param {import("./dom.js").Content} label */
const tab = (href, isCurrent, label) => h("a", { class: "tab", href, "aria-current": isCurrent }, label);

/** @param {Me} me @param {Run} run */
function heading(me, { summary: { id, name, status, ended, labels } }) {
  const cancel = async () => confirm(`Cancel the run ${name}?`) && post(`runs/${id}/cancel`);
  const act = ended
    ? status !== "succeeded" && action("Resume", () => post(`runs/${id}/resume`))
    : action("Cancel run", cancel);
  return [
    h("h1", {}, name),
    badge(status),
    h("code", { class: "dim" }, id),
    labelLinks(labels),
    h("span", { class: "push" }, me.submits && act),
  ];
}

/** @param {Run} run @param {Link} link @param {URLSearchParams} query */
function level(run, link, query) {
  const { path, shapes, counts, more } = run.level;
  const [page, status] = [Number(query.get("page")), query.get("status")];
  const isGraph = shapes.length > 0 && query.get("view") !== "timeline";
  const crumbs = [...path.matchAll(/\[\d+\]|[^.[]+/g)].map((part) => [
    " › ",
    h("a", { href: link({ path: path.slice(0, part.index + part[0].length), status: "", page: 0 }) }, part[0]),
  ]);
  const views = [tab(link({ view: "" }), isGraph, "Graph"), tab(link({ view: "timeline" }), !isGraph, "Timeline")];
  const tallies = Object.entries(counts).map(([name, count]) =>
    tab(
      link({ status: name === status ? "" : name, page: 0 }),
      name === status,
      badge(name, `${count.toLocaleString()} ${name}`),
    ),
  );
  return [
    h(
      "div",
      { class: "row" },
      h("h2", {}, h("a", { href: link({ path: "", status: "", page: 0 }) }, "Run"), crumbs),
      h("span", { class: "row push" }, shapes.length > 0 ? views : tallies),
    ),
    (isGraph ? graph : timeline)(run, (to) => link({ path: to })),
    (page > 0 || more) &&
      h(
        "p",
        { class: "row" },
        page > 0 && h("a", { href: link({ page: page - 1 }) }, "Previous"),
        more && h("a", { href: link({ page: page + 1 }) }, "Next"),
      ),
  ];
}

/** @param {Run} run @param {Link} link */
function details({ focus, traits, attempts, now, inputs, artifacts, summary, warnings }, link) {
  const attemptRows = attempts.map((attempt) => [
    h("a", { href: link({ path: focus.path, attempt: attempt.number }) }, `Attempt ${attempt.number}`),
    attempt.worker,
    took(attempt, now),
    cause(attempt.error),
  ]);
  const saves = artifacts.map(({ folder, digest }) =>
    action(`${folder}.tar`, () => download(`blobs/${digest}`, `${folder}.tar`)),
  );
  const span = focus.path ? focus : summary;
  return [
    h(
      "div",
      { class: "row" },
      h("h2", {}, focus.path || "The run"),
      badge(focus.status),
      h("span", { class: "dim" }, traits.join(", ")),
    ),
    span.started > 0 && h("p", { class: "dim" }, `${when(span.started)} · ${took(span, now)}`),
    notice("waiting", focus.reason),
    notice("failed", cause(focus.error)),
    !focus.path && notice("waiting", warnings.join("\n")),
    Boolean(focus.approval?.actor) && h("p", {}, `Decided by ${focus.approval?.actor}.`),
    Boolean(focus.child) && h("p", {}, "It calls the run ", h("a", { href: runLink(focus.child) }, focus.child), "."),
    attempts.length > 0 && table(["Attempt", "Worker", "Took", "Error"], attemptRows, ""),
    shown("Inputs", inputs),
    shown("Output", focus.output),
    saves.length > 0 && [h("h3", {}, "Artifacts"), h("p", { class: "row" }, saves)],
  ];
}

/** @param {Visit} visit @returns {Page} */
export function runPage({ me, id, query, signal }) {
  const asked = Object.fromEntries(query);
  /** @type {Link} */
  const link = (changes) => runLink(id, { ...asked, attempt: "", ...changes });
  const [top, stuck] = [new Section("row"), new Section()];
  const [drawing, about, asking, stream] = [1, 2, 3, 4].map(() => new Section("card"));
  let streaming = new AbortController();
  const refresh = async () => {
    /** @type {Run} */
    const run = await get(`runs/${id}`, { path: asked.path, status: asked.status, page: asked.page });
    const { focus, summary, attention } = run;
    top.show(summary, () => heading(me, run));
    stuck.show(attention, () =>
      attention.map((step) =>
        h(
          "p",
          { class: `notice ${step.status}` },
          h("a", { href: link({ path: step.path, status: "", page: 0 }) }, step.path),
          `: ${step.reason || cause(step.error)}`,
        ),
      ),
    );
    drawing.show([run.level, summary.ended || run.now], () => level(run, link, query));
    about.show([focus, run.attempts, run.artifacts, focus.ended || Math.floor(run.now / 5000)], () =>
      details(run, link),
    );
    asking.show([focus.approval, focus.status], () => decision(me, id, focus));
    const isAgent = run.traits[0] === "agent" && focus.items === null && !asked.attempt;
    const attempt = Number(asked.attempt) || (run.attempts.at(-1)?.number ?? 0);
    stream.show(isAgent ? summary.ended > 0 : attempt, () => {
      streaming.abort();
      streaming = new AbortController();
      const until = AbortSignal.any([signal, streaming.signal]);
      return isAgent ? conversation(id, focus.path, until) : attempt > 0 && log(id, focus.path, attempt, until);
    });
  };
  const lower = h("div", { class: "columns" }, about.element, asking.element, stream.element);
  return { content: [top.element, stuck.element, drawing.element, lower], refresh, concerns: (run) => run === id };
}
