//! Messages as the dashboard reads them; `dashboard/types.js` is the other half.

use std::collections::BTreeMap;

use droveway_proto::v1::{self, Node, RunSummary, value};
use serde::Serialize;

/// JSON stays text, so that a browser rounds none of its numbers.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Value {
    Inline { json: String },
    Stored { digest: String, size: u64 },
}

impl Value {
    pub fn of(value: Option<v1::Value>) -> Option<Self> {
        Some(match value?.form? {
            value::Form::Json(json) => Self::Inline { json },
            value::Form::Blob(blob) => Self::Stored { digest: blob.digest, size: blob.size },
        })
    }
}

#[derive(Serialize)]
pub struct Failure {
    code: String,
    message: String,
}

impl From<v1::Failure> for Failure {
    fn from(v1::Failure { code, message, .. }: v1::Failure) -> Self {
        Self { code, message }
    }
}

#[derive(Serialize)]
pub struct Summary {
    id: String,
    name: String,
    pub status: String,
    labels: BTreeMap<String, String>,
    started: u64,
    ended: u64,
    /// Only in a list, and only of a run that waits.
    pub reason: Option<String>,
}

impl From<RunSummary> for Summary {
    fn from(run: RunSummary) -> Self {
        Self {
            status: run.status().name(),
            id: run.id,
            name: run.name,
            labels: run.labels,
            started: run.created_at_ms,
            ended: run.ended_at_ms,
            reason: None,
        }
    }
}

#[derive(Serialize)]
struct Approval {
    payload: Option<Value>,
    digest: String,
    actor: String,
    schema: Option<String>,
}

#[derive(Serialize)]
pub struct Step {
    path: String,
    pub status: String,
    pub reason: String,
    attempts: u32,
    /// 0 where it is not known.
    pub queued: u64,
    started: u64,
    ended: u64,
    cached: bool,
    items: Option<u64>,
    succeeded: u64,
    failed: u64,
    error: Option<Failure>,
    output: Option<Value>,
    approval: Option<Approval>,
    child: String,
}

impl From<Node> for Step {
    fn from(node: Node) -> Self {
        Self {
            status: node.status().name(),
            path: node.path,
            reason: node.reason,
            attempts: node.attempts,
            queued: 0,
            started: node.started_at_ms,
            ended: node.ended_at_ms,
            cached: node.cached,
            items: node.items,
            succeeded: node.items_succeeded,
            failed: node.items_failed,
            error: node.error.map(Failure::from),
            output: Value::of(node.output),
            approval: node.approval.map(|v1::Approval { payload, digest, actor, schema, .. }| Approval {
                payload: Value::of(payload),
                digest,
                actor,
                schema,
            }),
            child: node.child,
        }
    }
}
