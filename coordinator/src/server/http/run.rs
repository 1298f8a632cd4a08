//! One run in the dashboard, and what can be done to it.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use droveway_proto::v1::{self, CancelRequest, DecideRequest, ResumeRequest};
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use super::json::{Failure, Step, Summary, Value, status_named};
use super::paging::{FEW_ROWS, Paged, ROWS, rows_of};
use crate::history::{self, layout::Layout};
use crate::now_ms;
use crate::service::{self, Focus};

const LARGE_RUN_CHANGES: u64 = 20_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    path: String,
    status: String,
    /// The page of the level's steps, and those of the other lists.
    page: usize,
    attention: usize,
    attempts: usize,
    artifacts: usize,
}

#[derive(Serialize)]
pub struct Page {
    /// 0 once the run has ended, so that its page stays the same.
    now: u64,
    summary: Summary,
    inputs: Option<Value>,
    warnings: Vec<String>,
    focus: Step,
    traits: Vec<&'static str>,
    conversation: Option<u32>,
    /// Its tasks are then fetched only on request, since that replays the run.
    is_large: bool,
    attempts: Paged<Attempt>,
    last_attempt: Option<u32>,
    attention: Paged<Step>,
    artifacts: Paged<Artifact>,
    level_path: String,
    level: Level,
}

#[derive(Serialize)]
struct Attempt {
    number: u32,
    worker: String,
    error: Option<Failure>,
    started: u64,
    ended: u64,
    cpu_ms: Option<u64>,
    peak_memory: Option<u64>,
}

impl From<history::Attempt> for Attempt {
    fn from(attempt: history::Attempt) -> Self {
        Self {
            number: attempt.number,
            worker: attempt.worker,
            error: attempt.error.map(Failure::from),
            started: attempt.started_at_ms,
            ended: attempt.ended_at_ms,
            cpu_ms: attempt.usage.map(|usage| usage.cpu_ms),
            peak_memory: attempt.usage.map(|usage| usage.peak_memory),
        }
    }
}

#[derive(Serialize)]
struct Artifact {
    folder: String,
    digest: String,
    of_failure: bool,
}

impl From<v1::Artifact> for Artifact {
    fn from(v1::Artifact { folder, digest, of_failure }: v1::Artifact) -> Self {
        Self { folder, digest, of_failure }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Level {
    Graph { layout: String, ids: Vec<String>, steps: Vec<Step> },
    List { counts: BTreeMap<String, usize>, list: Paged<Step> },
}

impl Level {
    fn of(level: service::Level, page: usize) -> Self {
        match level {
            service::Level::Graph { layout, ids, steps } => {
                Self::Graph { layout, ids, steps: steps.into_iter().map(Step::from).collect() }
            }
            service::Level::List { counts, steps } => Self::List {
                counts: counts.into_iter().map(|(status, count)| (status.name(), count)).collect(),
                list: Paged::new(steps, page, ROWS),
            },
        }
    }
}

pub async fn show(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(asked): Query<Asked>,
) -> Reply<Json<Page>> {
    let focus = Focus {
        path: asked.path,
        status: status_named(&asked.status)?,
        steps: rows_of(asked.page, ROWS),
        attention: rows_of(asked.attention, FEW_ROWS),
        attempts: rows_of(asked.attempts, FEW_ROWS),
        artifacts: rows_of(asked.artifacts, FEW_ROWS),
    };
    let detail = service.detail(&caller, &id, focus).await?;
    Ok(Json(Page {
        now: if detail.summary.status().has_ended() { 0 } else { now_ms() },
        summary: detail.summary.into(),
        inputs: Value::of(detail.inputs),
        warnings: detail.warnings,
        focus: Step::with_its_payload(&service, &caller, detail.focus).await?,
        traits: detail.traits,
        conversation: detail.conversation,
        is_large: detail.changes > LARGE_RUN_CHANGES,
        attempts: Paged::new(detail.attempts, asked.attempts, FEW_ROWS),
        last_attempt: detail.last_attempt,
        attention: Paged::new(detail.attention, asked.attention, FEW_ROWS),
        artifacts: Paged::new(detail.artifacts, asked.artifacts, FEW_ROWS),
        level_path: detail.level_path,
        level: Level::of(detail.level, asked.page),
    }))
}

#[derive(Serialize)]
struct NamedLayout<'a> {
    name: String,
    #[serde(flatten)]
    layout: &'a Layout,
}

pub async fn layout(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(Asked { path, .. }): Query<Asked>,
) -> Reply<Response> {
    let (name, layout) = service.layout(&caller, &id, &path).await?;
    Ok(Json(NamedLayout { name, layout: &layout }).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cancellation {
    force: bool,
}

pub async fn cancel(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Json(Cancellation { force }): Json<Cancellation>,
) -> Reply<()> {
    Ok(service.cancel(&caller, CancelRequest { id, force }).await?)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resumption {
    from: Vec<String>,
}

pub async fn resume(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Json(Resumption { from }): Json<Resumption>,
) -> Reply<()> {
    service.resume(&caller, ResumeRequest { id, from, workflow: None }).await?;
    Ok(())
}

#[derive(Deserialize)]
pub struct Decision {
    path: String,
    approve: bool,
    digest: String,
    comment: String,
    /// The text of some JSON.
    value: Option<String>,
}

pub async fn decide(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Json(Decision { path, approve, digest, comment, value }): Json<Decision>,
) -> Reply<()> {
    Ok(service.decide(&caller, DecideRequest { id, path, approve, digest, comment, value }).await?)
}
