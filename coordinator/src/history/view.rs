//! A run as callers see it, folded from its changes.

use std::collections::HashMap;

use droveway_proto::v1::{Approval, Node, Run, RunSummary, Status, Stopping};
use droveway_workflow::Workflow;
use droveway_workflow::path;
use prost::Message;

use super::warnings::Warnings;
use crate::store::Change;

const NESTED_MAX: usize = 100;

/// The node that a change describes, without its output, or an approval's payload, value and comment.
pub fn node(change: &Change) -> Node {
    Node {
        path: change.path.clone(),
        status: change.status,
        attempts: change.attempts,
        error: change.error.clone(),
        items: change.items,
        worker: change.worker.clone(),
        cached: change.cached,
        usage: change.usage,
        approval: change.approval.clone().map(|Approval { digest, actor, schema, .. }| Approval {
            digest,
            actor,
            schema,
            ..Approval::default()
        }),
        child: change.child.clone().unwrap_or_default(),
        ..Node::default()
    }
}

#[derive(Clone, Message)]
pub struct NodeView {
    /// Its `elapsed_ms` counts up to `under_way_since_ms`.
    #[prost(message, required, tag = 1)]
    pub node: Node,
    #[prost(uint64, optional, tag = 2)]
    pub wake_at_ms: Option<u64>,
    #[prost(uint64, optional, tag = 3)]
    under_way_since_ms: Option<u64>,
}

impl NodeView {
    pub(super) fn pending(path: &str) -> Self {
        let node = Node { path: path.to_owned(), status: Status::Pending.into(), ..Node::default() };
        Self { node, ..Self::default() }
    }

    pub fn into_node(self, reason: String, now_ms: u64) -> Node {
        let lately_ms = self.under_way_since_ms.map_or(0, |since| now_ms.saturating_sub(since));
        Node { reason, elapsed_ms: self.node.elapsed_ms + lately_ms, ..self.node }
    }
}

/// Nested work that has not ended.
struct Open {
    first_sequence: u64,
    view: NodeView,
}

/// Holds the top-level nodes and the nested work that is under way, so its size does not follow the run's history.
#[derive(Default)]
pub struct RunView {
    top: HashMap<String, NodeView>,
    open: HashMap<String, Open>,
    /// The first of them.
    failed: Vec<NodeView>,
    failed_total: usize,
    warnings: Warnings,
}

impl RunView {
    pub fn add(&mut self, sequence: u64, change: Change) {
        let status = change.status();
        self.warnings.add(&change);
        if change.path.is_empty() && status == Status::Pending {
            // The run is resumed, and what failed in it is about to be tried again.
            self.failed.clear();
            self.failed_total = 0;
        }
        if !path::is_nested(&change.path) {
            return update(self.top.entry(change.path.clone()).or_default(), change);
        }
        if let Some(map) = path::map_of_item(&change.path).and_then(|map| self.view_mut(map)) {
            count_item(&mut map.node, &change);
        }
        let path = change.path.clone();
        let mut open = self.open.remove(&path).unwrap_or(Open { first_sequence: sequence, view: NodeView::default() });
        update(&mut open.view, change);
        if !status.has_ended() {
            self.open.insert(path, open);
        } else if status == Status::Failed {
            self.failed_total += 1;
            self.failed.extend((self.failed.len() < NESTED_MAX).then_some(open.view));
        }
    }

    fn view_mut(&mut self, path: &str) -> Option<&mut NodeView> {
        self.top.get_mut(path).or_else(|| self.open.get_mut(path).map(|open| &mut open.view))
    }

    /// `warnings` are those of the submission, and `reason` says why a node is queued or waiting.
    pub fn into_run(
        mut self,
        mut summary: RunSummary,
        workflow: &Workflow,
        warnings: Vec<String>,
        now_ms: u64,
        reason: impl Fn(&NodeView) -> String,
    ) -> Run {
        let warnings = self.warnings.after(warnings);
        let explained = |view: NodeView| {
            let reason = reason(&view);
            view.into_node(reason, now_ms)
        };

        let root = self.top.remove("").unwrap_or_else(|| NodeView::pending(""));
        let status = root.node.status();
        summary.set_status(if status.has_ended() { status } else { Status::Running });
        summary.ended_at_ms = root.node.ended_at_ms;
        if status.has_ended() {
            summary.set_stopping(Stopping::Unspecified);
        }
        let own_reason = reason(&root);

        let top =
            workflow.nodes().map(|node| self.top.remove(node.id()).unwrap_or_else(|| NodeView::pending(node.id())));
        let nodes = top.map(explained).collect();
        self.open.retain(|_, open| open.view.node.status() != Status::Pending);
        let nested_total = (self.failed_total + self.open.len()) as u64;
        let nested = self.into_nested().map(explained).collect();
        let Node { output: outputs, error, .. } = root.node;
        Run {
            summary: Some(summary),
            outputs,
            error,
            nodes,
            nested,
            nested_total,
            reason: own_reason,
            warnings,
            inputs: None,
        }
    }

    /// What has failed, then what asks for a decision, what runs, and what is queued.
    fn into_nested(self) -> impl Iterator<Item = NodeView> {
        let mut open: Vec<_> = self.open.into_values().collect();

        open.sort_by_key(|Open { first_sequence, view: NodeView { node, .. } }| {
            (node.approval.is_none(), node.status() == Status::Queued, *first_sequence)
        });
        let failed = self.failed.into_iter().take(NESTED_MAX - open.len().min(NESTED_MAX / 2));
        failed.chain(open.into_iter().map(|open| open.view)).take(NESTED_MAX)
    }
}

/// Adds a change of one of its items to a node, if that is a map.
fn count_item(map: &mut Node, change: &Change) {
    let Some(items) = map.items else { return };
    // After a resume with a corrected list, an item may succeed a second time.
    map.items_succeeded = (map.items_succeeded + u64::from(change.status() == Status::Succeeded)).min(items);
    map.items_failed += u64::from(change.status() == Status::Failed);
    map.attempts = map.attempts.max(change.attempts);
}

pub(super) fn update(NodeView { node: shown, wake_at_ms, under_way_since_ms }: &mut NodeView, change: Change) {
    let status = change.status();
    let before = std::mem::take(shown);
    let has_begun = matches!(status, Status::Running | Status::Waiting | Status::Succeeded | Status::Failed);
    *wake_at_ms = change.wake_at_ms;
    let mut elapsed_ms = before.elapsed_ms;
    if status.has_ended() || status == Status::Pending {
        elapsed_ms += under_way_since_ms.take().map_or(0, |since| change.at_ms.saturating_sub(since));
    } else if has_begun {
        under_way_since_ms.get_or_insert(change.at_ms);
    }
    *shown = Node {
        // A map shows the most that one of its items took, and work that the coordinator does itself counts as one try.
        attempts: change.attempts.max(before.attempts).max((has_begun && !change.cached).into()),
        items_succeeded: before.items_succeeded,
        items_failed: if status == Status::Pending { 0 } else { before.items_failed },
        started_at_ms: if before.started_at_ms == 0 && has_begun { change.at_ms } else { before.started_at_ms },
        ended_at_ms: if status.has_ended() { change.at_ms } else { 0 },
        worker: if change.worker.is_empty() { before.worker } else { change.worker.clone() },
        usage: change.usage.or(before.usage.filter(|_| status != Status::Running && !change.cached)),
        elapsed_ms,
        ..node(&change)
    };
    // A pending node may hold a result that it has yet to keep.
    (shown.output, shown.approval) =
        if status == Status::Pending { (None, None) } else { (change.output, change.approval) };
}
