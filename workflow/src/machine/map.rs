//! Work that is a map: items start in order, a window at a time.

use std::sync::Arc;

use minijinja::Value;

use super::evaluation::Question;
use super::scope::Scope;
use super::work::{Child, Stage, Winding, blame};
use super::{Artifacts, Record, Run, Status, WorkId};
use crate::json::to_json;
use crate::{Data, Failure};

/// Items under way in a run whose maps set no `parallel`. Its open maps share them.
const WINDOW: usize = 4096;
const WINDOW_MIN: usize = 16;

pub(crate) enum Items {
    List(Vec<Value>),
    /// Each key with its values. A cell is made when it starts.
    Matrix(Vec<(Value, Vec<Value>)>),
}

impl Items {
    pub fn len(&self) -> usize {
        match self {
            Self::List(items) => items.len(),
            Self::Matrix(axes) => axes.iter().fold(1, |cells, (_, values)| cells.saturating_mul(values.len())),
        }
    }

    fn get(&self, index: usize) -> Value {
        match self {
            Self::List(items) => items[index].clone(),
            Self::Matrix(axes) => {
                let mut stride = self.len();
                Value::from_pairs(axes.iter().map(|(key, values)| {
                    stride /= values.len();
                    (key.clone(), values[index / stride % values.len()].clone())
                }))
            }
        }
    }
}

pub(super) struct MapStage {
    items: Items,
    /// One for each item that has started.
    outputs: Vec<Data>,
    output_bytes: u64,
    artifacts: Artifacts,
    /// What items left that failed. They are the map's only if it fails too.
    artifacts_of_failures: Artifacts,
    tolerated: u64,
    failures: u64,
    /// An item was cancelled or withdrawn.
    is_cut_short: bool,
    failure: Option<Failure>,
}

impl Run {
    pub(super) fn open_map(&mut self, id: WorkId, items: Items) {
        let count = items.len() as u64;
        self.update(id, |record| (record.status, record.items) = (Status::Running, Some(count)));
        let Some(work) = self.works.get_mut(&id) else { return };
        let tolerated = work.node.as_ref().and_then(|node| node.map.as_ref()).map_or(0, |map| map.tolerate.of(count));
        let outputs = Vec::new();
        let artifacts = Artifacts::new();
        work.stage = Stage::Map(Box::new(MapStage {
            items,
            outputs,
            output_bytes: 1,
            artifacts,
            artifacts_of_failures: Artifacts::new(),
            tolerated,
            failures: 0,
            is_cut_short: false,
            failure: None,
        }));
        self.open_maps += 1;
        self.advance_map(id);
    }

    pub(super) fn item_ended(&mut self, id: WorkId, index: usize, record: &Record) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let Stage::Map(stage) = &mut work.stage else { return };
        stage.outputs[index] = record.output.clone().unwrap_or_else(Data::null);
        stage.output_bytes += stage.outputs[index].size() + 1;
        stage.failures += u64::from(record.status == Status::Failed);
        stage.is_cut_short |= matches!(record.status, Status::Cancelled | Status::Skipped);
        let has_failed = record.status == Status::Failed;
        let kept = if has_failed { &mut stage.artifacts_of_failures } else { &mut stage.artifacts };
        for (folder, digest) in record.artifacts.iter().flat_map(|artifacts| artifacts.iter()) {
            kept.insert(format!("{index}/{folder}").trim_end_matches('/').to_owned(), digest.clone());
        }
        if stage.failure.is_none() {
            if stage.failures > stage.tolerated {
                let mut failure = blame(record);
                if stage.tolerated > 0 {
                    failure.message += &format!(" (more than the {} failed items that are tolerated)", stage.tolerated);
                }
                stage.failure = Some(failure);
            } else if stage.output_bytes > self.limits.value_bytes {
                stage.failure =
                    Some(Failure::too_large("the map's output so far", stage.output_bytes, self.limits.value_bytes));
            }
            if stage.failure.is_some() {
                self.wind_down(id, Winding::Halted);
            }
        }
        self.advance_map(id);
    }

    fn advance_map(&mut self, id: WorkId) {
        while let Some(child) = self.next_item(id) {
            if let Some(Stage::Map(stage)) = self.works.get_mut(&id).map(|work| &mut work.stage) {
                stage.outputs.push(Data::null());
            }
            self.spawn(id, child, None);
        }
        if self.works.get(&id).is_some_and(|work| work.children.is_empty()) {
            self.close_map(id);
        }
    }

    fn next_item(&self, id: WorkId) -> Option<Child> {
        let work = self.works.get(&id)?;
        let (Stage::Map(stage), Some(node)) = (&work.stage, &work.node) else { return None };
        let index = Some(stage.outputs.len()).filter(|index| *index < stage.items.len())?;
        let window =
            node.map.as_ref()?.parallel.map_or((WINDOW / self.open_maps).max(WINDOW_MIN), |parallel| parallel as usize);
        let path: Arc<str> = format!("{}[{index}]", work.record.path).into();
        let lineage = || {
            let json = to_json(&stage.items.get(index), "", self.limits.value_bytes).unwrap_or_default();
            work.scope.lineage_of_item(&json, self.recorded.get(&path).map(|record| record.lineage))
        };
        let has_room = work.children.len() < window && work.winding == Winding::No;
        (has_room || self.had_begun(&path, lineage)).then(|| {
            let scope = Scope { item: Some((stage.items.get(index), index)), lineage: lineage(), ..work.scope.clone() };
            Child {
                index,
                path: Arc::clone(&path),
                node: Arc::clone(node),
                question: Question::Item,
                scope,
                winding: work.winding,
            }
        })
    }

    fn close_map(&mut self, id: WorkId) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let Stage::Map(stage) = std::mem::replace(&mut work.stage, Stage::Evaluating) else { return };
        let mut stage = *stage;
        self.open_maps -= 1;
        if stage.failure.is_some() {
            stage.artifacts.append(&mut stage.artifacts_of_failures);
        }
        work.record.artifacts = (!stage.artifacts.is_empty()).then(|| Arc::new(stage.artifacts));
        if let Some(failure) = stage.failure {
            self.fail(id, failure);
        } else if stage.is_cut_short || stage.outputs.len() < stage.items.len() {
            self.end(id, Status::Cancelled);
        } else {
            self.evaluate(id, Question::Collect(stage.outputs));
        }
    }
}
