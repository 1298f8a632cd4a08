//! The board itself, and how tasks and workers come and go.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Duration;

use droveway_proto::shares::Shares;
use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{self, Grant, Hello, Lease, Ticket};
use droveway_workflow::machine::Attempt;

use crate::access::TaskSecrets;
use crate::dispatch::gates::{Gates, Key, Party};
use crate::dispatch::job::Job;
use crate::dispatch::lane::{Accounts, Lane};
use crate::dispatch::notice::{Finished, Notice};
use crate::dispatch::roster::{Roster, Worker, WorkerId};
use crate::dispatch::shape::Shape;
use crate::dispatch::time::Now;
use crate::namespace::Namespace;
use crate::run_id::RunId;

/// Tasks and tickets are numbered alike.
pub(super) type Number = u64;

/// Workers try to reconnect every two seconds, however short their leases are.
const RECONNECT_MS: u64 = 4000;

pub struct Leasing {
    /// Tickets carry it.
    pub epoch: u64,
    /// No other coordinator has a namespace, so a lease that this one does not know is nobody's.
    pub is_alone: bool,
    pub lease: Duration,
    /// The longest that a worker may hold from before the start. `None` if no worker outlives the coordinator.
    pub longest_lease: Option<Duration>,
}

/// One time that a coordinator has a namespace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tenure {
    /// Its leases carry it.
    pub epoch: u64,
    pub previous_epoch: u64,
    /// How long a worker may hold a lease from before it, if that is longer than [`Leasing`] says.
    pub earlier_leases: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// Nothing is granted before all who held a task, or a place in a gate, are known again.
    Loading,
    Open,
    /// It is being handed over. Nothing more is granted, and leases are renewed until their starts are on disk.
    Closing,
}

pub enum Action {
    /// End the worker's stream.
    Dismiss {
        worker: WorkerId,
    },
    /// Make sure that the lane exists on the transport.
    Declare {
        lane: String,
    },
    Publish {
        lane: String,
        ticket: Ticket,
    },
    /// The lane's tickets go unclaimed beside a worker with room.
    Stalled {
        lane: String,
    },
    Recovered {
        lane: String,
    },
    Send {
        worker: WorkerId,
        message: ToWorker,
    },
    /// The board never sees the value of a secret.
    GrantWithSecrets {
        worker: WorkerId,
        grant: Box<Grant>,
        secrets: TaskSecrets,
    },
    Notify {
        namespace: Namespace,
        run: RunId,
        notice: Notice,
    },
}

/// A claim that came with a result and has found no task. It waits for that result's commit, or for the next tick.
pub(super) struct StandingClaim {
    pub worker: WorkerId,
    pub lane: String,
    pub ticket: Ticket,
    pub after: Lease,
}

pub(super) struct Entry {
    pub job: Job,
    pub shape: Shape,
    state: State,
    pub must_stop: bool,
    /// A worker may hold it until then by the word of an earlier owner, whose leases may be longer than this one's.
    pub earlier_leases_end: Now,
    /// The `sent_at_ms` of the hello that began the stream on which it was leased.
    pub hello_sent_at_ms: u64,
}

pub(super) enum State {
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
    /// Its result is on the way to the disk; or its loss, if it has a concurrency key.
    Reported {
        worker: WorkerId,
        finished: Finished,
    },
}

impl State {
    fn name(&self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Awaited { .. } => "awaited",
            Self::Leased { .. } => "leased",
            Self::Reported { .. } => "reported",
        }
    }

    /// All legal transitions. A task may also leave the board in any state.
    fn may_become(&self, next: &Self) -> bool {
        match (self, next) {
            (Self::Queued | Self::Awaited { .. }, Self::Leased { .. }) => true,
            // Its worker has connected again.
            (Self::Leased { lease, .. }, Self::Leased { lease: same, .. }) => lease == same,
            (Self::Leased { worker, .. }, Self::Reported { worker: same, .. }) => worker == same,
            (Self::Awaited { .. }, Self::Reported { .. }) => true,
            _ => false,
        }
    }
}

impl Entry {
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Returns the state before.
    pub fn enter(&mut self, next: State) -> State {
        assert!(self.state.may_become(&next), "a task that is {} cannot become {}", self.state.name(), next.name());
        std::mem::replace(&mut self.state, next)
    }

    /// Moves the end of a lease, or of the wait for a worker. It never comes sooner.
    pub fn extend(&mut self, end: Now) {
        if let State::Leased { until, .. } | State::Awaited { until } = &mut self.state {
            *until = end.max(*until);
        }
    }

    /// A heartbeat has come, so the lease ends then, even if it had been given longer.
    pub fn renew(&mut self, end: Now) {
        if let State::Leased { until, .. } = &mut self.state {
            *until = end;
        }
    }

    /// The claim that has yet to be answered, and its worker.
    pub fn take_owed(&mut self) -> Option<(WorkerId, Ticket)> {
        let State::Leased { worker, owed, .. } = &mut self.state else { return None };
        Some((worker.clone(), owed.take()?))
    }

    pub fn is_leased_to(&self, id: &WorkerId) -> bool {
        matches!(&self.state, State::Leased { worker, .. } if worker == id)
    }

    /// Its concurrency key and its rate limit, in the order that it passes them, each with its limit.
    pub fn gates(&self) -> impl Iterator<Item = (Key, u64)> + use<> {
        let plan = &self.job.assignment.plan;
        let namespace = || self.job.namespace().clone();
        let concurrency =
            plan.concurrency.as_ref().map(|permit| (Key::Tasks(namespace(), permit.key.clone()), permit.limit));
        let rate = plan.rate.as_ref().map(|(permit, _)| (Key::Rate(namespace(), permit.key.clone()), permit.limit));
        concurrency.into_iter().chain(rate)
    }
}

#[derive(Default)]
pub struct Load {
    /// Tasks that wait for a worker. Those behind a concurrency key or a rate limit would not use one.
    pub backlog: usize,
    pub slots: u32,
}

/// It has no I/O and no clock. Its methods are of four kinds:
///
/// 1. What runs ask: [`Board::add`], [`Board::acquire`], [`Board::stop`], [`Board::confirm`], [`Board::recorded`].
/// 2. What workers say: [`Board::connect`], [`Board::receive`], [`Board::disconnect`].
/// 3. The passing of time: [`Board::tick`].
/// 4. Questions, which take `&self`.
///
/// After a call of the first three kinds, call [`Board::next_action`] until it gives `None`, and perform each in turn.
///
/// `tenures.rs` says how a namespace comes and goes. Call [`Board::begin_serving`] before the first worker connects.
#[derive(Default)]
pub struct Board {
    pub(super) epoch: u64,
    pub(super) is_alone: bool,
    /// Another coordinator may have taken over, so nothing is granted, renewed, released or given up for lost.
    pub(super) is_fenced: bool,
    pub(super) is_stopping: bool,
    /// Their grants wait for its authority to come back.
    pub(super) confirmed_while_fenced: Vec<Lease>,
    pub(super) lease_ms: u64,
    /// How long workers have, after an outage of the coordinator, to say what they hold.
    pub(super) await_ms: u64,
    last_tick: Now,
    pub(super) tenures: HashMap<Namespace, (Tenure, Phase)>,
    pub(super) last_number: Number,
    pub(super) entries: HashMap<Number, Entry>,
    pub(super) by_attempt: HashMap<(RunId, Attempt), Number>,
    pub(super) by_lease: HashMap<Lease, Number>,
    pub(super) awaited: HashSet<Number>,
    pub(super) gates: Gates,
    pub(super) run_keys: HashMap<RunId, Key>,
    pub(super) lanes: BTreeMap<String, Lane>,
    pub(super) accounts: Accounts,
    /// By queue.
    pub(super) shares: HashMap<String, Shares<Namespace>>,
    pub(super) workers: Roster,
    /// Oldest first.
    pub(super) standing_claims: Vec<StandingClaim>,
    pub offers_taken: u64,
    pub(super) actions: VecDeque<Action>,
}

impl Board {
    pub fn new(Leasing { epoch, is_alone, lease, longest_lease }: Leasing) -> Self {
        let await_ms = longest_lease.map_or(0, |lease| RECONNECT_MS.max(lease.as_millis() as u64));
        Self { epoch, is_alone, lease_ms: lease.as_millis() as u64, await_ms, ..Self::default() }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Workers can connect from now on, so the wait for them begins.
    pub fn begin_serving(&mut self, now: Now) {
        for number in &self.awaited {
            self.entries.entry(*number).and_modify(|entry| entry.extend(now + self.await_ms));
        }
        self.last_tick = now;
    }

    pub(super) fn phase(&self, namespace: &Namespace) -> Option<Phase> {
        self.tenures.get(namespace).map(|(_, phase)| *phase)
    }

    /// For a namespace that has a task on the board.
    pub(super) fn tenure(&self, namespace: &Namespace) -> Tenure {
        self.tenures.get(namespace).map(|(tenure, _)| *tenure).unwrap_or_default()
    }

    /// How long the workers have to say what they hold in a namespace.
    pub(super) fn await_ms_in(&self, namespace: &Namespace) -> u64 {
        self.await_ms.max(self.tenure(namespace).earlier_leases.as_millis() as u64)
    }

    pub fn tick(&mut self, now: Now) {
        let since_last = now - std::mem::replace(&mut self.last_tick, now);
        self.answer_standing_claims(|_| true, now);
        if self.is_fenced {
            return;
        }
        // No worker could be heard meanwhile, so its silence says nothing of it.
        if since_last > self.lease_ms / 4 {
            self.outlast_absence(now);
        }
        self.expire_leases(now);
        for key in self.gates.cooled(now) {
            self.admit(&key, now);
        }
        self.tend_lanes(now);
        self.make_offers();
        assert_eq!(self.entries.len(), self.by_attempt.len(), "each task is on the board under its attempt");
        assert!(self.by_lease.len() + self.awaited.len() <= self.entries.len(), "a lease has outlived its task");
    }

    pub fn add(&mut self, job: Job, now: Now) {
        let key = (job.run.clone(), job.assignment.attempt.clone());
        if let Some(number) = self.by_attempt.get(&key) {
            // The run's actor has restarted, and may have lost what it was told.
            return self.notify_run(*number);
        }
        // The next owner finds it in the store.
        if matches!(self.phase(job.namespace()), None | Some(Phase::Closing)) {
            return;
        }
        let shape = Shape::of(&job.assignment);
        let objection = || self.objection_to(&job).or_else(|| self.objection_to_a_lane(job.namespace(), &shape));
        if !job.assignment.running
            && let Some(objection) = objection()
        {
            return self.refuse(job, objection);
        }
        self.last_number += 1;
        let number = self.last_number;
        let until = now + self.await_ms_in(job.namespace());
        let was_running = job.assignment.running;
        let state = if was_running { State::Awaited { until } } else { State::Queued };
        let earlier_leases_end = now + self.tenure(job.namespace()).earlier_leases.as_millis() as u64;
        let entry = Entry { shape, job, state, must_stop: false, earlier_leases_end, hello_sent_at_ms: 0 };
        if was_running {
            self.awaited.insert(number);
            self.accounts.entry(entry.job.namespace().clone()).and_modify(|account| account.add(&entry.shape));
            for (key, _) in entry.gates().filter(|(key, _)| matches!(key, Key::Tasks(..))) {
                self.gates.hold(&key, Party::Task(number));
            }
        }
        self.by_attempt.insert(key, number);
        self.entries.insert(number, entry);
        if !was_running {
            self.advance(number, now);
        }
    }

    /// With `awaited`, the run wants to hear how the task ends. Without, it has moved on, and a worker that has
    /// just claimed the task loses it.
    pub fn stop(&mut self, run: RunId, attempt: Attempt, awaited: bool, now: Now) {
        let Some(&number) = self.by_attempt.get(&(run, attempt)) else { return };
        if !awaited {
            self.remove(number, now);
            return;
        }
        let entry = self.entry_mut(number);
        entry.must_stop = true;
        if let State::Leased { worker, lease, .. } = &entry.state {
            let stop = Action::Send { worker: worker.clone(), message: ToWorker::Stop(*lease) };
            self.actions.push_back(stop);
        }
    }

    /// For a run that ends without its actor.
    pub fn drop_run(&mut self, run: &RunId, now: Now) {
        self.remove_where(|entry| entry.job.run == *run, now);
        self.release_run(run, now);
    }

    /// Whatever was leased to this worker and is not among what it holds is lost.
    pub fn connect(&mut self, id: &WorkerId, hello: Hello, now: Now) {
        let held: HashSet<Lease> = hello.held.iter().filter_map(|held| held.lease).collect();
        self.forget_worker(id);
        // A hello that was held up, as at a frozen peer, knows nothing of what a later stream has brought.
        self.lose(now, |entry, lease| {
            entry.is_leased_to(id) && !held.contains(lease) && entry.hello_sent_at_ms <= hello.sent_at_ms
        });
        self.workers.0.insert(id.clone(), Worker::new(&hello, now));
        if !self.is_fenced {
            for held in hello.held {
                self.adopt(id, held, now);
            }
        } else {
            self.reserve_again(id, &held);
        }
        if !self.awaited.is_empty() {
            self.call_on(id);
        }
        self.welcome_to_lanes(id, now);
    }

    /// Its leases last until they expire, as it may only have lost its connection.
    pub fn disconnect(&mut self, id: &WorkerId, now: Now) {
        self.forget_worker(id);
        self.resize_lanes(now);
    }

    /// Its claims end with its stream.
    fn forget_worker(&mut self, id: &WorkerId) {
        self.workers.0.remove(id);
        self.standing_claims.retain(|claim| claim.worker != *id);
    }

    /// Returns the workers with this id or name.
    pub fn drain(&mut self, which: &str, draining: bool, now: Now) -> Vec<v1::Worker> {
        let mut named = Vec::new();
        for (id, worker) in self.workers.0.iter_mut().filter(|(id, worker)| ***id == *which || *worker.name == *which) {
            worker.draining = draining || worker.is_outdated;
            named.push(worker.describe(id));
        }
        for worker in &named {
            let id = worker.id.as_str().into();
            self.send(&id, ToWorker::Drain(draining));
            self.welcome_to_lanes(&id, now);
        }
        named
    }

    pub fn workers(&self) -> Vec<v1::Worker> {
        self.workers.0.iter().map(|(id, worker)| worker.describe(id)).collect()
    }

    /// The queues that have a worker or have lately had a task.
    pub fn queues(&self) -> BTreeMap<String, Load> {
        let mut queues = BTreeMap::<String, Load>::new();
        for lane in self.lanes.values() {
            queues.entry(lane.shape.queue.clone()).or_default().backlog += lane.backlog(&self.accounts);
        }
        for worker in self.workers() {
            for queue in worker.queues {
                queues.entry(queue).or_default().slots += if worker.draining { 0 } else { worker.slots };
            }
        }
        queues
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        let is_unused = self.accounts.values().all(|account| account.running == 0);
        is_unused
            && self.entries.is_empty()
            && self.by_lease.is_empty()
            && self.run_keys.is_empty()
            && self.gates.is_empty()
    }

    /// Its own tasks on connected workers.
    pub fn running(&self) -> usize {
        self.workers.running()
    }

    pub fn slots(&self) -> usize {
        self.workers.slots()
    }

    /// For a number that was just found in one of the board's own lists.
    pub(super) fn entry(&self, number: Number) -> &Entry {
        self.entries.get(&number).unwrap_or_else(|| unreachable!("task {number} is listed, and is not on the board"))
    }

    pub(super) fn entry_mut(&mut self, number: Number) -> &mut Entry {
        self.entries
            .get_mut(&number)
            .unwrap_or_else(|| unreachable!("task {number} is listed, and is not on the board"))
    }

    pub(super) fn send(&mut self, worker: &WorkerId, message: ToWorker) {
        self.actions.push_back(Action::Send { worker: worker.clone(), message });
    }

    pub(super) fn notify(&mut self, namespace: Namespace, run: RunId, notice: Notice) {
        self.actions.push_back(Action::Notify { namespace, run, notice });
    }

    /// Oldest first.
    pub(super) fn numbers_where(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Number> {
        let wanted = self.entries.iter().filter(|(_, entry)| is_wanted(entry));
        let mut numbers: Vec<Number> = wanted.map(|(number, _)| *number).collect();
        numbers.sort_unstable();
        numbers
    }

    pub(super) fn remove_where(&mut self, is_removed: impl Fn(&Entry) -> bool, now: Now) {
        for number in self.numbers_where(is_removed) {
            self.remove(number, now);
        }
    }

    pub(super) fn remove(&mut self, number: Number, now: Now) -> Option<Job> {
        self.leave_lane(number);
        let entry = self.entries.remove(&number)?;
        self.by_attempt.remove(&(entry.job.run.clone(), entry.job.assignment.attempt.clone()));
        self.awaited.remove(&number);
        self.end_lease(&entry);
        if matches!(entry.state(), State::Awaited { .. } | State::Leased { .. }) {
            self.accounts.entry(entry.job.namespace().clone()).and_modify(|account| account.remove(&entry.shape));
            self.use_freed_quota(entry.job.namespace(), now);
        }
        for (key, _) in entry.gates() {
            self.gates.leave(&key, &Party::Task(number));
        }
        // Only now, or a task that passes the first gate could find this one in line at the second.
        for (key, _) in entry.gates() {
            self.admit(&key, now);
        }
        Some(entry.job)
    }
}
