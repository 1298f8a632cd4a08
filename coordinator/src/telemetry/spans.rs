//! Turns a run's changes into spans: the run, its nodes inside one another, and each task's waits and attempts.

use std::collections::HashMap;

use droveway_proto::v1::{Failure, RunSummary, Status};
use droveway_workflow::path::{self, parent};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{self as otlp, Span, span::SpanKind, status::StatusCode};

use crate::history::Attempt;
use crate::run_id::RunId;
use crate::store::Change;
use crate::trace_context::{TraceContext, attempt_id, span_id};

pub fn attribute(key: &str, value: &str) -> KeyValue {
    let value = Some(AnyValue { value: Some(any_value::Value::StringValue(value.to_owned())) });
    KeyValue { key: key.to_owned(), value, ..KeyValue::default() }
}

struct Open {
    id: u64,
    parent: u64,
    since_ms: u64,
    queued_since_ms: Option<u64>,
    attempt: Option<Attempt>,
}

/// Holds only what is under way, so its size does not follow the run's history.
pub struct Spans {
    run: RunId,
    summary: RunSummary,
    context: TraceContext,
    open: HashMap<String, Open>,
}

impl Spans {
    pub fn new(run: RunId, summary: RunSummary, context: TraceContext) -> Self {
        Self { run, summary, context, open: HashMap::new() }
    }

    /// Returns the spans that this change ends.
    pub fn add(&mut self, sequence: u64, change: &Change) -> Vec<Span> {
        let path = change.path.as_str();
        let status = change.status();
        let mut ended = Vec::new();
        if status == Status::Pending && !path.is_empty() {
            return ended;
        }
        let mut open = self.open.remove(path).unwrap_or_else(|| Open {
            id: span_id(&self.run, format_args!("node {sequence}")),
            parent: std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path)))
                .find_map(|holder| self.open.get(holder))
                .map_or(self.context.parent, |holder| holder.id),
            since_ms: if sequence == 1 { self.summary.created_at_ms } else { change.at_ms },
            queued_since_ms: None,
            attempt: None,
        });
        if let Some(since_ms) = open.queued_since_ms.take_if(|_| status != Status::Queued) {
            let id = span_id(&self.run, format_args!("queued {sequence}"));
            ended.push(self.span("queued".to_owned(), (id, open.id), since_ms, change, None));
        }
        if let Some(attempt) = open.attempt.take_if(|attempt| attempt.end_with(change)) {
            let name = format!("attempt {}", attempt.number);
            let id = attempt_id(&self.run, path, attempt.number);
            let span = self.span(name, (id, open.id), attempt.started_at_ms, change, attempt.error.as_ref());
            ended.push_mut(span).attributes.push(attribute("droveway.worker", &attempt.worker));
        }
        open.attempt = open.attempt.or_else(|| Attempt::begun_by(change));
        open.queued_since_ms = open.queued_since_ms.or((status == Status::Queued).then_some(change.at_ms));
        if status.has_ended() {
            // An item's number is left to the attribute, so that a map's spans share a name.
            let name = if path.is_empty() { self.summary.name.clone() } else { path::without_indices(path) };
            let span = self.span(name, (open.id, open.parent), open.since_ms, change, change.error.as_ref());
            ended.push_mut(span).attributes.push(attribute("droveway.status", &status.name()));
        } else {
            self.open.insert(path.to_owned(), open);
        }
        ended
    }

    fn span(
        &self,
        name: String,
        (id, parent): (u64, u64),
        since_ms: u64,
        end: &Change,
        error: Option<&Failure>,
    ) -> Span {
        let about = [("run", self.run.as_str()), ("namespace", &self.summary.namespace), ("node", &end.path)];
        let about = about.into_iter().filter(|(_, value)| !value.is_empty());
        Span {
            trace_id: self.context.trace.to_be_bytes().into(),
            span_id: id.to_be_bytes().into(),
            parent_span_id: if parent == 0 { Vec::new() } else { parent.to_be_bytes().into() },
            name,
            kind: SpanKind::Internal.into(),
            start_time_unix_nano: since_ms * 1_000_000,
            end_time_unix_nano: end.at_ms * 1_000_000,
            attributes: about.map(|(key, value)| attribute(&format!("droveway.{key}"), value)).collect(),
            status: error.map(|Failure { code, message, .. }| otlp::Status {
                message: format!("{code}: {message}"),
                code: StatusCode::Error.into(),
            }),
            ..Span::default()
        }
    }
}
