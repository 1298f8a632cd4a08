// The pages that are one table: runs, agents' sessions and schedules.

import { get } from "./api.js";
import { badge, h, Section, table } from "./dom.js";
import { address, runLink, took, when } from "./format.js";

/** @import {Page, Summary, Visit} from "./types.js" */

/** @param {string} route @param {(HTMLInputElement | HTMLSelectElement)[]} fields @param {URLSearchParams} query */
function filters(route, fields, query) {
  for (const field of fields) field.value = query.get(field.name) ?? "";
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = address(route, Object.fromEntries(fields.map(({ name, value }) => [name, value.trim()])));
  };
  return h("form", { class: "row push", onsubmit }, fields, h("button", {}, "Filter"));
}

/** @param {Record<string, string>} labels */
export const labelLinks = (labels) =>
  Object.entries(labels).map((pair) => [
    h(
      "a",
      { class: "badge", title: pair.join("="), href: address("#/runs", { label: pair.join("=") }) },
      pair.join("="),
    ),
    " ",
  ]);

/** @param {Visit} visit @returns {Page} */
export function runsPage({ query }) {
  const [list, asked] = [new Section("card"), Object.fromEntries(query)];
  const statuses = ["running", "succeeded", "failed", "cancelled"].map((status) => h("option", {}, status));
  const fields = [
    h("input", { name: "name", "aria-label": "Name or id", placeholder: "Name or id" }),
    h("input", { name: "label", "aria-label": "Label", placeholder: "label=value" }),
    h("select", { name: "status", "aria-label": "Status" }, h("option", { value: "" }, "any status"), statuses),
  ];
  const refresh = async () => {
    /** @type {{now: number, runs: (Summary & {reason: string})[], next: string}} */
    const { now, runs, next } = await get("runs", asked);
    const rows = runs.map((run) => [
      h("a", { href: runLink(run.id) }, run.name),
      [badge(run.status), " ", h("span", { class: "dim" }, run.reason)],
      h("code", {}, run.id),
      when(run.started),
      took(run, now),
      labelLinks(run.labels),
    ]);
    const none = query.size > 0 ? "No run matches." : "No runs yet. `droveway submit FILE` starts one.";
    list.show([runs, runs.some((run) => !run.ended) && now], () => [
      table(["Name", "Status", "Id", "Submitted", "Took", "Labels"], rows, none),
      next !== "" && h("p", {}, h("a", { href: address("#/runs", { ...asked, before: next }) }, "Older runs")),
    ]);
  };
  return {
    content: [h("div", { class: "row" }, h("h1", {}, "Runs"), filters("#/runs", fields, query)), list.element],
    refresh,
  };
}

/** @param {Visit} visit @returns {Page} */
export function sessionsPage({ query }) {
  const list = new Section("card");
  const search = h("input", { name: "text", "aria-label": "Search", placeholder: "Search" });
  const refresh = async () => {
    /** @type {{id: string, title: string, state: string, active: number}[]} */
    const sessions = await get("sessions", { text: query.get("text") });
    const rows = sessions.map(({ id, title, state, active }) => [
      h("a", { href: runLink(id, { path: "agent" }) }, title || id),
      badge(state.includes("_") ? "waiting" : state, state.replaceAll("_", " ")),
      when(active),
    ]);
    const none = "This token has no such session. `droveway agent` starts one.";
    list.show(sessions, () => table(["Conversation", "State", "Last active"], rows, none));
  };
  return {
    content: [h("div", { class: "row" }, h("h1", {}, "Agents"), filters("#/sessions", [search], query)), list.element],
    refresh,
  };
}

/** @returns {Page} */
export function schedulesPage() {
  const list = new Section("card");
  const refresh = async () => {
    /** @type {{name: string, cron: string, timezone: string, paused: boolean, next: number, last: string}[]} */
    const schedules = await get("schedules");
    const rows = schedules.map(({ name, cron, timezone, paused, next, last }) => [
      h("a", { href: address("#/runs", { name }) }, name),
      cron ? [h("code", {}, cron), ` ${timezone}`] : "by webhook only",
      paused ? badge("waiting", "paused") : when(next),
      last !== "" && h("a", { href: runLink(last) }, last),
    ]);
    const none = "Nothing is registered. `droveway schedule apply FILE` or `droveway register FILE` adds a workflow.";
    list.show(schedules, () => table(["Workflow", "When", "Next", "Last scheduled run"], rows, none));
  };
  return { content: [h("h1", {}, "Schedules"), list.element], refresh };
}
