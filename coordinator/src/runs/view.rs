//! A run as callers see it, folded from its changes.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use droveway_proto::v1::{Approval, Node, Run, RunSummary, Status};
use droveway_workflow::machine::Attempt;

use crate::run_id::RunId;
use crate::store::{Change, Store};
use crate::{Core, Result, now_ms};

const NESTED_MAX: usize = 100;
const WARNINGS_MAX: usize = 100;

pub fn is_nested(path: &str) -> bool {
    path.contains(['[', '.'])
}

pub async fn run(core: &Core, id: &RunId) -> Result<Run> {
    let was_active = core.runs.is_active(id);
    let (header, mut summary, mut fold) = core
        .store
        .read_run(id, |store, run| Ok((store.header(run)?, store.summary(run)?, Fold::of(store, run)?)))
        .await?;
    if was_active {
        core.store.settle().await?;
    }
    let workflow = core.workflows.load(&header.namespace, &header.workflow).await?;
    let of_tasks =
        fold.warnings.iter().flat_map(|(path, own)| own.iter().map(move |warning| format!("{path}: {warning}")));
    let warnings =
        workflow.warnings.iter().cloned().chain(header.warnings).chain(of_tasks).take(WARNINGS_MAX).collect();
    let mut explained = |(mut node, wake_at): (Node, Option<u64>)| {
        node.reason = reason(core, id, &node, wake_at);
        node
    };
    let root = fold.top.remove("").unwrap_or_default().0;
    let status = if root.status().has_ended() { root.status() } else { Status::Running };
    (summary.status, summary.ended_at_ms) = (status.into(), root.ended_at_ms);
    let reason = match root.status() {
        Status::Unspecified => "waiting for its turn behind the runs that were submitted before it".to_owned(),
        _ => reason(core, id, &root, None),
    };
    let pending = |id: &str| (Node { path: id.to_owned(), status: Status::Pending.into(), ..Node::default() }, None);
    let nodes = workflow
        .workflow
        .nodes()
        .map(|node| explained(fold.top.remove(node.id()).unwrap_or_else(|| pending(node.id()))))
        .collect();
    let mut open: Vec<_> = fold.open.into_values().collect();
    open.retain(|(_, (node, _))| node.status() != Status::Pending);
    open.sort_by_key(|(first_seen, (node, _))| (node.approval.is_none(), node.status() == Status::Queued, *first_seen));
    let nested = fold
        .failed
        .into_iter()
        .take(NESTED_MAX - open.len().min(NESTED_MAX / 2))
        .chain(open.into_iter().map(|(_, shown)| shown))
        .take(NESTED_MAX)
        .map(&mut explained)
        .collect();
    Ok(Run { summary: Some(summary), outputs: root.output, error: root.error, nodes, nested, reason, warnings })
}

/// Why a node is queued or waiting; empty otherwise.
pub fn reason(core: &Core, run: &RunId, node: &Node, wake_at: Option<u64>) -> String {
    let left =
        wake_at.map(|at| humantime::format_duration(Duration::from_secs(at.saturating_sub(now_ms()).div_ceil(1000))));
    match (node.status(), left) {
        (Status::Queued, _) if node.path.is_empty() => {
            core.dispatcher.with(|board, _| board.reason_of_run(run)).unwrap_or_else(|| "about to start".to_owned())
        }
        (Status::Queued, _) => {
            let attempt = Attempt { path: node.path.as_str().into(), number: node.attempts + 1 };
            core.dispatcher
                .with(|board, _| board.reason(run.clone(), attempt))
                .unwrap_or_else(|| "about to start".to_owned())
        }
        (Status::Waiting, left) if node.approval.is_some() => {
            format!("waiting for approval{}", left.map(|left| format!(", for another {left}")).unwrap_or_default())
        }
        (Status::Waiting, None) if !node.path.is_empty() => "waiting for a message, or for a sub-agent".to_owned(),
        (Status::Waiting, Some(left)) if node.error.is_some() => {
            format!("attempt {} failed; the next starts in {left}", node.attempts)
        }
        (Status::Waiting, Some(left)) => format!("sleeping for another {left}"),
        _ => String::new(),
    }
}

/// The node that a change describes, without its output or payload.
pub fn node(change: &Change) -> Node {
    Node {
        path: change.path.clone(),
        status: change.status,
        attempts: change.attempts,
        error: change.error.clone(),
        items: change.items,
        worker: change.worker.clone(),
        cached: change.cached,
        approval: change.approval.clone().map(|approval| Approval { payload: None, ..approval }),
        ..Node::default()
    }
}

/// A node, and when it wakes.
pub type Shown = (Node, Option<u64>);

/// Holds the top-level nodes and the nested work that is under way, so its size does not follow the run's history.
#[derive(Default)]
struct Fold {
    top: HashMap<String, Shown>,
    open: HashMap<String, (u64, Shown)>,
    failed: Vec<Shown>,
    /// By path.
    warnings: BTreeMap<String, Vec<String>>,
}

impl Fold {
    fn of(store: &Store, run: &RunId) -> Result<Self> {
        let mut fold = Self::default();
        store.changes(run, 0).try_for_each(|change| change.map(|(sequence, change)| fold.add(sequence, change)))?;
        Ok(fold)
    }

    fn add(&mut self, sequence: u64, mut change: Change) {
        let status = change.status();
        self.warnings.remove(&change.path);
        if !change.warnings.is_empty() && self.warnings.len() < WARNINGS_MAX {
            self.warnings.insert(change.path.clone(), std::mem::take(&mut change.warnings));
        }
        if change.path.is_empty() && status == Status::Pending {
            // The run is resumed, and what failed in it is about to be tried again.
            self.failed.clear();
        }
        if !is_nested(&change.path) {
            return update(self.top.entry(change.path.clone()).or_default(), change);
        }
        let map = change.path.strip_suffix(']').and_then(|path| path.rsplit_once('[')).map(|(map, _)| map);
        let map = map.and_then(|map| self.top.get_mut(map).or_else(|| self.open.get_mut(map).map(|(_, shown)| shown)));
        if let Some((map, _)) = map {
            count_item(map, &change);
        }
        let (path, (first_seen, mut shown)) =
            self.open.remove_entry(&change.path).unwrap_or_else(|| (change.path.clone(), (sequence, Shown::default())));
        update(&mut shown, change);
        if !status.has_ended() {
            self.open.insert(path, (first_seen, shown));
        } else if status == Status::Failed && self.failed.len() < NESTED_MAX {
            self.failed.push(shown);
        }
    }
}

/// Adds a change of one of its items to a node, if that is a map.
pub fn count_item(map: &mut Node, change: &Change) {
    let Some(items) = map.items else { return };
    // After a resume with a corrected list, an item may succeed a second time.
    map.items_succeeded = (map.items_succeeded + u64::from(change.status() == Status::Succeeded)).min(items);
    map.items_failed += u64::from(change.status() == Status::Failed);
    map.attempts = map.attempts.max(change.attempts);
}

pub fn update((shown, wake_at): &mut Shown, change: Change) {
    let (status, before) = (change.status(), std::mem::take(shown));
    let has_begun = matches!(status, Status::Running | Status::Waiting | Status::Succeeded | Status::Failed);
    *wake_at = change.wake_at_ms;
    *shown = Node {
        // A map shows the most that one of its items took, and work that the coordinator does itself counts as one try.
        attempts: change.attempts.max(before.attempts).max((has_begun && !change.cached).into()),
        items_succeeded: before.items_succeeded,
        items_failed: if status == Status::Pending { 0 } else { before.items_failed },
        started_at_ms: if before.started_at_ms == 0 && has_begun { change.at_ms } else { before.started_at_ms },
        ended_at_ms: if status.has_ended() { change.at_ms } else { 0 },
        worker: if change.worker.is_empty() { before.worker } else { change.worker.clone() },
        ..node(&change)
    };
    // A pending node may hold a result that it has yet to keep.
    (shown.output, shown.approval) =
        if status == Status::Pending { (None, None) } else { (change.output, change.approval) };
}

/// The newest runs that are wanted, and the `before` of the next page, which is empty if there is none.
pub async fn page(
    core: &Core,
    before: Option<RunId>,
    limit: usize,
    is_wanted: impl Fn(&RunSummary) -> bool + Send + 'static,
) -> Result<(Vec<RunSummary>, String)> {
    let read = move |store: &Store| {
        store.newest_first(before).filter(|run| run.as_ref().map_or(true, &is_wanted)).take(limit + 1).collect()
    };
    let mut runs: Vec<RunSummary> = core.store.read(read).await?;
    core.store.settle().await?;
    let next = if runs.len() > limit { runs[limit - 1].id.clone() } else { String::new() };
    runs.truncate(limit);
    Ok((runs, next))
}
