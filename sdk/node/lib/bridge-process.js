// One process of `droveway bridge`.

const { spawn } = require("node:child_process");
const { rm, rmdir } = require("node:fs/promises");
const { dirname } = require("node:path");
const { createInterface } = require("node:readline");
const { cannotStart, findBinary } = require("./binary.js");
const { Unavailable } = require("./errors.js");

/** @import { Socket } from "node:net" */
/** @typedef {{flags: string[], token?: string}} Settings */

/** How long after a cut connection the end of the process may still be its cause. */
const ENDING_MS = 2000;

class BridgeProcess {
  #child;
  #isStopped = false;

  /** @param {Settings} settings */
  constructor({ flags, token }) {
    const binary = findBinary();
    // Other users can read a command line, but not the variables.
    const env = token === undefined ? process.env : { ...process.env, DROVEWAY_TOKEN: token };
    // In its own session, Ctrl-C does not reach it, so the program's handler can still cancel runs.
    const child = spawn(binary, ["bridge", ...flags], { env, detached: true, stdio: ["pipe", "pipe", "inherit"] });
    this.#child = child;

    /** @type {Promise<Unavailable>} Says how it has ended. */
    this.ended = new Promise((resolve) => {
      child.on("error", (cause) => resolve(cannotStart(binary, cause)));
      child.on("exit", (code, signal) => resolve(this.#ending(code, signal)));
    });

    /** @type {Promise<string>} The path of its socket. */
    this.socket = new Promise((resolve, reject) => {
      this.ended.then(reject);
      // A process that could not be started may have no pipes.
      if (child.pid === undefined) return;
      child.stdin.on("error", () => {});
      createInterface(child.stdout).once("line", (path) => {
        this.#stopHoldingTheProgram();
        this.ended.then(() => removeSocket(path));
        resolve(path);
      });
    });
  }

  /** @param {number | null} code @param {string | null} signal */
  #ending(code, signal) {
    if (this.#isStopped) return new Unavailable("the client was closed before the call had ended");
    const how = signal ? `was killed by ${signal}` : `exited with status ${code}, and its stderr may say why`;
    return new Unavailable(`the droveway process ${how}. The next call starts a new one`);
  }

  /** From here on, only the connection of an open call keeps the program alive. */
  #stopHoldingTheProgram() {
    if (this.#isStopped) return;
    this.#child.unref();
    for (const pipe of [this.#child.stdin, this.#child.stdout]) {
      /** @type {Socket} */ (pipe).unref();
    }
  }

  /**
   * The error for a connection that has ended with no answer.
   * @returns {Promise<Unavailable>}
   */
  whyCutOff() {
    if (this.#isStopped) return this.ended;
    return new Promise((resolve) => {
      const timer = setTimeout(() => resolve(new Unavailable("the droveway process gave no answer")), ENDING_MS);
      this.ended.then(resolve).then(() => clearTimeout(timer));
    });
  }

  async stop() {
    this.#isStopped = true;
    this.#child.ref();
    this.#child.stdin?.destroy();
    await this.ended;
  }
}

/**
 * A process that was killed has left it behind.
 * @param {string} path
 */
async function removeSocket(path) {
  await rm(path).catch(() => {});
  await rmdir(dirname(path)).catch(() => {});
}

module.exports = { BridgeProcess };
