import { get, post } from "./api.js";
import { action, h, Section } from "./dom.js";
import { runLink, when } from "./format.js";
import { shown } from "./values.js";

/** @import {Me, Page, Step, Summary, Visit} from "./types.js" */

/** The decision names the digest of what is on the screen, so it cannot apply to anything else.
 * @param {Me} me @param {string} id @param {Step} step */
export function decision(me, id, { path, approval, status }) {
  if (!approval || status !== "waiting") return null;
  const comment = h("input", { "aria-label": "Comment", placeholder: "Comment" });
  const value = h("input", { "aria-label": "Value", placeholder: "Value, as JSON" });
  /** @param {boolean} approve */
  const decide = (approve) => () => {
    const given = { comment: comment.value, value: value.value || null };
    return post(`runs/${id}/decide`, { path, approve, digest: approval.digest, ...given });
  };
  const fields = approval.schema === null ? [comment] : [value, comment];
  return [
    shown("To approve", approval.payload),
    approval.schema !== null && shown("The value must fit", { json: approval.schema }),
    me.approves
      ? h("p", { class: "row" }, action("Approve", decide(true), "primary"), action("Reject", decide(false)), fields)
      : h("p", { class: "dim" }, "Deciding needs a token with the role approve."),
  ];
}

/** @param {Visit} visit @returns {Page} */
export function approvalsPage({ me }) {
  const [inbox, total] = [h("div"), new Section()];
  /** Cards stay as they are while they wait, and so does a comment that is half written. @type {Map<string, Element>} */
  const cards = new Map();
  const refresh = async () => {
    /** @type {{waiting: {run: Summary, step: Step}[], more: boolean}} */
    const { waiting, more } = await get("approvals");
    const current = new Map(waiting.map((one) => [`${one.run.id} ${one.step.path} ${one.step.approval?.digest}`, one]));
    for (const [key, card] of cards) if (!current.has(key) && cards.delete(key)) card.remove();
    for (const [key, { run, step }] of current) {
      if (cards.has(key)) continue;
      const title = h("h2", {}, h("a", { href: runLink(run.id, { path: step.path }) }, `${run.name} › ${step.path}`));
      const since = h("span", { class: "push dim" }, `since ${when(step.started)}`);
      const card = h(
        "article",
        { class: "card" },
        h("div", { class: "row" }, title, since),
        decision(me, run.id, step),
      );
      cards.set(key, inbox.appendChild(card));
    }
    const text =
      cards.size === 0 ? "Nothing waits for a decision." : more ? "These are the oldest; more are waiting." : "";
    total.show(text, () => h("p", { class: "dim" }, text));
  };
  return { content: [h("h1", {}, "Approvals"), total.element, inbox], refresh };
}
