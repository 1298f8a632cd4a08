/**
 * @typedef {{name: string, namespace: string, submits: boolean, approves: boolean, seesCluster: boolean}} Me
 * @typedef {{me: Me, query: URLSearchParams, signal: AbortSignal, id: string}} Visit
 * @typedef {{content: import("./dom.js").Content[], refresh: () => Promise<void>, concerns?: (run: string) => boolean}} Page
 *
 * @typedef {{json: string} | {digest: string, size: number}} Value
 * @typedef {{code: string, message: string}} Failure
 * @typedef {{payload: Value | null, digest: string, actor: string, schema: string | null}} Approval
 * @typedef {{id: string, name: string, status: string, started: number, ended: number, labels: Record<string, string>}} Summary
 * @typedef {object} Step
 * @property {string} path
 * @property {string} status
 * @property {string} reason
 * @property {number} attempts
 * @property {number} queued
 * @property {number} started
 * @property {number} ended
 * @property {boolean} cached
 * @property {number | null} items
 * @property {number} succeeded
 * @property {number} failed
 * @property {Failure | null} error
 * @property {Value | null} output
 * @property {Approval | null} approval
 * @property {string} child
 * @typedef {{id: string, traits: string[], needs: number[], final: boolean}} Shape
 * @typedef {{number: number, worker: string, started: number, ended: number, error: Failure | null}} Attempt
 * @typedef {{path: string, shapes: Shape[], steps: Step[], counts: Record<string, number>, more: boolean}} Level
 * @typedef {object} Run
 * @property {number} now
 * @property {Summary} summary
 * @property {Value | null} inputs
 * @property {string[]} warnings
 * @property {Step[]} attention What waits or has failed, at any depth.
 * @property {Step} focus The run itself has the empty path.
 * @property {string[]} traits
 * @property {Attempt[]} attempts
 * @property {Level} level What is inside the focus, or else beside it.
 * @property {{folder: string, digest: string}[]} artifacts
 */
export {};
