// An agent's conversation, and the ways to take part in it.

import { get, post } from "../api.js";
import { requestText } from "../decision.js";
import { h } from "../dom.js";
import { count, runRoute } from "../format.js";
import { redraw } from "../updates.js";
import { action, card, dim, field, form, link, notice, textBox } from "../widgets.js";

/** @import {Content} from "../dom.js" */
/** @import {Me, Run} from "../types.js" */
/** @typedef {{id: number, name: string, data: Record<string, any>}} AgentEvent */

const LINES_AT_ONCE = 200;
const SUMMARY_CHARS = 120;

/** @param {string} tone @param {string} summary @param {string} body */
const folded = (tone, summary, body) =>
  h("details", {}, h("summary", { class: `toned ${tone}` }, summary.slice(0, SUMMARY_CHARS)), textBox("Details", body));

/** @param {Content[]} content */
const remark = (...content) => h("p", { class: "dim" }, content);

/** @param {Record<string, any>} data */
const personSays = (data) => h("p", { class: "notice running person" }, data.text);

/** A plan has one verdict, and an approval one for each call. @param {Record<string, any>} data */
function decided(data) {
  /** @type {{approve: boolean, reason: string}[]} */
  const verdicts = data.items ?? [data];
  const approved = verdicts.filter(({ approve }) => approve).length;
  const outcome = approved === 0 ? "Rejected" : approved === verdicts.length ? "Approved" : "Approved in part";
  const reasons = [...new Set(verdicts.map(({ reason }) => reason).filter(Boolean))].join("; ");
  return remark(`${outcome} by ${data.actor}${reasons ? `: ${reasons}` : "."}`);
}

/** @param {any} request */
const asks = (request) => h("div", { class: "notice waiting" }, requestText(request));

const timedOut = () => remark("Nobody decided in time.");

/** The events that are shown. @type {Record<string, (data: Record<string, any>, toSubagent: (id: string) => string) => Content>} */
const LINES = {
  user_message: personSays,
  steer_injected: personSays,
  notify_injected: (data) => folded("pending", data.text, data.text),
  text_delta: (data) => h("p", { class: "said" }, data.text),
  thinking_delta: (data) => h("p", { class: "said dim" }, data.text),
  tool_call: (data) =>
    folded("running", `${data.name} ${JSON.stringify(data.arguments)}`, JSON.stringify(data.arguments, null, 2)),
  tool_result: (data) => folded(data.ok ? "pending" : "failed", data.content || "(no output)", data.content),
  check: (data) => folded(data.ok ? "succeeded" : "failed", `The final check: ${data.command}`, data.output),
  todo_update: (data) => folded("pending", "Its list of tasks", JSON.stringify(data.todos, null, 2)),
  subagent: (data, toSubagent) =>
    remark("The sub-agent ", link(toSubagent(data.spawn_id), data.spawn_id), `: ${data.phase}`),
  approval_request: asks,
  plan_request: asks,
  ask_user_request: asks,
  approval_decision: decided,
  plan_decision: decided,
  ask_user_decision: (data) =>
    personSays({ text: [...(data.answers ?? []), data.free_text].join(" ").trim() || "(no answer)" }),
  approval_timeout: timedOut,
  plan_timeout: timedOut,
  ask_user_timeout: timedOut,
  model_change: (data) => remark(`It goes on with the model ${data.model}.`),
  transport_retry: (data) => remark(`Trying again: ${data.message}`),
  interrupted: () => remark("It was stopped."),
  error: (data) => notice("failed", `${data.code}: ${data.message}`),
  session_end: (data) => remark(`The turn is over; ${data.total_tokens ?? 0} tokens in all.`),
};

export class Conversation {
  /** @type {AgentEvent[]} */
  #lines = [];
  /** The messages that the agent has yet to read, by their ids. @type {Map<string, string>} */
  #queue = new Map();
  #after = 0;
  #linesShown = LINES_AT_ONCE;

  /** @param {string} run @param {string} path @param {number} generation */
  constructor(run, path, generation) {
    this.generation = generation;
    this.route = `${runRoute(run)}/conversation`;
    this.path = path;
  }

  /** @param {AbortSignal} signal */
  async catchUp(signal) {
    for (let hasMore = true; hasMore; ) {
      /** @type {{events: AgentEvent[], has_more: boolean}} */
      const page = await get(this.route, { path: this.path, after: this.#after }, { signal });
      for (const event of page.events) if (event.id > this.#after) this.#take(event);
      hasMore = page.has_more;
    }
  }

  /** @param {AgentEvent} event */
  #take(event) {
    const { id, name, data } = event;
    this.#after = id;
    if (name === "steer_queued" || name === "steer_updated") this.#queue.set(data.id, data.text);
    if (name === "steer_removed" || name === "steer_injected") this.#queue.delete(data.id);
    if (name === "steer_reordered") {
      const known = /** @type {string[]} */ (data.ids).filter((queued) => this.#queue.has(queued));
      this.#queue = new Map(known.map((queued) => [queued, this.#queue.get(queued) ?? ""]));
    }
    const last = this.#lines.at(-1);
    if (name.endsWith("_delta") && last?.name === name) last.data.text += data.text;
    else if (Object.hasOwn(LINES, name)) this.#lines.push(event);
  }

  /** @param {boolean} mayChange */
  #queueView(mayChange) {
    const { route, path } = this;
    return [...this.#queue].map(([message, text]) => {
      const withdraw = action("Withdraw", () => post(`${route}/withdraw`, { path, message }));
      return h("div", { key: message }, notice("waiting", [dim("Queued: "), text, " ", mayChange && withdraw]));
    });
  }

  /** @param {Run} run */
  #composer({ focus }) {
    const { route, path } = this;
    /** @param {HTMLFormElement} form */
    const send = async (form) => {
      const box = /** @type {HTMLTextAreaElement} */ (form.querySelector("textarea"));
      const text = box.value;
      await post(`${route}/send`, { path, text });
      // The next message may have been begun meanwhile.
      box.value = box.value.replace(text, "");
    };
    const isWorking = focus.status === "running" || focus.status === "queued" || focus.approval !== null;
    const buttons = [
      action("Send", send, { primary: true }),
      isWorking && action("Stop", () => post(`${route}/stop`, { path, flush: false })),
      this.#queue.size > 0 && action("Deliver now", () => post(`${route}/stop`, { path, flush: true })),
    ];
    return form(
      "message",
      field("Message", h("textarea", { name: "text", rows: 2 })),
      h("p", { class: "row" }, buttons),
    );
  }

  /** @param {Me} me @param {Run} run @param {(path: string) => string} toStep */
  view(me, run, toStep) {
    const earlier = Math.max(0, this.#lines.length - this.#linesShown);
    const showMore = () => {
      this.#linesShown += LINES_AT_ONCE;
      redraw();
    };
    /** @param {string} id */
    const toSubagent = (id) => toStep(`${this.path}.${id}`);
    const lines = this.#lines
      .slice(earlier)
      .map(({ id, name, data }) => h("div", { key: id }, LINES[name](data, toSubagent)));
    // A message brings back a session that has failed. A sub-agent, which has no traits, takes none.
    const listens =
      run.traits.length > 0 && (run.summary.is_a_session || !(run.focus.ended || run.focus.status === "pending"));
    return card(
      "Conversation",
      h(
        "div",
        { class: "talk", tabindex: 0, role: "log", "aria-label": "Messages", "data-tail": true },
        earlier > 0 && h("button", { type: "button", onclick: showMore }, `Show more of the ${count(earlier)} before`),
        lines,
      ),
      this.#queueView(me.submits && listens),
      me.submits && listens && this.#composer(run),
    );
  }
}
