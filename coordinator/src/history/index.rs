//! All of a run's work by path, kept up to date change by change. A page of it costs the same in a run of any size.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Bound, Range};

use droveway_proto::v1::Status;
use droveway_workflow::path;
use prost::Message;

use super::artifacts::ArtifactList;
use super::attempts::Attempt;
use super::view::{NodeView, update};
use super::warnings::Warnings;
use crate::store::Change;

/// A rough cost of a step's places in the maps, beside its own bytes.
const STEP_OVERHEAD_BYTES: usize = 150;

/// One piece of work, without its output or an approval's payload.
#[derive(Clone, Message)]
pub struct Step {
    #[prost(message, required, tag = 1)]
    pub view: NodeView,
    #[prost(uint64, tag = 2)]
    pub queued_at_ms: u64,
    /// That of its latest change; 0 if it has had none.
    #[prost(uint64, tag = 3)]
    pub sequence: u64,
    #[prost(message, repeated, tag = 4)]
    pub attempts: Vec<Attempt>,
    #[prost(uint64, tag = 5)]
    pub changed_at_ms: u64,
    /// It grows whenever its earlier work ceases to hold.
    #[prost(uint32, tag = 6)]
    pub generation: u32,
    /// It is a map or a loop that has begun.
    #[prost(bool, tag = 7)]
    pub has_items: bool,
    /// Its latest change has an output or an approval.
    #[prost(bool, tag = 8)]
    pub has_values: bool,
}

/// A page of a list.
pub struct Part<T> {
    pub total: usize,
    pub items: Vec<T>,
}

impl<T> Part<T> {
    pub fn of(all: impl ExactSizeIterator<Item = T>, wanted: Range<usize>) -> Self {
        Self { total: all.len(), items: all.skip(wanted.start).take(wanted.len()).collect() }
    }

    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Part<U> {
        Part { total: self.total, items: self.items.into_iter().map(change).collect() }
    }
}

/// Why a step needs a person's attention, the most pressing first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Concern {
    Approval,
    Failure,
    Wait,
    Queue,
}

impl Step {
    fn concern(&self) -> Option<Concern> {
        let node = &self.view.node;
        let blamed = node.error.as_ref().and_then(|error| path::blamed_in(&error.message));
        let blames_inner_work = blamed.is_some_and(|blamed| path::is_inside(blamed, &node.path));
        match node.status() {
            _ if node.path.is_empty() => None,
            Status::Waiting if node.approval.is_some() => Some(Concern::Approval),
            Status::Failed if !blames_inner_work => Some(Concern::Failure),
            Status::Waiting => Some(Concern::Wait),
            Status::Running if !node.child.is_empty() => Some(Concern::Wait),
            Status::Queued => Some(Concern::Queue),
            _ => None,
        }
    }

    fn take(&mut self, sequence: u64, mut change: Change) {
        if let Some(last) = self.attempts.last_mut() {
            last.end_with(&change);
        }
        self.attempts.extend(Attempt::begun_by(&change));
        if self.queued_at_ms == 0 && !matches!(change.status(), Status::Pending | Status::Skipped) {
            self.queued_at_ms = change.at_ms;
        }
        self.sequence = sequence;
        self.changed_at_ms = change.at_ms;
        self.generation = change.generation;
        self.has_values = change.output.is_some() || change.approval.is_some();
        change.output = None;
        if let Some(approval) = &mut change.approval {
            approval.payload = None;
        }
        update(&mut self.view, change);
    }
}

/// The items of a map, or the rounds of a loop.
#[derive(Default)]
struct Items {
    count: u64,
    by_status: BTreeMap<Status, BTreeSet<u64>>,
}

impl Items {
    /// Those that have not begun are pending. A corrected list may be shorter.
    fn resize(&mut self, count: u64, status_of: impl Fn(u64) -> Status) {
        for indices in self.by_status.values_mut() {
            indices.split_off(&count);
        }
        for index in self.count..count {
            self.by_status.entry(status_of(index)).or_default().insert(index);
        }
        self.count = count;
    }

    fn set(&mut self, index: u64, status: Status) {
        for indices in self.by_status.values_mut() {
            indices.remove(&index);
        }
        self.by_status.entry(status).or_default().insert(index);
    }

    fn with(&self, status: Status) -> u64 {
        self.by_status.get(&status).map_or(0, |indices| indices.len() as u64)
    }
}

#[derive(Default)]
pub struct RunIndex {
    /// That of the last change that it has taken.
    pub sequence: u64,
    pub artifacts: ArtifactList,
    pub warnings: Warnings,
    /// Encoded, which takes a fifth of the memory.
    steps: BTreeMap<Box<str>, Box<[u8]>>,
    /// By the path of their map or loop.
    items: HashMap<Box<str>, Items>,
    /// Paths, by their concern and then by the sequence number of their latest change.
    attention: BTreeMap<(Concern, u64), Box<str>>,
    bytes: usize,
}

impl RunIndex {
    pub fn add(&mut self, sequence: u64, change: Change) {
        self.sequence = sequence;
        self.artifacts.add(&change);
        self.warnings.add(&change);
        let step = self.stored(&change.path);
        if change.generation > step.generation {
            self.void_inside(&change.path, change.at_ms);
        }
        self.count_items(&change);
        self.put(step, sequence, change);
    }

    /// A resume leaves the records inside such work as they are, and the machine knows them for old.
    fn void_inside(&mut self, holder: &str, at_ms: u64) {
        self.items.remove(holder);
        let beneath = |start: String| {
            let later = self.steps.range::<str, _>((Bound::Included(start.as_str()), Bound::Unbounded));
            later.map(|(path, _)| path.to_string()).take_while(|path| path.starts_with(&start)).collect::<Vec<_>>()
        };
        for path in path::beginnings_inside(holder).map(beneath).concat() {
            self.items.remove(path.as_str());
            let step = self.stored(&path);
            let sequence = step.sequence;
            let status = Status::Pending.into();
            let pending = Change { at_ms, path, status, generation: step.generation, ..Change::default() };
            self.put(step, sequence, pending);
        }
    }

    fn put(&mut self, mut step: Step, sequence: u64, change: Change) {
        let path: Box<str> = change.path.as_str().into();
        if let Some(concern) = step.concern() {
            self.attention.remove(&(concern, step.sequence));
        }
        step.take(sequence, change);
        if let Some(concern) = step.concern() {
            self.attention.insert((concern, sequence), path.clone());
        }
        let encoded = step.encode_to_vec();
        self.bytes += encoded.len() + STEP_OVERHEAD_BYTES;
        if let Some(earlier) = self.steps.insert(path, encoded.into()) {
            self.bytes -= earlier.len() + STEP_OVERHEAD_BYTES;
        }
    }

    fn count_items(&mut self, change: &Change) {
        if let Some(count) = change.items {
            self.resize(&change.path, count);
        }
        let Some(index) = path::index_of(&change.path) else { return };
        let holder = path::parent(&change.path);
        let is_known = self.items.get(holder).is_some_and(|items| index < items.count);
        // A loop has no size, and grows with its rounds.
        if !is_known && self.stored(holder).view.node.items.is_none() {
            self.resize(holder, index + 1);
        }
        if let Some(items) = self.items.get_mut(holder).filter(|items| index < items.count) {
            items.set(index, change.status());
        }
    }

    fn resize(&mut self, holder: &str, count: u64) {
        let mut items = self.items.remove(holder).unwrap_or_default();
        items.resize(count, |index| self.status_at(&path::of_item(holder, index)));
        self.items.insert(holder.into(), items);
    }

    fn stored(&self, path: &str) -> Step {
        let stored = self.steps.get(path).and_then(|encoded| Step::decode(&encoded[..]).ok());
        stored.unwrap_or_else(|| Step { view: NodeView::pending(path), ..Step::default() })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the work has begun, or is an item that has yet to.
    pub fn has(&self, path: &str) -> bool {
        self.steps.contains_key(path) || path::index_of(path).is_some_and(|at| at < self.item_count(path::parent(path)))
    }

    pub fn status_at(&self, path: &str) -> Status {
        if self.steps.contains_key(path) { self.stored(path).view.node.status() } else { Status::Pending }
    }

    /// Work of which nothing is recorded is pending.
    pub fn step(&self, path: &str) -> Step {
        let mut step = self.stored(path);
        if let Some(items) = self.items.get(path) {
            step.has_items = items.count > 0;
            step.view.node.items_succeeded = items.with(Status::Succeeded);
            step.view.node.items_failed = items.with(Status::Failed);
        }
        step
    }

    pub fn item_count(&self, holder: &str) -> u64 {
        self.items.get(holder).map_or(0, |items| items.count)
    }

    pub fn item_counts(&self, holder: &str) -> BTreeMap<Status, usize> {
        let all = self.items.get(holder).into_iter().flat_map(|items| &items.by_status);
        all.filter(|(_, indices)| !indices.is_empty()).map(|(status, indices)| (*status, indices.len())).collect()
    }

    /// In the order of their numbers.
    pub fn items(&self, holder: &str, only: Option<Status>, wanted: Range<usize>) -> Part<Step> {
        let indices = match only {
            None => Part::of((0..self.item_count(holder) as usize).map(|index| index as u64), wanted),
            Some(status) => match self.items.get(holder).and_then(|items| items.by_status.get(&status)) {
                Some(indices) => Part::of(indices.iter().copied(), wanted),
                None => Part { total: 0, items: Vec::new() },
            },
        };
        indices.map(|index| self.step(&path::of_item(holder, index)))
    }

    /// What asks for a decision, has failed, waits, or is queued, in that order.
    pub fn attention(&self, wanted: Range<usize>) -> Part<Step> {
        Part::of(self.attention.values(), wanted).map(|path| self.step(path))
    }

    /// Oldest first.
    pub fn approvals(&self, wanted: Range<usize>) -> Vec<Step> {
        let paths = self.attention.range(..(Concern::Failure, 0)).map(|(_, path)| path);
        paths.skip(wanted.start).take(wanted.len()).map(|path| self.step(path)).collect()
    }

    pub fn first_that_waits(&self) -> Option<Step> {
        let of_approvals = self.attention.range(..(Concern::Failure, 0));
        let (_, path) = of_approvals.chain(self.attention.range((Concern::Wait, 0)..)).next()?;
        Some(self.step(path))
    }
}

#[cfg(test)]
mod tests {
    use Status::*;

    use super::*;

    fn index_of(changes: &[(u64, &str, Status, Option<u64>)]) -> RunIndex {
        let mut index = RunIndex::default();
        for (sequence, &(at_ms, path, status, items)) in (1..).zip(changes) {
            let change = Change { at_ms, path: path.to_owned(), status: status.into(), items, ..Change::default() };
            index.add(sequence, change);
        }
        index
    }

    fn paths(part: Part<Step>) -> (usize, Vec<String>) {
        (part.total, part.items.into_iter().map(|step| step.view.node.path).collect())
    }

    #[test]
    fn items_that_have_not_begun_are_listed_as_pending() {
        let index = index_of(&[(1, "a", Running, Some(200)), (2, "a[0]", Succeeded, None), (3, "a[1]", Running, None)]);
        assert_eq!(index.item_counts("a"), [(Pending, 198), (Running, 1), (Succeeded, 1)].into());
        assert_eq!(paths(index.items("a", Some(Pending), 0..2)), (198, vec!["a[2]".into(), "a[3]".into()]));
        assert_eq!(paths(index.items("a", None, 199..250)), (200, vec!["a[199]".into()]));
        assert!(index.has("a[199]") && !index.has("a[200]"));
    }

    #[test]
    fn a_resume_with_a_shorter_list_counts_each_item_once() {
        let index = index_of(&[
            (1, "a", Running, Some(3)),
            (2, "a[0]", Succeeded, None),
            (2, "a[1]", Failed, None),
            (2, "a[2]", Succeeded, None),
            (3, "a", Failed, Some(3)),
            (9, "a", Pending, None),
            (9, "a[1]", Pending, None),
            (9, "a", Running, Some(2)),
            (9, "a[1]", Succeeded, None),
        ]);
        assert_eq!(index.item_counts("a"), [(Succeeded, 2)].into());
        assert_eq!(index.attention(0..9).total, 0);
    }

    #[test]
    fn work_that_begins_anew_shows_nothing_of_what_was_inside_it() {
        let mut index = index_of(&[
            (1, "a", Running, Some(2)),
            (2, "a[0]", Succeeded, None),
            (2, "a[1]", Running, None),
            (2, "a[1][0]", Succeeded, None),
            (2, "a[1][1]", Failed, None),
            (2, "ab", Succeeded, None),
        ]);
        let status = Running.into();
        index.add(7, Change { path: "a".to_owned(), status, items: Some(2), generation: 1, ..Change::default() });
        assert_eq!(index.item_counts("a"), [(Pending, 2)].into());
        assert_eq!((index.item_count("a[1]"), index.attention(0..9).total), (0, 0));
        assert_eq!(index.status_at("ab"), Succeeded);
    }

    #[test]
    fn the_time_between_an_end_and_a_resume_does_not_count() {
        let changes = [
            (1000, "a", Running, None),
            (2500, "a", Failed, None),
            (22_000, "a", Pending, None),
            (22_100, "a", Queued, None),
            (22_600, "a", Running, None),
            (23_600, "a", Succeeded, None),
        ];
        let elapsed = |count, now| index_of(&changes[..count]).step("a").view.into_node(String::new(), now).elapsed_ms;
        assert_eq!(
            [elapsed(2, 9000), elapsed(4, 22_300), elapsed(5, 22_700), elapsed(6, 99_000)],
            [1500, 1500, 1600, 2500]
        );
    }
}
