//! How things stand, across runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::subjects;
use droveway_proto::v1::{DescribeResponse, Node, Run, RunSummary, Status, Worker};
use futures_util::StreamExt;
use serde::Serialize;
use tokio::time::Instant;

use super::context::Service;
use super::streams::{Items, Output, produced, send};
use crate::access::{Caller, Right};
use crate::dispatch::Load;
use crate::run_id::RunId;
use crate::telemetry::{Readings, Sample};
use crate::{Error, Result};

/// A reason is folded from all of a run's changes, which is too dear in a list for the largest runs.
const EXPLAINED_CHANGES_MAX: u64 = 2000;
const NEWS_GATHERING: Duration = Duration::from_millis(100);
const NEWS_HEARTBEAT: Duration = Duration::from_secs(5);
/// With more, the caller is told that anything may have changed.
const NEWS_RUNS_MAX: usize = 100;

pub struct ClusterLoad {
    pub workers: Vec<Worker>,
    pub queues: BTreeMap<String, Load>,
    pub samples: VecDeque<Sample>,
}

#[derive(Serialize)]
pub struct RunNews {
    /// Those that have changed. With `None`, any may have.
    runs: Option<Vec<String>>,
    /// Whether NATS is connected.
    live: bool,
}

impl Service {
    pub fn describe(&self, caller: &Caller) -> Result<DescribeResponse> {
        caller.check(Right::Describe)?;
        self.shared.dispatcher.check_open()?;
        Ok(DescribeResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            limits: Some(self.shared.limits),
            workers: self.shared.dispatcher.read(|board| board.workers().len()) as u32,
            members: self.shared.dispatcher.members().filter(|_| caller.check(Right::Work).is_ok()),
        })
    }

    pub fn load(&self, caller: &Caller) -> Result<ClusterLoad> {
        caller.check(Right::SeeWorkers)?;
        let (workers, mut queues) = self.shared.dispatcher.read(|board| (board.workers(), board.queues()));
        for (queue, backlog) in self.shared.metrics.reports_of_peers().into_iter().flat_map(|report| report.backlogs) {
            queues.entry(queue).or_default().backlog += backlog;
        }
        Ok(ClusterLoad { workers, queues, samples: self.shared.metrics.samples() })
    }

    /// In Prometheus's text format. It needs no token.
    pub fn metrics(&self) -> String {
        let tenants = self.tenants.all();
        let registries = || tenants.iter().map(|tenant| &tenant.runs.registry);
        let active_runs = registries().map(|registry| registry.count()).sum();
        let runs_awaiting_approval = registries().map(|registry| registry.awaiting_approval().len()).sum();
        let cluster = self.cluster.as_ref().map(|cluster| cluster.readings());
        self.shared.metrics.text(self.shared.dispatcher.read(|board| Readings {
            queues: board.queues(),
            workers: board.workers().len(),
            tasks_running: board.running(),
            cluster,
            offers: board.offers_taken,
            active_runs,
            runs_awaiting_approval,
            has_nats: self.has_nats(),
        }))
    }

    /// The first reason that the run, or one of its nodes, has to wait.
    pub async fn why_it_waits(&self, caller: &Caller, run: &RunSummary) -> Option<String> {
        let id: RunId = run.id.parse().ok().filter(|_| !run.status().has_ended())?;
        self.storage().last_sequence(&id).await.ok().filter(|changes| *changes <= EXPLAINED_CHANGES_MAX)?;
        let Run { reason, nodes, nested, .. } = self.get(caller, &run.id).await.ok()?;
        if !reason.is_empty() {
            return Some(reason);
        }
        let node = nodes.iter().chain(&nested).find(|node| !node.reason.is_empty())?;
        Some(format!("{}: {}", node.path, node.reason))
    }

    /// Up to `limit` nodes that wait for a decision, those of the oldest runs first.
    pub async fn approvals(&self, caller: &Caller, limit: usize) -> Result<Vec<(RunSummary, Node)>> {
        caller.check(Right::Read)?;
        let mut waiting = Vec::new();
        let Some(tenant) = self.tenants.if_it_has_anything(&caller.namespace)? else { return Ok(waiting) };
        for id in tenant.runs.registry.awaiting_approval() {
            let Run { summary, nodes, nested, .. } = match self.get(caller, id.as_str()).await {
                Err(Error::NotFound(_)) => continue,
                run => run?,
            };
            let summary = summary.unwrap_or_default();
            let asks = |node: &Node| node.status() == Status::Waiting && node.approval.is_some();
            waiting.extend(nodes.into_iter().chain(nested).filter(asks).map(|node| (summary.clone(), node)));
            if waiting.len() >= limit {
                break;
            }
        }
        waiting.truncate(limit);
        Ok(waiting)
    }

    /// Names the runs of which NATS has events. The caller asks for their state, so it need not hear every event.
    pub async fn news(self: &Arc<Self>, caller: &Caller) -> Result<Items<RunNews>> {
        caller.check(Right::Read)?;
        let nats = self.nats.as_ref().ok_or(Error::Stopping)?;
        let messages = nats.subscribe(subjects::events(&caller.namespace, "*")).await.map_err(Error::nats)?;
        Ok(produced(caller, 1, |news| Arc::clone(self).send_news(caller.clone(), messages, news)))
    }

    async fn send_news(
        self: Arc<Self>,
        caller: Caller,
        mut messages: async_nats::Subscriber,
        news: Output<RunNews>,
    ) -> Result<()> {
        let mut heartbeat = Instant::now();
        loop {
            let mut changed = BTreeSet::new();
            let mut due = heartbeat;
            while Instant::now() < due
                && let Ok(message) = tokio::time::timeout_at(due, messages.next()).await
            {
                let subject = message.ok_or(Error::Stopping)?.subject;
                if changed.len() <= NEWS_RUNS_MAX {
                    changed.extend(subject.rsplit('.').next().and_then(|id| id.parse::<RunId>().ok()));
                }
                due = due.min(Instant::now() + NEWS_GATHERING);
            }
            let is_heartbeat = due == heartbeat;
            let mut runs = None;
            if !is_heartbeat && changed.len() <= NEWS_RUNS_MAX {
                let visible = runs.insert(Vec::new());
                for run in changed {
                    if self.is_visible(&caller, &run).await {
                        visible.push(run.to_string());
                    }
                }
            }
            send(&news, RunNews { runs, live: self.has_nats() }).await?;
            if is_heartbeat {
                heartbeat = Instant::now() + NEWS_HEARTBEAT;
            }
        }
    }
}
