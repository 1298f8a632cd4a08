//! The state machine of a run: events and the time go in, effects come out.
//!
//! A run is a tree of work. A graph holds its nodes, a map its items and a loop its rounds. Only work that is under way
//! exists; when it ends it hands its [`Record`] to its parent. Each event costs the same in any size of run.
//!
//! A run is restored by starting it again beside its records: work that has ended is taken as it ended, and the rest is
//! brought to the stage it was in. So the store holds facts, and never a history that must replay alike in every release.

mod calls;
mod choosing;
mod evaluation;
mod evaluator;
mod files;
mod graph;
mod map;
mod record;
mod reopening;
mod repeat;
mod resume;
mod scope;
mod subagents;
mod task;
mod waiting;
mod work;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use minijinja::Value;

pub use calls::{Call, ChildEnding};
pub use evaluation::{CachedTask, Evaluated, Evaluation};
pub use files::Mount;
pub use record::{Approval, Artifacts, Millis, Record, Status, Stopping};
pub use reopening::{leads_to, reopened_down_to};
pub use resume::{Content, Reset, ResumeRefusal, Resumption};
pub use task::{Assignment, Attempt, CacheUse, Outcome, Pause, Permit, Plan, Produced};
pub use waiting::{Decision, Refusal};

pub(crate) use self::evaluation::Answer;
use self::evaluation::Question;
pub(crate) use self::evaluator::Evaluator;
use self::scope::Scope;
use self::work::{ChildEnded, Stage, Winding, Work};
use crate::definition::Graph;
use crate::{Data, Limits, Workflow};

type WorkId = u64;
const ROOT: WorkId = 0;

/// What a run is started with.
#[derive(Clone)]
pub struct Start {
    pub id: String,
    pub inputs: Data,
    /// For each name under `/in`, an archive that holds a file or folder of that name.
    pub files: BTreeMap<String, String>,
    /// What the run that calls it passes down for `/in`.
    pub mounts: Vec<Mount>,
    pub scheduled_at: Option<Millis>,
    pub limits: Limits,
}

pub enum Event {
    Evaluated(Evaluated),
    /// The run has the permit that it asked for.
    Permitted,
    /// A worker took the attempt.
    Started(Attempt),
    Finished(Attempt, Outcome),
    /// The attempt is not needed, as the cache has its result.
    Cached {
        attempt: Attempt,
        output: Data,
        produced: Produced,
    },
    /// The task at this path is to go on, if it has paused.
    ResumeTask(Arc<str>),
    /// The task at this path starts the sub-agent of this number.
    StartSubagent(Arc<str>, u32),
    /// Cancels the sub-agent at this path.
    CancelSubagent(Arc<str>),
    /// The run with this id, which a `call` has made.
    ChildEnded(Arc<str>, ChildEnding),
    /// The time of [`Run::next_wake`] has come.
    Wake,
    /// With `force`, the nodes of `finally` are cancelled too.
    Cancel {
        force: bool,
    },
}

/// All but `Record` and `Evaluate` must wait until the records before them are stored.
#[expect(clippy::large_enum_variant, reason = "each step has one of the large kind, and none is kept")]
pub enum Effect {
    Record(Arc<Record>),
    Evaluate(Evaluation),
    /// The run asks for this until it ends. If `held`, it had it before the restart.
    Acquire {
        permit: Permit,
        held: bool,
    },
    Dispatch(Assignment),
    /// The work at this path begins anew, so what it and its sub-agents have said is void.
    ForgetConversation(Arc<str>),
    SubagentEnded {
        task: Arc<str>,
        number: u32,
        subagent: Arc<Record>,
    },
    /// Answer with [`Event::ChildEnded`] once the run with this id has ended, which it may have already.
    FollowChild(Arc<str>),
    CancelChild {
        child: Arc<str>,
        force: bool,
    },
    /// Withdraw the attempt; or, if it is `running`, have its worker stop it and report.
    Stop {
        attempt: Attempt,
        running: bool,
    },
}

/// It has no I/O and no clock. Its methods are of three kinds:
///
/// 1. [`Run::start`] begins or restores it.
/// 2. [`Run::apply`] and [`Run::decide`] give it what has happened, with the time.
/// 3. Questions, which take `&self`.
///
/// The first two kinds return effects, to perform in their order. After each call, ask [`Run::has_ended`], and set a
/// timer for [`Run::next_wake`]. Events may be late or come twice, so a method that finds its work gone does nothing.
pub struct Run {
    limits: Limits,
    graph: Arc<Graph>,
    timeout: Option<Duration>,
    has_concurrency_key: bool,
    works: HashMap<WorkId, Work>,
    next_id: WorkId,
    /// Endings wait here, so that a long chain of skips needs no deep stack.
    agenda: VecDeque<ChildEnded>,
    timers: BTreeSet<(Millis, WorkId)>,
    /// Tasks and approvals, which are addressed from outside.
    by_path: HashMap<Arc<str>, WorkId>,
    /// Calls, by the ids of their runs.
    by_child: BTreeMap<Arc<str>, WorkId>,
    dispatched: HashSet<WorkId>,
    open_maps: usize,
    /// Records from before a restart that no work has taken yet.
    recorded: HashMap<Arc<str>, Record>,
    recorded_subagents: HashMap<String, Vec<u32>>,
    effects: Vec<Effect>,
    now: Millis,
}

impl Run {
    /// Starts a run, or restores one from the latest record of each of its paths.
    pub fn start(workflow: &Workflow, start: Start, records: Vec<Record>, now: Millis) -> (Self, Vec<Effect>) {
        let mut run = Self {
            limits: start.limits,
            graph: Arc::clone(&workflow.graph),
            timeout: workflow.timeout,
            has_concurrency_key: workflow.concurrency.is_some(),
            works: HashMap::new(),
            next_id: ROOT + 1,
            agenda: VecDeque::new(),
            timers: BTreeSet::new(),
            by_path: HashMap::new(),
            by_child: BTreeMap::new(),
            dispatched: HashSet::new(),
            open_maps: 0,
            recorded_subagents: subagents::under_way(&records),
            recorded: records.into_iter().map(|record| (record.path.clone(), record)).collect(),
            effects: Vec::new(),
            now,
        };
        let record = run.recorded.remove("").unwrap_or_default();
        if !record.status.has_ended() {
            let scheduled_at = start.scheduled_at.and_then(|at| jiff::Timestamp::from_millisecond(at as i64).ok());
            let scheduled_date = scheduled_at.map(|at| {
                let zone = workflow.schedule().map_or(jiff::tz::TimeZone::UTC, |schedule| schedule.zone.clone());
                at.to_zoned_datetime(zone).date().to_string()
            });
            let files = start.files.iter().map(|(name, archive)| Mount::of_run(name, archive));
            let scope = Scope {
                run: Value::from_pairs([
                    ("id", Value::from(start.id)),
                    ("name", workflow.name().into()),
                    ("scheduled_at", scheduled_at.map(|at| at.to_string()).into()),
                    ("scheduled_date", scheduled_date.into()),
                ]),
                inputs: Arc::new([start.inputs]),
                nodes: Arc::new([]),
                item: None,
                state: None,
                mounts: files.chain(start.mounts).collect(),
                shared_files: None,
                shared_mounts: None,
                loaded: Default::default(),
                lineage: 0,
                skips_cache: false,
            };
            run.works.insert(ROOT, Work::new(None, None, scope, record, Winding::No));
            match &workflow.concurrency {
                Some(keyed) => run.evaluate(ROOT, Question::Permit(Arc::clone(keyed))),
                None => run.open_root(),
            }
        }
        let effects = run.settle();
        (run, effects)
    }

    /// An event about work that has moved on changes nothing.
    pub fn apply(&mut self, event: Event, now: Millis) -> Vec<Effect> {
        self.now = now;
        match event {
            Event::Evaluated(evaluated) => self.evaluated(evaluated),
            Event::Permitted if self.awaits_permit() => self.open_root(),
            Event::Permitted => {}
            Event::Started(attempt) => self.task_started(&attempt),
            Event::Finished(attempt, outcome) => self.task_finished(&attempt, outcome),
            Event::Cached { attempt, output, produced } => self.task_cached(&attempt, output, produced),
            Event::ResumeTask(path) => self.resume_task(&path),
            Event::StartSubagent(path, number) => self.open_subagent(&path, number),
            Event::CancelSubagent(path) => self.cancel_subagent(&path),
            Event::ChildEnded(child, ending) => self.child_ended(&child, ending),
            Event::Wake => self.wake(),
            Event::Cancel { force } => {
                self.stop_graph(ROOT, if force { Stopping::Forced } else { Stopping::Cancelled });
                if force {
                    self.cancel_all_children();
                }
                if self.awaits_permit() {
                    self.end_without_permit();
                }
            }
        }
        self.settle()
    }

    pub fn next_wake(&self) -> Option<Millis> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Whether work from before a restart has yet to be taken up again.
    pub fn is_restoring(&self) -> bool {
        let was_under_way = |record: &Record| record.status != Status::Pending && !record.status.has_ended();
        self.recorded.values().any(was_under_way)
            || self.works.values().any(|work| matches!(work.stage, Stage::Evaluating) && was_under_way(&work.record))
    }

    /// Whether it asks nothing of workers, as when it only sleeps or waits for a person.
    pub fn is_idle(&self) -> bool {
        self.dispatched.is_empty() && !self.awaits_permit()
    }

    /// Whether it follows no other run, and keeps none out with its concurrency key.
    pub fn stands_alone(&self) -> bool {
        self.by_child.is_empty() && !self.has_concurrency_key
    }

    pub fn has_ended(&self) -> bool {
        !self.works.contains_key(&ROOT)
    }

    fn awaits_permit(&self) -> bool {
        self.works.get(&ROOT).is_some_and(|root| matches!(root.stage, Stage::Permit))
    }

    fn open_root(&mut self) {
        self.open_graph(ROOT, Arc::clone(&self.graph), self.timeout);
    }

    /// Not even `finally` may run beside the run that holds the key.
    fn end_without_permit(&mut self) {
        self.stop_graph(ROOT, Stopping::Forced);
        self.open_root();
    }

    fn ask_for_permit(&mut self, permit: Permit) {
        let Some(root) = self.works.get_mut(&ROOT) else { return };
        let has_begun = root.record.status == Status::Running;
        let is_stopping = root.record.stopping != Stopping::No;
        root.stage = Stage::Permit;
        if has_begun || !is_stopping {
            self.effects.push(Effect::Acquire { permit, held: has_begun });
        }
        if has_begun {
            self.open_root()
        } else if is_stopping {
            self.end_without_permit()
        } else {
            self.update(ROOT, |record| record.status = Status::Queued)
        }
    }

    fn settle(&mut self) -> Vec<Effect> {
        while let Some(ChildEnded { parent, index, record }) = self.agenda.pop_front() {
            let Some(work) = self.works.get_mut(&parent) else { continue };
            work.children.remove(&index);
            match work.stage {
                Stage::Graph(_) => self.node_ended(parent, index, record),
                Stage::Map(_) => self.item_ended(parent, index, &record),
                Stage::Loop { .. } => self.round_ended(parent, &record),
                Stage::Task(_) | Stage::Closing(_) => self.subagent_ended(parent, index, record),
                _ => {}
            }
        }
        std::mem::take(&mut self.effects)
    }

    fn wake(&mut self) {
        while let Some(&(at, id)) = self.timers.first().filter(|(at, _)| *at <= self.now) {
            self.timers.remove(&(at, id));
            match self.works.get(&id).map(|work| &work.stage) {
                Some(Stage::Task(_)) => self.queue_task(id),
                Some(Stage::Graph(_)) => self.stop_graph(id, Stopping::TimedOut),
                Some(Stage::Sleep) => self.succeed(id, Data::null()),
                Some(Stage::Approval) => self.approval_expired(id),
                _ => {}
            }
        }
    }

    fn evaluated(&mut self, Evaluated { work: id, answer, .. }: Evaluated) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let has_begun =
            work.record.status != Status::Pending || matches!(&answer, Ok(Answer::Call(call)) if call.has_begun);
        if id != ROOT && work.winding != Winding::No && !has_begun {
            return self.end_unstarted(id);
        }
        if matches!(work.stage, Stage::Closing(_)) {
            return;
        }
        let node = work.node.clone();
        match answer {
            Ok(Answer::Permit(permit)) => self.ask_for_permit(permit),
            Ok(Answer::Skip) => self.end(id, Status::Skipped),
            Ok(Answer::Items { items, shared_files, shared_mounts, loaded }) => {
                work.scope.shared_mounts = shared_mounts.map(Arc::from);
                work.scope.loaded = loaded;
                work.scope.shared_files = shared_files;
                self.open_map(id, items);
            }
            Ok(Answer::State(state)) => self.next_round(id, state),
            Ok(Answer::Task(plan)) => self.open_task(id, plan),
            Ok(Answer::Sleep(time)) => self.wait(id, Stage::Sleep, Some(time)),
            Ok(Answer::Approval(approval)) => self.open_approval(id, approval),
            Ok(Answer::Call(call)) => self.open_call(id, *call),
            Ok(Answer::Graph { inputs, mounts, timeout }) => {
                let nested = node.as_deref().and_then(|node| node.kind.nested());
                let Some(nested) = nested else { unreachable!("only a `graph` evaluates to a graph") };
                work.scope.inputs = work.scope.inputs.iter().cloned().chain([inputs]).collect();
                work.scope.mounts = mounts.into();
                // They are not for the nodes inside.
                work.scope.shared_mounts = None;
                self.open_graph(id, Arc::clone(&nested.graph), timeout);
            }
            Ok(Answer::Output(output)) => self.succeed(id, output),
            Err(failure) => self.fail(id, failure),
        }
    }
}
