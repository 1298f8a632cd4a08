// The parts that pages are made of.

import { h } from "./dom.js";
import { address, count } from "./format.js";
import { disable } from "./pointer.js";
import { reload } from "./updates.js";

/** @import {Content} from "./dom.js" */
/** @import {Paged, Query} from "./types.js" */

/** The second click of a double click comes sooner than this. */
const AFTER_ACTION_MS = 700;

/** @param {string} tone @param {Content} text */
export const badge = (tone, text = tone) => h("span", { class: `badge ${tone}` }, text);

/** @param {string} tone @param {Content} text */
export const notice = (tone, text) => Boolean(text) && h("p", { class: `notice ${tone}` }, text);

/** @param {Content[]} content */
export const dim = (...content) => h("span", { class: "dim" }, content);

/** @param {string} href @param {Content[]} content */
export const link = (href, ...content) => h("a", { href }, content);

/** @param {string} href @param {boolean} isCurrent @param {Content} label @param {string} [key] */
export const tab = (href, isCurrent, label, key) =>
  h("a", { key, class: "tab", href, "aria-current": isCurrent }, label);

/** @param {Content} title @param {Content[]} beside */
export const heading = (title, ...beside) => h("div", { class: "row" }, h("h1", {}, title), beside);

/** @param {string} title @param {Content[]} content */
export const card = (title, ...content) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), content);

/** @param {string} label @param {Content} text */
export const textBox = (label, text) => h("pre", { tabindex: 0, role: "group", "aria-label": label }, text);

/** @param {string[]} values @param {string | undefined} chosen */
export const options = (values, chosen) => values.map((value) => h("option", { selected: value === chosen }, value));

/** @param {Content} label @param {Content} control */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** The Enter key in one of its fields does nothing, since its buttons differ. @param {string} key @param {Content[]} content */
export const form = (key, ...content) => h("form", { key, onsubmit: (event) => event.preventDefault() }, content);

/** @param {HTMLFormElement} form @param {string} name */
export const textOf = (form, name) => String(new FormData(form).get(name) ?? "");

/**
 * @template T
 * @param {string} label @param {Record<string, (item: T) => Content>} columns @param {T[]} items
 * @param {(item: T) => string | number} keyOf
 */
export function table(label, columns, items, keyOf) {
  if (items.length === 0) return null;
  const head = Object.keys(columns).map((name) => h("th", { scope: "col" }, name));
  /** @param {T} item */
  const cells = (item) => Object.values(columns).map((cell) => h("td", {}, cell(item)));
  const body = items.map((item) => h("tr", { key: keyOf(item) }, cells(item)));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { class: "scrolling", tabindex: 0, role: "group", "aria-label": label }, whole);
}

/**
 * The total of a list, and the ways to its other pages.
 * @param {Paged<unknown>} list @param {string} ifEmpty @param {(page: number, label: string) => Content} goTo
 */
export function pagerWith({ total, page, size, items }, ifEmpty, goTo) {
  if (total === 0) return h("p", { class: "dim" }, ifEmpty);
  const first = page * size;
  const last = Math.ceil(total / size) - 1;
  const isPartial = last > 0 && items.length > 0;
  const range = isPartial
    ? `${count(first + 1)} to ${count(first + items.length)} of ${count(total)}`
    : `${count(total)} in all`;
  return h(
    "p",
    { class: "row pager" },
    dim(range),
    page > 1 && goTo(0, "First"),
    page > 0 && goTo(Math.min(page - 1, last), "Previous"),
    page < last && goTo(page + 1, "Next"),
    page + 1 < last && goTo(last, "Last"),
  );
}

/** @param {Paged<unknown>} list @param {string} ifEmpty @param {(page: number) => string} href */
export const pager = (list, ifEmpty, href) => pagerWith(list, ifEmpty, (page, label) => link(href(page), label));

/** For a list whose pages begin at an item. @param {string} total @param {string | false} first @param {string | false} next */
export const cursorPager = (total, first, next) =>
  h("p", { class: "row pager" }, dim(total), first && link(first, "First"), next && link(next, "Next"));

/** Each status with its count. One can be chosen. @param {Record<string, number>} counts @param {string | undefined} chosen @param {(status: string) => string} href */
export function statusTabs(counts, chosen, href) {
  const all = Object.entries({ ...(chosen ? { [chosen]: 0 } : {}), ...counts });
  const shown = all.filter(([status, many]) => many > 0 || status === chosen).sort();
  return shown.map(([status, many]) =>
    tab(href(status === chosen ? "" : status), status === chosen, badge(status, `${count(many)} ${status}`), status),
  );
}

/** @param {string} route @param {Query} kept @param {Content} fields @param {string} key */
export function filters(route, kept, fields, key) {
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const given = [...new FormData(event.target)].map(([name, value]) => [name, String(value).trim()]);
    location.hash = address(route, { ...kept, ...Object.fromEntries(given) });
  };
  return h("form", { key, class: "row push", onsubmit }, fields, h("button", {}, "Filter"));
}

/**
 * A button that does one thing at a time, and says beside itself why it failed. Under another label it is another button.
 * @param {string} label @param {(form: HTMLFormElement) => Promise<unknown>} work
 * @param {{primary?: boolean, about?: string}} looks `about` completes the label for a screen reader.
 */
export function action(label, work, { primary = false, about = "" } = {}) {
  /** @param {{currentTarget: HTMLButtonElement}} event */
  const onclick = async ({ currentTarget: button }) => {
    if (button.ariaDisabled) return;
    const enable = disable(button);
    const refusal = /** @type {Element} */ (button.nextElementSibling);
    refusal.textContent = "";
    try {
      await work(/** @type {HTMLFormElement} */ (button.form));
      setTimeout(enable, AFTER_ACTION_MS);
    } catch (error) {
      refusal.textContent = ` ${/** @type {Error} */ (error).message}`;
      enable();
    }
    reload();
  };
  const classes = primary ? "action primary" : "action";
  return h(
    "span",
    { key: label },
    h("button", { type: "button", class: classes, "aria-label": about !== "" && `${label} ${about}`, onclick }, label),
    h("span", { class: "toned failed", role: "alert" }),
  );
}

/** @param {Record<string, number>} parts By tone. @param {number} total @param {string} label */
export function bar(parts, total, label) {
  const pieces = Object.entries(parts).map(([tone, part]) =>
    h("span", { class: tone, style: { width: `${Math.min(100, (100 * part) / Math.max(1, total))}%` } }),
  );
  return h("span", { class: "meter", role: "img", "aria-label": label }, pieces);
}
