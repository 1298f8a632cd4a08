// Starts the script, calls `main` unless the script does, and says how it ended.

/** @typedef {{json: string} | {message: string, stack?: string, offset?: number, isSyntax?: boolean}} Ending */

/** Thrown by `process.exit(0)`, to leave whatever was running. */
const EXIT = Symbol("exit");

/** @type {{value: unknown} | undefined} */
let topLevel;
/** @type {{value: unknown} | undefined} */
let result;
/** @type {{reason: unknown} | undefined} */
let failure;
let isMainCalled = false;
/** @type {Map<unknown, number>} Where values were last thrown, of those that have no stack. */
const thrownAt = new Map();
/** @type {Map<unknown, unknown>} */
const unhandled = new Map();

/** @param {unknown} reason @returns {void} */
function fail(reason) {
  if (reason !== EXIT) failure ??= { reason };
}

/** The rewritten script knows it as `__rt`. */
const hooks = {
  /** @type {unknown} The default export. */
  main: undefined,
  /** @type {(() => unknown) | undefined} */
  declared: undefined,
  meta: { main: true, url: "file:///script.js" },
  /** @param {unknown} id @returns {Promise<unknown>} */
  i: async (id) => require(id),

  /** @param {string} id @param {number} offset @returns {unknown} */
  imported(id, offset) {
    try {
      return require(id);
    } catch (error) {
      thrownAt.set(error, offset);
      throw error;
    }
  },

  /** @param {number} offset @param {unknown} value @returns {unknown} */
  thrown(offset, value) {
    if (thrownAt.size > 100) thrownAt.clear();
    thrownAt.set(value, offset);
    return value;
  },

  /** @param {Foreign} main @returns {unknown} one whose first call gives the script's result */
  entry(main) {
    if (typeof main !== "function") return main;
    /** @param {...unknown} all @returns {unknown} */
    hooks.declared = (...all) => {
      if (isMainCalled) return main(...all);
      isMainCalled = true;
      try {
        const value = main(...all);
        Promise.resolve(value).then((value) => {
          result = { value };
        }, fail);
        return value;
      } catch (reason) {
        fail(reason);
        throw reason;
      }
    };
    return hooks.declared;
  },
};

/** @param {unknown} reason @returns {Ending} */
function failed(reason) {
  const offset = thrownAt.get(reason);
  if (reason instanceof Error) return { message: `${reason.name}: ${reason.message}`, stack: reason.stack, offset };
  try {
    return { message: `Uncaught ${JSON.stringify(reason)}`, offset };
  } catch {
    return { message: "Uncaught object", offset };
  }
}

// biome-ignore lint/correctness/noUnusedVariables: the function around these files returns it
const driver = {
  fail,
  /** @param {unknown} error @returns {Ending} */
  unparsed: (error) => ({ ...failed(error), isSyntax: true }),

  /** @param {(...all: unknown[]) => Promise<unknown>} script @returns {void} */
  start(script) {
    const module = { exports: {} };
    Object.assign(require, { main: module, resolve: path.resolve });
    script(hooks, require, module, module.exports).then((value) => {
      topLevel = { value };
      const exported = [hooks.main, Reflect.get(Object(module.exports), "main"), module.exports];
      if (!hooks.declared) hooks.entry(exported.find((value) => typeof value === "function"));
      if (!hooks.declared) result = topLevel;
    }, fail);
  },

  /** @returns {boolean} whether there may be more to do */
  step() {
    try {
      if (failure) return false;
      const isMainDue = topLevel && hooks.declared && !isMainCalled;
      if (!isMainDue || (host.mayCallMain && timers.some((timer) => !timer.every))) {
        return fireNextTimer(Boolean(result && (topLevel || isMainCalled))) || endOpenStreams();
      }
      hooks.declared?.();
    } catch (reason) {
      fail(reason);
    }
    return true;
  },

  /** @returns {Ending} */
  ending() {
    if (failure) return failed(failure.reason);
    if (scriptProcess.exitCode) return { message: `the script set process.exitCode to ${scriptProcess.exitCode}` };
    const lost = [...unhandled.values()].filter((reason) => reason !== EXIT);
    if (lost.length > 0) return failed(lost[0]);
    if (!result)
      return { message: "the script ended with no result: it waits for a promise that never settles, or has exited" };
    try {
      return { json: exactJson(result.value) ?? "null" };
    } catch (error) {
      return { message: `the result of main() is not JSON: ${error}` };
    }
  },
};

const scriptProcess = {
  env: host.env,
  argv: [],
  /** @returns {string} */
  cwd: () => host.cwd,
  /** @param {number[]} [since] @returns {number[]} seconds and nanoseconds */
  hrtime(since = [0, 0]) {
    const passed = Math.round(performance.now() * 1e6) - since[0] * 1e9 - since[1];
    return [Math.floor(passed / 1e9), passed % 1e9];
  },
  browser: true,
  /** @type {unknown} */
  exitCode: undefined,
  /** @param {(...all: unknown[]) => void} callback @param {...unknown} rest @returns {void} */
  nextTick: (callback, ...rest) => queueMicrotask(() => callback(...rest)),

  /** @param {number} [status] @returns {never} */
  exit(status) {
    if (status) fail(new Error(`the script called process.exit(${status})`));
    throw EXIT;
  },
};

Error.stackTraceLimit = 64;
Object.assign(globalThis, {
  require,
  input: host.input,
  process: scriptProcess,

  /** @param {unknown} promise @param {unknown} reason @param {boolean} isHandled @returns {void} */
  __rejected: (promise, reason, isHandled) =>
    void (isHandled ? unhandled.delete(promise) : unhandled.set(promise, reason)),
});
