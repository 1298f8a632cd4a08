// A connection to the bridge, which carries one call as lines of text.

const { once } = require("node:events");
const { Socket } = require("node:net");
const { setTimeout: sleep } = require("node:timers/promises");

const BUSY_PAUSE_MS = 10;

/**
 * The bridge may answer with an error and hang up while rows are still being written. A plain socket is destroyed by
 * the write that then fails, and the answer is lost unread.
 */
class PatientSocket extends Socket {
  hasFailedToWrite = false;

  /** @type {Socket["_write"]} */
  _write(chunk, encoding, done) {
    super._write(chunk, encoding, (error) => this.#written(error, done));
  }

  /** @type {NonNullable<Socket["_writev"]>} */
  _writev(chunks, done) {
    super._writev?.(chunks, (error) => this.#written(error, done));
  }

  /** @param {Error | null | undefined} error @param {() => void} done */
  #written(error, done) {
    if (error) this.hasFailedToWrite = true;
    done();
  }
}

class Connection {
  #socket;
  /** @type {string[]} Whole lines that nobody has taken yet. */
  #lines = [];
  #begun = "";
  #wakeReader = () => {};
  #wakeWriter = () => {};

  /** @param {string} path */
  static async open(path) {
    for (;;) {
      const socket = new PatientSocket().connect(path);
      try {
        await once(socket, "connect");
        return new Connection(socket);
      } catch (error) {
        // So many calls have come at once that the bridge's backlog is full.
        if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") throw error;
        await sleep(BUSY_PAUSE_MS);
      }
    }
  }

  /** @param {PatientSocket} socket */
  constructor(socket) {
    this.#socket = socket;
    socket.setEncoding("utf8");
    socket.on("data", (text) => this.#take(String(text)));
    socket.on("drain", () => this.#wakeWriter());
    // `close` follows, and the reader then finds that no answer has come.
    socket.on("error", () => {});
    socket.on("close", () => {
      this.#wakeReader();
      this.#wakeWriter();
    });
  }

  /** @param {string} text */
  #take(text) {
    const pieces = text.split("\n");
    pieces[0] = this.#begun + pieces[0];
    this.#begun = pieces.pop() ?? "";
    if (pieces.length === 0) return;
    this.#lines = this.#lines.concat(pieces);
    this.#socket.pause();
    this.#wakeReader();
  }

  /** Returns `undefined` at the end. */
  async read() {
    while (this.#lines.length === 0 && !this.#socket.destroyed) {
      this.#socket.resume();
      await new Promise((resolve) => {
        this.#wakeReader = () => resolve(undefined);
      });
    }
    return this.#lines.shift();
  }

  /**
   * Waits while the bridge is behind. Returns whether it still reads.
   * @param {string} line
   */
  async write(line) {
    if (this.#isWritable() && !this.#socket.write(`${line}\n`)) {
      await new Promise((resolve) => {
        this.#wakeWriter = () => resolve(undefined);
      });
    }
    return this.#isWritable();
  }

  #isWritable() {
    return this.#socket.writable && !this.#socket.hasFailedToWrite;
  }

  /** Abandons the call, if it is not over. */
  close() {
    this.#socket.destroy();
  }
}

module.exports = { Connection };
