// One call of the bridge: a line of request, any items, and then a result or an error.

const { Connection } = require("./connection.js");
const { Unavailable, errorOf } = require("./errors.js");
const { decode } = require("./json.js");

/** @import { BridgeProcess } from "./bridge-process.js" */

/**
 * @typedef {object} CallOptions
 * @property {AbortSignal} [signal]
 * @property {(connection: Connection) => void} [feed] Writes the lines that follow the request.
 * @property {(line: string) => ReturnType<JSON["parse"]>} [parse]
 */

/** Nothing was sent, so the call can be made again. */
class NotConnected extends Unavailable {}

/**
 * @template Item, Result
 * @param {BridgeProcess} bridge
 * @param {string} request
 * @param {CallOptions} options
 * @returns {AsyncGenerator<Item, Result, undefined>}
 */
async function* perform(bridge, request, { signal, feed, parse = decode }) {
  const connection = await connect(await bridge.socket);
  const hangUp = () => connection.close();
  signal?.addEventListener("abort", hangUp);
  try {
    signal?.throwIfAborted();
    await connection.write(request);
    feed?.(connection);
    for (;;) {
      const line = await connection.read();
      signal?.throwIfAborted();
      if (line === undefined) throw await bridge.whyCutOff();
      const answer = parse(line);
      if ("error" in answer) throw errorOf(answer.error);
      if ("done" in answer) return answer.done;
      yield answer.item;
    }
  } finally {
    signal?.removeEventListener("abort", hangUp);
    hangUp();
  }
}

/** @param {string} path */
async function connect(path) {
  try {
    return await Connection.open(path);
  } catch (cause) {
    const { code = "", message } = /** @type {NodeJS.ErrnoException} */ (cause);
    const isGone = ["ECONNREFUSED", "ECONNRESET", "ENOENT"].includes(code);
    const Kind = isGone ? NotConnected : Unavailable;
    throw new Kind(`cannot reach the droveway process: ${message}`, { cause });
  }
}

module.exports = { NotConnected, perform };
