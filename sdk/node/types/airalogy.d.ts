// The names and shapes are those of airalogy-engine 0.0.5, so that its users' programs compile unchanged.

/** Reads a protocol package. */
export function parseProtocol(protocolPath: string, options?: SandboxOptions): Promise<ProtocolResult>;
export function parseProtocol(
  protocolPath: string,
  envVars?: Record<string, string>,
  options?: SandboxOptions,
): Promise<ProtocolResult>;

/** Computes a variable from those that it depends on. */
export function assignVariable(
  protocolPath: string,
  varName: string,
  dependentData: Record<string, unknown>,
  options?: SandboxOptions,
): Promise<ProtocolResult>;
export function assignVariable(
  protocolPath: string,
  varName: string,
  dependentData: Record<string, unknown>,
  envVars?: Record<string, string>,
  options?: SandboxOptions,
): Promise<ProtocolResult>;

/** Validates a record's variables. `success` is true even if some are invalid. */
export function validateVariables(
  protocolPath: string,
  vars: Record<string, unknown>,
  options?: SandboxOptions,
): Promise<ProtocolResult>;
export function validateVariables(
  protocolPath: string,
  vars: Record<string, unknown>,
  envVars?: Record<string, string>,
  options?: SandboxOptions,
): Promise<ProtocolResult>;

/** Migrates a record to another schema. */
export function migrateSchema(
  protocolPath: string,
  data: Record<string, unknown>,
  manifest: Record<string, unknown>,
  options?: SandboxOptions,
): Promise<ProtocolResult>;

/** Runs an AIMD workflow, given as a file or as a folder that holds `workflow.aimd`. */
export function runWorkflow(
  workflowPath: string,
  records: Record<string, unknown>,
  options?: WorkflowRunOptions,
): Promise<ProtocolResult>;
export function runWorkflow(
  workflowPath: string,
  records: Record<string, unknown>,
  envVars?: Record<string, string>,
  options?: WorkflowRunOptions,
): Promise<ProtocolResult>;

/** Runs one transition of an AIMD workflow. */
export function runWorkflowTransition(
  workflowPath: string,
  transitionId: string,
  records: Record<string, unknown>,
  options?: WorkflowTransitionOptions,
): Promise<ProtocolResult>;
export function runWorkflowTransition(
  workflowPath: string,
  transitionId: string,
  records: Record<string, unknown>,
  envVars?: Record<string, string>,
  options?: WorkflowTransitionOptions,
): Promise<ProtocolResult>;

/** Checks the YAML of a workflow, and returns it normalised. Throws at the first problem. */
export function parseWorkflowContent(content: string): AimdWorkflowField;

/** Whether a value is a reference to a field, such as `${sample.var.volume}`, or to a node's status or iteration. */
export function isAimdWorkflowReference(value: unknown): value is string;

export interface SandboxOptions {
  /** Default: `airalogy`, or `airalogy-science` if the package imports one of its libraries. */
  image?: string;
  /** An OCI layout, which goes before `image`. */
  rootfsPath?: string;
  /** In seconds; in a workflow, for each assigner. Default: 300. */
  timeout?: number;
  memoryMib?: number;
  cpus?: number;
  /** Appends the call's log to `logFile`. */
  debug?: boolean;
  /** Default: `protocol_debug.log`. */
  logFile?: string;
  fileBridge?: SandboxFileBridgeOptions;
  /** Droveway's own: the hosts that the code may reach. Default: `["*"]`, which is every public address. */
  allow?: string[];
  /** Droveway's own: which of `envVars` are secrets. Default: those whose names look like credentials. */
  secrets?: string[];
  /** Droveway's own: the queue of the workers that serve the call. */
  queue?: string;
}

export interface WorkflowTransitionOptions extends SandboxOptions {
  /** Picks one of several workflows in the file. */
  workflowId?: string;
  transitionOutputs?: Record<string, unknown>;
  nodeIterations?: Record<string, number>;
  /** Ignored: assigners always run in a container. */
  assignerRuntime?: WorkflowAssignerRuntime;
}

export interface WorkflowRunOptions extends WorkflowTransitionOptions {
  /** Default: all, as they are declared. */
  transitionIds?: string[];
  /** How often to go through the transitions. Default: 1. */
  maxPasses?: number;
}

export type WorkflowAssignerRuntime = "local" | "sandbox";

export interface SandboxFileBridgeOptions {
  inputs?: SandboxFileBridgeInput[];
  /** Where uploads are saved. Default: a new temporary folder. */
  outputDir?: string;
}

export interface SandboxFileBridgeInput {
  id: string;
  path: string;
  contentType?: string;
  fileName?: string;
}

export interface SandboxFileBridgeOutput {
  id: string;
  path: string;
  content_type?: string;
  file_name?: string;
  name?: string;
  size?: number;
}

export interface ProtocolResult {
  success: boolean;
  data?: Record<string, unknown>;
  /** The class of the exception, if Python raised one. */
  error_type?: string;
  files?: SandboxFileBridgeOutput[];
  message?: string;
  output?: string;
}

export interface AimdWorkflowField {
  id: string;
  version: "airalogy.workflow.v1";
  assigners: AimdWorkflowAssignerField[];
  nodes: AimdWorkflowNodeField[];
  transitions: AimdWorkflowTransitionField[];
  /** The text that it was read from. */
  raw: string;
  default_initial_node?: string;
  default_research_purpose?: string;
  default_research_strategy?: string;
  description?: string;
  logic?: string;
  title?: string;
}

export interface AimdWorkflowNodeField {
  id: string;
  description?: string;
  protocol?: string;
  protocol_id?: string;
  protocol_version?: string;
  title?: string;
}

export interface AimdWorkflowAssignerField {
  id: string;
  runtime: string;
  description?: string;
  entrypoint?: string;
  outputs?: Record<string, string>;
  permissions?: AimdWorkflowPermissions;
}

export interface AimdWorkflowPermissions {
  network?: string[];
  secrets?: string[];
}

export interface AimdWorkflowTransitionField {
  id: string;
  from: string[];
  to: string[];
  /** By target node, and then by field path. */
  assign?: Record<string, Record<string, AimdWorkflowAssignValue>>;
  inputs?: Record<string, AimdWorkflowAssignValue>;
  label?: string;
  max_iterations?: number;
  run?: string;
  when?: string;
}

export type AimdWorkflowAssignValue =
  null | boolean | number | string | AimdWorkflowAssignValue[] | { [key: string]: AimdWorkflowAssignValue };

/** `data.workflow_data` in the result of a workflow. */
export interface WorkflowData {
  path_data: WorkflowPathData;
  protocols_info: WorkflowProtocolInfo[];
}

export interface WorkflowPathData {
  path_status: string;
  steps: WorkflowPathStep[];
}

export interface WorkflowPathStep {
  step: string;
  data: Record<string, unknown>;
  mode: WorkflowPathStepMode;
  path_index: number;
}

export type WorkflowPathStepMode = "ai" | "user";

export interface WorkflowProtocolInfo {
  airalogy_protocol_id: string | null;
  protocol_data: Record<string, unknown>;
  protocol_id: string;
  protocol_index: number;
  protocol_version: string | null;
}
