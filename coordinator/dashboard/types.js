/**
 * @typedef {import("./format.js").Query} Query
 * @typedef {object} Me
 * @property {string} name
 * @property {string} namespace
 * @property {boolean} submits
 * @property {boolean} approves
 * @property {boolean} operates
 * @property {boolean} sees_cluster
 * @property {boolean} has_nats
 *
 * @typedef {{me: Me, id: string, signal: AbortSignal}} Visit `signal` ends it.
 * @typedef {{view: () => import("./dom.js").Content, isLive?: boolean}} Loaded A live page is loaded more often.
 * @typedef {(query: Record<string, string>, signal: AbortSignal) => Promise<Loaded>} Page
 * @typedef {(changes: Query) => string} Link To the same page, with another query.
 */
/** @template T @typedef {{total: number, page: number, size: number, items: T[]}} Paged */
/**
 * @typedef {{json: string} | {digest: string, size: number}} Value
 * @typedef {{code: string, message: string}} Failure
 * @typedef {{payload: Value | null, digest: string, actor: string, schema: string | null, comment: string}} Approval
 * @typedef {object} Summary
 * @property {string} id
 * @property {string} name
 * @property {string} status
 * @property {string} state Its status, or that it is winding down.
 * @property {"timed_out" | "cancelled" | "forced" | null} stopping
 * @property {Record<string, string>} labels
 * @property {number} started
 * @property {number} ended
 * @property {number} elapsed
 * @property {string} batch
 * @property {string} parent
 * @property {number} version
 * @property {boolean} is_a_session
 * @property {string | null} reason
 * @typedef {object} Step
 * @property {string} path
 * @property {string} status
 * @property {string} reason
 * @property {boolean} has_items
 * @property {number} changed
 * @property {number} queued
 * @property {number} started
 * @property {number} ended
 * @property {number} elapsed
 * @property {boolean} cached
 * @property {number | null} items
 * @property {number} succeeded
 * @property {number} failed
 * @property {Failure | null} error
 * @property {Value | null} output
 * @property {Approval | null} approval
 * @property {string} child
 * @typedef {object} Attempt
 * @property {number} number
 * @property {string} worker
 * @property {number} started
 * @property {number} ended
 * @property {Failure | null} error
 * @property {number | null} cpu_ms
 * @property {number | null} peak_memory
 * @typedef {{folder: string, digest: string, of_failure: boolean}} Artifact
 * @typedef {{layout: string, ids: string[], steps: Step[]}} GraphLevel
 * @typedef {{counts: Record<string, number>, list: Paged<Step>}} ListLevel
 * @typedef {object} Run
 * @property {number} now
 * @property {Summary} summary
 * @property {Value | null} inputs
 * @property {string[]} warnings
 * @property {Step} focus The run itself has the empty path.
 * @property {string[]} traits
 * @property {number | null} conversation For an agent. It grows whenever its conversation begins anew.
 * @property {boolean} is_large
 * @property {Paged<Attempt>} attempts
 * @property {number | null} last_attempt
 * @property {Paged<Step>} attention What waits or has failed, at any depth.
 * @property {Paged<Artifact>} artifacts
 * @property {string} level_path
 * @property {GraphLevel | ListLevel} level What is inside the focus, or else beside it.
 */
export {};
