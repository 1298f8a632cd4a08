//! A task that pauses, and the sub-agents that it starts: more tasks of the same node, at paths such as `agent.sp1`.

use std::collections::HashMap;
use std::sync::Arc;

use super::work::{Stage, Winding, Work};
use super::{Attempt, Effect, Record, Run, Status, WorkId};
use crate::{Node, path};

/// The sub-agents that were under way, by the path of their task.
pub(super) fn under_way(records: &[Record]) -> HashMap<String, Vec<u32>> {
    let mut subagents = HashMap::<_, Vec<_>>::new();
    let open = records.iter().filter(|record| record.status != Status::Pending && !record.status.has_ended());
    for (task, number) in open.filter_map(|record| path::split_subagent(&record.path)) {
        subagents.entry(task.to_owned()).or_default().push(number);
    }
    subagents
}

impl Run {
    fn task_at(&self, path: &str) -> Option<(WorkId, &Work)> {
        let id = *self.by_path.get(path)?;
        Some((id, self.works.get(&id).filter(|work| matches!(work.stage, Stage::Task(_)))?))
    }

    /// Of a task that has been reached and has not ended.
    pub fn node_of_task(&self, path: &str) -> Option<&Node> {
        self.task_at(path)?.1.node.as_deref()
    }

    pub fn is_current(&self, attempt: &Attempt) -> bool {
        self.current(attempt).is_some()
    }

    pub(super) fn resume_task(&mut self, path: &str) {
        if let Some((id, _)) = self.task_at(path).filter(|(_, work)| work.record.is_paused) {
            self.queue_task(id);
        }
    }

    pub(super) fn restore_subagents(&mut self, id: WorkId) {
        let Some(path) = self.works.get(&id).map(|work| work.record.path.clone()) else { return };
        let mut numbers = self.recorded_subagents.remove(&*path).unwrap_or_default();
        numbers.sort_unstable();
        numbers.into_iter().for_each(|number| self.open_subagent(&path, number));
    }

    pub(super) fn open_subagent(&mut self, task: &str, number: u32) {
        let Some((parent, Work { stage: Stage::Task(plan), node, scope, winding, .. })) = self.task_at(task) else {
            return;
        };
        let plan = plan.clone();
        let node = node.clone();
        let scope = scope.clone();
        let winding = *winding;
        let path = path::of_subagent(task, number);
        let record = match self.recorded.remove(&path) {
            Some(record) if record.lineage == scope.lineage => record,
            earlier => Record::anew(path, earlier.map_or(0, |record| record.attempts), scope.lineage),
        };
        let id = self.next_id;
        self.next_id += 1;
        self.works.entry(parent).and_modify(|parent| parent.children.extend([(number as usize, id)]));
        self.works.insert(id, Work::new(Some((parent, number as usize)), node, scope, record, winding));
        self.open_task(id, plan);
    }

    pub(super) fn cancel_subagent(&mut self, path: &str) {
        if let Some((id, _)) = self.task_at(path) {
            self.wind_down(id, Winding::Cancelled);
        }
    }

    /// A task ends after its sub-agents. Returns whether it has any to wait for.
    pub(super) fn begin_closing(&mut self, id: WorkId, status: Status) -> bool {
        let has_subagents = |work: &&mut Work| matches!(work.stage, Stage::Task(_)) && !work.children.is_empty();
        let Some(work) = self.works.get_mut(&id).filter(has_subagents) else { return false };
        work.stage = Stage::Closing(status);
        self.wind_down_children(id, Winding::Cancelled);
        true
    }

    pub(super) fn subagent_ended(&mut self, id: WorkId, number: usize, subagent: Arc<Record>) {
        let Some(work) = self.works.get(&id) else { return };
        self.effects.push(Effect::SubagentEnded { task: work.record.path.clone(), number: number as u32, subagent });
        if let (Stage::Closing(status), true) = (&work.stage, work.children.is_empty()) {
            self.end(id, *status);
        }
    }
}
