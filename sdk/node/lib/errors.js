// The errors, one class for each kind.

/** @import { ErrorDetails, ErrorKind, Run } from "../types/index.js" */

class DrovewayError extends Error {
  /**
   * @param {ErrorKind} kind
   * @param {string} message
   * @param {ErrorDetails} [details]
   */
  constructor(kind, message, { node, line, batch, cause } = {}) {
    super(message, cause === undefined ? {} : { cause });
    this.name = new.target.name;
    this.kind = kind;
    if (node) this.node = node;
    if (line) this.line = line;
    if (batch) this.batch = batch;
  }
}

class Invalid extends DrovewayError {
  /** @param {string} message @param {ErrorDetails} [details] */
  constructor(message, details) {
    super("invalid", message, details);
  }
}

class BuildFailed extends Invalid {
  /** @param {string} message @param {ErrorDetails} [details] */
  constructor(message, details) {
    super(message, details);
    this.kind = /** @type {ErrorKind} */ ("build");
  }
}

class NotFound extends DrovewayError {
  /** @param {string} message @param {ErrorDetails} [details] */
  constructor(message, details) {
    super("not_found", message, details);
  }
}

class Denied extends DrovewayError {
  /** @param {string} message @param {ErrorDetails} [details] */
  constructor(message, details) {
    super("denied", message, details);
  }
}

class OverQuota extends DrovewayError {
  /** @param {string} message @param {ErrorDetails} [details] */
  constructor(message, details) {
    super("over_quota", message, details);
  }
}

class Unavailable extends DrovewayError {
  /** @param {string} message @param {ErrorDetails} [details] */
  constructor(message, details) {
    super("unavailable", message, details);
  }
}

class RunFailed extends DrovewayError {
  /** @param {Run} run */
  constructor(run) {
    const ending = run.status === "cancelled" ? "was cancelled" : `failed: ${run.error?.message}`;
    super("run_failed", `the run ${run.id} of ${run.name} ${ending}`);
    this.run = run;
  }
}

const BY_KIND = {
  invalid: Invalid,
  build: BuildFailed,
  not_found: NotFound,
  denied: Denied,
  over_quota: OverQuota,
  unavailable: Unavailable,
};

/** @typedef {{kind: keyof typeof BY_KIND, message: string} & ErrorDetails} Fault An error as the bridge writes it. */

/** @param {Fault} fault */
function errorOf(fault) {
  const Kind = BY_KIND[fault.kind] ?? Unavailable;
  return new Kind(fault.message, fault);
}

module.exports = {
  BuildFailed,
  Denied,
  DrovewayError,
  Invalid,
  NotFound,
  OverQuota,
  RunFailed,
  Unavailable,
  errorOf,
};
