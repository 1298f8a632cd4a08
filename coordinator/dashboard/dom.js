// Builds elements. Strings become text nodes and never markup, so nothing that a user wrote can run here.

/** @typedef {Node | string | number | false | null | undefined | Contents} Content */
/** @typedef {{[index: number]: Content, length: number}} Contents An array, which JSDoc cannot nest in itself. */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Attributes */

/** @param {Content} content @returns {(Node | string)[]} */
function flat(content) {
  if (Array.isArray(content)) return content.flatMap(flat);
  if (content === false || content === null || content === undefined) return [];
  return [content instanceof Node ? content : String(content)];
}

/** @template {Element} T @param {T} element @param {Attributes} attributes @param {Content} content @returns {T} */
function filled(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...flat(content));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Attributes} attributes @param {Content[]} content
 */
export const h = (tag, attributes = {}, ...content) => filled(document.createElement(tag), attributes, content);

/** @param {string} tag @param {Attributes} attributes @param {Content[]} content */
export const svg = (tag, attributes = {}, ...content) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/** A part of a page that is redrawn only when its data changes, and keeps the keyboard's place when it is. */
export class Section {
  #drawn = "";

  constructor(classes = "") {
    this.element = h("section", { class: classes });
  }

  /** @param {unknown} data @param {() => Content} draw */
  show(data, draw) {
    const json = JSON.stringify([data]);
    if (json === this.#drawn) return;
    this.#drawn = json;
    /** @param {Element} control */
    const identity = (control) => `${control.getAttribute("href") ?? control.textContent}`;
    const focused = this.element.contains(document.activeElement) ? document.activeElement : null;
    this.element.replaceChildren(...flat(draw()));
    if (!focused) return;
    const controls = /** @type {HTMLElement[]} */ ([...this.element.querySelectorAll(focused.localName)]);
    controls.find((control) => identity(control) === identity(focused))?.focus({ preventScroll: true });
  }
}

/** @param {string} status @param {Content} text */
export const badge = (status, text = status) => h("span", { class: `badge ${status}` }, text);

/** @param {string} tone @param {string | undefined} text */
export const notice = (tone, text) => Boolean(text) && h("p", { class: `notice ${tone}` }, text);

/** @param {string[]} headings @param {Content[][]} rows @param {string} ifEmpty */
export function table(headings, rows, ifEmpty) {
  if (rows.length === 0) return h("p", { class: "dim" }, ifEmpty);
  const head = headings.map((heading) => h("th", { scope: "col" }, heading));
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      row.map((cell) => h("td", {}, cell)),
    ),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** A button that says beside itself why its work failed. @param {string} label @param {() => Promise<unknown>} work */
export function action(label, work, classes = "") {
  const refusal = h("span", { class: "toned failed", role: "alert" });
  const onclick = async () => {
    refusal.textContent = "";
    await work().catch((error) => refusal.append(` ${error.message}`));
  };
  return h("span", {}, h("button", { type: "button", class: classes, onclick }, label), refusal);
}

/** Follows the end, unless the reader has scrolled away from it. @param {HTMLElement} element @param {() => void} add */
export function tailing(element, add) {
  const wasAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
  add();
  if (wasAtEnd) element.scrollTop = element.scrollHeight;
}
