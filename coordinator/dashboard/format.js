// Times, sizes and links as text.

/** @typedef {Record<string, string | number | null | undefined>} Query */

/** @param {string} path @param {Query} query */
export function address(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
}

/** @param {string} id @param {Query} query */
export const runLink = (id, query = {}) => address(`#/runs/${id}`, query);

/** @param {number} ms */
export const when = (ms) => (ms ? new Date(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }) : "");

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`.replace(" 0 s", "");
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {{started: number, ended: number}} span @param {number} now */
export const took = ({ started, ended }, now) => (started ? duration((ended || now) - started) : "");

/** @param {number} bytes */
export const size = (bytes) =>
  bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
