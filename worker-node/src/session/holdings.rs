//! The tasks that the worker holds, each until a coordinator releases its lease.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use droveway_proto::v1::task_result::{Abandoned, Outcome};
use droveway_proto::v1::{Held, Lease, Limits, Room, Task, TaskResult};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinError, JoinSet};

use crate::Shared;
use crate::attempt::Attempt;
use crate::lease::{LeaseState, Stop};

const REST_MIN: Duration = Duration::from_secs(1);
const REST_MAX: Duration = Duration::from_secs(15);

pub struct Holding {
    pub held: Held,
    /// The epoch of the coordinator that has granted or adopted it, for as long as that stream lasts.
    pub coordinator: Option<u64>,
    pub lease_state: watch::Sender<LeaseState>,
    /// `None` while it waits for room.
    task: Option<AbortHandle>,
    pub reserves: Room,
    began: Instant,
    pub result: Option<TaskResult>,
}

impl Holding {
    pub fn stop(&self, why: Stop) {
        self.lease_state
            .send_if_modified(|lease_state| lease_state.stop.is_none() && lease_state.stop.replace(why).is_none());
    }
}

pub struct Holdings<'a> {
    shared: &'a Arc<Shared>,
    slots: usize,
    capacity: Room,
    pub by_lease: HashMap<Lease, Holding>,
    pub running: JoinSet<TaskResult>,
    /// Two coordinators can give away the same room at the same moment. The later task then waits here.
    waiting: VecDeque<(Lease, Attempt)>,
    /// How long the worker rests after giving up a task. One that cannot work would otherwise fail tasks faster than
    /// sound workers can finish them.
    rest: Duration,
    pub rests_until: Instant,
}

impl<'a> Holdings<'a> {
    pub fn new(shared: &'a Arc<Shared>, slots: usize, capacity: Room) -> Self {
        Self {
            shared,
            slots,
            capacity,
            by_lease: HashMap::new(),
            running: JoinSet::new(),
            waiting: VecDeque::new(),
            rest: Duration::ZERO,
            rests_until: Instant::now(),
        }
    }

    /// Those that have no result yet.
    pub fn unfinished(&self) -> impl Iterator<Item = &Holding> {
        self.by_lease.values().filter(|holding| holding.result.is_none())
    }

    /// With those of released tasks that are still being torn down.
    pub fn used_slots(&self) -> usize {
        self.running.len() + self.waiting.len()
    }

    pub fn add(&mut self, coordinator: u64, task: Task, limits: Limits, lease_state: LeaseState) {
        let held = task.held.clone().unwrap_or_default();
        let lease = held.lease.unwrap_or_default();
        let reserves = task.reserves.unwrap_or_default();
        let (lease_state, told) = watch::channel(lease_state);
        let coordinator = Some(coordinator);
        let holding =
            Holding { held, coordinator, lease_state, task: None, reserves, began: Instant::now(), result: None };
        self.by_lease.insert(lease, holding);
        self.waiting.push_back((lease, Attempt::new(Arc::clone(self.shared), limits, task, told)));
    }

    pub fn start_those_that_fit(&mut self) {
        for (lease, attempt) in std::mem::take(&mut self.waiting) {
            let Some(holding) = self.by_lease.get(&lease) else { continue };
            // One that is told to stop ends at once, and needs no room for that.
            if !self.has_room_for(holding.reserves) && holding.lease_state.borrow().stop.is_none() {
                self.waiting.push_back((lease, attempt));
                continue;
            }
            let task = self.running.spawn(attempt.run());
            self.by_lease.entry(lease).and_modify(|holding| holding.task = Some(task));
        }
    }

    fn has_room_for(&self, reserves: Room) -> bool {
        let started = || self.unfinished().filter(|holding| holding.task.is_some());
        let room = || started().map(|holding| holding.reserves).fold(self.capacity, Room::less);
        self.running.len() < self.slots && (reserves == Room::default() || room().fits(reserves) > 0)
    }

    /// Kills the task if it runs.
    pub fn release(&mut self, lease: Lease) {
        if let Some(task) = self.by_lease.remove(&lease).and_then(|holding| holding.task) {
            task.abort();
        }
    }

    /// Their leases go on until another stream adopts them.
    pub fn disown(&mut self, coordinator: u64) {
        for holding in self.by_lease.values_mut() {
            holding.coordinator.take_if(|own| *own == coordinator);
        }
    }

    /// Keeps the result of an attempt that has ended. Returns `None` if its lease is not held any more.
    pub fn finish(&mut self, ended: Result<TaskResult, JoinError>) -> Option<&Holding> {
        // One that was aborted is held no more. One that panicked must not be renewed for ever.
        let result = ended.unwrap_or_else(|error| {
            let is_its_own = |holding: &&Holding| holding.task.as_ref().is_some_and(|task| task.id() == error.id());
            let lease = self.by_lease.values().find(is_its_own).and_then(|holding| holding.held.lease);
            TaskResult { lease, outcome: Some(Outcome::Abandoned(Abandoned::default())), ..TaskResult::default() }
        });
        let holding = self.by_lease.get_mut(&result.lease?)?;
        self.shared.metrics.attempt_ended(result.outcome.as_ref(), holding.began.elapsed());
        let is_abandoned = matches!(result.outcome, Some(Outcome::Abandoned(_)));
        self.rest = if is_abandoned { (self.rest * 2).clamp(REST_MIN, REST_MAX) } else { Duration::ZERO };
        self.rests_until = self.rests_until.max(Instant::now() + self.rest);
        holding.result = Some(result);
        Some(holding)
    }
}
