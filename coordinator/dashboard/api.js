// Calls to the coordinator. The token travels in a header and never in a cookie, so no other site can borrow it.
//
// No call stays open to wait for news: over HTTP/1.1, all tabs of a browser share six connections.

import { address } from "./format.js";
import { currentToken } from "./token.js";

/** @import {Query} from "./types.js" */
/** @typedef {{signal?: AbortSignal, namespace?: string, body?: object}} Options */

const SAVING_MS = 60_000;

/** The coordinator answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
    /** The fault is at the coordinator, and may pass. */
    this.mayPass = status >= 500;
  }
}

/** The coordinator did not answer. */
export class Outage extends Error {}

export const namespaceInAddress = () => new URLSearchParams(location.search).get("namespace") ?? "";

/** @param {string} route @param {Query} query @param {Options} options */
export async function call(route, query = {}, { signal, namespace = namespaceInAddress(), body } = {}) {
  const headers = {
    authorization: `Bearer ${encodeURIComponent(currentToken())}`,
    "content-type": "application/json",
    ...(namespace ? { "droveway-namespace": encodeURIComponent(namespace) } : {}),
  };
  const request = { method: body ? "POST" : "GET", body: body && JSON.stringify(body), headers, signal };
  const response = await fetch(address(`api/${route}`, query), request).catch(() => null);
  if (response?.ok) return response;
  const isOurs = response?.headers.get("content-type") === "application/json";
  if (!response || (response.status >= 502 && !isOurs)) throw new Outage("the coordinator did not answer");
  throw new Refusal(response.status, isOurs ? (await response.json()).error : await response.text());
}

/** @param {string} route @param {Query} query @param {Options} options @returns {Promise<any>} */
export const get = async (route, query = {}, options = {}) => (await call(route, query, options)).json();

/** @param {string} route @param {object} body @returns {Promise<any>} */
export async function post(route, body = {}) {
  try {
    const answer = await (await call(route, {}, { body })).text();
    return answer && JSON.parse(answer);
  } catch (error) {
    throw error instanceof Refusal
      ? error
      : new Outage("the coordinator did not answer, and may or may not have acted");
  }
}

/** @param {string} route @param {Query} query @param {string} name */
export async function download(route, query, name) {
  const content = new Blob([await (await call(route, query)).blob()], { type: "application/octet-stream" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), SAVING_MS);
}

/** A submission that is sent again under its key starts nothing new. */
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
