// The file API, `fs` and the log.

/** @typedef {string | {encoding?: string | null, flag?: string} | null} Encoding */

/** @param {string} name @param {unknown} argument @returns {Foreign} */
function callHost(name, argument) {
  return JSON.parse(host.call(name, JSON.stringify(argument ?? null)));
}

/** @param {unknown} path @returns {string} */
function pathOf(path) {
  if (typeof path !== "string") throw new TypeError(`a path must be a string, not ${typeof path}`);
  return path;
}

/** @template T @param {() => T} look @returns {T} Scripts tell a missing file by the code of its error. */
function withCode(look) {
  try {
    return look();
  } catch (error) {
    throw String(error).includes("no such file") ? Object.assign(Object(error), { code: "ENOENT" }) : error;
  }
}

/** @param {Encoding} [options] @returns {string | null | undefined} */
function encodingOf(options) {
  return typeof options === "string" ? options : options?.encoding;
}

/** @param {string} [path] @returns {{name: string, is_dir: boolean}[]} */
function doc_list(path) {
  return callHost("list", path ?? ".");
}

/** @type {Record<string, Foreign>} */
const fs = {
  /** @param {unknown} path @returns {boolean} */
  existsSync: (path) => typeof path === "string" && callHost("exists", path),

  /** @param {string} [path] @param {{recursive?: boolean, withFileTypes?: boolean}} [options] @returns {string[]} */
  readdirSync(path, options) {
    if (options?.recursive || options?.withFileTypes) {
      throw new TypeError("readdir takes neither `recursive` nor `withFileTypes` here; doc_list tells the folders");
    }
    return doc_list(path).map((entry) => entry.name);
  },

  /** @param {string} path @returns {void} */
  mkdirSync: (path) => void callHost("mkdir", pathOf(path)),

  /** @param {string} path @param {Encoding} [options] @returns {Foreign} */
  readFileSync(path, options) {
    const bytes = withCode(() => host.read(pathOf(path)));
    const encoding = encodingOf(options) ?? "";
    return /^(binary|buffer|)$/i.test(encoding) ? new Buffer(bytes.buffer) : decode(bytes, encoding);
  },

  /** @param {string} path @param {unknown} data @param {Encoding} [options] @returns {void} */
  writeFileSync(path, data, options) {
    const encoding = encodingOf(options) ?? "utf8";
    if (typeof data === "string" && !/^utf-?8$/i.test(encoding)) {
      throw new TypeError(`text is written as UTF-8, not ${encoding}; pass Buffer.from(text, "${encoding}")`);
    }
    const flag = (typeof options === "string" ? undefined : options?.flag) ?? "w";
    if (!/^[wa]x?\+?$/.test(flag)) throw new TypeError(`the flag ${flag} is none of w, wx, a and ax`);
    const isThere = flag !== "w" && fs.existsSync(path);
    if (isThere && flag.includes("x")) throw Object.assign(new Error(`${path} exists already`), { code: "EEXIST" });
    const bytes = typeof data === "string" ? host.encode(data) : bytesOf(data);
    host.write(pathOf(path), isThere && flag.startsWith("a") ? Buffer.concat([host.read(path), bytes]) : bytes);
  },

  /** @param {string} path @param {unknown} data @param {Encoding} [options] @returns {void} */
  appendFileSync: (path, data, options) => fs.writeFileSync(path, data, { flag: "a", encoding: encodingOf(options) }),

  /** @param {string} from @param {string} to @returns {void} */
  copyFileSync: (from, to) => fs.writeFileSync(to, fs.readFileSync(from)),

  /** @param {string} path @returns {object} */
  statSync(path) {
    const { size, isDir, mtimeMs } = withCode(() => callHost("stat", pathOf(path)));
    return { size, mtimeMs, mtime: new Date(mtimeMs), isFile: () => !isDir, isDirectory: () => isDir };
  },

  promises: {},
};

// Each comes in Node's two other forms too.
for (const name of ["readFile", "writeFile", "appendFile", "copyFile", "readdir", "mkdir", "stat"]) {
  /** @param {...unknown} all @returns {Promise<unknown>} */
  const promised = async (...all) => fs[`${name}Sync`](...all);
  fs.promises[name] = promised;
  /** @param {...Foreign} all @returns {void} */
  fs[name] = (...all) => {
    const callback = all.pop();
    if (typeof callback !== "function") throw new TypeError(`fs.${name} needs a callback; or use fs.${name}Sync`);
    promised(...all).then((value) => callback(null, value), callback);
  };
}

/** @param {...unknown} values @returns {void} */
function doc_log(...values) {
  /** @param {unknown} value @returns {string} */
  const shown = (value) => {
    try {
      return JSON.stringify(value instanceof Error ? String(value) : value) ?? "null";
    } catch {
      return JSON.stringify(Object.prototype.toString.call(value));
    }
  };
  host.log(`[${values.map(shown).join(",")}]`);
}

/** @param {string} name @param {string[]} keys @returns {(...all: Foreign[]) => Foreign} one that also takes the values in order */
function tool(name, keys) {
  return (...all) =>
    callHost(name, typeof all[0] === "string" ? Object.fromEntries(keys.map((key, at) => [key, all[at]])) : all[0]);
}

Object.assign(globalThis, {
  fs,
  doc_list,
  doc_log,
  doc_exists: fs.existsSync,
  /** @param {string} path @returns {string} */
  doc_read: (path) => fs.readFileSync(path, "base64"),
  /** @param {string} path @param {unknown} data @returns {void} */
  doc_write: (path, data) => fs.writeFileSync(path, typeof data === "string" ? encode(data, "base64") : data),
  /** @param {string} path @param {unknown} data @returns {void} */
  doc_write_bytes: (path, data) => fs.writeFileSync(path, bytesOf(data)),
  ooxml_unpack: tool("ooxml_unpack", ["path", "out_dir"]),
  ooxml_pack: tool("ooxml_pack", ["dir", "out_path"]),
  /** @param {...unknown} all @returns {unknown} */
  fs_patch(...all) {
    const answer = tool("fs_patch", ["path", "edits"])(...all);
    if (!answer.missed) return answer;
    throw Object.assign(new Error(`${answer.path} was not patched: ${JSON.stringify(answer.missed)}`), answer);
  },
  console: { log: doc_log, info: doc_log, warn: doc_log, error: doc_log, debug() {} },
});
