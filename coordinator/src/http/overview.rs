//! What the dashboard lists.

use axum::Json;
use axum::extract::{Query, State};
use droveway_proto::v1::sessions_server::Sessions;
use droveway_proto::v1::{ListSessionsRequest, Run, RunSummary, Status, Worker};
use serde_json::json;

use super::call::{Answer, Call};
use super::json::{step, summary};
use crate::access::Right;
use crate::api::Api;
use crate::run_id::RunId;
use crate::runs::view;
use crate::store::Store;
use crate::{Core, Error, now_ms};

const PAGE: usize = 50;
/// A reason is folded from all of a run's changes, which is too dear in a list for the largest runs.
const EXPLAINED_CHANGES_MAX: u64 = 2000;

pub async fn me(call: Call) -> Answer {
    let caller = call.allowed(Right::Read)?;
    let may = |right| caller.check(right).is_ok();
    Ok(Json(json!({
        "name": caller.name(), "namespace": *caller.namespace,
        "submits": may(Right::Submit), "approves": may(Right::Approve), "seesCluster": may(Right::SeeWorkers),
    })))
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Filter {
    /// A part of the name, or the start of the id.
    name: String,
    status: String,
    /// `name=value`, or a name alone.
    label: String,
    before: Option<String>,
}

impl Filter {
    fn takes(&self, run: &RunSummary) -> bool {
        let has_label = || match self.label.split_once('=') {
            Some((name, value)) => run.labels.get(name).is_some_and(|own| own == value),
            None => self.label.is_empty() || run.labels.contains_key(&self.label),
        };
        (run.name.contains(&self.name) || run.id.starts_with(&self.name))
            && has_label()
            && (self.status.is_empty() || run.status().name() == self.status)
    }
}

pub async fn runs(State(Api { core, .. }): State<Api>, call: Call, Query(filter): Query<Filter>) -> Answer {
    let caller = call.allowed(Right::Read)?;
    let before: Option<RunId> = filter.before.as_deref().map(str::parse).transpose()?;
    let is_wanted = move |run: &RunSummary| caller.may_see(run) && filter.takes(run);
    let (found, next) = view::page(&core, before, PAGE, is_wanted).await?;
    let explained = found.iter().map(async |run| {
        let mut row = summary(run);
        row["reason"] = why_it_waits(&core, run).await.into();
        row
    });
    Ok(Json(json!({"now": now_ms(), "runs": futures_util::future::join_all(explained).await, "next": next})))
}

async fn why_it_waits(core: &Core, run: &RunSummary) -> Option<String> {
    let id: RunId = run.id.parse().ok().filter(|_| !run.status().has_ended())?;
    core.store.last_sequence(&id).ok().filter(|changes| *changes <= EXPLAINED_CHANGES_MAX)?;
    let Run { reason, nodes, nested, .. } = view::run(core, &id).await.ok()?;
    let of_nodes = nodes.iter().chain(&nested).filter(|node| !node.reason.is_empty());
    let mut of_nodes = of_nodes.map(|node| format!("{}: {}", node.path, node.reason));
    Some(reason).filter(|reason| !reason.is_empty()).or_else(|| of_nodes.next())
}

pub async fn approvals(State(Api { core, .. }): State<Api>, call: Call) -> Answer {
    let (caller, asking) = (call.allowed(Right::Read)?, core.runs.asking());
    let visible = move |store: &Store| {
        let is_visible = |run: &RunId| store.summary(run).is_ok_and(|run| caller.may_see(&run));
        Ok(asking.into_iter().filter(is_visible).take(PAGE + 1).collect())
    };
    let (runs, mut waiting): (Vec<RunId>, _) = (core.store.read(visible).await?, Vec::new());
    for id in &runs {
        let run = match view::run(&core, id).await {
            Err(Error::NotFound(_)) => continue,
            run => run?,
        };
        let nodes = run.nodes.iter().chain(&run.nested);
        let asked = nodes.filter(|node| node.status() == Status::Waiting && node.approval.is_some());
        waiting.extend(asked.map(|node| json!({"run": run.summary.as_ref().map(summary), "step": step(node)})));
        if waiting.len() > PAGE {
            break;
        }
    }
    Ok(Json(json!({"more": waiting.len() > PAGE, "waiting": waiting[..waiting.len().min(PAGE)]})))
}

#[derive(serde::Deserialize)]
pub struct Search {
    #[serde(default)]
    text: String,
}

pub async fn sessions(State(api): State<Api>, call: Call, Query(Search { text }): Query<Search>) -> Answer {
    let found = api.list(call.of(ListSessionsRequest { query: text, all_owners: false, limit: 200 })).await?;
    let sessions = found.into_inner().sessions.into_iter();
    let rows =
        sessions.map(|one| json!({"id": one.id, "title": one.title, "state": one.state, "active": one.active_at_ms}));
    Ok(Json(rows.collect()))
}

pub async fn schedules(State(api): State<Api>, call: Call) -> Answer {
    let rows = api.core.schedules.list(&call.allowed(Right::Read)?.namespace).await?.into_iter().map(|one| {
        json!({
            "name": one.name, "cron": one.cron, "timezone": one.timezone, "paused": one.paused,
            "next": one.next_at_ms, "last": one.last_run,
        })
    });
    Ok(Json(rows.collect()))
}

pub async fn cluster(State(Api { core, .. }): State<Api>, call: Call) -> Answer {
    call.allowed(Right::SeeWorkers)?;
    let (workers, queues) = core.dispatcher.with(|board, _| (board.workers(), board.queues()));
    let worker = |Worker { name, draining, running, slots, queues, reserved, capacity, .. }| {
        let (reserved, capacity) = (reserved.unwrap_or_default(), capacity.unwrap_or_default());
        json!({
            "name": name, "draining": draining, "running": running, "slots": slots, "queues": queues,
            "memory": [reserved.memory_bytes, capacity.memory_bytes], "cpu": [reserved.cpu_millis, capacity.cpu_millis],
        })
    };
    let queues = queues.iter().map(|(name, load)| json!({"name": name, "backlog": load.backlog, "slots": load.slots}));
    Ok(Json(json!({
        "samples": core.metrics.samples(),
        "queues": queues.collect::<Vec<_>>(),
        "workers": workers.into_iter().map(worker).collect::<Vec<_>>(),
    })))
}
