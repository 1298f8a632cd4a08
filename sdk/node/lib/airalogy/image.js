// Chooses a built-in image. The engine's official image has scientific libraries, which take long to build in.

const { readFile, readdir, stat } = require("node:fs/promises");
const { dirname, join } = require("node:path");

/** The modules that only `airalogy-science` can serve. `airalogy.convert` uses markitdown. */
const SCIENCE = [
  "Bio",
  "PIL",
  "airalogy.convert",
  "dashscope",
  "markitdown",
  "matplotlib",
  "mpl_toolkits",
  "numpy",
  "openai",
  "pandas",
  "pylab",
  "scipy",
];

const IMPORT = /(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+([^#;\n]+)/gm;

/**
 * The full names of what some Python code imports.
 * @param {string} code
 */
function importsOf(code) {
  const joined = code.replace(/^\uFEFF|\\\r?\n/g, " ");
  return [...joined.matchAll(IMPORT)].flatMap(([, parent, list]) => {
    const names = list.split(",").map((item) => item.match(/[\w.]+/)?.[0] ?? "");
    return parent ? names.map((name) => `${parent}.${name}`) : names;
  });
}

/** @param {string} code */
function needsScience(code) {
  return importsOf(code).some((name) => SCIENCE.some((module) => `${name}.`.startsWith(`${module}.`)));
}

/**
 * What cannot be read is passed over, since the upload reports it.
 * @param {string} folder
 * @returns {AsyncGenerator<string>}
 */
async function* sourcesIn(folder) {
  const entries = await readdir(folder, { withFileTypes: true }).catch(() => []);
  const isVirtualEnvironment = entries.some(({ name }) => name === "pyvenv.cfg");
  if (isVirtualEnvironment) return;
  for (const entry of entries) {
    const path = join(folder, entry.name);
    if (entry.name.startsWith(".") || entry.name === "node_modules") continue;
    if (entry.isDirectory()) yield* sourcesIn(path);
    else if (/\.(py|aimd)$/.test(entry.name) && (await isFile(path))) yield readFile(path, "utf8").catch(() => "");
  }
}

/** @param {string} path */
async function isFile(path) {
  const found = await stat(path).catch(() => undefined);
  return found?.isFile() ?? false;
}

/** @param {string} path A package's folder, or a workflow's file. */
async function imageFor(path) {
  const folder = (await isFile(path)) ? dirname(path) : path;
  for await (const code of sourcesIn(folder)) {
    if (needsScience(code)) return "airalogy-science";
  }
  return "airalogy";
}

module.exports = { imageFor, needsScience };
