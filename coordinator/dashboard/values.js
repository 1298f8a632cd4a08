import { download } from "./api.js";
import { action, h } from "./dom.js";
import { size } from "./format.js";

/** Numbers keep their digits, however many. @param {string} json */
function indented(json) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => unknown}} */ (/** @type {unknown} */ (JSON));
  /** @param {string} _ @param {unknown} value @param {{source: string}} [context] */
  const keep = (_, value, context) =>
    typeof value === "number" && rawJSON && context ? rawJSON(context.source) : value;
  const value = JSON.parse(json, keep);
  return typeof value === "string" ? value : JSON.stringify(value, null, 2);
}

/** @param {string} title @param {import("./types.js").Value | null} value */
export function shown(title, value) {
  if (value === null || ("json" in value && ["null", "{}", '""'].includes(value.json))) return null;
  const body =
    "json" in value
      ? h("pre", { tabindex: 0 }, indented(value.json))
      : action(`Download (${size(value.size)})`, () => download(`blobs/${value.digest}`, "value.json"));
  return [h("h3", {}, title), body];
}
