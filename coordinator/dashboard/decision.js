// What waits for a person: an approval, or an agent's request.

import { post } from "./api.js";
import { h } from "./dom.js";
import { runRoute } from "./format.js";
import { schemaForm } from "./schema-form.js";
import { shown } from "./values.js";
import { action, dim, field, form, textBox, textOf } from "./widgets.js";

/** @import {Approval, Me, Step, Summary} from "./types.js" */
/**
 * @typedef {object} Request
 * @property {string} approval_id
 * @property {{action: string, summary: string, diff?: string, note?: string}[]} [items]
 * @property {string} [plan]
 * @property {string} [question]
 * @property {{label: string, value?: string}[]} [options]
 * @property {boolean} [allow_multi]
 * @property {boolean} [allow_free_text]
 */

const NO_RIGHT = h("p", { class: "dim" }, "Deciding needs a token with the role approve.");

/** @param {Request} request */
export function requestText({ items, plan, question }) {
  if (question !== undefined) return h("p", { class: "said" }, question);
  if (plan !== undefined) return [h("p", {}, "It proposes this plan:"), textBox("Plan", plan)];
  const asked = (items ?? []).map(({ action, summary, diff, note }) => [
    h("p", { class: "said" }, h("strong", {}, action), " ", summary, " ", dim(note)),
    diff && textBox("Changes", diff),
  ]);
  return [h("p", {}, "It asks to:"), asked];
}

/** @param {Request} request */
function answerFields({ options, allow_multi, allow_free_text }) {
  const type = allow_multi ? "checkbox" : "radio";
  const choices = (Array.isArray(options) ? options : []).map(({ label, value }) =>
    h("label", { class: "row" }, h("input", { type, name: "answers", value: value ?? label }), String(label)),
  );
  return [choices, allow_free_text && field("Your answer", h("textarea", { name: "free_text", rows: 1 }))];
}

/** @param {string} id @param {string} path @param {Request} request */
function agentControls(id, path, request) {
  /** @param {boolean} approve @returns {(form: HTMLFormElement) => Promise<void>} */
  const answer = (approve) => (form) => {
    const given = { answers: new FormData(form).getAll("answers"), free_text: textOf(form, "free_text") };
    const common = { path, approval_id: request.approval_id, approve, reason: textOf(form, "comment") };
    return post(`${runRoute(id)}/conversation/answer`, { ...common, ...(approve ? given : {}) });
  };
  if (request.question === undefined) return verdicts(answer);
  const buttons = [action("Answer", answer(true), { primary: true }), action("Decline", answer(false))];
  return [answerFields(request), h("p", { class: "row" }, buttons)];
}

/** @param {(approve: boolean) => (form: HTMLFormElement) => Promise<void>} decide */
function verdicts(decide) {
  const buttons = [action("Approve", decide(true), { primary: true }), action("Reject", decide(false))];
  return [field("Comment", h("input", { name: "comment" })), h("p", { class: "row" }, buttons)];
}

/** @param {string} id @param {string} path @param {Approval} approval */
function approvalControls(id, path, { schema, digest }) {
  const value = schema === null ? null : schemaForm(schema, "Value");
  /** @param {boolean} approve @returns {(form: HTMLFormElement) => Promise<void>} */
  const decide = (approve) => async (form) => {
    const given = { comment: textOf(form, "comment"), value: approve ? value?.read(form) : undefined };
    await post(`${runRoute(id)}/decide`, { path, approve, digest, ...given });
  };
  return [value?.view, verdicts(decide)];
}

/**
 * A decision names what is on the screen, so it cannot apply to anything else.
 * @param {Me} me @param {Summary} run @param {Step} step @param {boolean} isOfAnAgent
 */
export function decision(me, run, { path, approval, status }, isOfAnAgent) {
  if (!approval || status !== "waiting") return null;
  const { payload, digest } = approval;
  const key = `${path} ${digest}`;
  if (!(isOfAnAgent && payload && "json" in payload)) {
    return form(key, shown("To approve", payload), me.approves ? approvalControls(run.id, path, approval) : NO_RIGHT);
  }
  const request = JSON.parse(payload.json);
  // Only its owner sees a session.
  const mayAnswer = me.approves || (me.submits && run.is_a_session);
  return form(key, requestText(request), mayAnswer ? agentControls(run.id, path, request) : NO_RIGHT);
}
