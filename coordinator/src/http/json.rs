//! Messages as the dashboard reads them; `dashboard/types.js` is the other half.

use droveway_proto::v1::{self, Failure, Node, RunSummary, value};
use serde_json::{Value, json};

/// JSON stays text, so that a browser rounds none of its numbers.
pub fn value(value: &Option<v1::Value>) -> Value {
    match value.as_ref().and_then(|value| value.form.as_ref()) {
        Some(value::Form::Json(json)) => json!({"json": json}),
        Some(value::Form::Blob(blob)) => json!({"digest": blob.digest, "size": blob.size}),
        None => Value::Null,
    }
}

pub fn failure(failure: &Option<Failure>) -> Value {
    json!(failure.as_ref().map(|failure| json!({"code": failure.code, "message": failure.message})))
}

pub fn summary(run: &RunSummary) -> Value {
    json!({
        "id": run.id, "name": run.name, "status": run.status().name(), "labels": run.labels,
        "started": run.created_at_ms, "ended": run.ended_at_ms,
    })
}

pub fn step(node: &Node) -> Value {
    let approval = node.approval.as_ref().map(
        |approval| json!({"payload": value(&approval.payload), "digest": approval.digest, "actor": approval.actor}),
    );
    json!({
        "path": node.path, "status": node.status().name(), "reason": node.reason, "attempts": node.attempts,
        "started": node.started_at_ms, "ended": node.ended_at_ms, "cached": node.cached,
        "items": node.items, "succeeded": node.items_succeeded, "failed": node.items_failed,
        "error": failure(&node.error), "output": value(&node.output), "approval": approval,
    })
}
