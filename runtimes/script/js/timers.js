// Timers, which fire by their time and then in the order that they were set.

/** @typedef {{id: number, due: number, every?: number, fire: () => void}} Timer */

/** @type {Timer[]} The next to fire is last. */
const timers = [];
/** @type {Set<unknown>} */
const liveTimers = new Set();
let lastTimerId = 0;
/** It stands still during one turn, so slow code between two timers does not change their order. */
let turnBegan = performance.now();

/** @param {Timer} timer @returns {void} */
function enqueue(timer) {
  let [low, high] = [0, timers.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (timers[middle].due > timer.due) low = middle + 1;
    else high = middle;
  }
  timers.splice(low, 0, timer);
}

/** @param {Foreign} callback @param {unknown} delay @param {unknown[]} rest @param {boolean} repeats @returns {number} */
function setTimer(callback, delay, rest, repeats) {
  if (typeof callback !== "function") throw new TypeError("a timer needs a function");
  const wait = Math.max(Number(delay) || 0, repeats ? 1 : 0);
  const id = ++lastTimerId;
  liveTimers.add(id);
  enqueue({ id, due: turnBegan + wait, every: repeats ? wait : undefined, fire: () => callback(...rest) });
  return id;
}

/** @param {boolean} isOver the script has its result, so nothing is waited for or repeated @returns {boolean} whether there was one */
// biome-ignore lint/correctness/noUnusedVariables: entry.js uses it
function fireNextTimer(isOver) {
  const timer = timers.pop();
  if (!timer) return false;
  if (!liveTimers.has(timer.id)) return true;
  if (isOver && timer.every) {
    doc_log("an interval was stopped, as the script has its result");
    return true;
  }
  if (!isOver && timer.due > performance.now()) host.sleep(timer.due - performance.now());
  turnBegan = Math.max(turnBegan, timer.due, performance.now());
  if (timer.every) enqueue({ ...timer, due: turnBegan + timer.every });
  else liveTimers.delete(timer.id);
  timer.fire();
  return true;
}

/** @param {unknown} id @returns {void} */
const clearTimer = (id) => void liveTimers.delete(id);

Object.assign(globalThis, {
  /** @param {unknown} callback @param {unknown} delay @param {...unknown} rest @returns {number} */
  setTimeout: (callback, delay, ...rest) => setTimer(callback, delay, rest, false),
  /** @param {unknown} callback @param {unknown} delay @param {...unknown} rest @returns {number} */
  setInterval: (callback, delay, ...rest) => setTimer(callback, delay, rest, true),
  /** @param {unknown} callback @param {...unknown} rest @returns {number} */
  setImmediate: (callback, ...rest) => setTimer(callback, 0, rest, false),
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
  clearImmediate: clearTimer,
});
