// `path`, which works on the text alone.

/** @param {string} text @returns {string[]} its steps, without `.`, and with `..` only at the start of a relative path */
function stepsOf(text) {
  /** @type {string[]} */
  const steps = [];
  for (const step of text.split("/").filter((step) => step && step !== ".")) {
    if (step !== "..") steps.push(step);
    else if (steps.length > 0 && steps.at(-1) !== "..") steps.pop();
    else if (!text.startsWith("/")) steps.push(step);
  }
  return steps;
}

const path = {
  sep: "/",
  /** @param {string} text @returns {boolean} */
  isAbsolute: (text) => text.startsWith("/"),
  /** @param {...string} parts @returns {string} */
  join: (...parts) => path.normalize(parts.filter(Boolean).join("/")),
  /** @param {string} text @returns {string} */
  dirname: (text) => text.replace(/\/*[^/]*\/*$/, "") || (text.startsWith("/") ? "/" : "."),
  /** @param {string} text @returns {string} */
  extname: (text) => /[^/](\.[^./]*)$/.exec(text)?.[1] ?? "",

  /** @param {string} text @returns {string} */
  normalize(text) {
    const steps = stepsOf(text).join("/");
    const ending = steps && text.endsWith("/") ? "/" : "";
    return path.isAbsolute(text) ? `/${steps}${ending}` : `${steps || "."}${ending}`;
  },

  /** @param {...string} parts @returns {string} */
  resolve(...parts) {
    const whole = parts.reduce((base, part) => (path.isAbsolute(part) ? part : `${base}/${part}`), host.cwd);
    return `/${stepsOf(whole).join("/")}`;
  },

  /** @param {string} from @param {string} to @returns {string} */
  relative(from, to) {
    const [start, end] = [from, to].map((text) => stepsOf(path.resolve(text)));
    let shared = 0;
    while (shared < start.length && start[shared] === end[shared]) shared++;
    return [...start.slice(shared).fill(".."), ...end.slice(shared)].join("/");
  },

  /** @param {string} text @param {string} [ending] @returns {string} */
  basename(text, ending) {
    const name = text.replace(/\/+$/, "").replace(/^.*\//s, "");
    return ending && name.endsWith(ending) ? name.slice(0, -ending.length) : name;
  },

  /** @param {string} text @returns {Record<string, string>} */
  parse(text) {
    const base = path.basename(text);
    const ext = path.extname(base);
    const dir = text.replace(/\/+$/, "").includes("/") ? path.dirname(text) : "";
    return { root: path.isAbsolute(text) ? "/" : "", dir, base, ext, name: path.basename(base, ext) };
  },
};

Object.assign(globalThis, { path, __dirname: host.cwd, __filename: `${host.cwd}/script.js` });
