// Schedules, with the results of their own runs.

import { get, newKey, post } from "../api.js";
import { h } from "../dom.js";
import { address, pageOf, when, whenIn } from "../format.js";
import { action, badge, dim, field, form, heading, link, notice, pager, textOf } from "../widgets.js";

/** @import {Me, Page, Paged, Summary, Visit} from "../types.js" */
/** @typedef {{name: string, cron: string, timezone: string, paused: boolean, next: number, error: string, recent: Summary[]}} Schedule */

/** @type {Record<string, string>} */
const MARKS = { succeeded: "✓", failed: "✗", running: "●", cancelled: "–" };

/** @param {Schedule} schedule */
function health({ recent }) {
  const ended = recent.filter((run) => run.ended);
  if (ended.length === 0) return null;
  const failed = ended.filter((run) => run.status === "failed").length;
  if (failed === 0) return badge(ended[0].status, `last run ${ended[0].status}`);
  return badge(ended[0].status === "failed" ? "failed" : "waiting", `${failed} of the last ${ended.length} failed`);
}

/** @param {Summary} run */
function mark({ id, status, state, started }) {
  const title = `${when(started)}: ${state}`;
  return h(
    "a",
    { key: id, class: `badge ${status}`, href: pageOf("runs", id), title, "aria-label": title },
    MARKS[status],
  );
}

/** @param {Schedule} schedule @param {string} key */
function controls({ name, paused, timezone }, key) {
  const runNow = async () => {
    const { id } = await post("schedule/run", { name, key: `${key} run ${name}` });
    location.hash = pageOf("runs", id);
  };
  /** @param {HTMLFormElement} filled */
  const backfill = async (filled) => {
    const period = { from: textOf(filled, "from").trim(), to: textOf(filled, "to").trim() };
    const { id } = await post("schedule/backfill", { name, ...period, key: `${key} backfill ${name}` });
    location.hash = pageOf("batches", id);
  };
  const period = form(
    "backfill",
    field("From", h("input", { name: "from", placeholder: "2026-03-01" })),
    field("To", h("input", { name: "to", placeholder: "2026-03-07T12:00" })),
    h(
      "p",
      { class: "dim" },
      `Dates or times in ${timezone}. Both ends count, and each time of the schedule gets a run.`,
    ),
    h("p", {}, action("Start backfill", backfill, { primary: true })),
  );
  const pause = action(paused ? "Unpause" : "Pause", () => post("schedule/pause", { name, undo: paused }));
  return [
    h("p", { class: "row" }, action("Run now", runNow), pause),
    h("details", {}, h("summary", {}, "Backfill"), period),
  ];
}

/** @param {Me} me @param {Schedule} schedule @param {string} key */
function scheduleCard(me, schedule, key) {
  const { name, cron, timezone, paused, next, error, recent } = schedule;
  const title = h("h2", {}, link(address("#/runs", { schedule: name }), name));
  const definition = h("span", { class: "push" }, link(pageOf("workflows", name), "Workflow"));
  return h(
    "article",
    { key: name, class: "card", "aria-label": name },
    h("div", { class: "row" }, title, paused && badge("waiting", "paused"), health(schedule), definition),
    h("p", {}, h("code", {}, cron), ` in ${timezone}`, next > 0 && ` · next on ${whenIn(next, timezone)}`),
    notice("failed", error && `Its run cannot start: ${error}`),
    h("p", { class: "row tight" }, dim(recent.length > 0 ? "Latest first:" : "It has had no run."), recent.map(mark)),
    me.submits && controls(schedule, key),
  );
}

/** @param {Visit} visit @returns {Page} */
export function schedulesPage({ me }) {
  const key = newKey();
  return async (query, signal) => {
    /** @type {Paged<Schedule>} */
    const list = await get("schedules", query, { signal });
    const none = "There is no schedule. `droveway schedule apply FILE` adds one.";
    const view = () => [
      heading("Schedules"),
      pager(list, none, (page) => address("#/schedules", { page })),
      h(
        "div",
        { class: "columns" },
        list.items.map((schedule) => scheduleCard(me, schedule, key)),
      ),
    ];
    return { view };
  };
}
