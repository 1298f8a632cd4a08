//! Sends the trace of each run that ends over OTLP. It is made from the stored changes, so no step waits for it, and it
//! is whole however often the coordinator restarted meanwhile.

use std::time::Duration;

use droveway_proto::v1::Status;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use tokio::sync::mpsc;

use super::otlp::Otlp;
use super::receiver::Receiver;
use super::spans::{Spans, attribute};
use crate::Result;
use crate::run_id::RunId;
use crate::store::{Change, Storage, Store};
use crate::trace_context::TraceContext;

/// The traces of further runs are dropped while so many wait for the receiver.
const WAITING_RUNS_MAX: usize = 100_000;
const REQUEST_SPANS: usize = 2000;
const GATHERING: Duration = Duration::from_millis(200);

/// Returns where to name the runs that end, and the work of sending their traces.
pub fn exporter(store: Store, otlp: &Otlp) -> Result<(mpsc::Sender<RunId>, impl Future<Output = ()> + use<>)> {
    let receiver = Receiver::new(otlp)?;
    let resource = Resource { attributes: vec![attribute("service.name", &otlp.service)], ..Resource::default() };
    let (ended, mut runs) = mpsc::channel(WAITING_RUNS_MAX);
    let export = async move {
        let mut exporter = Exporter { receiver, resource, batch: Vec::new() };
        let mut some = Vec::new();
        while runs.recv_many(&mut some, 500).await > 0 {
            for run in some.drain(..) {
                // It may have been deleted by now.
                if let Err(error) = exporter.add_run(store.read(), &run).await {
                    tracing::debug!(%run, %error, "the run's trace cannot be read");
                }
            }
            exporter.flush().await;
            if runs.is_empty() {
                tokio::time::sleep(GATHERING).await;
            }
        }
    };
    Ok((ended, export))
}

struct Exporter {
    receiver: Receiver,
    resource: Resource,
    batch: Vec<Span>,
}

impl Exporter {
    async fn add_run(&mut self, storage: &(dyn Storage + 'static), run: &RunId) -> Result<()> {
        let context = TraceContext::parse(&storage.header(run).await?.traceparent);
        let Some(context) = context.filter(|context| context.is_sampled) else { return Ok(()) };
        // What came before a resume was sent when the run first ended.
        let mut after = 0;
        let note_resume = |sequence: u64, change: Change| {
            if change.path.is_empty() && change.status() == Status::Pending {
                after = sequence - 1;
            }
        };
        storage.visit_changes(run, 0, note_resume).await?;
        let mut spans = Spans::new(run.clone(), storage.summary(run).await?, context);
        loop {
            let page = storage.changes(run, after + 1..=u64::MAX).await?;
            for (sequence, change) in page.items {
                after = sequence;
                self.batch.extend(spans.add(sequence, &change));
                if self.batch.len() >= REQUEST_SPANS {
                    self.flush().await;
                }
            }
            if !page.has_more {
                return Ok(());
            }
        }
    }

    async fn flush(&mut self) {
        let spans = std::mem::take(&mut self.batch);
        let count = spans.len();
        if count == 0 {
            return;
        }
        let scope_spans = vec![ScopeSpans { spans, ..ScopeSpans::default() }];
        let of_service = ResourceSpans { resource: Some(self.resource.clone()), scope_spans, ..Default::default() };
        // OTLP gives this message the same fields as its export request.
        let data = TracesData { resource_spans: vec![of_service] };
        if let Err(error) = self.receiver.send(data).await {
            tracing::warn!(%error, spans = count, "the OTLP receiver did not take a trace");
        }
    }
}
