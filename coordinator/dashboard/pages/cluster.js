// Coordinators, workers, queues, throughput, and each namespace's use against its quota.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { address, cores, count, size } from "../format.js";
import { Background } from "../updates.js";
import { action, badge, bar, card, dim, heading, link, pager, table } from "../widgets.js";
import { chart } from "./chart.js";

/** @import {Content} from "../dom.js" */
/** @import {Me, Page, Paged, Visit} from "../types.js" */
/**
 * @typedef {{used: number | null, limit: number | null}} Share
 * @typedef {{id: number, address: string, version: string, is_leaving: boolean, namespaces: string[]}} Coordinator
 * @typedef {{name: string, backlog: number, slots: number}} Queue
 * @typedef {{id: string, name: string, draining: boolean, queues: string[], tasks: Share, memory: Share, cpu: Share}} Worker
 * @typedef {{weight: number, backlog: number, runs: Share, tasks: Share, memory: Share, cpu: Share, stored: Share}} Usage
 * @typedef {{namespace: string} & Partial<Usage>} Tenant Its usage is absent while its coordinator does not answer.
 * @typedef {object} Cluster
 * @property {import("./chart.js").Sample[]} samples
 * @property {Paged<Coordinator>} coordinators
 * @property {Paged<Queue>} queues
 * @property {Paged<Worker>} workers
 * @property {Paged<string>} namespaces
 */

const NAMES_SHOWN = 8;

/** @param {Share | undefined} share @param {(amount: number) => string} format */
function shareView(share, format) {
  if (!share) return dim("unknown");
  const { used, limit } = share;
  if (limit === null) return used === null ? dim("no limit") : format(used);
  if (used === null) return `at most ${format(limit)}`;
  const text = `${format(used)} of ${format(limit)}`;
  return [h("span", { class: "unbroken" }, text), bar({ [used >= limit ? "waiting" : "running"]: used }, limit, text)];
}

/** @type {Record<string, (coordinator: Coordinator) => Content>} */
const COORDINATOR_COLUMNS = {
  Coordinator: ({ id, address }) => [id, " ", dim(address)],
  State: ({ is_leaving }) => (is_leaving ? badge("waiting", "leaving") : badge("succeeded", "active")),
  Version: ({ version }) => version,
  Namespaces: ({ namespaces }) => [
    namespaces.slice(0, NAMES_SHOWN).join(", "),
    namespaces.length > NAMES_SHOWN && ` and ${count(namespaces.length - NAMES_SHOWN)} more`,
  ],
};

/** @type {Record<string, (queue: Queue) => Content>} */
const QUEUE_COLUMNS = {
  Queue: ({ name }) => name,
  "Waiting tasks": ({ backlog }) => count(backlog),
  Slots: ({ slots }) => slots || badge("failed", "no worker"),
};

/** @type {Record<string, (tenant: Tenant) => Content>} */
const TENANT_COLUMNS = {
  Namespace: ({ namespace }) => link(`?${new URLSearchParams({ namespace })}#/runs`, namespace),
  Weight: ({ weight }) => weight,
  "Active runs": ({ runs }) => shareView(runs, count),
  "Running tasks": ({ tasks }) => shareView(tasks, count),
  "Waiting tasks": ({ backlog }) => backlog,
  "Memory reserved": ({ memory }) => shareView(memory, size),
  "Cores reserved": ({ cpu }) => shareView(cpu, cores),
  Stored: ({ stored }) => shareView(stored, size),
};

/** @param {Me} me @returns {Record<string, (worker: Worker) => Content>} */
function workerColumns(me) {
  /** @param {Worker} worker */
  const drain = ({ id, name, draining }) =>
    action(draining ? "Undrain" : "Drain", () => post("cluster/drain", { worker: id, undo: draining }), {
      about: name,
    });
  return {
    Worker: ({ name }) => h("span", { class: "unbroken" }, name),
    State: ({ draining, tasks }) =>
      draining ? badge("waiting", tasks.used ? "draining" : "drained") : badge("succeeded", "active"),
    Tasks: ({ tasks }) => shareView(tasks, count),
    "Memory reserved": ({ memory }) => shareView(memory, size),
    "Cores reserved": ({ cpu }) => shareView(cpu, cores),
    Queues: ({ queues }) => queues.join(", "),
    ...(me.operates ? { Action: drain } : {}),
  };
}

/** @param {Tenant[]} tenants */
const tenantTable = (tenants) => table("Use and quotas", TENANT_COLUMNS, tenants, ({ namespace }) => namespace);

/** A token of one namespace sees only that. @type {Page} */
async function ownUsage(_, signal) {
  const tenant = await get("usage", {}, { signal });
  const note = h("p", { class: "dim" }, "Workers and coordinators are shown to a token of the whole cluster.");
  return { view: () => [heading("Cluster"), card("Namespace", tenantTable([tenant]), note)] };
}

/** @param {Visit} visit @returns {Page} */
export function clusterPage({ me, signal: leaving }) {
  if (!me.sees_cluster) return ownUsage;
  /** @type {Background<Tenant[]>} */
  const tenants = new Background(leaving, "repeatedly");
  return async (query, signal) => {
    /** @type {Cluster} */
    const { samples, coordinators, queues, workers, namespaces } = await get("cluster", query, { signal });
    /** @param {string} namespace @param {AbortSignal} signal */
    const usageOf = (namespace, signal) => get("usage", {}, { signal, namespace }).catch(() => ({ namespace }));
    tenants.want(namespaces.items.join(), (signal) =>
      Promise.all(namespaces.items.map((name) => usageOf(name, signal))),
    );
    /** @param {string} name @param {Paged<unknown>} list @param {string} ifEmpty */
    const pages = (name, list, ifEmpty) =>
      pager(list, ifEmpty, (page) => address("#/cluster", { ...query, [name]: page }));
    const charts = samples.length > 0 && [
      chart("Tasks a second", "running", samples, "tasks"),
      chart("Runs a second", "succeeded", samples, "runs"),
      chart("Backlog", "waiting", samples, "backlog"),
    ];
    const view = () => [
      heading("Cluster"),
      h("div", { class: "columns" }, charts),
      card(
        "Workers",
        table("Table of workers", workerColumns(me), workers.items, ({ id }) => id),
        pages("workers", workers, "No worker is connected."),
      ),
      card("Namespaces", tenantTable(tenants.value ?? []), pages("namespaces", namespaces, "No namespace is in use.")),
      h(
        "div",
        { class: "columns" },
        card(
          "Queues",
          table("Table of queues", QUEUE_COLUMNS, queues.items, ({ name }) => name),
          pages("queues", queues, "No queue is in use."),
        ),
        card(
          "Coordinators",
          table("Table of coordinators", COORDINATOR_COLUMNS, coordinators.items, ({ id }) => id),
          pages("coordinators", coordinators, ""),
        ),
      ),
    ];
    return { view };
  };
}
