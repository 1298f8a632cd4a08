//! Every task that is queued or leased, and every worker. It has no I/O and no clock: what must happen is an [`Action`].
//!
//! A task passes its concurrency key, then its rate limit, then waits in its lane (`queueing`); then a worker holds it
//! until its result is on disk (`leases`).

mod leases;
mod offers;
mod queueing;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{self, Grant, Hello, Lease, Ticket};
use droveway_workflow::machine::{Assignment, Attempt};

use super::Now;
use super::fair::Group;
use super::gates::{Gates, Key, Party};
use super::lane::{Lane, Shape};
use super::roster::{Roster, Worker, WorkerId};
use crate::access::{Sealed, Wanted};
use crate::run_id::RunId;
use crate::runs::cache::digest_of_parts;
use crate::runs::{Finished, Message};
use crate::traces::Context;
use crate::workflows::Compiled;
use droveway_workflow::Data;

type Number = u64;

/// Workers try to reconnect every two seconds, however short their leases are.
const RECONNECT_MS: u64 = 4000;

pub struct Leasing {
    pub epoch: u64,
    pub previous_epoch: u64,
    pub lease: Duration,
    /// The longest that a worker may hold from before the start. `None` if no worker outlives the coordinator.
    pub longest_lease: Option<Duration>,
}

pub enum Action {
    /// Make sure that the lane exists on the transport.
    Declare(String),
    Publish(String, Ticket),
    /// The lane's tickets go unclaimed beside a worker with room, or have ceased to.
    Stalled(String, bool),
    Worker(WorkerId, ToWorker),
    /// A grant that is to carry these secrets.
    Entrust(WorkerId, Box<Grant>, Wanted),
    Run(RunId, Message),
}

pub struct Job {
    pub run: RunId,
    pub group: Group,
    pub workflow: Arc<Compiled>,
    pub assignment: Assignment,
    pub origin: Origin,
    pub secrets: Arc<Sealed>,
    pub trace: Option<Context>,
}

impl Job {
    /// Names its checkpoints. Attempts share them, unless a corrected workflow has changed the task.
    pub fn task_digest(&self) -> String {
        let Assignment { plan, node, .. } = &self.assignment;
        let values = [&plan.task, &plan.input].into_iter().chain(&plan.files).map(Data::identity);
        let content = self.workflow.content_of(node).into_iter().flatten();
        let task = digest_of_parts([&*self.workflow.namespace].into_iter().chain(values).chain(content));
        droveway_proto::digest_of(format!("{task} {}", self.assignment.attempt.path).as_bytes()).digest
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Fresh,
    /// From before a restart, so a worker may hold it: under this lease, if its start was recorded.
    Restored(Option<Lease>),
}

struct Entry {
    job: Job,
    shape: Shape,
    state: State,
    stop: bool,
}

enum State {
    Queued,
    /// It was running before the restart. Its worker has until then to say that it still is.
    Awaited {
        until: Now,
    },
    /// While a claim is `owed` its answer, the start is on its way to the disk.
    Leased {
        worker: WorkerId,
        lease: Lease,
        until: Now,
        owed: Option<Ticket>,
    },
    /// Its result is on the way to the disk.
    Reported {
        worker: WorkerId,
        finished: Finished,
    },
}

impl Entry {
    /// Its concurrency key and its rate limit, in the order that it passes them, each with its limit.
    fn gates(&self) -> impl Iterator<Item = (Key, u64)> + use<> {
        let (plan, namespace) = (&self.job.assignment.plan, &self.job.workflow.namespace);
        let concurrency =
            plan.concurrency.as_ref().map(|permit| (Key::Tasks(namespace.clone(), permit.key.clone()), permit.limit));
        concurrency.into_iter().chain(
            plan.rate.as_ref().map(|(permit, _)| (Key::Rate(namespace.clone(), permit.key.clone()), permit.limit)),
        )
    }
}

#[derive(Default)]
pub struct Load {
    /// Tasks that wait for a worker. Those behind a concurrency key or a rate limit would not use one.
    pub backlog: usize,
    pub slots: u32,
}

#[derive(Default)]
pub struct Board {
    epoch: u64,
    previous_epoch: u64,
    lease_ms: u64,
    /// How long workers have, after an outage of the coordinator, to say what they hold.
    await_ms: u64,
    last_tick: Now,
    /// No gate admits anyone before all who held a place in it are known again.
    is_open: bool,
    /// Tasks and tickets are numbered alike.
    last_number: Number,
    entries: HashMap<Number, Entry>,
    by_attempt: HashMap<(RunId, Attempt), Number>,
    by_lease: HashMap<Lease, Number>,
    awaited: HashSet<Number>,
    gates: Gates,
    run_keys: HashMap<RunId, Key>,
    lanes: BTreeMap<String, Lane>,
    workers: Roster,
    pub offers_taken: u64,
    pub actions: Vec<Action>,
}

impl Board {
    pub fn new(Leasing { epoch, previous_epoch, lease, longest_lease }: Leasing) -> Self {
        let await_ms = longest_lease.map_or(0, |lease| RECONNECT_MS.max(lease.as_millis() as u64));
        Self { epoch, previous_epoch, lease_ms: lease.as_millis() as u64, await_ms, ..Self::default() }
    }

    /// All active runs are restored, and workers can connect from now on.
    pub fn open(&mut self, now: Now) {
        for number in &self.awaited {
            self.entries.entry(*number).and_modify(|entry| entry.state = State::Awaited { until: now + self.await_ms });
        }
        self.is_open = true;
        self.last_tick = now;
        self.gates.keys().iter().for_each(|key| self.admit(key, now));
    }

    pub fn tick(&mut self, now: Now) {
        // No worker could be heard meanwhile, so its silence says nothing of it.
        if now - std::mem::replace(&mut self.last_tick, now) > self.lease_ms / 4 {
            self.outlast_absence(now);
        }
        self.expire_leases(now);
        self.gates.cooled(now).iter().for_each(|key| self.admit(key, now));
        self.tend_lanes(now);
        self.make_offers();
    }

    pub fn add(&mut self, job: Job, now: Now) {
        let key = (job.run.clone(), job.assignment.attempt.clone());
        if let Some(number) = self.by_attempt.get(&key) {
            // The run's actor has restarted, and may have lost what it was told.
            return self.tell_run(*number);
        }
        self.last_number += 1;
        let (number, running) = (self.last_number, job.assignment.running);
        let state = if running { State::Awaited { until: now + self.await_ms } } else { State::Queued };
        let entry = Entry { shape: Shape::of(job.assignment.node.placement()), job, state, stop: false };
        if running {
            self.awaited.insert(number);
            entry
                .gates()
                .filter(|(key, _)| matches!(key, Key::Tasks(..)))
                .for_each(|(key, _)| self.gates.hold(&key, Party::Task(number)));
        }
        self.by_attempt.insert(key, number);
        self.entries.insert(number, entry);
        if !running {
            self.advance(number, now);
        }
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

    /// For a run that ends without its actor.
    pub fn drop_run(&mut self, run: &RunId, now: Now) {
        let numbers: Vec<Number> =
            self.entries.iter().filter(|(_, entry)| entry.job.run == *run).map(|(number, _)| *number).collect();
        numbers.into_iter().for_each(|number| drop(self.remove(number, now)));
        self.release_run(run, now);
    }

    /// Whatever was leased to this worker and is not among what it holds is lost.
    pub fn connect(&mut self, id: &WorkerId, hello: Hello, now: Now) {
        let held: HashSet<Lease> = hello.held.iter().filter_map(|held| held.lease).collect();
        self.workers.0.remove(id);
        self.lose(now, |worker, lease, _| worker == id && !held.contains(lease));
        self.workers.0.insert(id.clone(), Worker::new(&hello, now));
        hello.held.into_iter().for_each(|held| self.adopt(id, held, now));
        self.welcome_to_lanes(id, now);
    }

    /// Its leases last until they expire, as it may only have lost its connection.
    pub fn disconnect(&mut self, id: &WorkerId, now: Now) {
        self.workers.0.remove(id);
        self.resize_lanes(now);
    }

    /// Returns the workers with this id or name.
    pub fn drain(&mut self, which: &str, draining: bool, now: Now) -> Vec<v1::Worker> {
        let mut named = Vec::new();
        for (id, worker) in self.workers.0.iter_mut().filter(|(id, worker)| ***id == *which || *worker.name == *which) {
            worker.draining = draining || worker.is_outdated;
            named.push(worker.describe(id));
        }
        named.iter().for_each(|worker| self.welcome_to_lanes(&worker.id.as_str().into(), now));
        named
    }

    pub fn workers(&self) -> Vec<v1::Worker> {
        self.workers.0.iter().map(|(id, worker)| worker.describe(id)).collect()
    }

    /// The queues that have a worker or have lately had a task.
    pub fn queues(&self) -> BTreeMap<String, Load> {
        let mut queues = BTreeMap::<String, Load>::new();
        for lane in self.lanes.values() {
            queues.entry(lane.shape.queue.clone()).or_default().backlog += lane.line.len();
        }
        for v1::Worker { queues: served, slots, draining, .. } in self.workers() {
            served
                .into_iter()
                .for_each(|queue| queues.entry(queue).or_default().slots += if draining { 0 } else { slots });
        }
        queues
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.by_lease.is_empty() && self.run_keys.is_empty() && self.gates.keys().is_empty()
    }

    pub fn slots(&self) -> usize {
        self.workers.slots()
    }

    fn remove(&mut self, number: Number, now: Now) -> Option<Job> {
        self.leave_lines(number);
        let entry = self.entries.remove(&number)?;
        self.by_attempt.remove(&(entry.job.run.clone(), entry.job.assignment.attempt.clone()));
        self.awaited.remove(&number);
        self.end_lease(&entry);
        for (key, _) in entry.gates() {
            self.gates.leave(&key, &Party::Task(number));
            self.admit(&key, now);
        }
        Some(entry.job)
    }
}
