//! Work that is a graph: each node starts, or is skipped, when its needs have ended; and those of `finally` come last.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use minijinja::Value;

use super::evaluation::Question;
use super::scope::{Scope, Seen, error_fields};
use super::work::{Child, Stage, Winding, blame};
use super::{Record, Run, Status, Stopping, WorkId};
use crate::definition::{Graph, Join};
use crate::parse::templates::RUN_KEYS;
use crate::{Failure, code};

pub(super) struct GraphStage {
    graph: Arc<Graph>,
    timeout: Option<Duration>,
    /// For each node, how many of its needs have not ended. For a node of `finally`, all ordinary nodes count as one more.
    unmet: Vec<usize>,
    ended: Vec<Option<Arc<Record>>>,
    left: usize,
    ordinary_left: usize,
    /// The nodes whose failure counts. The first in the file is the graph's error, so that it does not depend on timing.
    failed: BTreeSet<usize>,
}

impl GraphStage {
    fn seen(&self, indices: impl Iterator<Item = usize>) -> Arc<[Seen]> {
        let seen = |index: usize| Some((index, self.graph.nodes[index].id.clone(), self.ended[index].clone()?));
        indices.collect::<BTreeSet<_>>().into_iter().filter_map(seen).collect()
    }

    /// `None` if the node's needs let it start; else whether a failure is why they do not.
    fn held_back(&self, index: usize) -> Option<bool> {
        let node = &self.graph.nodes[index];
        let needs =
            || node.needs.iter().filter_map(|need| Some((self.failed.contains(need), self.ended[*need].as_deref()?)));
        // A failure that is allowed holds nothing back.
        let passed =
            |(counts, need): (bool, &Record)| matches!(need.status, Status::Succeeded | Status::Failed) && !counts;
        let after_failure =
            needs().any(|(counts, need)| counts || need.after_failure || need.status == Status::Cancelled);
        let starts = match node.join {
            Join::All => needs().all(passed),
            Join::Any => node.needs.is_empty() || (needs().any(passed) && !after_failure),
            Join::Always => true,
        };
        (!starts).then_some(after_failure)
    }

    /// How the graph ends, going by the nodes before this index: its status, and its error if it failed.
    fn verdict(&self, stopping: Stopping, before: usize) -> (Status, Option<Failure>) {
        let first_failure =
            self.failed.first().filter(|index| **index < before).and_then(|index| self.ended[*index].as_deref());
        let was_cut_short =
            || self.ended[..before].iter().flatten().any(|node| node.status == Status::Cancelled || node.after_failure);
        match (stopping, first_failure) {
            (Stopping::Cancelled | Stopping::Forced, _) => (Status::Cancelled, None),
            (Stopping::TimedOut, _) => {
                let timeout = humantime::format_duration(self.timeout.unwrap_or_default());
                (Status::Failed, Some(Failure::new(code::TIMEOUT, format!("ran past its timeout of {timeout}"))))
            }
            (Stopping::No, Some(node)) => (Status::Failed, Some(blame(node))),
            (Stopping::No, None) => (if was_cut_short() { Status::Cancelled } else { Status::Succeeded }, None),
        }
    }

    /// `run`, as `finally` sees it.
    fn run_at_the_end(&self, run: &Value, stopping: Stopping) -> Value {
        let (status, failure) = self.verdict(stopping, self.graph.ordinary);
        let of_run = failure.filter(|_| stopping == Stopping::TimedOut).map(|failure| (None, failure));
        let failed = self.failed.range(..self.graph.ordinary).filter_map(|index| self.ended[*index].as_deref());
        let errors =
            of_run.into_iter().chain(failed.filter_map(|node| Some((Some(node.path.clone()), node.error.clone()?))));
        let errors = errors.map(|(node, error)| {
            Value::from_pairs([("node", Value::from(node))].into_iter().chain(error_fields(&error)))
        });
        let known = RUN_KEYS.map(|key| (key, run.get_attr(key).unwrap_or_default()));
        Value::from_pairs(known.into_iter().chain([("status", status.name().into()), ("errors", errors.collect())]))
    }
}

impl Run {
    pub(super) fn open_graph(&mut self, id: WorkId, graph: Arc<Graph>, timeout: Option<Duration>) {
        self.enter(id, Status::Running, timeout);
        let Some(work) = self.works.get_mut(&id) else { return };
        let unmet: Vec<usize> = graph
            .nodes
            .iter()
            .enumerate()
            .map(|(index, node)| node.needs.len() + usize::from(index >= graph.ordinary))
            .collect();
        let ready: Vec<usize> = (0..unmet.len()).filter(|index| unmet[*index] == 0).collect();
        let left = unmet.len();
        let ordinary_left = graph.ordinary;
        work.stage = Stage::Graph(Box::new(GraphStage {
            graph,
            timeout,
            ended: vec![None; left],
            left,
            ordinary_left,
            unmet,
            failed: BTreeSet::new(),
        }));
        ready.into_iter().for_each(|index| self.start_node(id, index));
    }

    /// Once only `finally` is left, the graph's verdict stands and nothing but force stops it.
    pub(super) fn stop_graph(&mut self, id: WorkId, why: Stopping) {
        let Some(work) = self.works.get(&id).filter(|work| work.record.stopping < why) else { return };
        if why == Stopping::Forced || !matches!(&work.stage, Stage::Graph(stage) if stage.ordinary_left == 0) {
            // A run that has not begun has nothing to record yet; its first record will say it.
            if work.record.status == Status::Pending {
                self.works.entry(id).and_modify(|work| work.record.stopping = why);
            }
            self.update(id, |record| record.stopping = why);
            self.wind_down_children(id, Winding::Cancelled);
        }
    }

    fn start_node(&mut self, id: WorkId, index: usize) {
        let Some(work) = self.works.get(&id) else { return };
        let Stage::Graph(stage) = &work.stage else { return };
        let node = Arc::clone(&stage.graph.nodes[index]);
        let is_final = index >= stage.graph.ordinary;
        let winding = match work.record.stopping {
            Stopping::Forced => Winding::Cancelled,
            _ if is_final => Winding::No,
            Stopping::Cancelled | Stopping::TimedOut => Winding::Cancelled,
            Stopping::No if stage.graph.fail_fast && !stage.failed.is_empty() => work.winding.max(Winding::Halted),
            Stopping::No => work.winding,
        };
        let scope =
            Scope { nodes: stage.seen(node.needs.iter().chain(&node.uses.nodes).copied()), ..work.scope.clone() };
        let path = if work.record.path.is_empty() {
            node.id.clone()
        } else {
            format!("{}.{}", work.record.path, node.id).into()
        };
        let skipped = stage.held_back(index);
        self.spawn(id, Child { index, path, node, question: Question::Node, scope, winding }, skipped);
    }

    pub(super) fn node_ended(&mut self, id: WorkId, index: usize, record: Arc<Record>) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let Stage::Graph(stage) = &mut work.stage else { return };
        let graph = Arc::clone(&stage.graph);
        let counts = record.status == Status::Failed && !graph.nodes[index].allow_failure;
        let halts = counts && graph.fail_fast && stage.failed.is_empty() && index < graph.ordinary;
        stage.failed.extend(counts.then_some(index));
        stage.ended[index] = Some(record);
        stage.left -= 1;
        if stage.left == 0 {
            return self.close_graph(id);
        }
        let mut freed = graph.dependents[index].clone();
        if index < graph.ordinary {
            stage.ordinary_left -= 1;
            if stage.ordinary_left == 0 {
                freed.extend(graph.ordinary..graph.nodes.len());
                work.scope.run = stage.run_at_the_end(&work.scope.run, work.record.stopping);
            }
        }
        freed.retain(|dependent| {
            stage.unmet[*dependent] -= 1;
            stage.unmet[*dependent] == 0
        });
        if halts {
            self.wind_down_children(id, Winding::Halted);
        }
        freed.into_iter().for_each(|index| self.start_node(id, index));
    }

    fn close_graph(&mut self, id: WorkId) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let Stage::Graph(stage) = &mut work.stage else { return };
        stage.ordinary_left = 0;
        let exporter = stage.graph.artifacts.and_then(|index| stage.ended[index].clone());
        match stage.verdict(work.record.stopping, stage.ended.len()) {
            (_, Some(failure)) => {
                work.record.artifacts = exporter.and_then(|node| node.artifacts.clone());
                self.fail(id, failure);
            }
            (Status::Succeeded, _) => {
                let graph = Arc::clone(&stage.graph);
                let exporter = exporter.filter(|node| node.status == Status::Succeeded);
                work.record.artifacts = exporter.and_then(|node| node.artifacts.clone());
                work.scope.nodes = stage.seen(graph.outputs_use.nodes.iter().copied());
                self.evaluate(id, Question::Outputs(graph));
            }
            (status, _) => self.end(id, status),
        }
    }
}
