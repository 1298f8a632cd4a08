//! A run as callers see it, folded from its changes.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use droveway_proto::v1::{Artifact, Node, Run, Status};
use droveway_workflow::machine::Attempt;

use crate::run_id::RunId;
use crate::store::{Change, Store};
use crate::{Core, Error, Result, now_ms};

const NESTED_MAX: usize = 100;

pub fn is_nested(path: &str) -> bool {
    path.contains(['[', '.'])
}

pub async fn run(core: &Core, id: &RunId) -> Result<Run> {
    let was_active = core.runs.follow(id).is_some();
    let run = id.clone();
    let (header, mut summary, mut fold) =
        core.store.read(move |store| Ok((store.header(&run)?, store.summary(&run)?, Fold::of(store, &run)?))).await?;
    if was_active {
        core.store.settle().await?;
    }
    // A run whose workflow has been lost can still say so.
    let workflow = match core.workflows.load(&header.workflow).await {
        Err(Error::NotFound(_) | Error::Invalid(_)) => None,
        loaded => Some(loaded?),
    };
    let mut explained = |(mut node, wake_at): (Node, Option<u64>)| {
        node.reason = reason(core, id, &node, wake_at);
        node
    };
    let root = fold.top.remove("").unwrap_or_default().0;
    (summary.status, summary.ended_at_ms) = (root.status, root.ended_at_ms);
    let pending = |id: &str| (Node { path: id.to_owned(), status: Status::Pending.into(), ..Node::default() }, None);
    let nodes = workflow
        .iter()
        .flat_map(|compiled| compiled.workflow.nodes())
        .map(|node| explained(fold.top.remove(node.id()).unwrap_or_else(|| pending(node.id()))))
        .collect();
    let mut open: Vec<_> = fold.open.into_values().collect();
    open.sort_by_key(|(first_seen, (node, _))| (node.status() == Status::Queued, *first_seen));
    let nested = fold
        .failed
        .into_iter()
        .chain(open.into_iter().map(|(_, shown)| shown))
        .take(NESTED_MAX)
        .map(&mut explained)
        .collect();
    Ok(Run { summary: Some(summary), outputs: root.output, error: root.error, nodes, nested })
}

/// Why a node is queued or waiting; empty otherwise.
pub fn reason(core: &Core, run: &RunId, node: &Node, wake_at: Option<u64>) -> String {
    match (node.status(), wake_at) {
        (Status::Queued, _) => {
            let attempt = Attempt { path: node.path.as_str().into(), number: node.attempts + 1 };
            core.dispatcher
                .with(|board, _| board.reason(run.clone(), attempt))
                .unwrap_or_else(|| "about to start".to_owned())
        }
        (Status::Waiting, Some(at)) => {
            let left = humantime::format_duration(Duration::from_secs(at.saturating_sub(now_ms()).div_ceil(1000)));
            format!("attempt {} failed; the next starts in {left}", node.attempts)
        }
        _ => String::new(),
    }
}

/// The node that a change describes, without its output.
pub fn node(change: &Change) -> Node {
    Node {
        path: change.path.clone(),
        status: change.status,
        attempts: change.attempts,
        error: change.error.clone(),
        items: change.items,
        worker: change.worker.clone(),
        ..Node::default()
    }
}

/// A node, and when it wakes.
type Shown = (Node, Option<u64>);

/// Holds the top-level nodes and the nested work that is under way, so its size does not follow the run's history.
#[derive(Default)]
struct Fold {
    top: HashMap<String, Shown>,
    open: HashMap<String, (u64, Shown)>,
    failed: Vec<Shown>,
}

impl Fold {
    fn of(store: &Store, run: &RunId) -> Result<Self> {
        let mut fold = Self::default();
        store.changes(run, 0).try_for_each(|change| change.map(|(sequence, change)| fold.add(sequence, change)))?;
        Ok(fold)
    }

    fn add(&mut self, sequence: u64, change: Change) {
        let status = change.status();
        if !is_nested(&change.path) {
            return update(self.top.entry(change.path.clone()).or_default(), change);
        }
        let map = change.path.strip_suffix(']').and_then(|path| path.rsplit_once('[')).map(|(map, _)| map);
        let map = map.and_then(|map| self.top.get_mut(map).or_else(|| self.open.get_mut(map).map(|(_, shown)| shown)));
        if let Some((map, _)) = map.filter(|(map, _)| map.items.is_some()) {
            map.items_succeeded += u64::from(status == Status::Succeeded);
            map.items_failed += u64::from(status == Status::Failed);
            map.attempts = map.attempts.max(change.attempts);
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

fn update((shown, wake_at): &mut Shown, change: Change) {
    let (status, before) = (change.status(), std::mem::take(shown));
    let has_begun = matches!(status, Status::Running | Status::Succeeded | Status::Failed);
    *wake_at = change.wake_at_ms;
    *shown = Node {
        // A map shows the most that one of its items took, and work that the coordinator does itself counts as one try.
        attempts: change.attempts.max(before.attempts).max(has_begun.into()),
        items_succeeded: before.items_succeeded,
        items_failed: before.items_failed,
        started_at_ms: if before.started_at_ms == 0 && has_begun { change.at_ms } else { before.started_at_ms },
        ended_at_ms: if status.has_ended() { change.at_ms } else { 0 },
        worker: if change.worker.is_empty() { before.worker } else { change.worker.clone() },
        ..node(&change)
    };
    shown.output = change.output;
}

/// The archive of every task that has succeeded, so that a run that failed gives up what it made too.
pub fn artifacts(store: &Store, run: &RunId) -> Result<Vec<Artifact>> {
    store.summary(run)?;
    let mut archives = BTreeMap::new();
    for change in store.changes(run, 0) {
        let (_, mut change) = change?;
        if let Some(digest) = change.artifacts.remove("") {
            archives.insert(change.path.replace(']', "").replace(['[', '.'], "/"), digest);
        }
    }
    Ok(archives.into_iter().map(|(folder, digest)| Artifact { folder, digest }).collect())
}
