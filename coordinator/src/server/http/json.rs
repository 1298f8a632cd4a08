//! Messages as the dashboard reads them; `dashboard/types.js` is the other half.

use std::collections::BTreeMap;

use droveway_proto::v1::{self, RunSummary, Status, value};
use serde::Serialize;

use crate::access::Caller;
use crate::service::{Service, Shown};
use crate::{Error, Result, now_ms};

/// The dashboard shows a larger payload only as a download.
const PAYLOAD_BYTES_MAX: u64 = 1 << 20;

/// `None` for the empty name, which stands for any status.
pub fn status_named(name: &str) -> Result<Option<Status>> {
    if name.is_empty() {
        return Ok(None);
    }
    let status = Status::from_str_name(&format!("STATUS_{}", name.to_uppercase()));
    status.map(Some).ok_or_else(|| Error::Invalid(format!("{name:?} is no status")))
}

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
pub struct Started {
    pub id: String,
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
    status: String,
    /// Its status, or that it is winding down.
    state: String,
    stopping: Option<String>,
    labels: BTreeMap<String, String>,
    started: u64,
    ended: u64,
    elapsed: u64,
    batch: String,
    parent: String,
    version: u32,
    is_a_session: bool,
    /// Only in a list, and only of a run that waits.
    pub reason: Option<String>,
}

impl From<RunSummary> for Summary {
    fn from(run: RunSummary) -> Self {
        Self {
            status: run.status().name(),
            state: run.state(),
            stopping: run.stopping().name(),
            elapsed: run.elapsed_ms(now_ms()),
            is_a_session: !run.owner.is_empty(),
            id: run.id,
            name: run.name,
            labels: run.labels,
            started: run.created_at_ms,
            ended: run.ended_at_ms,
            batch: run.batch,
            parent: run.parent,
            version: run.version,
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
    comment: String,
}

#[derive(Serialize)]
pub struct Step {
    path: String,
    status: String,
    reason: String,
    has_items: bool,
    /// These four are 0 until then.
    changed: u64,
    queued: u64,
    started: u64,
    ended: u64,
    elapsed: u64,
    cached: bool,
    items: Option<u64>,
    succeeded: u64,
    failed: u64,
    error: Option<Failure>,
    output: Option<Value>,
    approval: Option<Approval>,
    child: String,
}

impl From<Shown> for Step {
    fn from(Shown { node, queued_at_ms, changed_at_ms, has_items }: Shown) -> Self {
        Self {
            status: node.status().name(),
            path: node.path,
            reason: node.reason,
            has_items,
            changed: changed_at_ms,
            queued: queued_at_ms,
            started: node.started_at_ms,
            ended: node.ended_at_ms,
            elapsed: node.elapsed_ms,
            cached: node.cached,
            items: node.items,
            succeeded: node.items_succeeded,
            failed: node.items_failed,
            error: node.error.map(Failure::from),
            output: Value::of(node.output),
            approval: node.approval.map(|v1::Approval { payload, digest, actor, schema, comment, .. }| Approval {
                payload: Value::of(payload),
                digest,
                actor,
                schema,
                comment,
            }),
            child: node.child,
        }
    }
}

impl Step {
    /// A person must be able to read what is to be approved, so its payload is fetched from the blob store.
    pub async fn with_its_payload(service: &Service, caller: &Caller, mut shown: Shown) -> Result<Self> {
        let is_waiting = shown.node.status() == Status::Waiting;
        let payload = shown.node.approval.as_mut().and_then(|approval| approval.payload.as_mut());
        if let Some(payload) = payload.filter(|_| is_waiting)
            && matches!(&payload.form, Some(value::Form::Blob(blob)) if blob.size <= PAYLOAD_BYTES_MAX)
        {
            *payload = v1::Value::json(service.read_json(caller, Some(payload.clone())).await?.get());
        }
        Ok(shown.into())
    }
}
