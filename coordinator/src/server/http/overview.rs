//! What the dashboard lists.

use std::collections::VecDeque;

use axum::Json;
use axum::extract::{Query, State};
use droveway_proto::v1::{self, ListRequest, ListSessionsRequest, RunSummary, Status};
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use super::json::{Step, Summary};
use crate::access::Right;
use crate::now_ms;
use crate::service::{ClusterLoad, RunPage};
use crate::telemetry::Sample;

const PAGE: usize = 50;
const SESSIONS_MAX: u32 = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Me {
    name: String,
    namespace: String,
    submits: bool,
    approves: bool,
    sees_cluster: bool,
}

pub async fn me(Call(caller): Call) -> Reply<Json<Me>> {
    caller.check(Right::Read)?;
    let may = |right| caller.check(right).is_ok();
    Ok(Json(Me {
        name: caller.name().to_owned(),
        namespace: caller.namespace.to_string(),
        submits: may(Right::Submit),
        approves: may(Right::Approve),
        sees_cluster: may(Right::SeeWorkers),
    }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// A part of the name, or the start of the id.
    name: String,
    status: String,
    /// `name=value`, or a name alone.
    label: String,
    before: String,
}

impl Filter {
    /// The part that the store's indexes answer.
    fn request(&self) -> ListRequest {
        let status = Status::from_str_name(&format!("STATUS_{}", self.status.to_uppercase()));
        let label = self.label.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        ListRequest {
            limit: PAGE as u32,
            status: status.unwrap_or_default().into(),
            labels: label.into_iter().collect(),
            before: self.before.clone(),
            ..ListRequest::default()
        }
    }

    fn takes(&self, run: &RunSummary) -> bool {
        let has_name = run.name.contains(&self.name) || run.id.starts_with(&self.name);
        let has_label = self.label.is_empty() || self.label.contains('=') || run.labels.contains_key(&self.label);
        has_name && has_label && (self.status.is_empty() || run.status().name() == self.status)
    }
}

#[derive(Serialize)]
pub struct Runs {
    now: u64,
    runs: Vec<Summary>,
    next: String,
}

pub async fn runs(State(service): State<Api>, Call(caller): Call, Query(filter): Query<Filter>) -> Reply<Json<Runs>> {
    let RunPage { runs: found, next } = service.list_where(&caller, filter.request(), |run| filter.takes(run)).await?;
    let mut runs = Vec::new();
    for run in found {
        let reason = service.why_it_waits(&caller, &run).await;
        runs.push_mut(Summary::from(run)).reason = reason;
    }
    Ok(Json(Runs { now: now_ms(), runs, next }))
}

#[derive(Serialize)]
pub struct Approvals {
    more: bool,
    waiting: Vec<Waiting>,
}

#[derive(Serialize)]
struct Waiting {
    run: Summary,
    step: Step,
}

pub async fn approvals(State(service): State<Api>, Call(caller): Call) -> Reply<Json<Approvals>> {
    let found = service.approvals(&caller, PAGE + 1).await?;
    let more = found.len() > PAGE;
    let waiting = found.into_iter().take(PAGE).map(|(run, node)| Waiting { run: run.into(), step: node.into() });
    Ok(Json(Approvals { more, waiting: waiting.collect() }))
}

#[derive(Deserialize)]
pub struct Search {
    #[serde(default)]
    text: String,
}

#[derive(Serialize)]
pub struct Session {
    id: String,
    title: String,
    state: String,
    active: u64,
}

pub async fn sessions(
    State(service): State<Api>,
    Call(caller): Call,
    Query(Search { text }): Query<Search>,
) -> Reply<Json<Vec<Session>>> {
    let request = ListSessionsRequest { query: text, all_owners: false, limit: SESSIONS_MAX };
    let row = |v1::Session { id, title, state, active_at_ms, .. }| Session { id, title, state, active: active_at_ms };
    Ok(Json(service.list_sessions(&caller, request).await?.into_iter().map(row).collect()))
}

#[derive(Serialize)]
pub struct Schedule {
    name: String,
    cron: String,
    timezone: String,
    paused: bool,
    next: u64,
    last: String,
}

pub async fn schedules(State(service): State<Api>, Call(caller): Call) -> Reply<Json<Vec<Schedule>>> {
    let row = |v1::Schedule { name, cron, timezone, paused, next_at_ms, last_run, .. }| Schedule {
        name,
        cron,
        timezone,
        paused,
        next: next_at_ms,
        last: last_run,
    };
    Ok(Json(service.list_schedules(&caller).await?.into_iter().map(row).collect()))
}

#[derive(Serialize)]
pub struct ClusterPage {
    samples: VecDeque<Sample>,
    queues: Vec<Queue>,
    workers: Vec<Worker>,
}

#[derive(Serialize)]
struct Queue {
    name: String,
    backlog: usize,
    slots: u32,
}

#[derive(Serialize)]
struct Worker {
    name: String,
    draining: bool,
    running: u32,
    slots: u32,
    queues: Vec<String>,
    /// These two have what is reserved, and then the capacity.
    memory: [u64; 2],
    cpu: [u64; 2],
}

pub async fn cluster(State(service): State<Api>, Call(caller): Call) -> Reply<Json<ClusterPage>> {
    let ClusterLoad { workers, queues, samples } = service.load(&caller)?;
    let worker = |v1::Worker { name, draining, running, slots, queues, reserved, capacity, .. }| {
        let amounts = [reserved, capacity].map(Option::unwrap_or_default);
        let memory = amounts.map(|amount| amount.memory_bytes);
        let cpu = amounts.map(|amount| amount.cpu_millis);
        Worker { name, draining, running, slots, queues, memory, cpu }
    };
    let queues = queues.into_iter().map(|(name, load)| Queue { name, backlog: load.backlog, slots: load.slots });
    Ok(Json(ClusterPage { samples, queues: queues.collect(), workers: workers.into_iter().map(worker).collect() }))
}
