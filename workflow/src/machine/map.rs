//! Work that is a map: items start in order, a window at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::Value;

use super::evaluation::{Job, Scope};
use super::{Artifacts, Child, Record, Run, Stage, Status, WorkId, blame};
use crate::{Data, Failure};

/// Items under way in a run whose maps set no `parallel`. Its open maps share them.
const WINDOW: usize = 4096;
const WINDOW_MIN: usize = 16;

pub(super) struct MapStage {
    items: Vec<Value>,
    /// One for each item that has started.
    outputs: Vec<Data>,
    output_bytes: u64,
    artifacts: Artifacts,
    /// The work of each item under way.
    open: BTreeMap<usize, WorkId>,
    failure: Option<Failure>,
}

impl Run {
    pub(super) fn open_map(&mut self, id: WorkId, items: Vec<Value>) {
        self.update(id, |record| (record.status, record.items) = (Status::Running, Some(items.len() as u64)));
        let Some(work) = self.works.get_mut(&id) else { return };
        let stage = MapStage {
            items,
            outputs: Vec::new(),
            output_bytes: 1,
            artifacts: Artifacts::new(),
            open: BTreeMap::new(),
            failure: None,
        };
        work.stage = Stage::Map(stage);
        self.open_maps += 1;
        self.advance_map(id);
    }

    pub(super) fn item_ended(&mut self, id: WorkId, index: usize, record: &Record) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let Stage::Map(stage) = &mut work.stage else { return };
        stage.open.remove(&index);
        stage.outputs[index] = record.output.clone().unwrap_or_else(Data::null);
        stage.output_bytes += stage.outputs[index].size() + 1;
        for (folder, digest) in record.artifacts.iter().flat_map(|artifacts| artifacts.iter()) {
            stage.artifacts.insert(format!("{index}/{folder}").trim_end_matches('/').to_owned(), digest.clone());
        }
        if stage.failure.is_none() {
            if record.status == Status::Failed {
                stage.failure = Some(blame(record));
            } else if stage.output_bytes > self.limits.value_bytes {
                stage.failure =
                    Some(Failure::too_large("the map's output so far", stage.output_bytes, self.limits.value_bytes));
            }
            if stage.failure.is_some() {
                let open: Vec<WorkId> = stage.open.values().copied().collect();
                open.into_iter().for_each(|item| self.withdraw(item));
            }
        }
        self.advance_map(id);
    }

    fn advance_map(&mut self, id: WorkId) {
        loop {
            let Some(work) = self.works.get_mut(&id) else { return };
            let (Stage::Map(stage), Some(node)) = (&mut work.stage, &work.node) else { return };
            let index = stage.outputs.len();
            let parallel = node.map.as_ref().and_then(|map| map.parallel);
            let window = parallel.map_or((WINDOW / self.open_maps).max(WINDOW_MIN), |parallel| parallel as usize);
            let path: Arc<str> = format!("{}[{index}]", work.record.path).into();
            let has_room = stage.open.len() < window && stage.failure.is_none() && !work.cancelled;
            // What had started before a restart must be taken up again, whatever has failed since.
            if index == stage.items.len() || !(has_room || self.recorded.contains_key(&path)) {
                if stage.open.is_empty() {
                    self.close_map(id);
                }
                return;
            }
            stage.outputs.push(Data::null());
            stage.open.insert(index, self.next_id);
            let scope = Scope { item: Some((std::mem::take(&mut stage.items[index]), index)), ..work.scope.clone() };
            let child =
                Child { node: Arc::clone(node), scope, job: Job::Body(Arc::clone(node)), cancelled: work.cancelled };
            self.spawn((id, index), path, child, None);
        }
    }

    fn close_map(&mut self, id: WorkId) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let Stage::Map(stage) = std::mem::replace(&mut work.stage, Stage::Evaluating) else { return };
        self.open_maps -= 1;
        if work.cancelled {
            self.end(id, Status::Cancelled);
        } else if let Some(failure) = stage.failure {
            self.fail(id, failure);
        } else {
            work.record.artifacts = (!stage.artifacts.is_empty()).then(|| Arc::new(stage.artifacts));
            let scope = work.scope.clone();
            self.evaluate(id, Job::Collect(stage.outputs), scope);
        }
    }
}
