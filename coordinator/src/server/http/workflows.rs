//! Stored workflows and their schedules. A name is any text, so it travels in the query or the body and not in the path.

use axum::Json;
use axum::extract::{Query, State};
use droveway_proto::v1::{
    self, BackfillRequest, PauseScheduleRequest, RunScheduleRequest, StoredWorkflow, Submission, SubmitRequest,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use super::json::{Started, Summary};
use super::paging::{FEW_ROWS, PageQuery, Paged, ROWS};

#[derive(Serialize)]
pub struct Version {
    name: String,
    version: u32,
    registered: u64,
    registered_by: String,
}

impl From<StoredWorkflow> for Version {
    fn from(StoredWorkflow { name, version, registered_at_ms, registered_by, .. }: StoredWorkflow) -> Self {
        Self { name, version, registered: registered_at_ms, registered_by }
    }
}

pub async fn list(
    State(service): State<Api>,
    Call(caller): Call,
    Query(PageQuery { page }): Query<PageQuery>,
) -> Reply<Json<Paged<Version>>> {
    let all: Vec<StoredWorkflow> = service.list_workflows(&caller, "").await?.try_collect().await?;
    Ok(Json(Paged::of_all(all, page, ROWS)))
}

#[derive(Deserialize)]
pub struct Asked {
    name: String,
    version: Option<u32>,
    #[serde(default)]
    page: usize,
}

#[derive(Serialize)]
pub struct Page {
    shown: Version,
    text: String,
    /// That of its inputs, as text.
    schema: String,
    versions: Paged<Version>,
}

pub async fn show(
    State(service): State<Api>,
    Call(caller): Call,
    Query(Asked { name, version, page }): Query<Asked>,
) -> Reply<Json<Page>> {
    let versions: Vec<StoredWorkflow> = service.list_workflows(&caller, &name).await?.try_collect().await?;
    let version = version.or(versions.first().map(|newest| newest.version)).unwrap_or_default();
    let reference = format!("{name}:{version}");
    let mut shown = service.get_workflow(&caller, &reference).await?;
    Ok(Json(Page {
        text: shown.workflow.take().unwrap_or_default().text,
        shown: shown.into(),
        schema: service.inputs_schema(&caller, &reference).await?.to_string(),
        versions: Paged::of_all(versions, page, FEW_ROWS),
    }))
}

#[derive(Deserialize)]
pub struct Start {
    name: String,
    version: u32,
    /// The text of a JSON object.
    inputs: String,
    key: String,
}

pub async fn start(
    State(service): State<Api>,
    Call(caller): Call,
    Json(Start { name, version, inputs, key }): Json<Start>,
) -> Reply<Json<Started>> {
    let submission = Submission { stored: format!("{name}:{version}"), key, ..Submission::default() };
    let request = SubmitRequest { submission: Some(submission), inputs: Some(v1::Value::json(inputs)) };
    Ok(Json(Started { id: service.submit(&caller, request).await?.to_string() }))
}

#[derive(Serialize)]
pub struct Schedule {
    name: String,
    cron: String,
    timezone: String,
    paused: bool,
    next: u64,
    error: String,
    recent: Vec<Summary>,
}

impl From<v1::Schedule> for Schedule {
    fn from(v1::Schedule { name, cron, timezone, paused, next_at_ms, error, recent_runs, .. }: v1::Schedule) -> Self {
        let recent = recent_runs.into_iter().map(Summary::from).collect();
        Self { name, cron, timezone, paused, next: next_at_ms, error, recent }
    }
}

pub async fn schedules(
    State(service): State<Api>,
    Call(caller): Call,
    Query(PageQuery { page }): Query<PageQuery>,
) -> Reply<Json<Paged<Schedule>>> {
    let mut all = service.list_schedules(&caller).await?;
    all.retain(|schedule| !schedule.cron.is_empty() || !schedule.error.is_empty());
    Ok(Json(Paged::of_all(all, page, ROWS)))
}

#[derive(Deserialize)]
pub struct Pause {
    name: String,
    undo: bool,
}

pub async fn pause(
    State(service): State<Api>,
    Call(caller): Call,
    Json(Pause { name, undo }): Json<Pause>,
) -> Reply<()> {
    service.pause_schedule(caller, PauseScheduleRequest { name, undo }).await?;
    Ok(())
}

#[derive(Deserialize)]
pub struct RunNow {
    name: String,
    key: String,
}

pub async fn run_now(
    State(service): State<Api>,
    Call(caller): Call,
    Json(RunNow { name, key }): Json<RunNow>,
) -> Reply<Json<Started>> {
    Ok(Json(Started { id: service.run_schedule(caller, RunScheduleRequest { name, key }).await?.to_string() }))
}

#[derive(Deserialize)]
pub struct Backfill {
    name: String,
    from: String,
    to: String,
    key: String,
}

pub async fn backfill(
    State(service): State<Api>,
    Call(caller): Call,
    Json(Backfill { name, from, to, key }): Json<Backfill>,
) -> Reply<Json<Started>> {
    let started = service.backfill_schedule(caller, BackfillRequest { name, from, to, key, parallel: 0 }).await?;
    Ok(Json(Started { id: started.batch }))
}
