// One run, with one of its nodes in focus.

import { get, post, Refusal } from "../api.js";
import { decision } from "../decision.js";
import { h } from "../dom.js";
import { cause, pageOf, runRoute } from "../format.js";
import { labelLinks, stateBadge } from "../pages/runs.js";
import { Background } from "../updates.js";
import { action, card, heading, link, notice, pager, statusTabs, tab } from "../widgets.js";
import { Artifacts } from "./artifacts.js";
import { Conversation } from "./conversation.js";
import { Graph } from "./graph.js";
import { Log } from "./log.js";
import { stepCard, taskCard } from "./step.js";
import { timeline } from "./timeline.js";

/** @import {Link, Me, Page, Run, Summary, Visit} from "../types.js" */

/** The parts of the query that go when another step comes into focus. */
const OF_ONE_STEP = { attempt: "", attempts: 0, artifacts: 0, task: "" };

/** @param {Summary} run */
function runAction({ id, name, status, ended, stopping }) {
  /** @param {string} question @param {boolean} force */
  const cancel = (question, force) => async () => confirm(question) && post(`${runRoute(id)}/cancel`, { force });
  if (ended) return status !== "succeeded" && action("Resume", () => post(`${runRoute(id)}/resume`));
  if (stopping === null) return action("Cancel run", cancel(`Cancel the run ${name}?`, false));
  return stopping !== "forced" && action("Force stop", cancel(`Stop the nodes of \`finally\` in ${name} too?`, true));
}

/** @param {Me} me @param {Summary} run */
function top(me, run) {
  const { id, name, labels, batch, parent, version } = run;
  const origins = [
    h("code", { class: "dim" }, id),
    version > 0 && link(pageOf("workflows", name, { version }), `Version ${version}`),
    batch && link(pageOf("batches", batch), "Its batch"),
    parent && link(pageOf("runs", parent), "The run that called it"),
  ];
  return [
    heading(name, stateBadge(run), h("span", { class: "push" }, me.submits && runAction(run))),
    h("p", { class: "row" }, origins, labelLinks(labels)),
  ];
}

/** @param {Run} run @param {Record<string, string>} query @param {Link} to @param {(path: string) => string} toStep @param {Graph} graph */
function levelCard({ level, level_path: path, focus, now }, query, to, toStep, graph) {
  /** @param {string} holder */
  const up = (holder) => to({ path: holder, status: "", page: 0, ...OF_ONE_STEP });
  const crumbs = [...path.matchAll(/\[\d+\]|[^.[]+/g)].map((part) => [
    " › ",
    link(up(path.slice(0, part.index + part[0].length)), part[0]),
  ]);
  const title = h("h2", {}, link(up(""), "Run"), crumbs);
  /** @param {import("../dom.js").Content} choices @param {import("../dom.js").Content} body */
  const whole = (choices, body) =>
    h(
      "section",
      { key: path, class: "card", "aria-label": "Steps" },
      h("div", { class: "row" }, title, h("span", { class: "row tight push" }, choices)),
      body,
    );
  if ("list" in level) {
    const tabs = statusTabs(level.counts, query.status, (status) => to({ status, page: 0 }));
    const pages = pager(level.list, "No step has this status.", (page) => to({ page }));
    return whole(tabs, [timeline(level.list.items, focus.path, now, toStep), pages]);
  }
  const isTimeline = query.view === "timeline";
  const views = [tab(to({ view: "" }), !isTimeline, "Graph"), tab(to({ view: "timeline" }), isTimeline, "Timeline")];
  if (isTimeline) return whole([null, views], timeline(level.steps, focus.path, now, toStep));
  return whole([graph.controls(), views], graph.view(level, focus.path, toStep));
}

/** @param {Run} run @param {Link} to @param {(path: string) => string} toStep */
function attentionCard({ attention }, to, toStep) {
  if (attention.total === 0) return null;
  const notices = attention.items.map(({ path, status, reason, error }) =>
    h("div", { key: path }, notice(status, [link(toStep(path), path), `: ${reason || cause(error)}`])),
  );
  return card(
    "Failed or waiting",
    notices,
    pager(attention, "", (page) => to({ attention: page })),
  );
}

/** @param {Visit} visit @returns {Page} */
export function runPage({ me, id, signal: leaving }) {
  const graph = new Graph(id);
  const artifacts = new Artifacts();
  /** @type {Background<import("./step.js").Task>} */
  const task = new Background(leaving, "once");
  /** @type {Log | undefined} */
  let log;
  /** @type {Conversation | undefined} */
  let conversation;

  /** @param {Run} run @param {Record<string, string>} query @param {AbortSignal} signal */
  async function loadWhatItSays({ focus: { path }, conversation: generation, last_attempt }, query, signal) {
    const attempt = Number(query.attempt) || (generation === null ? last_attempt : null);
    if (log?.path !== path || log.attempt !== attempt) log = attempt ? new Log(id, path, attempt) : undefined;
    const isKept = conversation?.path === path && conversation.generation === generation;
    if (!isKept) conversation = generation === null ? undefined : new Conversation(id, path, generation);
    try {
      await Promise.all([log?.catchUp(signal), conversation?.catchUp(signal)]);
      return { log, conversation, trouble: "" };
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      return { log, conversation, trouble: `What this step has said cannot be read: ${error.message}` };
    }
  }

  return async (query, signal) => {
    const { attempt: _attempt, view: _view, task: _task, ...asked } = query;
    /** @type {Run} */
    const run = await get(runRoute(id), asked, { signal });
    const { focus, summary, level, level_path } = run;
    const hasATask = run.last_attempt !== null || focus.cached || (focus.status === "queued" && focus.path !== "");
    const showsItsTask = hasATask && me.submits;
    const isDeferred = run.is_large && !query.task;
    if (showsItsTask && !isDeferred) {
      task.want(`${focus.path} ${run.last_attempt}`, (signal) =>
        get(`${runRoute(id)}/task`, { path: focus.path }, { signal }),
      );
    }
    const [said] = await Promise.all([loadWhatItSays(run, query, signal), graph.load(level, level_path, signal)]);

    /** @type {Link} */
    const to = (changes) => pageOf("runs", id, { ...query, ...changes });
    /** A step of the same list keeps that list's page. @param {string} path */
    const toStep = (path) => {
      const isListed = "list" in level && level.list.items.some((step) => step.path === path && !step.has_items);
      return to({ path, ...OF_ONE_STEP, ...(isListed ? {} : { status: "", page: 0 }) });
    };
    const view = () => {
      const asking = decision(me, summary, focus, run.conversation !== null);
      const given = isDeferred ? card("Task", link(to({ task: 1 }), "Show what it was given")) : taskCard(task, run);
      const left = [asking && card("It waits for you", asking), stepCard(me, run, to), showsItsTask && given];
      const right = [
        notice("failed", said.trouble),
        said.log?.view(),
        said.conversation?.view(me, run, toStep),
        artifacts.view(run.artifacts, to),
      ];
      return [
        top(me, summary),
        levelCard(run, query, to, toStep, graph),
        h(
          "div",
          { class: "columns" },
          h("div", {}, h("div", { key: focus.path }, left)),
          h("div", {}, h("div", { key: focus.path }, right), attentionCard(run, to, toStep)),
        ),
      ];
    };
    return { view, isLive: !summary.ended };
  };
}
