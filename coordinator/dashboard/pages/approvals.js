// All that waits for a decision.

import { get } from "../api.js";
import { decision } from "../decision.js";
import { h } from "../dom.js";
import { address, pageOf, when } from "../format.js";
import { heading, link, pager } from "../widgets.js";

/** @import {Me, Page, Paged, Step, Summary, Visit} from "../types.js" */
/** @typedef {{run: Summary, step: Step, is_of_an_agent: boolean}} Waiting */

/** @param {Me} me @param {Waiting} waiting */
function approvalCard(me, { run, step, is_of_an_agent }) {
  const title = h("h2", {}, link(pageOf("runs", run.id, { path: step.path }), `${run.name} › ${step.path}`));
  const facts = h("span", { class: "push dim" }, h("code", {}, run.id), ` · since ${when(step.changed)}`);
  return h(
    "article",
    { key: `${run.id} ${step.path}`, class: "card" },
    h("div", { class: "row" }, title, facts),
    decision(me, run, step, is_of_an_agent),
  );
}

/** @param {Visit} visit @returns {Page} */
export const approvalsPage =
  ({ me }) =>
  async (query, signal) => {
    /** @type {Paged<Waiting>} */
    const list = await get("approvals", query, { signal });
    const view = () => [
      heading("Approvals"),
      pager(list, "Nothing waits for a decision.", (page) => address("#/approvals", { page })),
      list.items.map((waiting) => approvalCard(me, waiting)),
    ];
    return { view };
  };
