//! The state machine of a run: events and the time go in, effects come out.
//!
//! A run is a tree of work. The root holds the nodes of the graph, and a node with `map` holds its items. Only work that
//! is under way exists; when it ends it hands its [`Record`] to its parent. Each event costs the same in any size of run.
//!
//! A run is restored by starting it again beside its records: work that has ended is taken as it ended, and the rest is
//! brought to the stage it was in. So the store holds facts, and never a history that must replay alike in every release.

mod evaluation;
mod graph;
mod map;
mod record;
mod task;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use minijinja::Value;

pub use evaluation::{Evaluated, Evaluation};
pub use record::{Artifacts, Millis, Record, Status};
pub use task::{Assignment, Attempt, Outcome};

use self::evaluation::{Answer, Job, Scope};
use crate::definition::Node;
use crate::{Data, Failure, Limits, Workflow, code};

type WorkId = u64;
const ROOT: WorkId = 0;

pub enum Event {
    Evaluated(Evaluated),
    /// A worker took the attempt.
    Started(Attempt),
    Finished(Attempt, Outcome),
    /// The time of [`Run::next_wake`] has come.
    Wake,
    Cancel,
}

/// Each `Dispatch` and `Stop` must wait until the records before it are stored.
pub enum Effect {
    Record(Arc<Record>),
    Evaluate(Evaluation),
    Dispatch(Assignment),
    /// Withdraw the attempt; or, if it is `running`, have its worker stop it and report.
    Stop {
        attempt: Attempt,
        running: bool,
    },
}

pub struct Run {
    limits: Limits,
    works: HashMap<WorkId, Work>,
    next_id: WorkId,
    /// Endings wait here, so that a long chain of skips needs no deep stack.
    agenda: VecDeque<ChildEnded>,
    timers: BTreeSet<(Millis, WorkId)>,
    tasks: HashMap<Arc<str>, WorkId>,
    open_maps: usize,
    /// Records from before a restart that no work has taken yet.
    recorded: HashMap<Arc<str>, Record>,
    effects: Vec<Effect>,
    now: Millis,
}

struct Work {
    /// The parent, and this work's index in it.
    parent: Option<(WorkId, usize)>,
    /// `None` for the root.
    node: Option<Arc<Node>>,
    scope: Scope,
    record: Record,
    stage: Stage,
    cancelled: bool,
}

enum Stage {
    Evaluating,
    Task(task::TaskStage),
    Graph(graph::GraphStage),
    Map(map::MapStage),
}

struct ChildEnded {
    parent: WorkId,
    index: usize,
    record: Arc<Record>,
}

impl Run {
    /// Starts a run, or restores one from the latest record of each of its paths.
    pub fn start(
        workflow: &Workflow,
        id: &str,
        inputs: Data,
        limits: Limits,
        records: Vec<Record>,
        now: Millis,
    ) -> (Self, Vec<Effect>) {
        let mut run = Self {
            limits,
            works: HashMap::new(),
            next_id: ROOT + 1,
            agenda: VecDeque::new(),
            timers: BTreeSet::new(),
            tasks: HashMap::new(),
            open_maps: 0,
            recorded: records.into_iter().map(|record| (record.path.clone(), record)).collect(),
            effects: Vec::new(),
            now,
        };
        let record = run.recorded.remove("").unwrap_or_default();
        if !record.status.has_ended() {
            let scope = Scope { run: Value::from_pairs([("id", id)]), inputs, nodes: Arc::new([]), item: None };
            let cancelled = record.stopping;
            run.works
                .insert(ROOT, Work { parent: None, node: None, scope, record, stage: Stage::Evaluating, cancelled });
            run.open_graph(ROOT, Arc::clone(&workflow.graph));
        }
        let effects = run.settle();
        (run, effects)
    }

    /// An event about work that has moved on changes nothing.
    pub fn apply(&mut self, event: Event, now: Millis) -> Vec<Effect> {
        self.now = now;
        match event {
            Event::Evaluated(evaluated) => self.evaluated(evaluated),
            Event::Started(attempt) => self.task_started(&attempt),
            Event::Finished(attempt, outcome) => self.task_finished(&attempt, outcome),
            Event::Wake => {
                while let Some(&(at, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
                    self.timers.remove(&(at, id));
                    self.queue_task(id);
                }
            }
            Event::Cancel => self.cancel(),
        }
        self.settle()
    }

    pub fn next_wake(&self) -> Option<Millis> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Whether work from before a restart has yet to be taken up again.
    pub fn is_restoring(&self) -> bool {
        let is_being_taken_up =
            |work: &Work| matches!(work.stage, Stage::Evaluating) && work.record.status != Status::Pending;
        !self.recorded.is_empty() || self.works.values().any(is_being_taken_up)
    }

    pub fn has_ended(&self) -> bool {
        !self.works.contains_key(&ROOT)
    }

    fn settle(&mut self) -> Vec<Effect> {
        while let Some(ChildEnded { parent, index, record }) = self.agenda.pop_front() {
            match self.works.get(&parent).map(|work| &work.stage) {
                Some(Stage::Graph(_)) => self.node_ended(parent, index, record),
                Some(Stage::Map(_)) => self.item_ended(parent, index, &record),
                _ => {}
            }
        }
        std::mem::take(&mut self.effects)
    }

    /// Begins a child under `next_id`, unless it ended before a restart or `instead` says how it ends without beginning.
    fn spawn(&mut self, parent: (WorkId, usize), path: Arc<str>, child: Child, instead: Option<Record>) {
        let id = self.next_id;
        self.next_id += 1;
        let (record, instead) = match self.recorded.remove(&path) {
            Some(record) if record.status.has_ended() => return self.tell_parent(Some(parent), Arc::new(record)),
            Some(record) => (record, None),
            None => (Record { path: path.clone(), ..Record::default() }, instead),
        };
        if let Some(ending) = instead {
            let record = Arc::new(Record { path, ..ending });
            self.effects.push(Effect::Record(Arc::clone(&record)));
            return self.tell_parent(Some(parent), record);
        }
        let Child { node, scope, job, cancelled } = child;
        self.works.insert(
            id,
            Work {
                parent: Some(parent),
                node: Some(node),
                scope: scope.clone(),
                record,
                stage: Stage::Evaluating,
                cancelled,
            },
        );
        self.evaluate(id, job, scope);
    }

    fn evaluate(&mut self, work: WorkId, job: Job, scope: Scope) {
        self.effects.push(Effect::Evaluate(Evaluation { work, job, scope, limits: self.limits }));
    }

    fn evaluated(&mut self, Evaluated { work: id, answer }: Evaluated) {
        let Some(work) = self.works.get(&id) else { return };
        if work.cancelled && work.record.status == Status::Pending {
            return self.end(id, Status::Cancelled);
        }
        match answer {
            Ok(Answer::Skip) => self.end(id, Status::Skipped),
            Ok(Answer::Items(items)) => self.open_map(id, items),
            Ok(Answer::Task { task, input }) => self.open_task(id, task, input),
            Ok(Answer::Output(output)) => self.succeed(id, output),
            Err(failure) => self.fail(id, failure),
        }
    }

    fn cancel(&mut self) {
        if self.works.get(&ROOT).is_none_or(|root| root.cancelled) {
            return;
        }
        self.update(ROOT, |record| record.stopping = true);
        let mut ids: Vec<WorkId> = self.works.keys().copied().collect();
        ids.sort_unstable();
        self.works.values_mut().for_each(|work| work.cancelled = true);
        ids.into_iter().for_each(|id| self.stop_task(id));
    }

    /// Changes a work's record, and reports it if that made a difference: after a restart it often does not.
    fn update(&mut self, id: WorkId, change: impl FnOnce(&mut Record)) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let before = work.record.clone();
        change(&mut work.record);
        if work.record != before {
            self.effects.push(Effect::Record(Arc::new(work.record.clone())));
        }
    }

    fn succeed(&mut self, id: WorkId, output: Data) {
        if let Some(work) = self.works.get_mut(&id) {
            (work.record.output, work.record.error) = (Some(output), None);
        }
        self.end(id, Status::Succeeded);
    }

    fn fail(&mut self, id: WorkId, failure: Failure) {
        if let Some(work) = self.works.get_mut(&id) {
            (work.record.error, work.record.artifacts) = (Some(failure), None);
        }
        self.end(id, Status::Failed);
    }

    fn end(&mut self, id: WorkId, status: Status) {
        let Some(Work { parent, mut record, .. }) = self.works.remove(&id) else { return };
        self.tasks.remove(&record.path);
        if let Some(at) = record.wake_at.take() {
            self.timers.remove(&(at, id));
        }
        if status == Status::Cancelled {
            record.error = Some(cancellation());
        }
        let record = Arc::new(Record { status, stopping: false, ..record });
        self.effects.push(Effect::Record(Arc::clone(&record)));
        self.tell_parent(parent, record);
    }

    fn tell_parent(&mut self, parent: Option<(WorkId, usize)>, record: Arc<Record>) {
        self.agenda.extend(parent.map(|(parent, index)| ChildEnded { parent, index, record }));
    }
}

struct Child {
    node: Arc<Node>,
    scope: Scope,
    job: Job,
    cancelled: bool,
}

fn cancellation() -> Failure {
    Failure::new(code::CANCELLED, "cancelled")
}

/// A child's failure as its parent reports it, naming the innermost path once.
fn blame(child: &Record) -> Failure {
    let failure = child.error.clone().unwrap_or_else(cancellation);
    let names_inner_work = failure.message.strip_prefix(&*child.path).is_some_and(|rest| rest.starts_with(['[', '.']));
    if names_inner_work { failure } else { failure.within(&child.path) }
}
