// The client. Each method takes its type from the published one, so the two cannot differ.

const { submitRows } = require("./batches.js");
const { Bridge } = require("./bridge.js");
const { RunFailed } = require("./errors.js");
const { encode } = require("./json.js");
const { absolute, checkInputs, checkOptions, jobOf, requestOf, settingsOf, sourceOf } = require("./requests.js");

/** @import { Abortable, Client as Published, ClientOptions } from "../types/index.js" */

const LISTED_BY_DEFAULT = 50;

/** @implements {Published} */
class Client {
  #bridge;

  /** @param {ClientOptions} [options] */
  constructor(options = {}) {
    this.#bridge = new Bridge(settingsOf(options));
  }

  /** @type {Published["submit"]} */
  async submit(workflow, inputs = {}, options = {}) {
    checkInputs(inputs, "inputs");
    return this.#call("submit", { job: jobOf(workflow, options), inputs }, options);
  }

  /** @type {Published["run"]} */
  async run(workflow, inputs = {}, options = {}) {
    checkOptions(options, ["key", "files", "labels", "secrets", "folder", "progress", "signal"]);
    const { progress, signal, ...ofSubmission } = options;
    signal?.throwIfAborted();
    // A submission that was given up could still start its run, and nobody would have the id.
    const id = await this.submit(workflow, inputs, ofSubmission);
    const run = await this.wait(id, { progress, signal }).catch(async (error) => {
      // The caller has no id to cancel it by.
      if (signal?.aborted) await this.cancel(id).catch(() => {});
      throw error;
    });
    if (run.status !== "succeeded") throw new RunFailed(run);
    // Their type is the caller's own claim.
    return /** @type {never} */ (run.outputs);
  }

  /** @type {Published["get"]} */
  async get(id, options = {}) {
    checkOptions(options, ["signal"]);
    return this.#call("get", { id }, options);
  }

  /** @type {Published["wait"]} */
  async wait(id, options = {}) {
    checkOptions(options, ["progress", "signal"]);
    return this.#call("wait", { id, progress: options.progress }, options);
  }

  /** @type {Published["list"]} */
  async list(options = {}) {
    checkOptions(options, ["status", "name", "batch", "labels", "limit", "signal"]);
    const { status, name, batch, labels, limit = LISTED_BY_DEFAULT } = options;
    return this.#call("list", { status, name, batch, labels, limit }, options);
  }

  /** @type {Published["cancel"]} */
  async cancel(id, options = {}) {
    checkOptions(options, ["force", "signal"]);
    await this.#call("cancel", { id, force: options.force }, options);
  }

  /** @type {Published["resume"]} */
  async resume(id, options = {}) {
    checkOptions(options, ["from", "signal"]);
    await this.#call("resume", { id, from: options.from }, options);
  }

  /** @type {Published["delete"]} */
  async delete(id, options = {}) {
    checkOptions(options, ["signal"]);
    await this.#call("delete", { id }, options);
  }

  /** @type {Published["approve"]} */
  async approve(id, node, options = {}) {
    checkOptions(options, ["value", "comment", "digest", "signal"]);
    const { comment, digest } = options;
    const value = options.value === undefined ? undefined : encode(options.value, "value");
    await this.#call("decide", { id, node, approve: true, value, comment, digest }, options);
  }

  /** @type {Published["reject"]} */
  async reject(id, node, options = {}) {
    checkOptions(options, ["comment", "digest", "signal"]);
    const { comment, digest } = options;
    await this.#call("decide", { id, node, approve: false, comment, digest }, options);
  }

  /** @type {Published["logs"]} */
  async *logs(id, options = {}) {
    checkOptions(options, ["node", "attempt", "follow", "signal"]);
    const { node, attempt, follow } = options;
    yield* this.#stream("logs", { id, node, attempt, follow }, options);
  }

  /** @type {Published["events"]} */
  async *events(id, options = {}) {
    checkOptions(options, ["after", "follow", "signal"]);
    yield* this.#stream("events", { id, after: options.after, follow: options.follow }, options);
  }

  /** @type {Published["artifacts"]} */
  async artifacts(id, to, options = {}) {
    checkOptions(options, ["folders", "signal"]);
    return this.#call("artifacts", { id, to: absolute(to, "to"), folders: options.folders }, options);
  }

  /** @type {Published["submitBatch"]} */
  async submitBatch(workflow, rows, options = {}) {
    const request = requestOf("submit_batch", { job: jobOf(workflow, options) });
    return submitRows(this.#bridge, request, rows, options.signal);
  }

  /** @type {Published["getBatch"]} */
  async getBatch(id, options = {}) {
    checkOptions(options, ["signal"]);
    return this.#call("get_batch", { id }, options);
  }

  /** @type {Published["waitBatch"]} */
  async waitBatch(id, options = {}) {
    checkOptions(options, ["progress", "signal"]);
    return this.#call("wait_batch", { id, progress: options.progress }, options);
  }

  /** @type {Published["exportBatch"]} */
  async *exportBatch(id, options = {}) {
    checkOptions(options, ["signal"]);
    yield* this.#stream("export_batch", { id }, options);
  }

  /** @type {Published["cancelBatch"]} */
  async cancelBatch(id, options = {}) {
    checkOptions(options, ["signal"]);
    return this.#call("cancel_batch", { id }, options);
  }

  /** @type {Published["resumeBatch"]} */
  async resumeBatch(id, options = {}) {
    checkOptions(options, ["signal"]);
    return this.#call("resume_batch", { id }, options);
  }

  /** @type {Published["register"]} */
  async register(workflow, options = {}) {
    checkOptions(options, ["folder", "signal"]);
    return this.#call("register", { workflow: sourceOf(workflow, options.folder) }, options);
  }

  /** @type {Published["close"]} */
  async close() {
    await this.#bridge.close();
  }

  /**
   * @template Result
   * @param {string} call
   * @param {Record<string, unknown>} fields
   * @param {Abortable} options
   * @returns {Promise<Result>}
   */
  #call(call, fields, { signal }) {
    return this.#bridge.call(requestOf(call, fields), { signal });
  }

  /**
   * @param {string} call
   * @param {Record<string, unknown>} fields
   * @param {Abortable} options
   */
  #stream(call, fields, { signal }) {
    return this.#bridge.stream(requestOf(call, fields), { signal });
  }
}

module.exports = { Client };
