//! Work that a worker does: queued, running, and waiting between tries.

use std::sync::Arc;

use super::{Artifacts, Effect, Run, Stage, Status, Work, WorkId};
use crate::{Data, Failure, Node, code};

/// A task that loses this many workers is likely what kills them.
const LOSSES_MAX: u32 = 3;

/// One try of a task. Tries are counted from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub path: Arc<str>,
    pub number: u32,
}

pub struct Assignment {
    pub attempt: Attempt,
    pub node: Arc<Node>,
    /// A [`crate::task::Task`].
    pub task: Data,
    pub input: Data,
    /// A worker held it before the restart, and may still.
    pub running: bool,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Succeeded {
        output: Data,
        archive: Option<String>,
    },
    Failed(Failure),
    /// Its lease ended without a result.
    Lost,
    /// Its worker stopped it in order to shut down.
    HandedBack,
}

pub(super) struct TaskStage {
    task: Data,
    input: Data,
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
    pub(super) fn open_task(&mut self, id: WorkId, task: Data, input: Data) {
        let Some(work) = self.works.get_mut(&id) else { return };
        work.stage = Stage::Task(TaskStage { task, input });
        self.tasks.insert(work.record.path.clone(), id);
        let cancelled = work.cancelled;
        match (work.record.status, work.record.wake_at) {
            (Status::Waiting, Some(at)) => drop(self.timers.insert((at, id))),
            (Status::Running, _) => self.dispatch(id),
            _ => self.queue_task(id),
        }
        if cancelled {
            self.stop_task(id);
        }
    }

    pub(super) fn queue_task(&mut self, id: WorkId) {
        self.update(id, |record| (record.status, record.wake_at) = (Status::Queued, None));
        self.dispatch(id);
    }

    fn dispatch(&mut self, id: WorkId) {
        let Some(work) = self.works.get(&id) else { return };
        let (Stage::Task(stage), Some(node), Some(attempt)) = (&work.stage, &work.node, work.attempt()) else { return };
        self.effects.push(Effect::Dispatch(Assignment {
            attempt,
            node: Arc::clone(node),
            task: stage.task.clone(),
            input: stage.input.clone(),
            running: work.record.status == Status::Running,
        }));
    }

    fn current(&self, attempt: &Attempt) -> Option<WorkId> {
        self.tasks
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

    pub(super) fn task_finished(&mut self, attempt: &Attempt, outcome: Outcome) {
        self.task_started(attempt);
        let Some(id) = self.current(attempt) else { return };
        let Some(Work { record, node: Some(node), cancelled, .. }) = self.works.get_mut(&id) else { return };
        match outcome {
            Outcome::Succeeded { output, .. } if output.size() > self.limits.value_bytes => {
                self.fail(id, Failure::too_large("the output", output.size(), self.limits.value_bytes));
            }
            Outcome::Succeeded { output, archive } => {
                record.artifacts = archive.map(|digest| Arc::new(Artifacts::from([(String::new(), digest)])));
                self.succeed(id, output);
            }
            _ if *cancelled => self.end(id, Status::Cancelled),
            Outcome::HandedBack => self.queue_task(id),
            Outcome::Lost => {
                record.losses += 1;
                if record.losses >= LOSSES_MAX {
                    return self
                        .fail(id, Failure::new(code::WORKER_LOST, format!("its worker was lost {LOSSES_MAX} times")));
                }
                record.error = Some(Failure::new(code::WORKER_LOST, "its worker was lost"));
                self.queue_task(id);
            }
            Outcome::Failed(failure) => {
                record.failures += 1;
                let failures = record.failures;
                if failures >= node.retry.attempts || failure.code == code::TOO_LARGE {
                    return self.fail(id, failure);
                }
                let at = self.now + node.retry.pause_after(failures).as_millis() as u64;
                self.timers.insert((at, id));
                self.update(id, |record| {
                    (record.status, record.wake_at, record.error) = (Status::Waiting, Some(at), Some(failure))
                });
            }
        }
    }

    /// A running task ends when its worker has stopped it, so that its log is whole. Any other ends at once.
    pub(super) fn stop_task(&mut self, id: WorkId) {
        let Some(work) = self.works.get(&id).filter(|work| matches!(work.stage, Stage::Task(_))) else { return };
        let running = work.record.status == Status::Running;
        self.effects.extend(work.attempt().map(|attempt| Effect::Stop { attempt, running }));
        if !running {
            self.end(id, Status::Cancelled);
        }
    }

    /// Cancels work that has not started, and lets work that has go on.
    pub(super) fn withdraw(&mut self, id: WorkId) {
        let Some(work) = self.works.get_mut(&id) else { return };
        if work.record.attempts == 0 && matches!(work.record.status, Status::Pending | Status::Queued) {
            work.cancelled = true;
            self.stop_task(id);
        }
    }
}
