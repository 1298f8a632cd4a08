// Times, sizes and links as text.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });
const NUMBER = new Intl.NumberFormat();

/** What is empty or 0 is left out. @param {string} path @param {Query} query */
export function address(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
}

/** @param {string} section @param {string} id @param {Query} query */
export const pageOf = (section, id, query = {}) => address(`#/${section}/${encodeURIComponent(id)}`, query);

/** @param {string} id */
export const runRoute = (id) => `runs/${encodeURIComponent(id)}`;

/** In the browser's zone. @param {number} ms */
export const when = (ms) => (ms ? TIME.format(ms) : "");

/** @param {number} ms @param {string} timeZone */
export function whenIn(ms, timeZone) {
  try {
    return new Date(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "long", timeZone });
  } catch {
    // The coordinator may know a zone that this browser does not.
    return new Date(ms).toUTCString();
  }
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`.replace(" 0 s", "");
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {{started: number, elapsed: number}} span */
export const took = ({ started, elapsed }) => (started ? duration(elapsed) : "");

/** @param {number} number */
export const count = (number) => NUMBER.format(number);

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${units[power]}`;
}

/** @param {number} millis */
export const cores = (millis) => count(millis / 1000);

/** @param {import("./types.js").Failure | null} error */
export const cause = (error) => (error ? `${error.code}: ${error.message}` : "");
