// What is known of the step in focus, or of the run as a whole.

import { post } from "../api.js";
import { h } from "../dom.js";
import { cause, cores, duration, pageOf, runRoute, size, took, when } from "../format.js";
import { stateBadge } from "../pages/runs.js";
import { shown } from "../values.js";
import { action, badge, card, dim, link, notice, pager, table, textBox } from "../widgets.js";

/** @import {Content} from "../dom.js" */
/** @import {Attempt, Link, Me, Run, Value} from "../types.js" */
/** @typedef {{name: string, image: string | null, args: string[]}} Service */
/**
 * @typedef {object} Task
 * @property {{argv: string[]} | {args: string[]} | {text: string} | null} command
 * @property {string | null} image
 * @property {Value | null} input
 * @property {string[]} files
 * @property {Record<string, string>} env
 * @property {string[]} secrets
 * @property {{memory_bytes: number | null, cpu_millis: number | null}} resources
 * @property {Service[]} services
 */

/** As a shell would need them, so that it is clear where each ends. @param {string[]} words */
const quoted = (words) =>
  words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");

/** @param {Run} run @param {Link} to */
function attemptList({ attempts, now }, to) {
  if (attempts.total === 0) return null;
  /** @type {Record<string, (attempt: Attempt) => Content>} */
  const columns = {
    Attempt: ({ number }) => link(to({ attempt: number }), `Attempt ${number}`),
    Worker: ({ worker }) => worker,
    Took: ({ started, ended }) => duration((ended || now) - started),
    CPU: ({ cpu_ms }) => cpu_ms !== null && duration(cpu_ms),
    Memory: ({ peak_memory }) => peak_memory !== null && size(peak_memory),
    Error: ({ error }) => cause(error),
  };
  return [
    table("Attempts", columns, attempts.items, ({ number }) => number),
    pager(attempts, "", (page) => to({ attempts: page })),
  ];
}

/** @param {Run} run */
function runAgain({ summary: { id, ended }, focus: { path, status }, traits }) {
  // A sub-agent has no traits, and is no node.
  if (!ended || traits.length === 0 || status === "pending") return null;
  const question = `Run ${path} again, with all that follows it?`;
  const work = async () => confirm(question) && post(`${runRoute(id)}/resume`, { from: [path] });
  return h("span", { class: "push" }, action("Run again from here", work));
}

/** @param {Me} me @param {Run} run @param {Link} to */
export function stepCard(me, run, to) {
  const { focus, summary, traits, inputs, warnings } = run;
  const isTheRun = focus.path === "";
  const span = isTheRun ? summary : focus;
  const { actor, comment } = focus.approval ?? {};
  return h(
    "section",
    { class: "card", "aria-label": "Details" },
    h(
      "div",
      { class: "row" },
      h("h2", {}, focus.path || "The run"),
      isTheRun ? stateBadge(summary) : badge(focus.status),
      dim(traits.join(", ")),
      me.submits && runAgain(run),
    ),
    span.started > 0 && h("p", { class: "dim" }, `${when(span.started)} · took ${took(span)}`),
    focus.cached && h("p", { class: "dim" }, "Its result came from the cache."),
    notice("waiting", focus.reason),
    notice("failed", cause(focus.error)),
    isTheRun && notice("waiting", warnings.join("\n")),
    actor && h("p", { class: "said" }, `Decided by ${actor}${comment ? `: ${comment}` : "."}`),
    focus.child && h("p", {}, "It calls the run ", link(pageOf("runs", focus.child), focus.child), "."),
    attemptList(run, to),
    shown("Inputs", inputs),
    shown("Output", focus.output),
  );
}

/** @param {NonNullable<Task["command"]>} command */
function commandBox(command) {
  if ("args" in command)
    return titled("Arguments for the image's entrypoint", quoted(command.args) || "(the image's own)");
  return titled("Command", "argv" in command ? quoted(command.argv) : command.text);
}

/** @param {string} title @param {string} text */
const titled = (title, text) => text !== "" && [h("h3", {}, title), textBox(title, text)];

/** @param {import("../updates.js").Background<Task>} loaded @param {Run} run */
export function taskCard({ value: task, refusal }, { attempts }) {
  if (!task) return card("Task", h("p", { class: "dim" }, refusal || "Loading…"));
  const { command, image, input, files, env, secrets, resources, services } = task;
  const facts = {
    Image: image,
    Memory: resources.memory_bytes && size(resources.memory_bytes),
    Cores: resources.cpu_millis && cores(resources.cpu_millis),
    Secrets: secrets.join(", "),
  };
  const known = Object.entries(facts).filter(([, fact]) => fact);
  const variables = Object.entries(env).map(([name, value]) => `${name}=${quoted([value])}`);
  /** @type {Record<string, (service: Service) => Content>} */
  const columns = { Service: ({ name }) => name, Image: (own) => own.image, Arguments: ({ args }) => quoted(args) };
  return card(
    "Task",
    attempts.total > 1 && h("p", { class: "dim" }, "As it was given to the latest attempt."),
    known.length > 0 &&
      h(
        "dl",
        {},
        known.map(([name, fact]) => [h("dt", {}, name), h("dd", {}, fact)]),
      ),
    command && commandBox(command),
    shown("Input", input),
    titled("Files", files.map((path) => `/in/${path}`).join("\n")),
    titled("Variables", variables.join("\n")),
    table("Services", columns, services, ({ name }) => name),
  );
}
