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
/** @this {number} @param {unknown} [locale] @param {Record<string, number>} [options] @returns {string} */
Number.prototype.toLocaleString = function (locale = "en", options = {}) {
  const { minimumFractionDigits: least = 0, maximumFractionDigits: most = Math.max(least, 3), ...others } = options;
  if (!/^(en(-US|-GB)?|(zh|ja|ko)(-[A-Z]{2})?)$/.test(String(locale)) || Object.keys(others).length > 0) {
    throw new RangeError(
      "there is no Intl, so toLocaleString writes only the form 1,234.5; format the number yourself",
    );
  }
  if (!(Math.abs(this) < 1e15)) return String(this);
  // In decimal, as a binary fraction would round 1.005 down.
  const [digits, exponent = 0] = String(Math.abs(this)).split("e");
  const rounded = Math.round(Number(`${digits}e${Number(exponent) + most}`)) / 10 ** most;
  const [whole, fraction = ""] = rounded.toFixed(most).split(".");
  const shown = fraction.replace(/0+$/, "").padEnd(least, "0");
  return `${this < 0 ? "-" : ""}${whole.replace(/\B(?=(\d{3})+$)/g, ",")}${shown && `.${shown}`}`;
};
for (const kind of [BigInt, Array, Date]) refuseLocales(kind.prototype, "toLocaleString", 0);
for (const name of ["toLocaleDateString", "toLocaleTimeString"]) refuseLocales(Date.prototype, name, 0);
