// What stands around every page, and the form that comes before them.

import { h } from "./dom.js";
import { notice, options, tab } from "./widgets.js";

/** @import {Me} from "./types.js" */

const THEME = "droveway-theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "system";
}

function themeChooser() {
  /** @param {{target: HTMLSelectElement}} event */
  const onchange = ({ target }) => {
    localStorage.setItem(THEME, target.value);
    applyTheme();
  };
  const themes = options(["system", "light", "dark"], document.documentElement.dataset.theme);
  return h("select", { "aria-label": "Theme", onchange }, themes);
}

/** @param {Me} me */
function namespaceChooser(me) {
  if (!me.sees_cluster) return h("span", {}, me.namespace);
  /** @param {{target: HTMLInputElement}} event */
  const onchange = ({ target }) => location.assign(`?${new URLSearchParams({ namespace: target.value })}#/runs`);
  return h("input", { "aria-label": "Namespace", title: "Namespace", value: me.namespace, size: 10, onchange });
}

/** @param {Me} me @param {{route: string, title: string}[]} tabs @param {string} current @param {() => void} signOut */
export function header(me, tabs, current, signOut) {
  const links = tabs.map(({ route, title }) => tab(`#/${route}`, route === current, title));
  return h(
    "header",
    { class: "top row" },
    h("img", { src: "icon.svg", alt: "", width: 22 }),
    h("strong", {}, "Droveway"),
    h("nav", { class: "row tight", "aria-label": "Pages" }, links),
    h(
      "span",
      { class: "row push" },
      h("span", { class: "dim" }, `${me.name} in`),
      namespaceChooser(me),
      themeChooser(),
      h("button", { type: "button", onclick: signOut }, "Sign out"),
    ),
  );
}

/** @param {string} refusal @param {(token: string) => void} signIn */
export function signInForm(refusal, signIn) {
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(String(new FormData(event.target).get("token")));
  };
  const help = [
    "The first is in ",
    h("code", {}, "admin.token"),
    " in the coordinator's data folder. ",
    h("code", {}, "droveway token create"),
    " makes more.",
  ];
  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in to Droveway"),
    h("div", { role: "alert" }, notice("failed", refusal)),
    h("label", { for: "token" }, "Token"),
    h("input", { id: "token", name: "token", type: "password", required: true, autocomplete: "current-password" }),
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "dim" }, help),
  );
}
