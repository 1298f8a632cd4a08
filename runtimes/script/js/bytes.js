// Buffer and the text codecs.

/** @param {unknown} data @returns {Uint8Array} the same memory, where there is any */
function bytesOf(data) {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer || Array.isArray(data)) return new Uint8Array(/** @type {Foreign} */ (data));
  const found = data instanceof Promise ? "a promise, which lacks its `await`" : typeof data;
  throw new TypeError(`expected bytes, found ${found}`);
}

/** @param {string} text @param {string} encoding @returns {Uint8Array<ArrayBuffer>} */
function encode(text, encoding) {
  const name = encoding.toLowerCase();
  if (name === "utf8" || name === "utf-8") return host.encode(text);
  if (name === "hex") return Uint8Array.fromHex(text);
  if (name.startsWith("base64")) return Uint8Array.fromBase64(text.replaceAll("-", "+").replaceAll("_", "/"));
  if (["latin1", "binary", "ascii"].includes(name)) return Uint8Array.from(text, (char) => char.charCodeAt(0));
  throw new TypeError(`unknown encoding ${encoding}`);
}

/** @param {Uint8Array} bytes @param {string} encoding @returns {string} */
function decode(bytes, encoding) {
  const name = encoding.toLowerCase();
  if (name === "utf8" || name === "utf-8") return host.decode(bytes);
  if (name === "hex") return bytes.toHex();
  if (name === "base64") return bytes.toBase64();
  if (name === "base64url") return bytes.toBase64({ alphabet: "base64url", omitPadding: true });
  if (["latin1", "binary", "ascii"].includes(name))
    return Array.from(bytes, (code) => String.fromCharCode(code)).join("");
  throw new TypeError(`unknown encoding ${encoding}`);
}

class Buffer extends Uint8Array {
  /** @param {Foreign} data @param {Foreign} [encodingOrOffset] @param {Foreign} [length] @returns {Buffer} */
  static from(data, encodingOrOffset, length) {
    if (typeof data === "string") return new Buffer(encode(data, encodingOrOffset || "utf8").buffer);
    if (data instanceof ArrayBuffer) return new Buffer(data, encodingOrOffset, length);
    return new Buffer(data instanceof Promise || data instanceof DataView ? bytesOf(data) : data);
  }

  /** @param {number} size @param {number} [value] @returns {Buffer} */
  static alloc(size, value = 0) {
    return new Buffer(size).fill(value);
  }

  /** @param {unknown} value @returns {boolean} */
  static isBuffer(value) {
    return value instanceof Buffer;
  }

  /** @param {string | Uint8Array} data @param {string} [encoding] @returns {number} */
  static byteLength(data, encoding) {
    return Buffer.from(data, encoding).length;
  }

  /** @param {Uint8Array[]} parts @returns {Buffer} */
  static concat(parts) {
    const whole = new Buffer(parts.reduce((size, part) => size + part.length, 0));
    let at = 0;
    for (const part of parts) {
      whole.set(part, at);
      at += part.length;
    }
    return whole;
  }

  /** @param {string} [encoding] @param {number} [start] @param {number} [end] @returns {string} */
  toString(encoding, start, end) {
    return decode(this.subarray(start, end), encoding || "utf8");
  }
}

class TextEncoder {
  encoding = "utf-8";

  /** @param {unknown} [text] @returns {Uint8Array} */
  encode(text = "") {
    return host.encode(String(text));
  }
}

class TextDecoder {
  encoding = "utf-8";

  /** @param {string} [label] */
  constructor(label = "utf-8") {
    if (!/^utf-?8$/i.test(label)) throw new RangeError(`only UTF-8 can be decoded, not ${label}`);
  }

  /** @param {unknown} [data] @returns {string} */
  decode(data = []) {
    return host.decode(bytesOf(data)).replace(/^\uFEFF/, "");
  }
}

const crypto = {
  /** @param {ArrayBufferView} view @returns {ArrayBufferView} */
  getRandomValues(view) {
    const bytes = bytesOf(view);
    bytes.set(host.random(bytes.length));
    return view;
  },
};

Object.assign(globalThis, { Buffer, TextEncoder, TextDecoder, crypto, self: globalThis });
