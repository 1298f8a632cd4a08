//! Sends the trace of each run that ends over OTLP. It is made from the stored changes, so no step waits for it, and it
//! is whole however often the coordinator restarted meanwhile.

mod context;
mod spans;

use std::time::Duration;

use droveway_proto::v1::Status;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;
use tokio::sync::mpsc;

pub use context::Context;

use self::spans::{Spans, attribute};
use crate::run_id::RunId;
use crate::store::Store;
use crate::{Error, Result};

/// The traces of further runs are dropped while so many wait for the receiver.
const WAITING_RUNS_MAX: usize = 100_000;
const REQUEST_SPANS: usize = 2000;
const GATHERING: Duration = Duration::from_millis(200);

/// Returns where to name the runs that end, and the work of sending their traces.
pub fn exporter(store: Store, endpoint: &str) -> Result<(mpsc::Sender<RunId>, impl Future<Output = ()> + use<>)> {
    let url = reqwest::Url::parse(&format!("{}/v1/traces", endpoint.trim_end_matches('/'))).ok();
    let url = url
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::Invalid("the OTLP endpoint must be a URL such as http://HOST:4318".to_owned()))?;
    let client = reqwest::Client::builder().timeout(Duration::from_secs(10)).build();
    let client = client.map_err(|cause| Error::Invalid(format!("cannot set up the OTLP client: {cause}")))?;
    let (ended, mut runs) = mpsc::channel(WAITING_RUNS_MAX);
    let export = async move {
        let mut some = Vec::new();
        while runs.recv_many(&mut some, 500).await > 0 {
            let ((batches, mut made), ids) = (mpsc::channel(1), std::mem::take(&mut some));
            let send = async {
                while let Some(spans) = made.recv().await {
                    post(&client, &url, spans).await;
                }
            };
            let _ = tokio::join!(store.read(move |store| make(store, ids, &batches)), send);
            if runs.is_empty() {
                tokio::time::sleep(GATHERING).await;
            }
        }
    };
    Ok((ended, export))
}

fn make(store: &Store, runs: Vec<RunId>, batches: &mpsc::Sender<Vec<Span>>) -> Result<()> {
    let mut batch = Vec::new();
    for run in runs {
        // It may have been deleted by now.
        let (Ok(header), Ok(summary)) = (store.header(&run), store.summary(&run)) else { continue };
        let Some(context) = Context::parse(&header.traceparent).filter(|context| context.is_sampled) else { continue };
        // What came before a resume was sent when the run first ended.
        let resumes =
            store.changes(&run, 0).flatten().filter(|(_, one)| one.path.is_empty() && one.status() == Status::Pending);
        let after = resumes.last().map_or(0, |(sequence, _)| sequence - 1);
        let mut spans = Spans::new(run.clone(), summary, context);
        for change in store.changes(&run, after) {
            let (sequence, change) = change?;
            batch.extend(spans.add(sequence, &change));
            if batch.len() >= REQUEST_SPANS {
                batches.blocking_send(std::mem::take(&mut batch)).map_err(|_| Error::Stopping)?;
            }
        }
    }
    if batch.is_empty() { Ok(()) } else { batches.blocking_send(batch).map_err(|_| Error::Stopping) }
}

async fn post(client: &reqwest::Client, url: &reqwest::Url, spans: Vec<Span>) {
    let resource = Resource { attributes: vec![attribute("service.name", "droveway")], ..Resource::default() };
    let (count, scope_spans) = (spans.len(), vec![ScopeSpans { spans, ..ScopeSpans::default() }]);
    // OTLP gives this message the same fields as its export request.
    let data = TracesData {
        resource_spans: vec![ResourceSpans { resource: Some(resource), scope_spans, ..Default::default() }],
    };
    let request = client.post(url.clone()).header("content-type", "application/x-protobuf").body(data.encode_to_vec());
    if let Err(error) = request.send().await.and_then(reqwest::Response::error_for_status) {
        tracing::warn!(error = %error.without_url(), spans = count, "the OTLP receiver did not take a trace");
    }
}
