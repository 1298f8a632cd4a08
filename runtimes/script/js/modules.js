// `require`, and the libraries: each is loaded at its first use, and taught to use the project's files.

/** @param {Foreign} prototype @param {string} name @param {(this: Foreign, own: Foreign, ...all: Foreign[]) => unknown} wrapper @returns {void} */
function wrap(prototype, name, wrapper) {
  const own = prototype[name];
  /** @param {...unknown} all @returns {unknown} */
  prototype[name] = function (...all) {
    return wrapper.call(this, own.bind(this), ...all);
  };
}

/**
 * fontkit halves the offsets of a small subset, so after a glyph of odd length the others would not be drawn.
 * @this {Foreign} @param {Foreign} own @param {number} id @returns {number}
 */
function addEvenGlyph(own, id) {
  const index = own(id);
  if (this.offset % 2) {
    const Bytes = this.glyf[index].constructor;
    this.glyf[index] = Bytes.concat([this.glyf[index], Bytes.alloc(1)]);
    this.offset += 1;
  }
  return index;
}

/** @type {Record<string, (library: Foreign) => void>} */
const SHIMS = {
  ExcelJS(ExcelJS) {
    const book = new ExcelJS.Workbook();
    const [xlsx, csv] = [book.xlsx, book.csv].map(Object.getPrototypeOf);
    for (const format of [xlsx, csv]) {
      wrap(format, "writeFile", async function (_, path, options) {
        fs.writeFileSync(path, await this.writeBuffer(options));
      });
    }
    wrap(xlsx, "read", async function (_, stream, options) {
      /** @type {Uint8Array[]} */
      const pieces = [];
      stream.on("data", (/** @type {Uint8Array} */ piece) => pieces.push(piece));
      await new Promise((ended, failed) => stream.on("end", ended).on("error", failed));
      return this.load(Buffer.concat(pieces), options);
    });
    wrap(xlsx, "load", async (own, data, options, name = "the workbook") => {
      const bytes = options?.base64 ? encode(String(data), "base64") : bytesOf(data);
      host.checkArchive(name, bytes);
      return own(bytes, { ...options, base64: false });
    });
    wrap(xlsx, "readFile", async function (_, path, options) {
      return this.load(fs.readFileSync(path), options, path);
    });
    wrap(csv, "readFile", async function (_, path, options) {
      const text = fs.readFileSync(path, "utf8");
      return this.read({ pipe: (/** @type {Foreign} */ parser) => parser.end(text) }, options);
    });
    // Its own 100,000 rounds of SHA-512 can outlast a script's time.
    wrap(Object.getPrototypeOf(book.addWorksheet()), "protect", function (own, password, options) {
      if (!password) return own(password, options);
      const spinCount = Number.isFinite(options?.spinCount) ? Math.round(Math.max(0, options.spinCount)) : 100_000;
      const done = own(password, { ...options, spinCount: 0 });
      const block = new Uint8Array(68);
      const view = new DataView(block.buffer);
      block.set(encode(this.sheetProtection.hashValue, "base64"));
      for (let round = 0; round < spinCount; round++) {
        view.setUint32(64, round, true);
        block.set(host.sha512(block));
      }
      Object.assign(this.sheetProtection, { spinCount, hashValue: block.slice(0, 64).toBase64() });
      return done;
    });
    wrap(ExcelJS.Workbook.prototype, "addImage", (own, { filename, ...image }) =>
      own(filename ? { ...image, buffer: fs.readFileSync(filename) } : image),
    );
  },

  PptxGenJS(PptxGenJS) {
    const deck = new PptxGenJS();
    for (const name of [
      "AlignH",
      "AlignV",
      "ChartType",
      "OutputType",
      "SchemeColor",
      "ShapeType",
      "charts",
      "shapes",
    ]) {
      PptxGenJS[name] = deck[name];
    }
    wrap(PptxGenJS.prototype, "write", function (own, options) {
      const { outputType = "nodebuffer", ...rest } =
        typeof options === "string" ? { outputType: options } : (options ?? {});
      const media = [...this.slides, ...this.slideLayouts, this.masterSlide].flatMap((part) => part._relsMedia ?? []);
      for (const medium of media) {
        if (!medium.data && medium.type !== "online" && medium.path && !medium.path.includes("preencoded")) {
          medium.data = `${medium.type};base64,${fs.readFileSync(medium.path, "base64")}`;
        }
      }
      return own({ ...rest, outputType });
    });
    wrap(PptxGenJS.prototype, "stream", function (_, options) {
      return this.write({ ...options, outputType: "nodebuffer" });
    });
    wrap(PptxGenJS.prototype, "writeFile", async function (_, options) {
      const { fileName = "output.pptx", compression } =
        typeof options === "string" ? { fileName: options, compression: false } : (options ?? {});
      const path = /\.pptx$/i.test(fileName) ? fileName : `${fileName}.pptx`;
      fs.writeFileSync(path, await this.write({ outputType: "uint8array", compression }));
      return path;
    });
  },

  PDFLib(PDFLib) {
    wrap(PDFLib.PDFDocument.prototype, "embedFont", async function (own, font, options) {
      if (!this.fontkit && !PDFLib.isStandardFont(font)) this.registerFontkit(Reflect.get(globalThis, "fontkit"));
      const embedded = await own(font, options);
      if (embedded.embedder.subset?._addGlyph) wrap(embedded.embedder.subset, "_addGlyph", addEvenGlyph);
      return embedded;
    });
  },
};

/** @type {Record<string, unknown>} */
const loaded = { fs, path };

/** @param {string} name @returns {unknown} */
function load(name) {
  if (!(name in loaded)) {
    const module = { exports: {} };
    const library = host.library(name)(module, module.exports, undefined, undefined, undefined, compression);
    SHIMS[name]?.(library);
    Reflect.defineProperty(library, "default", { value: library });
    loaded[name] = library;
  }
  return loaded[name];
}

const MODULES = new Map([
  ["exceljs", "ExcelJS"],
  ["docx", "docx"],
  ["pptxgenjs", "PptxGenJS"],
  ["pdf-lib", "PDFLib"],
  ["@pdf-lib/fontkit", "fontkit"],
  ["jszip", "JSZip"],
  ["fs", "fs"],
  ["path", "path"],
]);

for (const name of MODULES.values()) {
  Object.defineProperty(globalThis, name, {
    configurable: true,
    get: () => load(name),
    set: (value) => void Object.defineProperty(globalThis, name, { value, writable: true }),
  });
}

/** @param {unknown} id @returns {unknown} */
// biome-ignore lint/correctness/noUnusedVariables: entry.js uses it
function require(id) {
  const key = String(id)
    .toLowerCase()
    .replace(/^node:/, "")
    .replace(/^pdflib$/, "pdf-lib");
  if (key === "fs/promises") return fs.promises;
  const name = MODULES.get(key);
  if (name) return load(name);
  throw new Error(`Cannot find module '${id}'. The modules are: ${[...MODULES.keys()].join(", ")}.`);
}
