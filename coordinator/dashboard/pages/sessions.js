// The list of agents' sessions.

import { get } from "../api.js";
import { h } from "../dom.js";
import { address, pageOf, when } from "../format.js";
import { badge, filters, heading, link, pager, table } from "../widgets.js";

/** @import {Page, Paged} from "../types.js" */
/** @typedef {{id: string, title: string, state: string, active: number}} Session */

const ROUTE = "#/sessions";
/** @type {Record<string, string>} */
const TONES = { pending_approval: "waiting", error: "failed" };

/** @type {Record<string, (session: Session) => import("../dom.js").Content>} */
const COLUMNS = {
  Conversation: ({ id, title }) => link(pageOf("runs", id, { path: "agent" }), title || id),
  State: ({ state }) => badge(TONES[state] ?? state, state.replaceAll("_", " ")),
  "Last active": ({ active }) => h("time", {}, when(active)),
};

/** @returns {Page} */
export const sessionsPage = () => async (query, signal) => {
  /** @type {Paged<Session>} */
  const list = await get("sessions", query, { signal });
  const search = h("input", { name: "text", value: query.text, "aria-label": "Search", placeholder: "Search" });
  const none = "This token has no such session. `droveway agent` starts one.";
  const view = () => [
    heading("Agents", filters(ROUTE, {}, search, query.text ?? "")),
    h(
      "div",
      { class: "card" },
      table("Sessions", COLUMNS, list.items, ({ id }) => id),
      pager(list, none, (page) => address(ROUTE, { ...query, page })),
    ),
  ];
  return { view };
};
