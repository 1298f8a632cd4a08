//! Agents' sessions and conversations.

use axum::Json;
use axum::extract::{Path, Query, State};
use droveway_proto::v1::{
    self, AgentEvent, AnswerRequest, ChangeQueueRequest, ListSessionsRequest, SendRequest, StopRequest, Target,
    WatchSessionRequest,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::call::{Api, Call, Reply};
use super::paging::{Paged, ROWS};

/// A page of events ends soon after it has so many bytes.
const EVENTS_BYTES: usize = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    text: String,
    page: usize,
}

#[derive(Serialize)]
pub struct Session {
    id: String,
    title: String,
    state: String,
    active: u64,
}

impl From<v1::Session> for Session {
    fn from(v1::Session { id, title, state, active_at_ms, .. }: v1::Session) -> Self {
        Self { id, title, state, active: active_at_ms }
    }
}

pub async fn sessions(
    State(service): State<Api>,
    Call(caller): Call,
    Query(Search { text, page }): Query<Search>,
) -> Reply<Json<Paged<Session>>> {
    let request = ListSessionsRequest { query: text, all_owners: false, limit: u32::MAX };
    Ok(Json(Paged::of_all(service.list_sessions(&caller, request).await?, page, ROWS)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Position {
    path: String,
    after: u64,
}

#[derive(Serialize)]
struct Event {
    id: u64,
    name: String,
    data: Box<RawValue>,
}

#[derive(Serialize)]
pub struct Events {
    events: Vec<Event>,
    has_more: bool,
}

pub async fn conversation(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(Position { path, after }): Query<Position>,
) -> Reply<Json<Events>> {
    let request = WatchSessionRequest { target: Some(Target { id, path }), after, replay_only: true };
    let mut unread = service.watch_agent(&caller, request).await?;
    let mut events = Vec::new();
    let mut bytes = 0;
    while bytes < EVENTS_BYTES
        && let Some(AgentEvent { id, name, data, .. }) = unread.try_next().await?
    {
        let data = service.read_json(&caller, data).await?;
        bytes += name.len() + data.get().len();
        events.push(Event { id, name, data });
    }
    Ok(Json(Events { events, has_more: bytes >= EVENTS_BYTES }))
}

#[derive(Deserialize)]
pub struct Message {
    path: String,
    text: String,
}

pub async fn send(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Json(Message { path, text }): Json<Message>,
) -> Reply<()> {
    let request = SendRequest { target: Some(Target { id, path }), text, ..SendRequest::default() };
    Ok(service.send_message(&caller, request).await?)
}

#[derive(Deserialize)]
pub struct Withdrawal {
    path: String,
    /// Its id in the queue.
    message: String,
}

pub async fn withdraw(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Json(Withdrawal { path, message }): Json<Withdrawal>,
) -> Reply<()> {
    let request = ChangeQueueRequest { target: Some(Target { id, path }), id: message, ..Default::default() };
    Ok(service.change_queue(&caller, request).await?)
}

#[derive(Deserialize)]
pub struct Stop {
    path: String,
    flush: bool,
}

pub async fn stop(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Json(Stop { path, flush }): Json<Stop>,
) -> Reply<()> {
    Ok(service.stop_agent(&caller, StopRequest { target: Some(Target { id, path }), flush }).await?)
}

#[derive(Deserialize)]
pub struct Answer {
    path: String,
    approval_id: String,
    approve: bool,
    reason: String,
    #[serde(default)]
    answers: Vec<String>,
    #[serde(default)]
    free_text: String,
}

pub async fn answer(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Json(Answer { path, approval_id, approve, reason, answers, free_text }): Json<Answer>,
) -> Reply<()> {
    let target = Some(Target { id, path });
    let request = AnswerRequest { target, approval_id, approve, reason, answers, free_text, items: Vec::new() };
    Ok(service.answer(&caller, request).await?)
}
