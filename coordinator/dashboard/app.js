// Signs in, routes by the address, and keeps the open page current.

import * as api from "./api.js";
import { approvalsPage } from "./approvals.js";
import { clusterPage } from "./cluster.js";
import { h, notice } from "./dom.js";
import { runsPage, schedulesPage, sessionsPage } from "./lists.js";
import { runPage } from "./run.js";

/** @import {Me, Page, Visit} from "./types.js" */

/** @type {Record<string, [string, (visit: Visit) => Page]>} */
const PAGES = {
  runs: ["Runs", (visit) => (visit.id ? runPage(visit) : runsPage(visit))],
  approvals: ["Approvals", approvalsPage],
  sessions: ["Agents", sessionsPage],
  cluster: ["Cluster", clusterPage],
  schedules: ["Schedules", schedulesPage],
};
/** The coordinator speaks every five seconds. */
const SILENCE_MS = 15_000;

let signedIn = new AbortController();

function themeChooser() {
  const chooser = h(
    "select",
    { "aria-label": "Theme" },
    ["system", "light", "dark"].map((name) => h("option", {}, name)),
  );
  chooser.value = document.documentElement.dataset.theme ?? "system";
  chooser.onchange = () => {
    document.documentElement.dataset.theme = chooser.value;
    localStorage.setItem("droveway-theme", chooser.value);
  };
  return chooser;
}

function askForToken(reason = "") {
  signedIn.abort();
  api.setToken(null);
  const token = h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    api.setToken(token.value);
    start();
  };
  const help = [
    "The first is in ",
    h("code", {}, "admin.token"),
    " in the coordinator's data folder. ",
    h("code", {}, "droveway token create"),
    " makes more.",
  ];
  const form = h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in to Droveway"),
    h("div", { role: "alert" }, notice("failed", reason)),
    h("label", { for: "token" }, "Token"),
    token,
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "dim" }, help),
  );
  document.body.replaceChildren(h("main", {}, form));
  token.focus();
}

/** @param {Me} me @param {Element[]} tabs */
function header(me, tabs) {
  const namespace = h("input", {
    "aria-label": "Namespace",
    title: "Namespace",
    value: me.namespace,
    size: 10,
    readonly: !me.seesCluster,
  });
  namespace.onchange = () => location.assign(`?${new URLSearchParams({ namespace: namespace.value })}#/runs`);
  return h(
    "header",
    { class: "top row" },
    h("img", { src: "icon.svg", alt: "", width: 22 }),
    h("strong", {}, "Droveway"),
    h("nav", { class: "row" }, tabs),
    h("span", { class: "push dim" }, me.name),
    h("span", { class: "dim" }, "in"),
    namespace,
    themeChooser(),
    h("button", { type: "button", onclick: () => askForToken() }, "Sign out"),
  );
}

/**
 * One refresh at a time, with a rest that grows with its cost, so that no flood of events swamps either side.
 * @param {Page} page @param {HTMLElement} trouble
 */
function refresher(page, trouble) {
  let [isWanted, isBusy] = [false, false];
  return async () => {
    isWanted = true;
    while (isWanted && !isBusy) {
      [isWanted, isBusy] = [false, true];
      const began = performance.now();
      try {
        await page.refresh();
        trouble.textContent = "";
      } catch (error) {
        if (error instanceof api.Refusal) trouble.textContent = error.message;
        else if (!(error instanceof TypeError)) console.error(error);
      }
      await api.pause(Math.max(250, 3 * (performance.now() - began)));
      isBusy = false;
    }
  };
}

/** @param {AbortSignal} signal @param {HTMLElement} banner @param {(runs: string[] | null) => void} changed */
async function listen(signal, banner, changed) {
  while (!signal.aborted) {
    // A browser allows six connections to a host, so hidden tabs give theirs up.
    while (document.hidden) await api.pause(250);
    const silence = new AbortController();
    let watchdog = setTimeout(() => silence.abort(), SILENCE_MS);
    try {
      for await (const { runs, live } of api.events("events", AbortSignal.any([signal, silence.signal]))) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => silence.abort(), SILENCE_MS);
        banner.textContent = live
          ? ""
          : "The coordinator has lost NATS. No task starts, and this page updates every five seconds.";
        changed(runs);
        if (document.hidden) break;
      }
    } catch {
      banner.textContent = "The connection to the coordinator is lost. Trying again…";
      await api.pause(1000);
    }
    clearTimeout(watchdog);
    silence.abort();
  }
}

/** @param {Me} me @param {AbortSignal} signal */
function serve(me, signal) {
  const tabs = Object.entries(PAGES).map(([route, [label]]) => h("a", { class: "tab", href: `#/${route}` }, label));
  const [main, banner] = [h("main", { tabindex: -1 }), h("div", { class: "notice waiting", role: "status" })];
  document.body.replaceChildren(header(me, tabs), banner, main);
  let visiting = new AbortController();
  /** @type {(runs: string[] | null) => void} */
  let changed = () => {};
  const open = () => {
    visiting.abort();
    visiting = new AbortController();
    const url = new URL(location.hash.slice(1), location.origin);
    const [, asked, id = ""] = url.pathname.split("/");
    const route = Object.hasOwn(PAGES, asked) ? asked : "runs";
    const [title, build] = PAGES[route];
    document.title = `${id || title} · Droveway`;
    for (const tab of tabs) tab.ariaCurrent = tab.hash === `#/${route}` ? "page" : null;
    const page = build({ me, id, query: url.searchParams, signal: AbortSignal.any([signal, visiting.signal]) });
    const trouble = h("p", { class: "notice failed", role: "alert" });
    main.replaceChildren(h("div", {}, trouble, page.content));
    main.focus({ preventScroll: true });
    const refresh = refresher(page, trouble);
    changed = (runs) => {
      if (!document.hidden && (runs === null || runs.some((run) => page.concerns?.(run) ?? true))) refresh();
    };
    refresh();
  };
  addEventListener("hashchange", open, { signal });
  document.addEventListener("visibilitychange", () => changed(null), { signal });
  open();
  listen(signal, banner, (runs) => changed(runs));
}

async function start() {
  signedIn.abort();
  signedIn = new AbortController();
  const { signal } = signedIn;
  const connect = async () => {
    document.body.replaceChildren(h("main", { class: "dim" }, "Connecting to the coordinator…"));
    serve(await api.get("me"), signal);
  };
  await api.persist(signal, connect, (reason) => {
    const wayOut = h("a", { href: "." }, "Go to the token's own namespace");
    if (api.hasToken() && api.namespace) document.body.replaceChildren(h("main", {}, notice("failed", reason), wayOut));
    else askForToken(reason);
  });
}

document.documentElement.dataset.theme = localStorage.getItem("droveway-theme") ?? "system";
api.access.addEventListener(
  "refused",
  (event) => api.hasToken() && askForToken(/** @type {CustomEvent} */ (event).detail),
);
// `droveway dev` prints such a link.
if (location.hash.startsWith("#token=")) {
  api.setToken(location.hash.slice("#token=".length));
  history.replaceState(null, "", "#/runs");
}
if (api.hasToken()) start();
else askForToken();
