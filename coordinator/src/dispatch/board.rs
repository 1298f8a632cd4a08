//! Every task that is queued or leased, and every worker. It has no I/O and no clock: what must happen is an [`Action`].

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{Grant, Heartbeat, Held, Hello, Lease, Log, Task, Ticket};
use droveway_workflow::machine::{Assignment, Attempt, Outcome};

use super::queue::Queue;
use crate::convert::to_value;
use crate::run_id::RunId;
use crate::runs::{Finished, Message};
use crate::workflows::Compiled;

/// Milliseconds of a clock that never goes back.
pub type Now = u64;
pub type WorkerId = Arc<str>;
type Number = u64;

pub enum Action {
    /// Make sure that the queue exists.
    Declare(String),
    Publish(String, Ticket),
    Worker(WorkerId, ToWorker),
    Run(RunId, Message),
}

pub struct Job {
    pub run: RunId,
    pub workflow: Arc<Compiled>,
    pub assignment: Assignment,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Fresh,
    /// From before a restart, so a worker may hold it: under this lease, if its start was recorded.
    Restored(Option<Lease>),
}

struct Entry {
    job: Job,
    state: State,
    stop: bool,
}

enum State {
    Queued,
    /// It was running before the restart. Its worker has until then to say that it still is.
    Awaited {
        until: Now,
    },
    Leased {
        worker: WorkerId,
        lease: Lease,
        until: Now,
    },
    /// Its result is on the way to the disk.
    Reported {
        worker: WorkerId,
        finished: Finished,
    },
}

struct Worker {
    name: Arc<str>,
    slots: usize,
    queues: Vec<String>,
    heard_at: Now,
    running: usize,
}

impl Worker {
    fn serves(&self, queue: &str) -> bool {
        self.queues.is_empty() || self.queues.iter().any(|served| served == queue)
    }
}

pub struct Board {
    epoch: u64,
    lease_ms: u64,
    await_ms: u64,
    last_number: Number,
    entries: HashMap<Number, Entry>,
    by_attempt: HashMap<(RunId, Attempt), Number>,
    by_lease: HashMap<Lease, Number>,
    awaited: HashSet<Number>,
    queues: BTreeMap<String, Queue>,
    /// Those whose stream is up.
    workers: HashMap<WorkerId, Worker>,
    pub actions: Vec<Action>,
}

impl Board {
    /// `workers_outlive` says whether a worker can still hold a task after the coordinator has restarted.
    pub fn new(epoch: u64, lease: Duration, workers_outlive: bool) -> Self {
        let lease_ms = lease.as_millis() as u64;
        Self {
            epoch,
            lease_ms,
            await_ms: if workers_outlive { lease_ms } else { 0 },
            last_number: 0,
            entries: HashMap::new(),
            by_attempt: HashMap::new(),
            by_lease: HashMap::new(),
            awaited: HashSet::new(),
            queues: BTreeMap::new(),
            workers: HashMap::new(),
            actions: Vec::new(),
        }
    }

    pub fn add(&mut self, job: Job, now: Now) {
        let key = (job.run.clone(), job.assignment.attempt.clone());
        if let Some(number) = self.by_attempt.get(&key) {
            // The run's actor has restarted, and may have lost what it was told.
            return self.tell_run(*number);
        }
        self.last_number += 1;
        let (number, queue) = (self.last_number, job.assignment.node.queue().to_owned());
        let state = if job.assignment.running { State::Awaited { until: now + self.await_ms } } else { State::Queued };
        if job.assignment.running {
            self.awaited.insert(number);
        } else {
            self.queue(&queue).push(number);
        }
        self.by_attempt.insert(key, number);
        self.entries.insert(number, Entry { job, state, stop: false });
        self.publish(&queue, now);
    }

    /// With `awaited`, the run wants to hear how the task ends. Without, it has moved on, and a worker that has
    /// just claimed the task loses it.
    pub fn stop(&mut self, run: RunId, attempt: Attempt, awaited: bool, now: Now) {
        let Some(&number) = self.by_attempt.get(&(run, attempt)) else { return };
        let Some(entry) = self.entries.get_mut(&number) else { return };
        entry.stop = true;
        match &entry.state {
            _ if !awaited => drop(self.remove(number, now)),
            State::Leased { worker, lease, .. } => {
                self.actions.push(Action::Worker(worker.clone(), ToWorker::Stop(*lease)))
            }
            State::Queued | State::Awaited { .. } | State::Reported { .. } => {}
        }
    }

    pub fn drop_run(&mut self, run: &RunId, now: Now) {
        let numbers: Vec<Number> =
            self.entries.iter().filter(|(_, entry)| entry.job.run == *run).map(|(number, _)| *number).collect();
        numbers.into_iter().for_each(|number| drop(self.remove(number, now)));
    }

    /// Whatever was leased to this worker and is not among what it holds is lost.
    pub fn connect(&mut self, id: &WorkerId, hello: Hello, now: Now) {
        let held: HashSet<Lease> = hello.held.iter().filter_map(|held| held.lease).collect();
        let worker = Worker {
            name: hello.name.into(),
            slots: hello.slots as usize,
            queues: hello.queues.clone(),
            heard_at: now,
            running: 0,
        };
        self.workers.remove(id);
        self.lose(now, |worker, lease, _| worker == id && !held.contains(lease));
        self.workers.insert(id.clone(), worker);
        hello.held.into_iter().for_each(|held| self.adopt(id, held, now));
        self.actions.extend(hello.queues.into_iter().map(Action::Declare));
        self.resize_queues(now);
    }

    /// Its leases last until they expire, as it may only have lost its connection.
    pub fn disconnect(&mut self, id: &WorkerId, now: Now) {
        self.workers.remove(id);
        self.resize_queues(now);
    }

    fn adopt(&mut self, id: &WorkerId, held: Held, now: Now) {
        let Some(lease) = held.lease else { return };
        let attempt = Attempt { path: held.path.into(), number: held.attempt };
        let number = held.run.parse().ok().and_then(|run| self.by_attempt.get(&(run, attempt)).copied());
        let may_hold = |entry: &Entry| match (&entry.state, entry.job.origin) {
            (State::Leased { worker, lease: current, .. }, _) => worker == id && *current == lease,
            (State::Reported { .. }, _) | (_, Origin::Fresh) => false,
            (_, Origin::Restored(recorded)) => {
                lease.epoch < self.epoch && recorded.is_none_or(|recorded| recorded == lease)
            }
        };
        match number.filter(|number| self.entries.get(number).is_some_and(may_hold)) {
            Some(number) => self.lease(number, id, lease, now),
            None => self.release_unless_reported(id, lease),
        }
    }

    pub fn claim(&mut self, id: &WorkerId, ticket: Ticket, now: Now) {
        let serves = |queue: &str| self.workers.get(id).is_some_and(|worker| worker.serves(queue));
        let entry = self.entries.get(&ticket.number).filter(|entry| {
            ticket.epoch == self.epoch
                && matches!(entry.state, State::Queued)
                && serves(entry.job.assignment.node.queue())
        });
        let lease = Lease { epoch: self.epoch, number: ticket.number };
        let task = entry.map(|entry| task(&entry.job, lease));
        let granted = task.is_some();
        self.actions.push(Action::Worker(id.clone(), ToWorker::Grant(Grant { task })));
        if granted {
            self.lease(ticket.number, id, lease, now);
        }
    }

    fn lease(&mut self, number: Number, id: &WorkerId, lease: Lease, now: Now) {
        let Some(entry) = self.entries.get_mut(&number) else { return };
        let before = std::mem::replace(
            &mut entry.state,
            State::Leased { worker: id.clone(), lease, until: now + self.lease_ms },
        );
        if entry.stop {
            self.actions.push(Action::Worker(id.clone(), ToWorker::Stop(lease)));
        }
        let queue = entry.job.assignment.node.queue().to_owned();
        self.by_lease.insert(lease, number);
        self.awaited.remove(&number);
        self.workers.entry(id.clone()).and_modify(|worker| worker.running += 1);
        if matches!(before, State::Queued) {
            self.queue(&queue).claimed(number, now);
            self.publish(&queue, now);
            self.tell_run(number);
        }
    }

    pub fn heartbeat(&mut self, id: &WorkerId, heartbeat: Heartbeat, now: Now) {
        self.workers.entry(id.clone()).and_modify(|worker| worker.heard_at = now);
        for lease in heartbeat.leases {
            match self
                .by_lease
                .get(&lease)
                .and_then(|number| self.entries.get_mut(number))
                .map(|entry| &mut entry.state)
            {
                Some(State::Leased { worker, until, .. }) if worker == id => *until = now + self.lease_ms,
                _ => self.release_unless_reported(id, lease),
            }
        }
        self.actions.push(Action::Worker(id.clone(), ToWorker::Renewed(heartbeat.number)));
    }

    /// A result counts once, and only under the current lease.
    pub fn report(&mut self, id: &WorkerId, lease: Lease, outcome: Outcome, log: Option<Log>) {
        let number = self.by_lease.get(&lease).copied();
        let entry = number.and_then(|number| self.entries.get_mut(&number));
        let (Some(number), Some(entry)) =
            (number, entry.filter(|entry| matches!(&entry.state, State::Leased { worker, .. } if worker == id)))
        else {
            return self.release_unless_reported(id, lease);
        };
        let finished = Finished { attempt: entry.job.assignment.attempt.clone(), outcome, log, lease: Some(lease) };
        entry.state = State::Reported { worker: id.clone(), finished };
        self.workers.entry(id.clone()).and_modify(|worker| worker.running = worker.running.saturating_sub(1));
        self.tell_run(number);
    }

    /// The result under this lease is on disk.
    pub fn recorded(&mut self, lease: Lease, now: Now) {
        if let Some(number) = self.by_lease.get(&lease).copied() {
            self.remove(number, now);
        }
    }

    fn release_unless_reported(&mut self, id: &WorkerId, lease: Lease) {
        let entry = self.by_lease.get(&lease).and_then(|number| self.entries.get(number));
        if !entry.is_some_and(|entry| matches!(&entry.state, State::Reported { worker, .. } if worker == id)) {
            self.actions.push(Action::Worker(id.clone(), ToWorker::Release(lease)));
        }
    }

    /// Workers can connect from now on, so the wait for those that held tasks before the restart begins.
    pub fn open(&mut self, now: Now) {
        for number in &self.awaited {
            self.entries.entry(*number).and_modify(|entry| entry.state = State::Awaited { until: now + self.await_ms });
        }
    }

    /// Ends the leases that have expired, and publishes again what the queue seems to have lost.
    pub fn tick(&mut self, now: Now) {
        self.lose(now, |_, _, until| until <= now);
        let is_overdue = |number: &Number| matches!(self.entries.get(number), Some(Entry { state: State::Awaited { until }, .. }) if *until <= now);
        let overdue: Vec<Number> = self.awaited.iter().copied().filter(is_overdue).collect();
        self.declare_lost(overdue, now);

        for (name, queue) in &mut self.queues {
            let has_room = |worker: &Worker| {
                worker.running < worker.slots && now < worker.heard_at + self.lease_ms && worker.serves(name)
            };
            let lost = queue.take_lost(now, self.workers.values().any(has_room));
            if !lost.is_empty() {
                self.actions.push(Action::Declare(name.clone()));
                self.actions.extend(
                    lost.into_iter().map(|number| Action::Publish(name.clone(), Ticket { epoch: self.epoch, number })),
                );
            }
        }
    }

    fn lose(&mut self, now: Now, is_lost: impl Fn(&WorkerId, &Lease, Now) -> bool) {
        let lost = |number: &Number| matches!(self.entries.get(number), Some(Entry { state: State::Leased { worker, lease, until }, .. }) if is_lost(worker, lease, *until));
        self.declare_lost(self.by_lease.values().copied().filter(lost).collect(), now);
    }

    fn declare_lost(&mut self, mut numbers: Vec<Number>, now: Now) {
        numbers.sort_unstable();
        for number in numbers {
            let Some(Job { run, assignment, .. }) = self.remove(number, now) else { continue };
            let finished = Finished { attempt: assignment.attempt, outcome: Outcome::Lost, log: None, lease: None };
            self.actions.push(Action::Run(run, Message::Finished(finished)));
        }
    }

    fn remove(&mut self, number: Number, now: Now) -> Option<Job> {
        let Entry { job, state, .. } = self.entries.remove(&number)?;
        self.by_attempt.remove(&(job.run.clone(), job.assignment.attempt.clone()));
        let holder = match state {
            State::Queued => {
                self.queues.get_mut(job.assignment.node.queue())?.remove(number);
                self.publish(job.assignment.node.queue(), now);
                None
            }
            State::Awaited { .. } => {
                self.awaited.remove(&number);
                None
            }
            State::Leased { worker, lease, .. } => {
                self.workers
                    .entry(worker.clone())
                    .and_modify(|worker| worker.running = worker.running.saturating_sub(1));
                Some((worker, lease))
            }
            State::Reported { worker, finished } => finished.lease.map(|lease| (worker, lease)),
        };
        if let Some((worker, lease)) = holder {
            self.by_lease.remove(&lease);
            self.actions.push(Action::Worker(worker, ToWorker::Release(lease)));
        }
        Some(job)
    }

    fn tell_run(&mut self, number: Number) {
        let Some(Entry { job, state, .. }) = self.entries.get(&number) else { return };
        let message = match state {
            State::Leased { worker, lease, .. } => {
                let worker = self.workers.get(worker).map_or(worker, |worker| &worker.name).clone();
                Message::Started { attempt: job.assignment.attempt.clone(), worker, lease: *lease }
            }
            State::Reported { finished, .. } => Message::Finished(finished.clone()),
            State::Queued | State::Awaited { .. } => return,
        };
        self.actions.push(Action::Run(job.run.clone(), message));
    }

    fn queue(&mut self, name: &str) -> &mut Queue {
        self.queues.entry(name.to_owned()).or_insert_with(|| Queue::new(slots_for(&self.workers, name)))
    }

    fn resize_queues(&mut self, now: Now) {
        self.queues.iter_mut().for_each(|(name, queue)| queue.slots = slots_for(&self.workers, name));
        self.queues.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| self.publish(name, now));
    }

    fn publish(&mut self, name: &str, now: Now) {
        let Some(queue) = self.queues.get_mut(name) else { return };
        while let Some(number) = queue.next_to_publish(now) {
            self.actions.push(Action::Publish(name.to_owned(), Ticket { epoch: self.epoch, number }));
        }
    }

    /// Why a queued attempt has not started.
    pub fn reason(&self, run: RunId, attempt: Attempt) -> Option<String> {
        let name = self.entries.get(self.by_attempt.get(&(run, attempt))?)?.job.assignment.node.queue();
        Some(match self.queues.get(name)?.slots {
            0 => format!("no worker serves queue {name}"),
            _ => format!("waiting for a free slot on queue {name}"),
        })
    }

    pub fn holder_of(&self, lease: Lease) -> Option<(RunId, Attempt)> {
        let entry =
            self.entries.get(self.by_lease.get(&lease)?).filter(|entry| matches!(entry.state, State::Leased { .. }))?;
        Some((entry.job.run.clone(), entry.job.assignment.attempt.clone()))
    }

    pub fn worker_count(&self) -> usize {
        self.workers.len()
    }
}

fn slots_for(workers: &HashMap<WorkerId, Worker>, queue: &str) -> usize {
    workers.values().filter(|worker| worker.serves(queue)).map(|worker| worker.slots).sum()
}

fn task(Job { run, workflow, assignment, .. }: &Job, lease: Lease) -> Task {
    let Attempt { path, number } = &assignment.attempt;
    let image = assignment.node.image().and_then(|name| workflow.images.get(name));
    Task {
        held: Some(Held { lease: Some(lease), run: run.to_string(), path: path.to_string(), attempt: *number }),
        task: Some(to_value(&assignment.task)),
        input: Some(to_value(&assignment.input)),
        image: image.cloned().unwrap_or_default(),
        source: image.map(|_| workflow.source.clone()).unwrap_or_default(),
    }
}
