// Describes elements, and brings the page's own up to date with a description.
//
// An element stays for as long as its key does, and with it its scroll position, selection, focus and typed text.
// Strings become text nodes and never markup, so nothing that a user wrote can run here.

/** @typedef {Description | string | number | false | null | undefined | Contents} Content */
/** @typedef {{[index: number]: Content, length: number}} Contents An array, which JSDoc cannot nest in itself. */
/** @typedef {string | number | boolean | null | undefined | ((event: any) => void) | Record<string, string>} Attribute */
/** @typedef {Record<string, Attribute>} Attributes `key` is the identity among siblings; `style` is an object. */
/** @typedef {{namespace: string, tag: string, attributes: Attributes, content: Content}} Description */

const HTML = "http://www.w3.org/1999/xhtml";
const SVG = "http://www.w3.org/2000/svg";
/** A reader this near the end of a log follows it. */
const END_PIXELS = 40;

/** @type {WeakMap<Element, Attributes>} */
const attributesOf = new WeakMap();
/** @type {WeakMap<Element, Map<string, ChildNode>>} */
const childrenOf = new WeakMap();

/** @param {string} tag @param {Attributes} attributes @param {Content[]} content @returns {Description} */
export const h = (tag, attributes = {}, ...content) => ({ namespace: HTML, tag, attributes, content });

/** @param {string} tag @param {Attributes} attributes @param {Content[]} content @returns {Description} */
export const svg = (tag, attributes = {}, ...content) => ({ namespace: SVG, tag, attributes, content });

/**
 * What has no key goes by its position, where content that is left out still counts.
 * @param {Content} content @param {string} list @param {number} position @param {Map<string, Description | string>} all
 */
function collect(content, list, position, all) {
  if (content === false || content === null || content === undefined || content === "") return;
  const place = `${list}/${position}`;
  if (typeof content !== "object") {
    all.set(place, String(content));
  } else if ("tag" in content) {
    const { key } = content.attributes;
    all.set(key === undefined ? `${place} ${content.tag}` : `${list} ${content.tag} ${key}`, content);
  } else {
    for (let at = 0; at < content.length; at++) collect(content[at], place, at, all);
  }
}

/** @param {Element} element @param {string} name @param {Attribute} value */
function setAttribute(element, name, value) {
  if (name.startsWith("on")) Object.assign(element, { [name]: value });
  else if (value === false || value === null || value === undefined) element.removeAttribute(name);
  else if (typeof value === "object") Object.assign(/** @type {HTMLElement} */ (element).style, value);
  else element.setAttribute(name, String(value));
}

/** @param {Element} element @param {Description} description */
function updateElement(element, { attributes, content }) {
  const before = attributesOf.get(element) ?? {};
  attributesOf.set(element, attributes);
  for (const name of Object.keys({ ...before, ...attributes })) {
    if (name !== "key" && attributes[name] !== before[name]) setAttribute(element, name, attributes[name]);
  }
  const follows =
    attributes["data-tail"] && element.scrollHeight - element.scrollTop - element.clientHeight < END_PIXELS;
  render(element, content);
  if (follows) element.scrollTop = element.scrollHeight;
}

/** @param {Text} node @param {string} text */
function updateText(node, text) {
  if (text === node.data) return;
  if (text.startsWith(node.data)) node.appendData(text.slice(node.data.length));
  else node.data = text;
}

/** @param {Element} parent @param {Content} content */
export function render(parent, content) {
  /** @type {Map<string, Description | string>} */
  const wanted = new Map();
  collect(content, "", 0, wanted);
  const children = childrenOf.get(parent) ?? new Map();
  childrenOf.set(parent, children);
  // These go first, so that those which stay need not move.
  for (const [key, child] of children) if (!wanted.has(key) && children.delete(key)) child.remove();
  let place = parent.firstChild;
  for (const [key, one] of wanted) {
    const isText = typeof one === "string";
    const child = children.get(key) ?? (isText ? new Text() : document.createElementNS(one.namespace, one.tag));
    children.set(key, child);
    if (child === place) place = child.nextSibling;
    else parent.insertBefore(child, place);
    if (isText) updateText(child, one);
    else updateElement(child, one);
  }
}
