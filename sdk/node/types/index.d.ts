/** A value that a run holds. An integer is a `bigint` if a `number` could lose its digits. */
export type Json = null | boolean | number | bigint | string | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json };

/** A path, or a `file:` URL. A relative path starts at the working folder. */
export type Path = string | URL;

/** What a workflow's file holds. */
export interface WorkflowDefinition {
  nodes: object;
  [key: string]: unknown;
}

/** The path of a file, a stored workflow as `@NAME` or `@NAME:VERSION`, or the workflow itself. */
export type Workflow = Path | WorkflowDefinition;

export interface ClientOptions {
  /** One coordinator, or several of one cluster. `""` means the embedded engine. Default: `DROVEWAY_SERVER`. */
  server?: string | readonly string[];
  /** Default: `DROVEWAY_TOKEN`. */
  token?: string;
  /** Default: `DROVEWAY_NAMESPACE`, or the token's own. */
  namespace?: string;
  /** The authorities to trust for an `https://` server, in PEM. Default: `DROVEWAY_TLS_CA`, or the system's. */
  tlsCa?: Path;
  /** With no server: how many tasks run at a time. */
  slots?: number;
  /** With no server: the folders that tasks may mount, by name. */
  volumes?: Record<string, Path>;
  /** With no server: the private or local ranges that tasks may reach. */
  allowNet?: readonly string[];
  /** With no server: limits to change, such as `{value: "128MiB"}`. */
  limits?: Record<string, string | number>;
}

export interface Abortable {
  /** Ends the call, which then throws the signal's reason. */
  signal?: AbortSignal;
}

export interface WorkflowOptions extends Abortable {
  /** For a workflow that is an object: the folder that tasks see as `/src`. Default: an empty one. */
  folder?: Path;
}

export interface SubmitOptions extends WorkflowOptions {
  /** A submission that is repeated with the same key gets the same runs back. */
  key?: string;
  /** Files and folders that tasks see as `/in/NAME`. */
  files?: Record<string, Path>;
  labels?: Record<string, string>;
  /** Values for the secrets that the workflow names. */
  secrets?: Record<string, string>;
}

export interface WaitOptions extends Abortable {
  /** Shows progress on stderr, if that is a terminal. */
  progress?: boolean;
}

export interface RunOptions extends SubmitOptions, WaitOptions {}

export interface ListOptions extends Abortable {
  status?: RunStatus;
  /** The name of the workflow. */
  name?: string;
  /** The id or key of a batch. */
  batch?: string;
  labels?: Record<string, string>;
  /** Default: 50. */
  limit?: number;
}

export interface CancelOptions extends Abortable {
  /** Stops `finally` too. */
  force?: boolean;
}

export interface ResumeOptions extends Abortable {
  /** Nodes to run again, even though they have succeeded. */
  from?: readonly string[];
}

export interface RejectOptions extends Abortable {
  comment?: string;
  /** The decision is refused if a payload with another digest is waiting. */
  digest?: string;
}

export interface ApproveOptions extends RejectOptions {
  /** For an approval that has a `schema`. */
  value?: unknown;
}

export interface LogsOptions extends Abortable {
  /** A node's name, or a path such as `count[17]`. Default: every attempt of every task. */
  node?: string;
  /** Default: the node's latest. */
  attempt?: number;
  /** Goes on until the task or the run has ended. */
  follow?: boolean;
}

export interface EventsOptions extends Abortable {
  /** Leaves out the events up to this `data.sequence`. */
  after?: number;
  /** Goes on until the run has ended. */
  follow?: boolean;
}

export interface ArtifactsOptions extends Abortable {
  /** Saves only these, each as `NODE` or `NODE/INDEX`. */
  folders?: readonly string[];
}

export type RunStatus = "running" | "succeeded" | "failed" | "cancelled";
export type NodeStatus = RunStatus | "pending" | "queued" | "waiting" | "skipped";

export interface Failure {
  code: string;
  message: string;
  exit_code?: number;
}

/** Times are RFC 3339, in UTC. */
export interface RunSummary {
  id: string;
  name: string;
  status: RunStatus;
  created_at: string;
  ended_at: string | null;
  labels: Record<string, string>;
  batch?: string;
  /** The run that called this one. */
  parent?: string;
  /** Of the stored workflow. */
  version?: number;
}

export interface Approval {
  payload: Json;
  digest: string;
  /** Who has decided. */
  actor: string | null;
  schema?: Json;
}

export interface RunNode {
  status: NodeStatus;
  attempts: number;
  output: Json;
  error: Failure | null;
  /** Why it waits. */
  reason?: string;
  worker?: string;
  cached?: true;
  approval?: Approval;
  /** Of a map. */
  items?: { total: number; succeeded: number; failed: number };
  /** `peak_memory` is in bytes. */
  usage?: { cpu_ms: number; peak_memory: number };
  /** The run that it has called. */
  child?: string;
}

export interface Run extends RunSummary {
  inputs?: JsonObject;
  outputs: JsonObject;
  error: Failure | null;
  nodes: Record<string, RunNode>;
  /** Why it waits. */
  reason?: string;
  /** By path, up to 100 pieces of nested work that have failed or not ended. */
  nested?: Record<string, RunNode>;
  warnings?: string[];
}

export interface LogLine {
  node: string;
  attempt: number;
  stream: "stdout" | "stderr";
  /** With no line break at its end. */
  text: string;
}

export type EventType =
  | `droveway.run.${"queued" | "started" | "stopping" | "succeeded" | "failed" | "cancelled" | "resumed"}`
  | `droveway.node.${"queued" | "started" | "waiting" | "approved" | "stopping"}`
  | `droveway.node.${"succeeded" | "failed" | "skipped" | "cancelled"}`;

/** A CloudEvent. */
export interface RunEvent {
  specversion: "1.0";
  id: string;
  source: string;
  type: EventType;
  time: string;
  sequence: string;
  /** The path of the work. Events of the run itself have none. */
  subject?: string;
  data: {
    run: string;
    sequence: number;
    status: NodeStatus;
    name: string;
    labels: Record<string, string>;
    batch?: string;
    parent?: string;
    child?: string;
    node?: string;
    attempts?: number;
    approval?: Pick<Approval, "digest" | "actor">;
    error?: Pick<Failure, "code" | "message">;
  };
}

export interface Batch {
  id: string;
  name: string;
  status: RunStatus;
  created_at: string;
  ended_at: string | null;
  counts: Record<RunStatus | "total", number>;
  /** Failed runs, grouped by their cause. `example` is the id of one. */
  failures: { node: string | null; code: string; exit_code: number | null; runs: number; example: string }[];
}

export interface BatchRow {
  /** From 0. */
  position: number;
  id: string;
  status: RunStatus;
  inputs: JsonObject;
  /** `null` unless the run has succeeded. */
  outputs: JsonObject | null;
  error: Failure | null;
}

export interface StoredWorkflow {
  name: string;
  version: number;
}

/** Talks to a server if one is set, and else to the embedded engine. */
export class Client {
  constructor(options?: ClientOptions);

  /** Starts a run, and returns its id. */
  submit(workflow: Workflow, inputs?: object, options?: SubmitOptions): Promise<string>;
  /**
   * Runs a workflow to its end, and returns its outputs. Throws {@link RunFailed} unless it succeeds. The `signal`
   * cancels the run. Nothing checks that the outputs fit `Outputs`.
   */
  run<Outputs extends object = JsonObject>(workflow: Workflow, inputs?: object, options?: RunOptions): Promise<Outputs>;
  get(id: string, options?: Abortable): Promise<Run>;
  /** Returns the run when it has ended, in whatever way. The `signal` leaves the run as it is. */
  wait(id: string, options?: WaitOptions): Promise<Run>;
  /** Newest first. */
  list(options?: ListOptions): Promise<RunSummary[]>;
  cancel(id: string, options?: CancelOptions): Promise<void>;
  /** Continues a run that has ended, and does not wait for it. */
  resume(id: string, options?: ResumeOptions): Promise<void>;
  /** Removes a run that has ended, with its logs. */
  delete(id: string, options?: Abortable): Promise<void>;
  approve(id: string, node: string, options?: ApproveOptions): Promise<void>;
  reject(id: string, node: string, options?: RejectOptions): Promise<void>;
  logs(id: string, options?: LogsOptions): AsyncGenerator<LogLine, void, undefined>;
  events(id: string, options?: EventsOptions): AsyncGenerator<RunEvent, void, undefined>;
  /** Saves what tasks left in `/out` under `to/NODE/`, and returns those folders. */
  artifacts(id: string, to: Path, options?: ArtifactsOptions): Promise<string[]>;

  /**
   * Starts a run for each row of inputs, as the rows come, and returns the batch's id. A bad row, or an error that
   * `rows` throws, ends the batch there. The error's `batch` is then the id of the batch that holds the rows before it.
   */
  submitBatch(
    workflow: Workflow,
    rows: Iterable<object> | AsyncIterable<object>,
    options?: SubmitOptions,
  ): Promise<string>;
  /** Here and in the other methods, a batch's key serves as its id too. */
  getBatch(id: string, options?: Abortable): Promise<Batch>;
  /** Returns the batch when all its runs have ended, in whatever way. */
  waitBatch(id: string, options?: WaitOptions): Promise<Batch>;
  /** Gives each row with its result, in the order of the rows. */
  exportBatch(id: string, options?: Abortable): AsyncGenerator<BatchRow, void, undefined>;
  /** Cancels the runs that have not ended, and returns their number. */
  cancelBatch(id: string, options?: Abortable): Promise<number>;
  /** Resumes the runs that have failed or were cancelled, and returns their number. */
  resumeBatch(id: string, options?: Abortable): Promise<number>;

  /** Stores the next version of a workflow on the server. */
  register(workflow: Workflow, options?: WorkflowOptions): Promise<StoredWorkflow>;
  /** Waits for the embedded engine's runs, and ends the client's process. Calls that are still open fail. */
  close(): Promise<void>;
}

export type ErrorKind = "invalid" | "build" | "not_found" | "denied" | "over_quota" | "unavailable" | "run_failed";

export interface ErrorDetails {
  node?: string;
  line?: number;
  batch?: string;
  cause?: unknown;
}

/** What all of this package's errors extend. */
export class DrovewayError extends Error {
  constructor(kind: ErrorKind, message: string, details?: ErrorDetails);
  readonly kind: ErrorKind;
  /** The node whose image was not built. */
  readonly node?: string;
  /** That of the first problem in a workflow's text. */
  readonly line?: number;
  /** The batch that holds the rows before the error. */
  readonly batch?: string;
}

/** A workflow, an input or an argument is wrong. */
export class Invalid extends DrovewayError {
  constructor(message: string, details?: ErrorDetails);
}

/** An image was not built. */
export class BuildFailed extends Invalid {
  constructor(message: string, details?: ErrorDetails);
}

export class NotFound extends DrovewayError {
  constructor(message: string, details?: ErrorDetails);
}

/** The token was refused, or lacks the role. */
export class Denied extends DrovewayError {
  constructor(message: string, details?: ErrorDetails);
}

export class OverQuota extends DrovewayError {
  constructor(message: string, details?: ErrorDetails);
}

/** The server or this host cannot serve. */
export class Unavailable extends DrovewayError {
  constructor(message: string, details?: ErrorDetails);
}

/** A run has failed or was cancelled. */
export class RunFailed extends DrovewayError {
  constructor(run: Run);
  readonly run: Run;
}
