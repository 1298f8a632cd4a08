//! Work that is a graph: each node starts, or is skipped, when its needs have ended.

use std::sync::Arc;

use super::evaluation::{Job, Scope, Seen};
use super::{Child, Record, Run, Stage, Status, WorkId, blame, cancellation};
use crate::Failure;
use crate::definition::{Graph, Join};

pub(super) struct GraphStage {
    graph: Arc<Graph>,
    /// For each node, how many of its needs have not ended.
    unmet: Vec<usize>,
    ended: Vec<Option<Arc<Record>>>,
    left: usize,
    /// The failed node that stands first in the file, so that the run's error does not depend on timing.
    failure: Option<(usize, Failure)>,
}

impl GraphStage {
    fn seen(&self, indices: impl Iterator<Item = usize>) -> Arc<[Seen]> {
        let mut seen: Vec<_> = indices
            .filter_map(|index| Some((index, self.graph.nodes[index].id.clone(), self.ended[index].clone()?)))
            .collect();
        seen.sort_by_key(|node| node.0);
        seen.into()
    }
}

/// How a node ends if its needs do not let it start.
fn held_back<'a>(join: Join, needs: impl Iterator<Item = &'a Record> + Clone) -> Option<Record> {
    let succeeded = |need: &Record| need.status == Status::Succeeded;
    let after_failure =
        needs.clone().any(|need| need.after_failure || matches!(need.status, Status::Failed | Status::Cancelled));
    let starts = match join {
        Join::All => needs.clone().all(succeeded),
        Join::Any => needs.clone().next().is_none() || (needs.clone().any(succeeded) && !after_failure),
        Join::Always => true,
    };
    (!starts).then(|| Record { status: Status::Skipped, after_failure, ..Record::default() })
}

impl Run {
    pub(super) fn open_graph(&mut self, id: WorkId, graph: Arc<Graph>) {
        self.update(id, |record| record.status = Status::Running);
        let Some(work) = self.works.get_mut(&id) else { return };
        let unmet: Vec<usize> = graph.nodes.iter().map(|node| node.needs.len()).collect();
        let ready: Vec<usize> = (0..unmet.len()).filter(|index| unmet[*index] == 0).collect();
        work.stage =
            Stage::Graph(GraphStage { graph, ended: vec![None; unmet.len()], left: unmet.len(), unmet, failure: None });
        ready.into_iter().for_each(|index| self.start_node(id, index));
    }

    fn start_node(&mut self, id: WorkId, index: usize) {
        let Some(work) = self.works.get(&id) else { return };
        let Stage::Graph(stage) = &work.stage else { return };
        let node = Arc::clone(&stage.graph.nodes[index]);
        let scope = Scope { nodes: stage.seen(node.needs.iter().copied()), ..work.scope.clone() };
        let instead = if work.cancelled {
            Some(Record { status: Status::Cancelled, error: Some(cancellation()), ..Record::default() })
        } else {
            held_back(node.join, scope.nodes.iter().map(|need| &*need.2))
        };
        let path = node.id.clone();
        let child = Child { job: Job::Node(Arc::clone(&node)), node, scope, cancelled: work.cancelled };
        self.spawn((id, index), path, child, instead);
    }

    pub(super) fn node_ended(&mut self, id: WorkId, index: usize, record: Arc<Record>) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let Stage::Graph(stage) = &mut work.stage else { return };
        if record.status == Status::Failed && stage.failure.as_ref().is_none_or(|(first, _)| index < *first) {
            stage.failure = Some((index, blame(&record)));
        }
        stage.ended[index] = Some(record);
        stage.left -= 1;
        let graph = Arc::clone(&stage.graph);
        if stage.left > 0 {
            graph.dependents[index].iter().for_each(|dependent| stage.unmet[*dependent] -= 1);
            let ready: Vec<usize> =
                graph.dependents[index].iter().copied().filter(|dependent| stage.unmet[*dependent] == 0).collect();
            ready.into_iter().for_each(|index| self.start_node(id, index));
        } else if work.cancelled {
            self.end(id, Status::Cancelled);
        } else if let Some((_, failure)) = stage.failure.take() {
            self.fail(id, failure);
        } else {
            let scope = Scope { nodes: stage.seen(graph.outputs_use.nodes.iter().copied()), ..work.scope.clone() };
            work.stage = Stage::Evaluating;
            self.evaluate(id, Job::Outputs(graph), scope);
        }
    }
}
