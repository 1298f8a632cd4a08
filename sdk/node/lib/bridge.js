// Keeps a bridge process: starts it at the first call, replaces it if it dies, and ends it with the program.

const { BridgeProcess } = require("./bridge-process.js");
const { NotConnected, perform } = require("./call.js");

/** @import { Settings } from "./bridge-process.js" */
/** @import { CallOptions } from "./call.js" */

/** @type {Set<BridgeProcess>} */
const running = new Set();
/** @type {WeakSet<BridgeProcess>} Those that have had a call since they were last settled. */
const unsettled = new WeakSet();

class Bridge {
  #settings;
  /** @type {BridgeProcess | undefined} */
  #current;
  /** @type {Promise<unknown> | undefined} */
  #closing;

  /** @param {Settings} settings */
  constructor(settings) {
    this.#settings = settings;
  }

  /**
   * For a call that has no items.
   * @template Result
   * @param {string} request
   * @param {CallOptions} options
   * @returns {Promise<Result>}
   */
  async call(request, options) {
    const { value } = await this.stream(request, options).next();
    return value;
  }

  /**
   * @param {string} request
   * @param {CallOptions} options
   * @returns {AsyncGenerator<ReturnType<JSON["parse"]>, ReturnType<JSON["parse"]>, undefined>}
   */
  async *stream(request, options) {
    options.signal?.throwIfAborted();
    const first = this.#process();
    try {
      return yield* perform(first, request, options);
    } catch (error) {
      if (!(error instanceof NotConnected)) throw error;
    }
    // It has died, and the news has not come yet.
    if (this.#current === first) this.#current = undefined;
    return yield* perform(this.#process(), request, options);
  }

  #process() {
    if (!this.#current || !running.has(this.#current)) this.#current = start(this.#settings);
    unsettled.add(this.#current);
    return this.#current;
  }

  async close() {
    const bridge = this.#current;
    this.#current = undefined;
    if (bridge) this.#closing = Promise.all([this.#closing, settle(bridge).then(() => stop(bridge))]);
    await this.#closing;
  }
}

/** @param {Settings} settings */
function start(settings) {
  const bridge = new BridgeProcess(settings);
  if (running.size === 0) process.on("beforeExit", windDown);
  running.add(bridge);
  bridge.ended.then(() => forget(bridge));
  return bridge;
}

/** @param {BridgeProcess} bridge */
function forget(bridge) {
  running.delete(bridge);
  if (running.size === 0) process.off("beforeExit", windDown);
}

/**
 * Waits until the embedded runs that can go on have ended.
 * @param {BridgeProcess} bridge
 */
async function settle(bridge) {
  unsettled.delete(bridge);
  const answers = perform(bridge, '{"settle":{}}', {});
  // If it fails, the runs stay in their store, and the bridge names them as it ends.
  await answers.next().catch(() => {});
}

/** @param {BridgeProcess} bridge */
async function stop(bridge) {
  forget(bridge);
  await bridge.stop();
}

/** Node calls it again after each step. In between, the program's own listeners may make further calls. */
function windDown() {
  for (const bridge of running) {
    if (unsettled.has(bridge)) settle(bridge);
    else stop(bridge);
  }
}

module.exports = { Bridge };
