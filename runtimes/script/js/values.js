// Refuses what this engine, or JSON, would change without a word.

/** No script's text holds it, as it is made anew for each. */
const DIGITS_MARK = `bigint-${Math.random()}:`;
const NOT_JSON = [Map, Set, WeakMap, WeakSet, Error, Promise, RegExp, ArrayBuffer];

/** @this {Record<string, unknown>} @param {string} key @param {unknown} value @returns {unknown} */
function checkedValue(key, value) {
  const own = this[key];
  /** @param {string} what @returns {never} */
  const refuse = (what) => {
    throw new TypeError(`${key ? `its entry "${key}"` : "it"} is ${what}`);
  };
  if (typeof value === "bigint") return DIGITS_MARK + value;
  if (typeof value === "number" && !Number.isFinite(value)) refuse(String(value));
  // From 1e21 on, a number is written with an exponent, and so does not pass for exact.
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && Math.abs(value) < 1e21) {
    refuse(`about ${value}, too large to be exact; use a string or a BigInt`);
  }
  if (own instanceof Date && value === null) refuse("an invalid Date");
  if (ArrayBuffer.isView(value) || NOT_JSON.some((kind) => value instanceof kind)) {
    refuse(`of the type ${Object(value).constructor.name}; turn it into a string, an array or a plain object`);
  }
  return value;
}

/** @param {unknown} value @returns {string | undefined} */
// biome-ignore lint/correctness/noUnusedVariables: entry.js uses it
function exactJson(value) {
  return JSON.stringify(value, checkedValue)?.replace(new RegExp(`"${DIGITS_MARK}(-?\\d+)"`, "g"), "$1");
}

/** @param {Foreign} prototype @param {string} name @param {number} position that of the locale among its arguments @returns {void} */
function refuseLocales(prototype, name, position) {
  const own = prototype[name];
  /** @param {...unknown} all @returns {unknown} */
  prototype[name] = function (...all) {
    if (all.slice(position).some((argument) => argument !== undefined)) {
      throw new RangeError(
        `${name} takes no locale and no options here, as there is no Intl; format the value yourself`,
      );
    }
    return own.apply(this, all);
  };
}

refuseLocales(String.prototype, "localeCompare", 1);
for (const kind of [Number, BigInt, Array, Date]) refuseLocales(kind.prototype, "toLocaleString", 0);
for (const name of ["toLocaleDateString", "toLocaleTimeString"]) refuseLocales(Date.prototype, name, 0);
