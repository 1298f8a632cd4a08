//! A run as callers see it, folded from its changes.

use std::collections::{BTreeMap, HashMap};

use droveway_proto::v1::{Approval, Node, Run, RunSummary, Status};
use droveway_workflow::Workflow;
use droveway_workflow::path;

use crate::store::Change;

const NESTED_MAX: usize = 100;
const WARNINGS_MAX: usize = 100;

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

#[derive(Default)]
pub struct NodeView {
    pub node: Node,
    pub wake_at_ms: Option<u64>,
}

impl NodeView {
    fn pending(path: &str) -> Self {
        let node = Node { path: path.to_owned(), status: Status::Pending.into(), ..Node::default() };
        Self { node, wake_at_ms: None }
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
    failed: Vec<NodeView>,
    /// By path.
    warnings: BTreeMap<String, Vec<String>>,
}

impl RunView {
    pub fn add(&mut self, sequence: u64, mut change: Change) {
        let status = change.status();
        self.warnings.remove(&change.path);
        if !change.warnings.is_empty() && self.warnings.len() < WARNINGS_MAX {
            self.warnings.insert(change.path.clone(), std::mem::take(&mut change.warnings));
        }
        if change.path.is_empty() && status == Status::Pending {
            // The run is resumed, and what failed in it is about to be tried again.
            self.failed.clear();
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
        } else if status == Status::Failed && self.failed.len() < NESTED_MAX {
            self.failed.push(open.view);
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
        mut warnings: Vec<String>,
        reason: impl Fn(&NodeView) -> String,
    ) -> Run {
        for (path, own) in &self.warnings {
            warnings.extend(own.iter().map(|warning| format!("{path}: {warning}")));
        }
        warnings.truncate(WARNINGS_MAX);
        let explained = |view: NodeView| Node { reason: reason(&view), ..view.node };

        let root = NodeView { wake_at_ms: None, ..self.top.remove("").unwrap_or_default() };
        let status = root.node.status();
        summary.set_status(if status.has_ended() { status } else { Status::Running });
        summary.ended_at_ms = root.node.ended_at_ms;
        let own_reason = match status {
            Status::Unspecified | Status::Pending => {
                "waiting for its turn behind the runs that were submitted before it".to_owned()
            }
            _ => reason(&root),
        };

        let top =
            workflow.nodes().map(|node| self.top.remove(node.id()).unwrap_or_else(|| NodeView::pending(node.id())));
        let nodes = top.map(explained).collect();
        let nested = self.into_nested().map(explained).collect();
        let Node { output: outputs, error, .. } = root.node;
        Run { summary: Some(summary), outputs, error, nodes, nested, reason: own_reason, warnings, inputs: None }
    }

    /// What has failed, then what asks for a decision, what runs, and what is queued.
    fn into_nested(self) -> impl Iterator<Item = NodeView> {
        let mut open: Vec<_> = self.open.into_values().collect();
        open.retain(|open| open.view.node.status() != Status::Pending);
        open.sort_by_key(|Open { first_sequence, view: NodeView { node, .. } }| {
            (node.approval.is_none(), node.status() == Status::Queued, *first_sequence)
        });
        let failed = self.failed.into_iter().take(NESTED_MAX - open.len().min(NESTED_MAX / 2));
        failed.chain(open.into_iter().map(|open| open.view)).take(NESTED_MAX)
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

pub fn update(NodeView { node: shown, wake_at_ms }: &mut NodeView, change: Change) {
    let status = change.status();
    let before = std::mem::take(shown);
    let has_begun = matches!(status, Status::Running | Status::Waiting | Status::Succeeded | Status::Failed);
    *wake_at_ms = change.wake_at_ms;
    *shown = Node {
        // A map shows the most that one of its items took, and work that the coordinator does itself counts as one try.
        attempts: change.attempts.max(before.attempts).max((has_begun && !change.cached).into()),
        items_succeeded: before.items_succeeded,
        items_failed: if status == Status::Pending { 0 } else { before.items_failed },
        started_at_ms: if before.started_at_ms == 0 && has_begun { change.at_ms } else { before.started_at_ms },
        ended_at_ms: if status.has_ended() { change.at_ms } else { 0 },
        worker: if change.worker.is_empty() { before.worker } else { change.worker.clone() },
        usage: change.usage.or(before.usage.filter(|_| status != Status::Running && !change.cached)),
        ..node(&change)
    };
    // A pending node may hold a result that it has yet to keep.
    (shown.output, shown.approval) =
        if status == Status::Pending { (None, None) } else { (change.output, change.approval) };
}
