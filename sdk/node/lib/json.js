// JSON that changes no value. The built-in functions drop some values, turn others into null, and round long integers.

const { randomUUID } = require("node:crypto");
const { Invalid } = require("./errors.js");

const WAYS_OUT = new Map([
  ["Date", "pass its toISOString()"],
  ["Map", "pass Object.fromEntries() of it"],
  ["Set", "pass an array"],
  ["Buffer", "pass it as text, or as a file in the option `files`"],
]);

/**
 * Objects of another realm count too, as test runners make them.
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
function isPlainObject(value) {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/**
 * A property that is `undefined` counts as absent.
 * @param {unknown} value
 * @param {string} place What errors call the value.
 * @param {Set<unknown>} [parents]
 * @returns {string}
 */
function encode(value, place, parents = new Set()) {
  if (value === null || typeof value === "boolean" || typeof value === "bigint") return String(value);
  if (typeof value === "number") return encodeNumber(value, place);
  if (typeof value === "string") return encodeText(value, place);
  if (!Array.isArray(value) && !isPlainObject(value)) throw unfit(value, place);
  if (parents.has(value)) throw refusal(place, "a value that contains itself");
  parents.add(value);
  const text = Array.isArray(value) ? encodeArray(value, place, parents) : encodeObject(value, place, parents);
  parents.delete(value);
  return text;
}

/** @param {number} number @param {string} place */
function encodeNumber(number, place) {
  if (!Number.isFinite(number)) throw refusal(place, String(number));
  // Written as an integer, it would claim digits that it does not have.
  const isRounded = Math.abs(number) > Number.MAX_SAFE_INTEGER;
  return isRounded ? number.toExponential() : String(number);
}

/** @param {string} text @param {string} place */
function encodeText(text, place) {
  if (/\p{Surrogate}/u.test(text)) throw refusal(place, "a text with half of a surrogate pair");
  return JSON.stringify(text);
}

/** @param {unknown[]} array @param {string} place @param {Set<unknown>} parents */
function encodeArray(array, place, parents) {
  // Unlike `map`, this visits holes.
  const items = Array.from(array, (item, index) => encode(item, `${place}[${index}]`, parents));
  return `[${items.join(",")}]`;
}

/** @param {Record<string, unknown>} object @param {string} place @param {Set<unknown>} parents */
function encodeObject(object, place, parents) {
  const fields = [];
  for (const [key, value] of Object.entries(object)) {
    if (value === undefined) continue;
    const inner = /^[A-Za-z_]\w*$/.test(key) ? `${place}.${key}` : `${place}[${JSON.stringify(key)}]`;
    fields.push(`${encodeText(key, inner)}:${encode(value, inner, parents)}`);
  }
  return `{${fields.join(",")}}`;
}

/** @param {unknown} value @param {string} place */
function unfit(value, place) {
  if (value === undefined) return refusal(place, "undefined", "pass null");
  if (typeof value !== "object") return refusal(place, `a ${typeof value}`);
  const name = value?.constructor?.name || "a class";
  return refusal(place, `an instance of ${name}`, WAYS_OUT.get(name) ?? "pass a plain object or an array");
}

/** @param {string} place @param {string} what @param {string} [wayOut] */
function refusal(place, what, wayOut) {
  return new Invalid(`${place} is ${what}, which JSON cannot hold${wayOut ? `; ${wayOut}` : ""}`);
}

/**
 * An integer becomes a `bigint` if a `number` could lose its digits.
 * @param {string} text
 */
function decode(text) {
  if (!/[:,[]\s*-?\d{16}/.test(text)) return JSON.parse(text);
  // Node 18 does not show a reviver the digits, so they pass through as a text that no data can begin with.
  const mark = randomUUID();
  let isInText = false;
  const marked = text.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') isInText = !isInText;
    const isLong = !isInText && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isLong ? `"${mark}${token}"` : token;
  });
  return JSON.parse(marked, (_, value) => {
    const isMarked = typeof value === "string" && value.startsWith(mark);
    return isMarked ? BigInt(value.slice(mark.length)) : value;
  });
}

module.exports = { decode, encode, isPlainObject };
