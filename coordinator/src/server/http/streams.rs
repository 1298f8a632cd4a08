//! The answers that go on: logs, conversations, blobs and news of runs.

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use bytes::Bytes;
use droveway_proto::v1::{AgentEvent, LogsRequest, Target, WatchSessionRequest};
use futures_util::{Stream, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use crate::{Error, Result};

/// What tasks made is never shown by a browser as a page of this origin.
fn attachment(content: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Response {
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, "attachment")];
    (headers, Body::from_stream(content)).into_response()
}

fn server_event(data: impl Serialize) -> Result<Event> {
    Event::default().json_data(data).map_err(Error::invalid)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Position {
    path: String,
    attempt: u32,
    follow: bool,
    after: u64,
}

pub async fn log(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(Position { path, attempt, follow, .. }): Query<Position>,
) -> Reply<Response> {
    let chunks = service.logs(&caller, LogsRequest { id, path, attempt, follow, offset: 0 }).await?;
    Ok(attachment(chunks.map_ok(|chunk| chunk.data)))
}

pub async fn blob(State(service): State<Api>, Call(caller): Call, Path(digest): Path<String>) -> Reply<Response> {
    Ok(attachment(service.download(&caller, None, &digest).await?))
}

#[derive(Serialize)]
struct ConversationEvent {
    id: u64,
    name: String,
    data: serde_json::Value,
}

pub async fn conversation(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(Position { path, after, .. }): Query<Position>,
) -> Reply<Response> {
    let request = WatchSessionRequest { target: Some(Target { id, path }), after, replay_only: false };
    let events = service.watch_agent(&caller, request).await?;
    let events = events.and_then(move |AgentEvent { id, name, data, .. }| {
        let service = service.clone();
        let caller = caller.clone();
        async move {
            let data = serde_json::from_slice(&service.read_value(&caller, data).await?).unwrap_or_default();
            server_event(ConversationEvent { id, name, data })
        }
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::new()).into_response())
}

pub async fn events(State(service): State<Api>, Call(caller): Call) -> Reply<Response> {
    let news = service.news(&caller).await?;
    Ok(Sse::new(news.and_then(|news| std::future::ready(server_event(news)))).into_response())
}
