// The list of runs.

import { get } from "../api.js";
import { h } from "../dom.js";
import { address, count, pageOf, took, when } from "../format.js";
import { Background } from "../updates.js";
import { badge, cursorPager, dim, filters, heading, link, options, table } from "../widgets.js";

/** @import {Page, Summary, Visit} from "../types.js" */

const ROUTE = "#/runs";
const STATUSES = ["running", "succeeded", "failed", "cancelled"];

/** @param {Summary} run */
export const stateBadge = ({ status, state, stopping }) => badge(stopping ? "waiting" : status, state);

/** @param {Record<string, string>} labels */
export const labelLinks = (labels) =>
  Object.entries(labels)
    .map((pair) => pair.join("="))
    .map((label) => [h("a", { class: "badge", title: label, href: address(ROUTE, { label }) }, label), " "]);

/** @type {Record<string, (run: Summary) => import("../dom.js").Content>} */
const COLUMNS = {
  Name: (run) => link(pageOf("runs", run.id), run.name),
  Status: (run) => [stateBadge(run), " ", dim(run.reason)],
  Id: (run) => h("code", {}, run.id),
  Submitted: (run) => h("time", {}, when(run.started)),
  Took: (run) => h("time", {}, took(run)),
  Labels: (run) => labelLinks(run.labels),
};

/** @param {Record<string, string>} filter */
function filterForm({ name, label, status, workflow, schedule }) {
  const fields = [
    h("input", { name: "name", value: name, "aria-label": "Name or id", placeholder: "Name or id" }),
    h("input", { name: "label", value: label, "aria-label": "Label", placeholder: "label=value" }),
    h(
      "select",
      { name: "status", "aria-label": "Status" },
      h("option", { value: "" }, "any status"),
      options(STATUSES, status),
    ),
  ];
  return filters(ROUTE, { workflow, schedule }, fields, JSON.stringify([name, label, status]));
}

/** @param {Visit} visit @returns {Page} */
export function runsPage({ signal: leaving }) {
  /** @type {Background<{count: number, has_more: boolean}>} */
  const counted = new Background(leaving, "repeatedly");
  return async (query, signal) => {
    const { before, ...filter } = query;
    /** @type {{runs: Summary[], next: string}} */
    const { runs, next } = await get("runs", query, { signal });
    const isWhole = !before && !next;
    if (!isWhole) counted.want(address("", filter), (signal) => get("run-count", filter, { signal }));
    const total = () => {
      const known = isWhole ? { count: runs.length, has_more: false } : counted.value;
      if (!known) return "Counting…";
      if (known.count > 0) return `${known.has_more ? "Over " : ""}${count(known.count)} in all`;
      return Object.keys(filter).length > 0 ? "No run matches." : "No runs yet. `droveway submit FILE` starts one.";
    };
    const whose = filter.schedule
      ? ` of the schedule ${filter.schedule}`
      : filter.workflow
        ? ` of ${filter.workflow}`
        : "";
    const view = () => [
      heading(`Runs${whose}`, filterForm(filter)),
      h(
        "div",
        { class: "card" },
        table("Runs", COLUMNS, runs, (run) => run.id),
        cursorPager(
          total(),
          Boolean(before) && address(ROUTE, filter),
          next !== "" && address(ROUTE, { ...filter, before: next }),
        ),
      ),
    ];
    return { view, isLive: runs.some((run) => !run.ended && !run.reason) };
  };
}
