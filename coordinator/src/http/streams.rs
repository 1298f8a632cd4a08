//! The answers that go on: logs, conversations, blobs and news of runs.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use droveway_proto::subjects;
use droveway_proto::v1::blobs_server::Blobs;
use droveway_proto::v1::runs_server::Runs;
use droveway_proto::v1::sessions_server::Sessions;
use droveway_proto::v1::{AgentEvent, DownloadRequest, LogsRequest, Target, WatchSessionRequest};
use droveway_workflow::Form;
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::call::{Answer, Call};
use crate::access::Right;
use crate::api::{Api, produced};
use crate::convert::to_data;
use crate::{Error, Result};

const GATHERING: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// With more, the page is told that anything may have changed.
const NAMED_RUNS_MAX: usize = 100;

/// What tasks made is never shown by a browser as a page of this origin.
fn attachment(content: impl Stream<Item = Result<bytes::Bytes, tonic::Status>> + Send + 'static) -> Response {
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, "attachment")];
    (headers, Body::from_stream(content)).into_response()
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Place {
    path: String,
    attempt: u32,
    follow: bool,
    after: u64,
}

pub async fn log(
    State(api): State<Api>,
    call: Call,
    Path(id): Path<String>,
    Query(at): Query<Place>,
) -> Answer<Response> {
    let Place { path, attempt, follow, .. } = at;
    let chunks = api.logs(call.of(LogsRequest { id, path, attempt, follow })).await?.into_inner();
    Ok(attachment(chunks.map_ok(|chunk| chunk.data)))
}

pub async fn blob(State(api): State<Api>, call: Call, Path(digest): Path<String>) -> Answer<Response> {
    Ok(attachment(api.download(call.of(DownloadRequest { digest })).await?.into_inner().map_ok(|part| part.data)))
}

pub async fn conversation(
    State(api): State<Api>,
    call: Call,
    Path(id): Path<String>,
    Query(Place { path, after, .. }): Query<Place>,
) -> Answer<Response> {
    let request = WatchSessionRequest { target: Some(Target { id, path }), after, replay_only: false };
    let events = Sessions::watch(&api, call.of(request)).await?.into_inner();
    let namespace = call.allowed(Right::Read)?.namespace;
    let events = events.and_then(move |AgentEvent { id, name, data, .. }| {
        let (core, namespace) = (api.core.clone(), namespace.clone());
        async move {
            let data: Result<Value, _> = match to_data(data).form() {
                Form::Inline(json) => serde_json::from_str(json),
                Form::Stored { digest, size } => {
                    serde_json::from_slice(&core.blobs.of(&namespace).read_named(digest, "an event", *size).await?)
                }
            };
            Ok(Event::default().data(json!({"id": id, "name": name, "data": data.unwrap_or_default()}).to_string()))
        }
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::new()).into_response())
}

/// Names the runs of which NATS has events. The page asks for their state, so it need not have heard every event.
pub async fn events(State(Api { core, .. }): State<Api>, call: Call) -> Answer<Response> {
    let (caller, nats) = (call.allowed(Right::Read)?, core.nats.clone().ok_or(Error::Stopping)?);
    let subject = subjects::events(&caller.namespace, "*");
    let mut messages = nats.subscribe(subject).await.map_err(Error::nats)?;
    let news = produced(caller.clone(), 1, |news| async move {
        let (mut runs, mut beat) = (BTreeSet::<String>::new(), Instant::now());
        let mut due = beat;
        loop {
            if Instant::now() < due
                && let Ok(message) = tokio::time::timeout_at(due, messages.next()).await
            {
                let subject = message.ok_or(Error::Stopping)?.subject;
                runs.extend(subject.rsplit('.').next().filter(|_| runs.len() <= NAMED_RUNS_MAX).map(str::to_owned));
                due = due.min(Instant::now() + GATHERING);
                continue;
            }
            let is_visible =
                |id: &String| id.parse().and_then(|id| core.store.summary(&id)).is_ok_and(|run| caller.may_see(&run));
            let named = (due < beat && runs.len() <= NAMED_RUNS_MAX)
                .then(|| runs.iter().filter(|id| is_visible(id)).collect::<Vec<_>>());
            let event = Event::default().data(json!({"runs": named, "live": core.has_nats()}).to_string());
            news.send(Ok(event)).await.map_err(|_| Error::Stopping)?;
            beat = if due < beat { beat } else { Instant::now() + HEARTBEAT };
            (runs, due) = (BTreeSet::new(), beat);
        }
    });
    Ok(Sse::new(news?.into_inner()).into_response())
}
