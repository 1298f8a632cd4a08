//! One tenure of a namespace in a process: its actors, and how far it has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

use super::world::{Mailbox, PendingReply, Simulated};
use crate::dispatch::Tenure;
use crate::lock;
use crate::run_id::RunId;
use crate::runs::Driver;
use crate::schedules::Timetable;

pub struct Actor {
    pub driver: Driver<Simulated>,
    pub mailbox: Mailbox,
    /// It takes no message until the mark of its dormancy is durable.
    pub marking: Option<oneshot::Receiver<()>>,
}

/// A tick holds its timetable while it waits for a commit.
pub enum Scheduling {
    Idle(Timetable),
    Ticking(LocalBoxFuture<'static, Timetable>),
}

/// In their order.
pub enum Stage {
    Assigned,
    /// Its runs are being restored.
    Loading(Vec<PendingReply>),
    Open,
    /// The actors record what they were told before the stop.
    Draining,
    Flushing(oneshot::Receiver<()>),
    Releasing(oneshot::Receiver<()>),
    Ended,
}

pub struct Tenant {
    pub tenure: Tenure,
    pub stage: Stage,
    pub must_hand_over: bool,
    pub world: Simulated,
    pub actors: BTreeMap<RunId, Actor>,
    /// Runs whose actor has failed, for the supervisor to start again.
    pub failed: Vec<RunId>,
    /// Only while the namespace of the schedule is open.
    pub scheduling: Option<Scheduling>,
}

impl Tenant {
    pub fn new(tenure: Tenure, world: Simulated) -> Self {
        Self {
            tenure,
            stage: Stage::Assigned,
            must_hand_over: false,
            world,
            actors: BTreeMap::new(),
            failed: Vec::new(),
            scheduling: None,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended)
    }

    pub fn is_drained(&self) -> bool {
        self.actors.values().all(|actor| lock(&actor.mailbox).is_empty())
    }

    pub fn is_at_rest(&self) -> bool {
        let is_empty =
            |scheduling: &Scheduling| matches!(scheduling, Scheduling::Idle(timetable) if timetable.is_empty());
        self.is_open()
            && self.actors.is_empty()
            && self.failed.is_empty()
            && lock(&self.world.own).child_orders.is_empty()
            && self.world.registry.count() == 0
            && self.scheduling.as_ref().is_none_or(is_empty)
    }

    pub fn spawn(&mut self, driver: Driver<Simulated>) {
        let mailbox = Mailbox::default();
        self.world.registry.set_mailbox(&driver.id, &driver.batch, || Ok(Arc::clone(&mailbox))).unwrap();
        self.add_actor(driver, mailbox);
    }

    pub fn add_actor(&mut self, mut driver: Driver<Simulated>, mailbox: Mailbox) {
        finish_turn(&self.world, &mut driver);
        let earlier = self.actors.insert(driver.id.clone(), Actor { driver, mailbox, marking: None });
        assert!(earlier.is_none(), "a run has two actors");
    }
}

pub fn finish_turn(world: &Simulated, driver: &mut Driver<Simulated>) {
    while let Some(evaluation) = driver.next_evaluation() {
        let mut evaluated = evaluation.run();
        let called = evaluated.call().filter(|call| !call.has_begun).map(|call| call.workflow.clone());
        let callee = lock(&world.own).callees.iter().find(|callee| Some(&callee.digest) == called.as_ref()).cloned();
        match callee {
            Some(callee) => {
                let place = world.registry.places_for(1, None).unwrap();
                driver.evaluated_with_child(evaluated, world.make_run(&callee, ""), place)
            }
            None => driver.evaluated(evaluated, None),
        }
    }
    world.registry.set_busy(&driver.id, driver.is_busy());
    if !driver.is_busy() {
        lock(&world.own).to_admit.push(driver.batch.clone());
    }
    driver.commit_turn();
}
