//! Reads runs. Nothing is shown before it is durable.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{
    Artifact, Event, ListRequest, ListResponse, LogChunk, LogsRequest, Node, Run, RunSummary, Status, Task,
    WatchRequest,
};
use droveway_workflow::machine::Attempt;

use super::context::{OwnRun, Service};
use super::log_reader::LogReader;
use super::run_log::send_run_log;
use super::streams::{Items, Output, listed, produced, send};
use crate::access::{Caller, Right};
use crate::history::{ArtifactList, NodeView, RunView, event};
use crate::run_id::RunId;
use crate::runs::Runs;
use crate::store::RunFilter;
use crate::{Error, Result, now_ms};

const LIST_DEFAULT: usize = 50;
pub(super) const LIST_MAX: usize = 1000;
pub const COUNTED_RUNS_MAX: usize = 100_000;
/// A run is in the store a moment before it can be followed.
const FOLLOW_AGAIN: Duration = Duration::from_millis(10);

pub struct RunPage {
    pub runs: Vec<RunSummary>,
    /// The `before` of the next page; empty if there is none.
    pub next: String,
}

impl Service {
    pub async fn get(&self, caller: &Caller, id: &str) -> Result<Run> {
        let own = self.own_run(caller, Right::Read, id).await?;
        self.view(&own.runs, &own.id).await
    }

    /// Its digests lead to the workflow's source and images, which a token that may only read does not otherwise get.
    pub async fn task(&self, caller: &Caller, id: &str, path: &str) -> Result<Task> {
        let own = self.own_run(caller, Right::Submit, id).await?;
        own.runs.task_at(&own.id, path).await
    }

    pub async fn wait(&self, caller: &Caller, id: &str) -> Result<Run> {
        let own = self.own_run(caller, Right::Read, id).await?;
        self.ended(caller, &own.runs, &own.id).await
    }

    pub(super) async fn ended(&self, caller: &Caller, runs: &Runs, id: &RunId) -> Result<Run> {
        loop {
            tokio::select! {
                ended = runs.wait(id) => ended?,
                error = caller.clone().lapsed() => return Err(error),
            }
            // It may have been resumed at once.
            let run = self.view(runs, id).await?;
            if run.status().has_ended() {
                return Ok(run);
            }
        }
    }

    pub(super) async fn view(&self, runs: &Runs, id: &RunId) -> Result<Run> {
        let was_active = runs.registry.is_active(id);
        let header = self.storage().header(id).await?;
        let summary = self.storage().summary(id).await?;
        let mut view = RunView::default();
        self.storage().visit_changes(id, 0, |sequence, change| view.add(sequence, change)).await?;
        if was_active {
            self.shared.store.settle().await?;
        }
        let workflow = self.shared.workflows.load(&header.namespace, &header.workflow).await?;
        let warnings = workflow.warnings.iter().cloned().chain(header.warnings).collect();
        let reason = |view: &NodeView| self.reason_of(id, view);
        Ok(Run { inputs: header.inputs, ..view.into_run(summary, &workflow.workflow, warnings, now_ms(), reason) })
    }

    /// Why a node is queued or waiting, or why the run itself has not begun; empty otherwise.
    pub(super) fn reason_of(&self, run: &RunId, view: &NodeView) -> String {
        match (view.node.path.as_str(), view.node.status()) {
            ("", Status::Pending) => "waiting for its turn behind the runs that were submitted before it".to_owned(),
            ("", _) => self.reason(run, &view.node, None),
            _ => self.reason(run, &view.node, view.wake_at_ms),
        }
    }

    fn reason(&self, run: &RunId, node: &Node, wake_at_ms: Option<u64>) -> String {
        let seconds_left = |at: u64| Duration::from_secs(at.saturating_sub(now_ms()).div_ceil(1000));
        match (node.status(), wake_at_ms.map(seconds_left).map(humantime::format_duration)) {
            (Status::Queued, _) => {
                let attempt = Attempt { path: node.path.as_str().into(), number: node.attempts + 1 };
                let reason = self.shared.dispatcher.read(|board| match node.path.as_str() {
                    "" => board.reason_of_run(run),
                    _ => board.reason(run.clone(), attempt),
                });
                reason.unwrap_or_else(|| "about to start".to_owned())
            }
            (Status::Running, _) if !node.child.is_empty() => format!("waiting for the run {}", node.child),
            (Status::Waiting, None) if node.approval.is_some() => "waiting for approval".to_owned(),
            (Status::Waiting, Some(left)) if node.approval.is_some() => {
                format!("waiting for approval, for another {left}")
            }
            (Status::Waiting, None) if !node.path.is_empty() => "waiting for a message, or for a sub-agent".to_owned(),
            (Status::Waiting, Some(left)) if node.error.is_some() => {
                format!("attempt {} failed; the next starts in {left}", node.attempts)
            }
            (Status::Waiting, Some(left)) => format!("sleeping for another {left}"),
            _ => String::new(),
        }
    }

    pub async fn list(&self, caller: &Caller, request: ListRequest) -> Result<ListResponse> {
        let RunPage { runs, next } = self.list_where(caller, request, |_| true).await?;
        Ok(ListResponse { runs, next })
    }

    /// `None` if there are more than [`COUNTED_RUNS_MAX`], since each run has to be read.
    pub async fn count_where(
        &self,
        caller: &Caller,
        request: ListRequest,
        is_wanted: impl Fn(&RunSummary) -> bool,
    ) -> Result<Option<usize>> {
        let mut request = ListRequest { limit: LIST_MAX as u32, before: String::new(), ..request };
        let mut count = 0;
        while count < COUNTED_RUNS_MAX {
            let RunPage { runs, next } = self.list_where(caller, request.clone(), &is_wanted).await?;
            count += runs.len();
            if next.is_empty() {
                return Ok(Some(count));
            }
            request.before = next;
        }
        Ok(None)
    }

    /// The store's indexes find what the request asks for. `is_wanted` costs a look at each of those.
    pub async fn list_where(
        &self,
        caller: &Caller,
        request: ListRequest,
        is_wanted: impl Fn(&RunSummary) -> bool,
    ) -> Result<RunPage> {
        caller.check(Right::Read)?;
        let ListRequest { limit, status, labels, before, name, batch, since_ms } = request;
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let status = Status::try_from(status).map_err(|_| Error::Invalid(format!("{status} is no status")))?;
        let batch = match given(batch) {
            None => None,
            Some(named) => match self.get_batch(caller, &named).await {
                Err(Error::NotFound(_)) => return Ok(RunPage { runs: Vec::new(), next: String::new() }),
                batch => Some(batch?.id),
            },
        };
        let filter = RunFilter {
            namespace: caller.namespace.clone(),
            status: Some(status).filter(|status| *status != Status::Unspecified),
            name: given(name),
            labels,
            batch,
        };
        let limit = if limit == 0 { LIST_DEFAULT } else { LIST_MAX.min(limit as usize) };
        let mut before: Option<RunId> = given(before).map(|id| id.parse()).transpose()?;
        // One more than is asked for tells whether there is another page.
        let mut to_read = limit + 1;
        let mut runs = Vec::new();
        while runs.len() <= limit {
            let found = self.storage().runs(&filter, before.as_ref(), to_read).await?;
            let is_recent = |run: &RunSummary| run.created_at_ms >= since_ms;
            let is_last = found.len() < to_read || !found.iter().any(is_recent);
            before = found.last().map(|run| run.id.parse()).transpose()?;
            runs.extend(found.into_iter().filter(|run| caller.may_see(run) && is_recent(run) && is_wanted(run)));
            if is_last {
                break;
            }
            to_read = LIST_MAX.min(2 * to_read);
        }
        self.shared.store.settle().await?;
        let next = if runs.len() > limit { runs[limit - 1].id.clone() } else { String::new() };
        runs.truncate(limit);
        Ok(RunPage { runs, next })
    }

    pub async fn watch(self: &Arc<Self>, caller: &Caller, request: WatchRequest) -> Result<Items<Event>> {
        let own = self.own_run(caller, Right::Read, &request.id).await?;
        Ok(produced(caller, 256, |events| Arc::clone(self).send_events(own, request, events)))
    }

    async fn send_events(self: Arc<Self>, own: OwnRun, request: WatchRequest, events: Output<Event>) -> Result<()> {
        let OwnRun { id, runs, summary } = own;
        let mut after = request.after;
        loop {
            // Followed before reading, so that no commit falls between the two.
            let commits = runs.registry.follow(&id);
            let has_ended = self.storage().summary(&id).await?.status().has_ended();
            if has_ended {
                // Its last changes are in the same commit, which may be on its way.
                self.shared.store.settle().await?;
            }
            let page = self.storage().changes(&id, after.saturating_add(1)..=u64::MAX).await?;
            self.shared.store.settle().await?;
            for (sequence, change) in page.items {
                let mut event = event(&summary, sequence, &change);
                if let Some(node) = &mut event.node {
                    node.reason = self.reason(&id, node, change.wake_at_ms);
                }
                after = sequence;
                send(&events, event).await?;
            }
            runs.registry.check_running()?;
            match commits {
                _ if page.has_more => {}
                _ if request.replay_only || has_ended => return Ok(()),
                Some(mut commits) => drop(commits.changed().await),
                None => tokio::time::sleep(FOLLOW_AGAIN).await,
            }
        }
    }

    pub async fn logs(&self, caller: &Caller, request: LogsRequest) -> Result<Items<LogChunk>> {
        let own = self.own_run(caller, Right::Read, &request.id).await?;
        if request.path.is_empty() {
            return Ok(produced(caller, 8, |chunks| send_run_log(own.runs, own.id, request.follow, chunks)));
        }
        let reader = LogReader::open(own.runs, own.id, request).await?;
        Ok(produced(caller, 8, |chunks| async move { reader.send(&chunks).await }))
    }

    pub async fn artifacts(&self, caller: &Caller, id: &str) -> Result<Items<Artifact>> {
        let own = self.own_run(caller, Right::Read, id).await?;
        let mut artifacts = ArtifactList::default();
        self.storage().visit_changes(&own.id, 0, |_, change| artifacts.add(&change)).await?;
        self.shared.store.settle().await?;
        Ok(listed(caller, artifacts.into_artifacts()))
    }
}
