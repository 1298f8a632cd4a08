// Signs in, routes by the address, and keeps the open page current.

import { get, namespaceInAddress, Refusal } from "./api.js";
import { h, render } from "./dom.js";
import { applyTheme, header, signInForm } from "./frame.js";
import { approvalsPage } from "./pages/approvals.js";
import { batchesPage, batchPage } from "./pages/batches.js";
import { clusterPage } from "./pages/cluster.js";
import { runsPage } from "./pages/runs.js";
import { schedulesPage } from "./pages/schedules.js";
import { sessionsPage } from "./pages/sessions.js";
import { workflowPage, workflowsPage } from "./pages/workflows.js";
import { changeSteadily } from "./pointer.js";
import { runPage } from "./run/page.js";
import { currentToken, forgetToken, keepToken, signOut, whenSignedOutElsewhere } from "./token.js";
import { poll, redraw, reload, updates } from "./updates.js";
import { notice } from "./widgets.js";

/** @import {Content} from "./dom.js" */
/** @import {Me, Page, Visit} from "./types.js" */

/** Each has a list, and some a page for one thing. @type {Record<string, {title: string, list: (visit: Visit) => Page, one?: (visit: Visit) => Page}>} */
const SECTIONS = {
  runs: { title: "Runs", list: runsPage, one: runPage },
  batches: { title: "Batches", list: batchesPage, one: batchPage },
  approvals: { title: "Approvals", list: approvalsPage },
  workflows: { title: "Workflows", list: workflowsPage, one: workflowPage },
  schedules: { title: "Schedules", list: schedulesPage },
  sessions: { title: "Agents", list: sessionsPage },
  cluster: { title: "Cluster", list: clusterPage },
};
const LIVE_MS = 400;
const QUIET_MS = 1500;
const ME_MS = 5000;
const OUT_OF_DATE = "The connection to the coordinator is lost, so this page may be out of date. Trying again…";
const NO_NATS = "The coordinator has lost NATS. Tasks start more slowly, and no events are published.";

const root = document.body.appendChild(document.createElement("div"));
/** @type {Me | null} */
let me = null;
/** Why the token, or its use in this namespace, was refused. */
let refusal = "";
let isLate = false;
let signedIn = new AbortController();
/** @type {{place: string, view: () => Content, trouble: string, leave: AbortController} | null} */
let open = null;

function whereWeAre() {
  const [path, ...query] = location.hash.split("?");
  const [, asked, escapedId = ""] = path.split("/");
  const section = Object.hasOwn(SECTIONS, asked) ? asked : "runs";
  // Unlike decodeURIComponent, this takes any text.
  const id = new URLSearchParams(`id=${escapedId}`).get("id") ?? "";
  return { section, id, query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** @returns {Content} */
function view() {
  if (!currentToken()) return h("main", { key: "sign-in" }, signInForm(refusal, signIn));
  if (me) {
    const tabs = Object.entries(SECTIONS).map(([route, { title }]) => ({ route, title }));
    return [
      header(me, tabs, whereWeAre().section, leave),
      h("div", { class: "banner", role: "status" }, notice("waiting", isLate ? OUT_OF_DATE : !me.has_nats && NO_NATS)),
      h(
        "main",
        { key: open?.place, tabindex: -1 },
        h("div", { role: "alert" }, notice("failed", open?.trouble)),
        open?.view(),
      ),
    ];
  }
  const waysOut = [
    h("a", { href: "." }, "Go to the token's own namespace"),
    h("button", { type: "button", onclick: () => askForToken("") }, "Use another token"),
  ];
  const state = refusal
    ? [notice("failed", refusal), h("p", { class: "row" }, waysOut)]
    : "Connecting to the coordinator…";
  return h("main", {}, h("h1", {}, "Droveway"), state);
}

function draw() {
  const before = root.querySelector("main");
  render(root, view());
  const main = root.querySelector("main");
  if (main !== before) (document.getElementById("token") ?? main)?.focus({ preventScroll: true });
}

/** @param {boolean} isLateNow */
function tellLateness(isLateNow) {
  if (isLate !== isLateNow) redraw();
  isLate = isLateNow;
}

/** A change of the query alone keeps the page, and what it holds. */
function follow() {
  if (!me) return;
  const { section, id } = whereWeAre();
  const place = `${section}/${id}`;
  if (open?.place === place) return void reload();
  open?.leave.abort();
  const { title, list, one } = SECTIONS[section];
  const opened = { place, view: /** @type {() => Content} */ (() => null), trouble: "", leave: new AbortController() };
  const load = ((id && one) || list)({ me, id, signal: opened.leave.signal });
  /** @param {AbortSignal} signal */
  const update = async (signal) => {
    let restMs = QUIET_MS;
    try {
      const loaded = await load(whereWeAre().query, signal);
      Object.assign(opened, { view: loaded.view, trouble: "" });
      if (loaded.isLive) restMs = LIVE_MS;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (error.status === 401) askForToken(error.message);
      // What has been typed outlasts a fault that may pass.
      if (error.mayPass) opened.trouble = `This page may be out of date: ${error.message}`;
      else Object.assign(opened, { view: () => null, trouble: error.message });
    }
    redraw();
    return restMs;
  };
  open = opened;
  document.title = `${id || title} · Droveway`;
  poll(opened.leave.signal, update, tellLateness);
  redraw();
}

/** @param {string} reason */
function stop(reason) {
  signedIn.abort();
  open?.leave.abort();
  [me, open, refusal] = [null, null, reason];
  redraw();
}

/** @param {string} reason */
function askForToken(reason) {
  forgetToken();
  stop(reason);
}

function leave() {
  signOut();
  // The next token may be of another namespace.
  history.replaceState(null, "", location.pathname + location.hash);
  stop("");
}

/** @param {AbortSignal} signal */
async function askWhoWeAre(signal) {
  try {
    /** @type {Me} */
    const found = await get("me", {}, { signal });
    me = Object.assign(me ?? found, found);
    // A link that is copied must lead to this namespace with any token.
    const search = new URLSearchParams({ namespace: found.namespace });
    if (!namespaceInAddress()) history.replaceState(null, "", `?${search}${location.hash}`);
    if (!open) follow();
    redraw();
  } catch (error) {
    if (!(error instanceof Refusal) || error.mayPass) throw error;
    if (error.status === 401) askForToken(error.message);
    else stop(error.message);
  }
  return ME_MS;
}

function start() {
  stop("");
  signedIn = new AbortController();
  if (currentToken()) poll(signedIn.signal, askWhoWeAre, () => {});
}

/** @param {string} token */
function signIn(token) {
  keepToken(token);
  start();
}

/** `droveway dev` prints such a link. */
function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return false;
  const token = location.hash.slice("#token=".length);
  history.replaceState(null, "", "#/runs");
  signIn(token);
  return true;
}

let isDue = false;
updates.addEventListener("redraw", () => {
  if (isDue) return;
  isDue = true;
  changeSteadily(() => {
    isDue = false;
    draw();
  });
});
addEventListener("hashchange", () => takeTokenFromAddress() || follow());
whenSignedOutElsewhere(() => askForToken(""));
applyTheme();
if (!takeTokenFromAddress()) start();
