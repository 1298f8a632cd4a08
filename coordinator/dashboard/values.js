// Users' JSON. It is shown and sent with every digit of its numbers.

import { download } from "./api.js";
import { h } from "./dom.js";
import { size } from "./format.js";
import { action, textBox } from "./widgets.js";

/** @import {Value} from "./types.js" */

const INDENT = "  ";
const TOKENS = /"(?:[^"\\]+|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/** JSON.parse would round long numbers, and put keys that are numbers first. @param {string} json */
export function indented(json) {
  if (json.startsWith('"')) return String(JSON.parse(json));
  let depth = 0;
  /** @param {string} token */
  const placed = (token) => {
    if (token === "{" || token === "[") return `${token}\n${INDENT.repeat(++depth)}`;
    if (token === "}" || token === "]") return `\n${INDENT.repeat(--depth)}${token}`;
    if (token === ",") return `,\n${INDENT.repeat(depth)}`;
    return token === ":" ? ": " : token;
  };
  return (json.match(TOKENS) ?? []).map(placed).join("");
}

/** @param {{digest: string, size: number}} value */
const saver = (value) =>
  action(`Download (${size(value.size)})`, () => download(`blobs/${value.digest}`, {}, "value.json"));

/** @param {Value | null} value @returns {value is null} */
const isEmpty = (value) => value === null || ("json" in value && ["null", "{}", '""'].includes(value.json));

/** @param {string} title @param {Value | null} value */
export function shown(title, value) {
  if (isEmpty(value)) return null;
  return [h("h3", {}, title), "json" in value ? textBox(title, indented(value.json)) : saver(value)];
}

/** For a cell of a table. @param {Value | null} value */
export function brief(value) {
  if (isEmpty(value)) return null;
  return "json" in value ? h("code", { class: "brief" }, value.json.slice(0, 300)) : saver(value);
}
