// What the libraries get in place of their own zlib. libraries.rs says where they call it.

/** As much of a stream of pako as JSZip uses. It gives all its data at its end. */
class WholeStream {
  /** @type {Uint8Array[]} */
  pieces = [];
  /** @type {(data: Uint8Array) => void} */
  onData = () => {};

  /** @param {(whole: Uint8Array) => Uint8Array} transform */
  constructor(transform) {
    this.transform = transform;
  }

  /** @param {Uint8Array} piece @param {boolean} isLast @returns {void} */
  push(piece, isLast) {
    this.pieces.push(piece);
    if (isLast) this.onData(this.transform(Buffer.concat(this.pieces.splice(0))));
  }
}

// biome-ignore lint/correctness/noUnusedVariables: modules.js uses it
const compression = {
  crc32: host.crc32,
  Deflate: class extends WholeStream {
    /** @param {{level: unknown}} options */
    constructor({ level }) {
      super((whole) => host.deflate(whole, true, Number(level) || -1));
    }
  },
  Inflate: class extends WholeStream {
    constructor() {
      super((whole) => host.inflate(whole, true));
    }
  },
  /** @param {unknown} data @returns {Uint8Array} */
  deflate: (data) => host.deflate(bytesOf(data), false, -1),
  /** @param {string} base64 @returns {string} */
  inflateText: (base64) => host.decode(host.inflate(Uint8Array.fromBase64(base64), false)),
};
