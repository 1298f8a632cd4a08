// The streams of `fs`. A file is written when its stream ends, so that it is whole when it is checked.

/** @type {Set<WriteStream>} */
const openStreams = new Set();

/** @param {Foreign} options @returns {void} */
function refuseRange(options) {
  if (options?.start || options?.end !== undefined) throw new TypeError("a stream takes no `start` or `end` here");
}

class Emitter {
  /** @type {Map<string, Foreign[]>} */
  #listeners = new Map();

  /** @param {string} name @param {Foreign} listener @returns {this} */
  on(name, listener) {
    this.#listeners.set(name, [...(this.#listeners.get(name) ?? []), listener]);
    return this;
  }

  /** @param {string} name @param {Foreign} listener @returns {this} */
  once(name, listener) {
    /** @param {...unknown} all @returns {void} */
    const single = (...all) => {
      this.removeListener(name, single);
      listener(...all);
    };
    return this.on(name, single);
  }

  /** @param {string} name @param {Foreign} listener @returns {this} */
  removeListener(name, listener) {
    const others = (this.#listeners.get(name) ?? []).filter((known) => known !== listener);
    this.#listeners.set(name, others);
    return this;
  }

  /** @param {string} name @param {...unknown} all @returns {boolean} */
  emit(name, ...all) {
    const listeners = this.#listeners.get(name) ?? [];
    if (name === "error" && listeners.length === 0) throw all[0];
    for (const listener of listeners) listener(...all);
    return listeners.length > 0;
  }
}

class WriteStream extends Emitter {
  writable = true;
  /** @type {Uint8Array[]} */
  #pieces = [];
  #flag;
  #encoding;

  /** @param {string} path @param {Foreign} [options] */
  constructor(path, options) {
    super();
    this.path = pathOf(path);
    this.#flag = options?.flags;
    this.#encoding = encodingOf(options) ?? "utf8";
    refuseRange(options);
    openStreams.add(this);
  }

  /** @param {unknown} data @param {...Foreign} rest an encoding, a callback, or both @returns {boolean} */
  write(data, ...rest) {
    if (!this.writable) throw new Error(`the stream to ${this.path} has ended`);
    const encoding = typeof rest[0] === "string" ? rest[0] : this.#encoding;
    this.#pieces.push(typeof data === "string" ? encode(data, encoding) : bytesOf(data).slice());
    if (typeof rest.at(-1) === "function") queueMicrotask(rest.at(-1));
    return true;
  }

  /** @param {...Foreign} all the last data, its encoding and a callback, each if any @returns {this} */
  end(...all) {
    if (typeof all.at(-1) === "function") this.once("finish", all.pop());
    if (all[0] !== undefined && all[0] !== null) this.write(all[0], all[1]);
    if (openStreams.delete(this)) queueMicrotask(() => this.#finish());
    this.writable = false;
    return this;
  }

  /** @param {Foreign} [callback] @returns {void} */
  close(callback) {
    this.end(callback);
  }

  /** @returns {void} */
  #finish() {
    try {
      fs.writeFileSync(this.path, Buffer.concat(this.#pieces), { flag: this.#flag });
    } catch (error) {
      this.emit("error", error);
      return;
    }
    this.emit("finish");
    this.emit("close");
  }
}

class ReadStream extends Emitter {
  /** @param {string} path @param {Encoding} [options] */
  constructor(path, options) {
    super();
    refuseRange(options);
    setTimer(() => this.#deliver(path, options), 0, [], false);
  }

  /** @param {Foreign} target @returns {Foreign} */
  pipe(target) {
    this.on("data", (/** @type {unknown} */ data) => target.write(data));
    this.on("end", () => target.end());
    return target;
  }

  /** @param {string} path @param {Encoding} [options] @returns {void} */
  #deliver(path, options) {
    let data;
    try {
      data = fs.readFileSync(path, options);
    } catch (error) {
      this.emit("error", error);
      return;
    }
    this.emit("data", data);
    this.emit("end");
    this.emit("close");
  }
}

/** @returns {boolean} whether the script had left one open, whose content Node would have written */
// biome-ignore lint/correctness/noUnusedVariables: entry.js uses it
function endOpenStreams() {
  const open = [...openStreams];
  for (const stream of open) stream.end();
  return open.length > 0;
}

Object.assign(fs, {
  /** @param {string} path @param {{flags?: string}} [options] @returns {WriteStream} */
  createWriteStream: (path, options) => new WriteStream(path, options),
  /** @param {string} path @param {Encoding} [options] @returns {ReadStream} */
  createReadStream: (path, options) => new ReadStream(path, options),
});
