// The list of batches, and one batch with its rows.

import { download, get, post } from "../api.js";
import { h } from "../dom.js";
import { address, cause, count, pageOf, when } from "../format.js";
import { brief } from "../values.js";
import { action, badge, bar, card, cursorPager, dim, heading, link, pager, statusTabs, table } from "../widgets.js";

/** @import {Content} from "../dom.js" */
/** @import {Failure, Link, Me, Page, Paged, Value, Visit} from "../types.js" */
/** @typedef {{total: number, running: number, succeeded: number, failed: number, cancelled: number}} Counts */
/** @typedef {{id: string, name: string, status: string, started: number, ended: number} & Counts} Batch */
/** @typedef {{node: string, code: string, exit_code: number | null, runs: number, example: string}} Cause */
/** @typedef {{position: number, id: string, status: string, inputs: Value | null, outputs: Value | null, error: Failure | null}} Row */

/** @param {Batch} batch */
function progress({ total, running, succeeded, failed, cancelled }) {
  const text = `${count(total - running)} of ${count(total)} ended${failed > 0 ? `, ${count(failed)} failed` : ""}`;
  return [bar({ succeeded, failed, cancelled }, total, text), dim(text)];
}

/** @type {Record<string, (batch: Batch) => Content>} */
const BATCH_COLUMNS = {
  Workflow: ({ id, name }) => link(pageOf("batches", id), name),
  Status: ({ status }) => badge(status),
  Progress: progress,
  Submitted: ({ started }) => h("time", {}, when(started)),
};

/** @type {Record<string, (cause: Cause) => Content>} */
const CAUSE_COLUMNS = {
  Rows: ({ runs }) => count(runs),
  Node: ({ node }) => node || dim("the run"),
  Cause: ({ code, exit_code }) => h("span", { class: "unbroken" }, exit_code === null ? code : `${code} ${exit_code}`),
  Example: ({ example }) => example,
};

/** @type {Record<string, (row: Row) => Content>} */
const ROW_COLUMNS = {
  Row: ({ id, position }) => h("span", { class: "unbroken" }, link(pageOf("runs", id), `Row ${position}`)),
  Status: ({ status }) => badge(status),
  Inputs: ({ inputs }) => brief(inputs),
  Result: ({ outputs, error }) => (error ? cause(error) : brief(outputs)),
};

/** @returns {Page} */
export const batchesPage = () => async (query, signal) => {
  /** @type {Paged<Batch>} */
  const list = await get("batches", query, { signal });
  const none = "No batches yet. `droveway submit FILE --batch ROWS` starts one.";
  const view = () => [
    heading("Batches"),
    h(
      "div",
      { class: "card" },
      table("Batches", BATCH_COLUMNS, list.items, ({ id }) => id),
      pager(list, none, (page) => address("#/batches", { page })),
    ),
  ];
  return { view, isLive: list.items.some(({ running }) => running > 0) };
};

/** @param {Me} me @param {Batch} batch */
function batchActions(me, { id, name, failed, running }) {
  /** @param {string} verb @param {string} question */
  const actOnRows = (verb, question) => async () => {
    if (!confirm(question)) return;
    const { total, done, first_refusal } = await post(`batches/${id}/${verb}`);
    if (done < total) throw new Error(`${count(total - done)} of ${count(total)} were refused: ${first_refusal}`);
  };
  return [
    me.submits &&
      running > 0 &&
      action("Cancel batch", actOnRows("cancel", `Cancel ${count(running)} rows of ${name}?`)),
    me.submits &&
      failed > 0 &&
      action("Resume failed rows", actOnRows("resume", `Resume ${count(failed)} rows of ${name}?`)),
    action("Export CSV", () => download(`batches/${id}/export`, { csv: true }, `${name}.csv`)),
    action("Export JSON Lines", () => download(`batches/${id}/export`, {}, `${name}.jsonl`)),
  ];
}

/** @param {Visit} visit @returns {Page} */
export const batchPage =
  ({ me, id }) =>
  async (query, signal) => {
    /** @type {{batch: Batch, causes: Paged<Cause>, rows: Row[], next: string}} */
    const { batch, causes, rows, next } = await get(`batches/${encodeURIComponent(id)}`, query, { signal });
    /** @type {Link} */
    const to = (changes) => pageOf("batches", id, { ...query, ...changes });
    const { running, succeeded, failed, cancelled } = batch;
    /** @type {Record<string, number>} */
    const counts = { running, succeeded, failed, cancelled };
    const total = `${count(query.status ? (counts[query.status] ?? 0) : batch.total)} in all`;
    const view = () => [
      heading(batch.name, badge(batch.status), h("span", { class: "row push" }, batchActions(me, batch))),
      h(
        "p",
        { class: "dim" },
        h("code", {}, batch.id),
        ` · submitted ${when(batch.started)}`,
        batch.ended > 0 && ` · ended ${when(batch.ended)}`,
      ),
      card("Progress", progress(batch)),
      causes.total > 0 &&
        card(
          "Failures by cause",
          table("Causes", CAUSE_COLUMNS, causes.items, ({ node, code, exit_code }) => `${node} ${code} ${exit_code}`),
          pager(causes, "", (page) => to({ causes: page })),
        ),
      card(
        "Rows",
        h(
          "p",
          { class: "row tight" },
          statusTabs(counts, query.status, (status) => to({ status, from: "" })),
        ),
        table("Table of rows", ROW_COLUMNS, rows, (row) => row.id),
        cursorPager(total, Boolean(query.from) && to({ from: "" }), next !== "" && to({ from: next })),
      ),
    ];
    return { view, isLive: running > 0 };
  };
