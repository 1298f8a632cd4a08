//! When a run that only waits may give up its actor, and what the store is told of that.

use std::time::Duration;

use droveway_workflow::machine::Millis;

use super::state::Driver;
use super::world::World;
use crate::store::{Commit, Dormancy, Mutation};

const IDLE_MIN: Duration = Duration::from_millis(250);
/// Restoring a run costs more the longer its history is, so a long one stays for longer.
const IDLE_FOR_A_CHANGE: Duration = Duration::from_millis(2);
/// A run stays in memory if its timer is due within so many times its idle time.
const WAIT_MIN_FACTOR: u32 = 16;

impl<W: World> Driver<W> {
    /// Whether nothing will happen to it but by a message or its timer.
    pub fn only_waits(&self) -> bool {
        !self.is_busy() && !self.machine.has_ended()
    }

    /// For how long it must get no message before it becomes dormant. `None` if it is to keep its actor.
    pub fn idle_time_before_dormancy(&self) -> Option<Duration> {
        if !self.only_waits() {
            return None;
        }
        let idle = IDLE_MIN + IDLE_FOR_A_CHANGE * u32::try_from(self.sequence).ok()? + self.evaluating;
        let is_far =
            |at: Millis| Duration::from_millis(at.saturating_sub(self.world.now_ms())) > idle * WAIT_MIN_FACTOR;
        self.machine.next_wake().is_none_or(is_far).then_some(idle)
    }

    /// When restoring it must begin, for it to be ready for its timer.
    pub fn dormant_until(&self) -> Option<Millis> {
        self.machine.next_wake().map(|at| at.saturating_sub(self.evaluating.as_millis() as Millis))
    }

    /// Once this commit is durable, the store has all that the driver knows. If the run gets another turn after all,
    /// that turn takes the mark back.
    pub fn mark_dormant(&mut self) -> Commit {
        // A restart must restore any other, to follow its children or to hold its concurrency key.
        if !self.machine.stands_alone() {
            return Commit::default();
        }
        let dormancy = Dormancy {
            wake_at_ms: self.dormant_until(),
            approvals: self.awaiting_approval.len() as u64,
            owner: self.summary.owner.clone(),
        };
        let awake = self.admission(None);
        self.turn.commit.add(awake);
        Commit::of([self.admission(Some(dormancy))])
    }

    pub(super) fn admission(&self, dormancy: Option<Dormancy>) -> Mutation {
        let namespace = self.summary.namespace.clone();
        Mutation::AdmitRun { run: self.id.clone(), namespace, batch: self.batch.to_string(), dormancy }
    }
}
