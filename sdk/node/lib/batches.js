// Streams the rows of a batch to the bridge.

const { DrovewayError, Invalid } = require("./errors.js");
const { encode } = require("./json.js");
const { checkInputs } = require("./requests.js");

/** @import { Bridge } from "./bridge.js" */
/** @import { Connection } from "./connection.js" */
/** @typedef {Iterable<object> | AsyncIterable<object>} Rows */

/**
 * Returns the id of the batch.
 * @param {Bridge} bridge
 * @param {string} request
 * @param {Rows} rows
 * @param {AbortSignal | undefined} signal
 */
async function submitRows(bridge, request, rows, signal) {
  const isIterable = Symbol.iterator in Object(rows) || Symbol.asyncIterator in Object(rows);
  if (!isIterable) throw new Invalid("rows must be an iterable or an async iterable, such as an array");

  /** @type {unknown[]} What `rows` has thrown, which may be any value. */
  const thrown = [];
  /** @param {Connection} connection */
  async function feed(connection) {
    await writeRows(connection, rows).catch((error) => thrown.push(error));
    await connection.write("null");
  }

  /** @type {{id: string}} */
  let batch;
  try {
    batch = await bridge.call(request, { signal, feed });
  } catch (error) {
    if (thrown.length === 0) throw error;
    throw withBatch(thrown[0], error instanceof DrovewayError ? error.batch : undefined);
  }
  if (thrown.length > 0) throw withBatch(thrown[0], batch.id);
  return batch.id;
}

/** @param {Connection} connection @param {Rows} rows */
async function writeRows(connection, rows) {
  let position = 0;
  for await (const row of rows) {
    const place = `rows[${position++}]`;
    checkInputs(row, place);
    const isRead = await connection.write(encode(row, place));
    if (!isRead) return;
  }
}

/**
 * The rows before the error have started, and the caller has no other way to find them.
 * @param {unknown} error
 * @param {string | undefined} batch
 */
function withBatch(error, batch) {
  if (batch && error instanceof Error && !("batch" in error)) Reflect.set(error, "batch", batch);
  return error;
}

module.exports = { submitRows };
