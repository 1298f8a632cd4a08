//! What all kinds of work share: how they begin, change, are told to stop and end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::evaluation::{Evaluation, Question};
use super::graph::GraphStage;
use super::map::MapStage;
use super::record::digest_of_needs;
use super::scope::Scope;
use super::{Effect, Plan, Record, Run, Status, Stopping, WorkId};
use crate::definition::Node;
use crate::{Data, Failure, code, path};

pub(super) struct Work {
    /// The parent, and this work's index in it.
    parent: Option<(WorkId, usize)>,
    /// `None` for the root.
    pub node: Option<Arc<Node>>,
    pub scope: Scope,
    pub record: Record,
    pub stage: Stage,
    pub winding: Winding,
    /// Those that are under way, by index.
    pub children: BTreeMap<usize, WorkId>,
}

pub(super) enum Stage {
    Evaluating,
    /// The root, until the workflow's concurrency key lets it begin.
    Permit,
    Task(Box<Plan>),
    /// A task that ends like this once its sub-agents have.
    Closing(Status),
    Sleep,
    Approval,
    Call,
    Graph(Box<GraphStage>),
    Map(Box<MapStage>),
    /// From the first round to the last update.
    Loop {
        round: usize,
    },
}

/// How far work has been told to come to an end. Its children inherit this.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Winding {
    No,
    /// After a failure: nothing new starts, and tasks that have started finish.
    Halted,
    Cancelled,
}

pub(super) struct ChildEnded {
    pub parent: WorkId,
    pub index: usize,
    pub record: Arc<Record>,
}

pub(super) struct Child {
    pub index: usize,
    pub path: Arc<str>,
    pub node: Arc<Node>,
    pub question: fn(Arc<Node>) -> Question,
    pub scope: Scope,
    pub winding: Winding,
}

impl Work {
    pub fn new(
        parent: Option<(WorkId, usize)>,
        node: Option<Arc<Node>>,
        scope: Scope,
        record: Record,
        winding: Winding,
    ) -> Self {
        Self { parent, node, scope, record, stage: Stage::Evaluating, winding, children: BTreeMap::new() }
    }
}

impl Run {
    /// Whether this path had begun before a restart. It must then be taken up again, whatever has happened since.
    pub(super) fn had_begun(&self, path: &str, lineage: impl FnOnce() -> u64) -> bool {
        self.recorded.get(path).is_some_and(|record| record.status != Status::Pending && record.lineage == lineage())
    }

    /// Begins a child, unless it ended before a restart. `skipped` says that it is not to begin, and whether a failure is why.
    pub(super) fn spawn(&mut self, parent: WorkId, child: Child, skipped: Option<bool>) {
        let Child { index, path, node, question, mut scope, winding } = child;
        let id = self.next_id;
        self.next_id += 1;
        self.works.entry(parent).and_modify(|parent| parent.children.extend([(index, id)]));
        let had_begun = self.had_begun(&path, || scope.lineage);
        let mut record = match self.recorded.remove(&path) {
            Some(record) if had_begun => record,
            Some(earlier) => self.after_resume(earlier, &node, &scope),
            None => Record::anew(path, 0, scope.lineage),
        };
        if record.status.has_ended() {
            return self.agenda.push_back(ChildEnded { parent, index, record: Arc::new(record) });
        }
        record.after_failure = !had_begun && skipped == Some(true);
        scope.skips_cache |= record.skips_cache;
        if record.generation > 0 {
            scope.lineage = scope.lineage_with(&format!("generation {}", record.generation));
        }
        self.works.insert(id, Work::new(Some((parent, index)), Some(Arc::clone(&node)), scope, record, winding));
        match (had_begun, winding, skipped) {
            (true, ..) | (_, Winding::No, None) => self.evaluate(id, question(node)),
            (_, Winding::No, Some(_)) => self.end(id, Status::Skipped),
            _ => self.end_unstarted(id),
        }
    }

    /// The record with which work goes on that a `resume` has made pending, or that now has another lineage.
    fn after_resume(&mut self, earlier: Record, node: &Node, scope: &Scope) -> Record {
        let needs = node.needs.iter().filter_map(|need| scope.node(*need)).map(|(_, id, record)| (&**id, &**record));
        let has_same_needs = earlier.needs_before.is_none_or(|before| before == digest_of_needs(node, needs));
        if earlier.lineage != scope.lineage || !has_same_needs {
            self.effects.extend(node.has_conversation().then(|| Effect::ForgetConversation(earlier.path.clone())));
            let pending = earlier.pending_again(Some(node));
            return Record { lineage: scope.lineage, generation: pending.generation + 1, child: None, ..pending };
        }
        if earlier.output.is_none() {
            return earlier.pending_again(Some(node));
        }
        let kept = Record { status: Status::Succeeded, needs_before: None, ..earlier };
        self.effects.push(Effect::Record(Arc::new(kept.clone())));
        kept
    }

    pub(super) fn evaluate(&mut self, id: WorkId, question: Question) {
        let Some(work) = self.works.get(&id) else { return };
        let path = work.record.path.clone();
        let scope = work.scope.clone();
        self.effects.push(Effect::Evaluate(Evaluation {
            work: id,
            path,
            question,
            scope,
            limits: self.limits,
            attempt: work.record.failures + 1,
            child: work.record.child.clone(),
            is_running: work.record.status == Status::Running,
            is_spent: work.record.is_spent,
        }));
    }

    /// Changes a work's record, and reports it if that made a difference: after a restart it often does not.
    pub(super) fn update(&mut self, id: WorkId, change: impl FnOnce(&mut Record)) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let before = work.record.clone();
        change(&mut work.record);
        check_transition(&before, work.record.status);
        if work.record != before {
            self.effects.push(Effect::Record(Arc::new(work.record.clone())));
        }
    }

    /// Sets the status, and a timer for `time` from now unless the record has one from before a restart.
    pub(super) fn enter(&mut self, id: WorkId, status: Status, time: Option<Duration>) {
        let recorded = self.works.get(&id).and_then(|work| work.record.wake_at);
        let wake_at = recorded.or(time.map(|time| self.now + time.as_millis() as u64));
        self.timers.extend(wake_at.map(|at| (at, id)));
        self.update(id, |record| (record.status, record.wake_at) = (status, wake_at));
    }

    pub(super) fn wind_down(&mut self, id: WorkId, winding: Winding) {
        let Some(work) = self.works.get_mut(&id).filter(|work| work.winding < winding) else { return };
        work.winding = winding;
        self.wind_down_children(id, winding);
        self.apply_winding(id);
    }

    pub(super) fn wind_down_children(&mut self, id: WorkId, winding: Winding) {
        let children: Vec<WorkId> =
            self.works.get(&id).map(|work| work.children.values().copied().collect()).unwrap_or_default();
        children.into_iter().for_each(|child| self.wind_down(child, winding));
    }

    /// Ends a task, call, sleep or approval as far as its winding asks. Other work ends when its children have.
    pub(super) fn apply_winding(&mut self, id: WorkId) {
        let Some(work) = self.works.get(&id) else { return };
        let is_untried = work.record.status == Status::Queued && work.record.error.is_none();
        match (&work.stage, work.winding) {
            (Stage::Task(_), Winding::Halted) if is_untried => self.stop_task(id),
            (Stage::Task(_), Winding::Cancelled) => self.stop_task(id),
            (Stage::Call, Winding::Cancelled) => self.cancel_child(id),
            (Stage::Sleep | Stage::Approval, Winding::Halted | Winding::Cancelled) => self.end(id, Status::Cancelled),
            _ => {}
        }
    }

    pub(super) fn end_unstarted(&mut self, id: WorkId) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let is_halted = work.winding == Winding::Halted;
        work.record.after_failure = is_halted;
        self.end(id, if is_halted { Status::Skipped } else { Status::Cancelled });
    }

    pub(super) fn succeed(&mut self, id: WorkId, output: Data) {
        self.works.entry(id).and_modify(|work| (work.record.output, work.record.error) = (Some(output), None));
        self.end(id, Status::Succeeded);
    }

    pub(super) fn fail(&mut self, id: WorkId, failure: Failure) {
        self.works.entry(id).and_modify(|work| work.record.error = Some(failure));
        self.end(id, Status::Failed);
    }

    pub(super) fn end(&mut self, id: WorkId, status: Status) {
        if self.begin_closing(id, status) {
            return;
        }
        let Some(Work { parent, mut record, children, .. }) = self.works.remove(&id) else { return };
        check_transition(&record, status);
        assert!(children.is_empty(), "`{}` ends before the work inside it", record.path);
        self.by_path.remove(&record.path);
        self.dispatched.remove(&id);
        if let Some(at) = record.wake_at.take() {
            self.timers.remove(&(at, id));
        }
        if status == Status::Cancelled {
            record.error = Some(cancellation());
        }
        if std::mem::take(&mut record.is_paused) {
            record.approval = None;
        }
        let artifacts = record.artifacts.take().filter(|_| matches!(status, Status::Succeeded | Status::Failed));
        let record = Arc::new(Record { status, artifacts, stopping: Stopping::No, ..record });
        self.effects.push(Effect::Record(Arc::clone(&record)));
        self.agenda.extend(parent.map(|(parent, index)| ChildEnded { parent, index, record }));
    }
}

fn check_transition(record: &Record, next: Status) {
    assert!(
        record.status.may_become(next),
        "`{}` is {}, and cannot become {}",
        record.path,
        record.status.name(),
        next.name()
    );
}

fn cancellation() -> Failure {
    Failure::new(code::CANCELLED, "cancelled")
}

/// A child's failure as its parent reports it, naming the innermost path once.
pub(super) fn blame(child: &Record) -> Failure {
    let failure = child.error.clone().unwrap_or_else(cancellation);
    let names_inner_work = path::is_inside(&failure.message, &child.path);
    if names_inner_work { failure } else { failure.within(&child.path) }
}
