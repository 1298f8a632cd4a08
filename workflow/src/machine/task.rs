//! Work that a worker does: queued, running, and waiting between tries.

use std::sync::Arc;
use std::time::Duration;

use super::evaluation::Question;
use super::work::{Stage, Winding, Work};
use super::{Approval, Artifacts, Effect, Millis, Record, Run, Status, WorkId};
use crate::retry::Retry;
use crate::{Data, Demand, Failure, Node, code};

/// A task that loses this many workers is likely what kills them.
const LOSSES_MAX: u32 = 3;

/// One try of a task. Tries are counted from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub path: Arc<str>,
    pub number: u32,
}

/// A share of a limit that all work with this key has in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Permit {
    pub key: String,
    pub limit: u64,
}

/// A task with its expressions evaluated.
#[derive(Clone)]
pub struct Plan {
    /// The one that it was evaluated for. It serves the others too, unless the node reads `attempt`.
    pub(super) attempt: u32,
    /// A [`crate::task::Task`].
    pub task: Data,
    /// A digest of that, if its limits differ from attempt to attempt.
    pub(super) without_limits: Option<String>,
    /// Its name in the workflow.
    pub image: Option<String>,
    pub demand: Demand,
    pub(super) retry: Retry,
    pub input: Data,
    /// A list of [`crate::task::InputFiles`], for a task in a container.
    pub files: Option<Data>,
    pub concurrency: Option<Permit>,
    pub rate: Option<(Permit, Duration)>,
    pub cache: Option<Box<CacheUse>>,
}

impl Plan {
    /// It stands for the task, and is the same in all attempts.
    pub fn task_identity(&self) -> &str {
        self.without_limits.as_deref().unwrap_or(self.task.identity())
    }
}

/// How a task with `cache` uses it.
#[derive(Clone)]
pub struct CacheUse {
    pub ttl: Duration,
    /// A digest of the task without its limits, and of `cache.key`.
    pub task: String,
    /// False if it runs on request. Its result is still kept.
    pub may_hit: bool,
    /// These two are for whoever runs the evaluation to fill in: the digests of all that the result depends on, and of
    /// the secrets alone.
    pub key: String,
    pub secrets: String,
}

pub struct Assignment {
    pub attempt: Attempt,
    pub node: Arc<Node>,
    pub plan: Box<Plan>,
    /// A worker held it before the restart, and may still.
    pub running: bool,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Succeeded {
        output: Data,
        produced: Produced,
    },
    Failed {
        failure: Failure,
        produced: Produced,
        /// How long a server has asked it to wait.
        retry_after: Duration,
    },
    /// Its lease ended without a result.
    Lost,
    /// Its worker stopped it in order to shut down.
    HandedBack,
    /// It has saved its state, and is not done.
    Paused(Pause),
}

/// What an attempt leaves, beside its output or its error.
#[derive(Clone, Debug, Default)]
pub struct Produced {
    /// The digest of the archive of its files.
    pub archive: Option<String>,
    pub warnings: Vec<String>,
}

impl Produced {
    fn add_to(self, record: &mut Record) {
        record.artifacts = self.archive.map(|digest| Arc::new(Artifacts::from([(String::new(), digest)])));
        record.warnings = self.warnings;
    }
}

#[derive(Clone, Debug)]
pub enum Pause {
    /// It goes on at once, on any worker.
    Briefly,
    /// Until it is resumed, or until this time. It may show what it asks.
    Until(Option<(Millis, Approval)>),
}

impl Work {
    /// The try that is queued or running.
    fn attempt(&self) -> Option<Attempt> {
        let number = match (&self.stage, self.record.status) {
            (Stage::Task(_), Status::Queued) => self.record.attempts + 1,
            (Stage::Task(_), Status::Running) => self.record.attempts,
            _ => return None,
        };
        Some(Attempt { path: self.record.path.clone(), number })
    }
}

impl Run {
    pub(super) fn open_task(&mut self, id: WorkId, plan: Box<Plan>) {
        let Some(work) = self.works.get_mut(&id) else { return };
        if work.record.is_spent && work.node.as_ref().is_some_and(|node| node.placement.at_most_once) {
            let message = format!(
                "what it depends on has changed since it succeeded, and it is `at_most_once`; \
                 to run it again, resume with --from '{}'",
                work.record.path
            );
            return self.fail(id, Failure::new(code::AT_MOST_ONCE, message));
        }
        work.stage = Stage::Task(plan);
        self.by_path.insert(work.record.path.clone(), id);
        match work.record.status {
            Status::Waiting => self.enter(id, Status::Waiting, None),
            Status::Running => self.dispatch(id),
            _ => self.queue_task(id),
        }
        self.restore_subagents(id);
        self.apply_winding(id);
    }

    pub(super) fn queue_task(&mut self, id: WorkId) {
        self.works.get(&id).and_then(|work| work.record.wake_at).map(|at| self.timers.remove(&(at, id)));
        self.update(id, |record| {
            (record.status, record.wake_at, record.approval, record.is_paused) = (Status::Queued, None, None, false)
        });
        let Some(Work { stage: Stage::Task(plan), node: Some(node), record, .. }) = self.works.get(&id) else { return };
        if node.varies_by_attempt() && plan.attempt != record.failures + 1 {
            // It keeps its stage meanwhile, since its sub-agents may end.
            self.evaluate(id, Question::Round(Arc::clone(node)));
        } else {
            self.dispatch(id);
        }
    }

    fn dispatch(&mut self, id: WorkId) {
        let Some(work) = self.works.get(&id) else { return };
        let (Stage::Task(plan), Some(node), Some(attempt)) = (&work.stage, &work.node, work.attempt()) else { return };
        let running = work.record.status == Status::Running;
        self.dispatched.insert(id);
        self.effects.push(Effect::Dispatch(Assignment {
            attempt,
            node: Arc::clone(node),
            plan: plan.clone(),
            running,
        }));
    }

    pub(super) fn current(&self, attempt: &Attempt) -> Option<WorkId> {
        self.by_path
            .get(&attempt.path)
            .copied()
            .filter(|id| self.works.get(id).and_then(Work::attempt).as_ref() == Some(attempt))
    }

    pub(super) fn task_started(&mut self, attempt: &Attempt) {
        let Some(id) = self.current(attempt) else { return };
        self.update(id, |record| {
            (record.status, record.attempts, record.error) = (Status::Running, attempt.number, None)
        });
    }

    pub(super) fn task_cached(&mut self, attempt: &Attempt, output: Data, produced: Produced) {
        let Some(id) = self.current(attempt) else { return };
        self.works.entry(id).and_modify(|work| work.record.cached = true);
        self.task_succeeded(id, output, produced);
    }

    fn task_succeeded(&mut self, id: WorkId, output: Data, produced: Produced) {
        if output.size() > self.limits.value_bytes {
            return self.fail(id, Failure::too_large("the output", output.size(), self.limits.value_bytes));
        }
        self.works.entry(id).and_modify(|work| produced.add_to(&mut work.record));
        self.succeed(id, output);
    }

    pub(super) fn task_finished(&mut self, attempt: &Attempt, outcome: Outcome) {
        self.task_started(attempt);
        let Some(id) = self.current(attempt) else { return };
        self.dispatched.remove(&id);
        let Some(Work { record, node: Some(node), winding, stage: Stage::Task(plan), .. }) = self.works.get_mut(&id)
        else {
            return;
        };
        match outcome {
            Outcome::Succeeded { output, produced } => self.task_succeeded(id, output, produced),
            _ if *winding == Winding::Cancelled => self.end(id, Status::Cancelled),
            Outcome::Paused(pause) => {
                record.losses = 0;
                let Pause::Until(asked) = pause else { return self.queue_task(id) };
                (record.wake_at, record.approval) = asked.unzip();
                record.is_paused = true;
                self.enter(id, Status::Waiting, None);
            }
            Outcome::Lost | Outcome::HandedBack if node.placement.at_most_once => {
                self.fail(
                    id,
                    Failure::new(code::OUTCOME_UNKNOWN, "its worker was lost, and `at_most_once` forbids another try"),
                );
            }
            Outcome::HandedBack => {
                record.error =
                    Some(Failure::new(code::WORKER_LOST, "its worker shut down, or could not reach the coordinator"));
                self.queue_task(id);
            }
            Outcome::Lost => {
                record.losses += 1;
                if record.losses >= LOSSES_MAX {
                    return self
                        .fail(id, Failure::new(code::WORKER_LOST, format!("its worker was lost {LOSSES_MAX} times")));
                }
                record.error = Some(Failure::new(code::WORKER_LOST, "its worker was lost"));
                self.queue_task(id);
            }
            Outcome::Failed { failure, produced, retry_after } => {
                record.failures += 1;
                let Some(pause) = plan.retry.pause_after(record.failures, &failure, retry_after) else {
                    produced.add_to(record);
                    return self.fail(id, failure);
                };
                record.error = Some(failure);
                self.enter(id, Status::Waiting, Some(pause));
            }
        }
    }

    /// A running task ends when its worker has stopped it, so that its log is whole. Any other ends at once.
    pub(super) fn stop_task(&mut self, id: WorkId) {
        let Some(work) = self.works.get(&id) else { return };
        let running = work.record.status == Status::Running;
        self.effects.extend(work.attempt().map(|attempt| Effect::Stop { attempt, running }));
        if !running {
            self.end_unstarted(id);
        }
    }
}
