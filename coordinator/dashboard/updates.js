// When the page asks the coordinator again, and when it is drawn again.

import { Refusal } from "./api.js";

/** The pause after a call is so many times as long as the call was, so that no page swamps the coordinator. */
const REST_FACTOR = 4;
const BACKGROUND_REST_FACTOR = 20;
const RETRY_MS = 1000;
/** After so long the page says that it is out of date, and after the next it asks anew. */
const LATE_MS = 4000;
const PATIENCE_MS = 15_000;

/** Emits `redraw` and `reload`. */
export const updates = new EventTarget();
/** For a change of what only this page knows. */
export const redraw = () => updates.dispatchEvent(new Event("redraw"));
/** For a change at the coordinator. */
export const reload = () => updates.dispatchEvent(new Event("reload"));

/** @param {number} ms @param {AbortSignal} signal @returns {Promise<void>} */
function pause(ms, signal) {
  return new Promise((resume) => {
    signal.addEventListener("abort", () => resume());
    setTimeout(resume, signal.aborted ? 0 : ms);
  });
}

/**
 * Loads again and again while the tab is visible, and at once on `reload`.
 * @param {AbortSignal} until
 * @param {(signal: AbortSignal) => Promise<number>} load It gives the least time until the next.
 * @param {(isLate: boolean) => void} tellLateness
 */
export async function poll(until, load, tellLateness) {
  let round = new AbortController();
  const interrupt = () => round.abort();
  until.addEventListener("abort", interrupt);
  updates.addEventListener("reload", interrupt, { signal: until });
  document.addEventListener("visibilitychange", interrupt, { signal: until });
  for (let isFirst = true; !until.aborted; isFirst = false) {
    round = new AbortController();
    const began = performance.now();
    let restMs = RETRY_MS;
    if (isFirst || !document.hidden) {
      const timers = [setTimeout(() => tellLateness(true), LATE_MS), setTimeout(interrupt, PATIENCE_MS)];
      try {
        restMs = await load(round.signal);
        restMs = Math.max(restMs, Math.min(PATIENCE_MS, REST_FACTOR * (performance.now() - began)));
        tellLateness(false);
      } catch {
        if (!round.signal.aborted) tellLateness(true);
      }
      timers.forEach(clearTimeout);
    }
    await pause(restMs, round.signal);
  }
}

/**
 * Something that may be slow to get, and that the rest of a page does not wait for.
 * @template T
 */
export class Background {
  /** @type {T | undefined} */
  value;
  refusal = "";
  /** @type {string | undefined} */
  #key;
  #dueAt = 0;
  #loading = new AbortController();

  /** @param {AbortSignal} until @param {"once" | "repeatedly"} how */
  constructor(until, how) {
    this.how = how;
    until.addEventListener("abort", () => this.#loading.abort());
  }

  /** Under a new key it forgets what it had. @param {string} key @param {(signal: AbortSignal) => Promise<T>} load */
  async want(key, load) {
    if (key !== this.#key) {
      this.#loading.abort();
      this.#loading = new AbortController();
      this.#key = key;
      this.#dueAt = 0;
      this.value = undefined;
      this.refusal = "";
    }
    const began = performance.now();
    if (began < this.#dueAt) return;
    this.#dueAt = Infinity;
    const { signal } = this.#loading;
    const [outcome] = await Promise.allSettled([load(signal)]);
    if (signal.aborted) return;
    const isAnswered = outcome.status === "fulfilled" || (outcome.reason instanceof Refusal && !outcome.reason.mayPass);
    this.value = outcome.status === "fulfilled" ? outcome.value : undefined;
    this.refusal = outcome.status === "rejected" ? outcome.reason.message : "";
    if (!isAnswered) this.#dueAt = 0;
    else if (this.how === "repeatedly") this.#dueAt = began + BACKGROUND_REST_FACTOR * (performance.now() - began);
    redraw();
  }
}
