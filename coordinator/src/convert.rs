//! Between the state machine's types and the messages that are stored and sent.

use std::sync::Arc;

use droveway_proto::v1::{self, task_result, value};
use droveway_workflow::machine::{Approval, Mount, Outcome, Pause, Produced, Record, Start, Status, Stopping};
use droveway_workflow::{Data, Failure, Form};

use crate::run_id::RunId;
use crate::store::{Change, Header};

/// Stored as the index, so only the end may grow.
const STOPPINGS: [Stopping; 4] = [Stopping::No, Stopping::TimedOut, Stopping::Cancelled, Stopping::Forced];

const STATUSES: [(Status, v1::Status); 8] = [
    (Status::Pending, v1::Status::Pending),
    (Status::Queued, v1::Status::Queued),
    (Status::Running, v1::Status::Running),
    (Status::Waiting, v1::Status::Waiting),
    (Status::Succeeded, v1::Status::Succeeded),
    (Status::Failed, v1::Status::Failed),
    (Status::Skipped, v1::Status::Skipped),
    (Status::Cancelled, v1::Status::Cancelled),
];

/// The limits that bear on reading and running one workflow.
pub fn workflow_limits(limits: &v1::Limits) -> droveway_workflow::Limits {
    droveway_workflow::Limits {
        file_bytes: limits.workflow_bytes,
        nodes: limits.nodes,
        depth: limits.depth,
        map_items: limits.map_items,
        value_bytes: limits.value_bytes,
    }
}

/// Warnings come from clients and workers, and are stored with every run.
pub fn few_and_short(warnings: Vec<String>) -> Vec<String> {
    const WARNINGS_MAX: usize = 12;
    const CHARS_MAX: usize = 500;
    warnings.iter().take(WARNINGS_MAX).map(|warning| warning.chars().take(CHARS_MAX).collect()).collect()
}

pub fn to_value(data: &Data) -> v1::Value {
    match data.form() {
        Form::Inline(json) => v1::Value::json(&**json),
        Form::Stored { digest, size } => v1::Blob { digest: digest.to_string(), size: *size }.into(),
    }
}

pub fn to_data(value: Option<v1::Value>) -> Data {
    match value.and_then(|value| value.form) {
        None => Data::null(),
        Some(value::Form::Json(json)) => Data::inline(json),
        Some(value::Form::Blob(blob)) => Data::stored(blob.digest, blob.size),
    }
}

pub fn to_failure(failure: v1::Failure) -> Failure {
    Failure { exit_code: failure.exit_code, ..Failure::new(&failure.code, failure.message) }
}

pub fn to_change(record: &Record, at_ms: u64) -> Change {
    Change {
        at_ms,
        path: record.path.to_string(),
        status: STATUSES.iter().find(|pair| pair.0 == record.status).map_or(0, |pair| pair.1.into()),
        attempts: record.attempts,
        failures: record.failures,
        losses: record.losses,
        output: record.output.as_ref().map(to_value),
        error: record.error.clone().map(|Failure { code, message, exit_code }| v1::Failure {
            code,
            message,
            exit_code,
        }),
        artifacts: record.artifacts.as_deref().cloned().unwrap_or_default(),
        wake_at_ms: record.wake_at,
        items: record.items,
        after_failure: record.after_failure,
        stopping: STOPPINGS.iter().position(|stopping| *stopping == record.stopping).unwrap_or(0) as u32,
        lineage: record.lineage,
        cached: record.cached,
        approval: record.approval.clone().map(|Approval { payload, digest, actor, schema, value, comment }| {
            v1::Approval {
                payload: Some(to_value(&payload)),
                digest,
                actor: actor.unwrap_or_default(),
                schema,
                value,
                comment,
            }
        }),
        child: record.child.as_deref().map(str::to_owned),
        is_paused: record.is_paused,
        warnings: record.warnings.clone(),
        needs_before: record.needs_before,
        generation: record.generation,
        is_spent: record.is_spent,
        skips_cache: record.skips_cache,
        worker: String::new(),
        worker_id: String::new(),
        lease: None,
        usage: None,
    }
}

pub fn to_record(change: Change) -> Record {
    Record {
        status: STATUSES.iter().find(|pair| pair.1 == change.status()).map(|pair| pair.0).unwrap_or_default(),
        path: change.path.into(),
        attempts: change.attempts,
        failures: change.failures,
        losses: change.losses,
        output: change.output.map(|output| to_data(Some(output))),
        error: change.error.map(to_failure),
        artifacts: (!change.artifacts.is_empty()).then(|| Arc::new(change.artifacts)),
        wake_at: change.wake_at_ms,
        items: change.items,
        after_failure: change.after_failure,
        stopping: STOPPINGS.get(change.stopping as usize).copied().unwrap_or_default(),
        lineage: change.lineage,
        cached: change.cached,
        is_paused: change.is_paused,
        warnings: change.warnings,
        needs_before: change.needs_before,
        generation: change.generation,
        is_spent: change.is_spent,
        skips_cache: change.skips_cache,
        child: change.child.map(Arc::from),
        approval: change.approval.map(|v1::Approval { payload, digest, actor, schema, value, comment }| Approval {
            schema,
            value,
            comment,
            payload: to_data(payload),
            digest,
            actor: Some(actor).filter(|actor| !actor.is_empty()),
        }),
    }
}

pub fn to_start(id: &RunId, header: Header, mounts: Vec<Mount>) -> Start {
    let limits = droveway_workflow::Limits {
        map_items: header.map_items,
        value_bytes: header.value_bytes,
        ..Default::default()
    };
    Start {
        id: id.to_string(),
        inputs: to_data(header.inputs),
        files: header.files,
        mounts,
        scheduled_at: header.scheduled_at_ms,
        limits,
    }
}

pub fn to_outcome(result: v1::TaskResult) -> Outcome {
    let v1::TaskResult { outcome, archive_of_failure, retry_after_ms, warnings, .. } = result;
    let produced = |archive: String| Produced {
        archive: Some(archive).filter(|digest| !digest.is_empty()),
        warnings: few_and_short(warnings),
    };
    match outcome {
        Some(task_result::Outcome::Success(task_result::Success { output, archive })) => {
            Outcome::Succeeded { output: to_data(output), produced: produced(archive) }
        }
        Some(task_result::Outcome::Paused(paused)) => {
            Outcome::Paused(if paused.briefly { Pause::Briefly } else { Pause::Until(None) })
        }
        Some(task_result::Outcome::Failure(failure)) => Outcome::Failed {
            failure: to_failure(failure),
            produced: produced(archive_of_failure),
            retry_after: std::time::Duration::from_millis(retry_after_ms),
        },
        Some(task_result::Outcome::Abandoned(task_result::Abandoned { orderly: true })) => Outcome::HandedBack,
        Some(task_result::Outcome::Abandoned(_)) | None => Outcome::Lost,
    }
}
