// Calls to the coordinator. The token travels in a header and never in a cookie, so no other site can borrow it.

import { address } from "./format.js";

/** @typedef {import("./format.js").Query} Query */

const TOKEN = "droveway-token";
export const namespace = new URLSearchParams(location.search).get("namespace");
/** Emits `refused`, with the reason, when the token no longer counts. */
export const access = new EventTarget();

export const hasToken = () => localStorage.getItem(TOKEN) !== null;
/** @param {string | null} token */
export const setToken = (token) => (token ? localStorage.setItem(TOKEN, token.trim()) : localStorage.removeItem(TOKEN));

/** The coordinator answered, and said no. */
export class Refusal extends Error {}

/** @param {string} route @param {RequestInit} options */
async function call(route, options = {}) {
  const headers = {
    authorization: `Bearer ${encodeURIComponent(localStorage.getItem(TOKEN) ?? "")}`,
    "content-type": "application/json",
    ...(namespace ? { "droveway-namespace": encodeURIComponent(namespace) } : {}),
  };
  const response = await fetch(`api/${route}`, { ...options, headers });
  if (response.ok) return response;
  if (response.status >= 502) throw new Error(`the coordinator is not available (${response.status})`);
  const { error } = await response.json();
  if (response.status === 401) access.dispatchEvent(new CustomEvent("refused", { detail: error }));
  throw new Refusal(error);
}

/** @param {string} route @param {Query} query @returns {Promise<any>} */
export const get = async (route, query = {}) => (await call(address(route, query))).json();

/** @param {string} route @param {object} body */
export const post = (route, body = {}) => call(route, { method: "POST", body: JSON.stringify(body) });

/** @param {string} route @param {string} name */
export async function download(route, name) {
  const content = new Blob([await (await call(route)).blob()], { type: "application/octet-stream" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {string} route @param {AbortSignal} signal @returns {AsyncGenerator<string>} */
export async function* text(route, signal) {
  const reader = (await call(route, { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let part = await reader?.read(); part?.value !== undefined; part = await reader?.read()) yield part.value;
}

/**
 * Server-sent events that hold one line of JSON each. `EventSource` cannot send a header.
 * @param {string} route @param {AbortSignal} signal @returns {AsyncGenerator<any>}
 */
export async function* events(route, signal) {
  let rest = "";
  for await (const part of text(route, signal)) {
    const lines = (rest + part).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}

/** @param {number} ms */
export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

/**
 * Starts `follow` again whenever the connection breaks.
 * @param {AbortSignal} signal @param {() => Promise<void>} follow @param {(reason: string) => void} refused
 */
export async function persist(signal, follow, refused) {
  while (!signal.aborted) {
    try {
      return await follow();
    } catch (error) {
      if (error instanceof Refusal) return refused(error.message);
      await pause(1000);
    }
  }
}
