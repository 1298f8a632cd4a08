//! The shared store as a server: calls take time to reach it, some land long after their caller has given up, and it
//! has outages.

use std::sync::Arc;

use futures_util::FutureExt;

use super::database_state::{Call, Request};
use super::process::Process;
use super::state::{Simulation, Weather};
use super::world::at_once;
use crate::store::fence::EVICTION;
use crate::store::memory::{Memory, Transaction};
use crate::store::{Membership, Storage};

/// How far apart the members' connections come back after the store was down.
const RECONNECT_SPREAD_MS: u64 = 600;
/// The same, after it has held commits back so briefly that some member may have kept its authority. That one has
/// watched its peers all along, and rightly evicts one that is much slower to resume.
const RESUME_SPREAD_MS: u64 = 100;
/// So that every member has committed since the last one.
const BETWEEN_OUTAGES_MS: u64 = 2000;

pub const EVICTED: &str = "a member is evicted";
pub const EVICTION_REFUSED: &str = "an eviction is refused, as the beat has gone on";
pub const REPEAT_REFUSED: &str = "a commit is refused, as it was applied before";
pub const EVICTED_REFUSED: &str = "a commit is refused, as its member has gone";
pub const LONG_OUTAGE: &str = "the store alone is away for longer than an eviction takes";

impl Simulation {
    pub(super) fn can_read(&self, process: &Process) -> bool {
        self.now >= self.seats[process.seat].reads_from
    }

    pub(super) fn can_write(&self, process: &Process) -> bool {
        self.now >= self.seats[process.seat].writes_from
    }

    /// Returns when the call lands, or fails.
    pub(super) fn call(&mut self, process: &Process, request: Request) -> u64 {
        let is_a_commit = matches!(request, Request::Commit(..));
        // A commit has no timeout, so it either fails or waits for the way to be free.
        let fails = if is_a_commit { !self.can_write(process) && self.rng.bool() } else { !self.can_read(process) };
        if fails {
            return self.now;
        }
        let times = match request {
            Request::Commit(_, Some(_)) => 200,
            Request::Commit(_, None) | Request::Evict { .. } => 2,
            Request::Assign(_) | Request::AnnounceLeaving | Request::Leave => 10,
        };
        let is_late = self.fault(times, "a call to the store lands late");
        let lands_at = if is_late { self.a_while_later() } else { self.now + self.rng.u64(..15) };
        let lands_at = if is_a_commit { lands_at.max(self.seats[process.seat].writes_from) } else { lands_at };
        self.database.calls.push(Call { lands_at, caller: Arc::clone(&process.store), request });
        lands_at
    }

    pub(super) fn step_database(&mut self) {
        if self.is_alone() {
            return;
        }
        self.disk.set_time(self.now);
        if self.now >= self.database.back_at + BETWEEN_OUTAGES_MS && self.has_an_outage() {
            self.begin_outage();
        }
        if self.now < self.database.back_at {
            return;
        }
        let mut landing: Vec<_> = self.database.calls.extract_if(.., |call| call.lands_at <= self.now).collect();
        self.rng.shuffle(&mut landing);
        landing.into_iter().for_each(|call| self.land(call));
    }

    fn has_an_outage(&mut self) -> bool {
        const NAME: &str = "the store has an outage";
        if self.weather == Weather::Outages { self.event(150, NAME) } else { self.fault(1500, NAME) }
    }

    fn begin_outage(&mut self) {
        let back_at = self.a_long_while_later();
        let is_down = self.rng.bool();
        self.tell(format_args!("it lasts {} ms; reads fail: {is_down}", back_at - self.now));
        if self.weather == Weather::Outages && back_at - self.now > 4000 {
            self.count(LONG_OUTAGE);
        }
        self.database.back_at = back_at;
        let has_fenced_all = back_at - self.now > EVICTION.as_millis() as u64;
        let spread_ms = if is_down || has_fenced_all { RECONNECT_SPREAD_MS } else { RESUME_SPREAD_MS };
        for seat in &mut self.seats {
            seat.writes_from = seat.writes_from.max(back_at + self.rng.u64(..spread_ms));
            if is_down {
                seat.reads_from = seat.reads_from.max(back_at + self.rng.u64(..spread_ms));
            }
        }
        if !is_down {
            return;
        }
        // What was on its way has either made it or not, and nobody is told.
        for mut call in std::mem::take(&mut self.database.calls) {
            if let Request::Commit(_, answer) = &mut call.request {
                *answer = None;
            }
            if self.rng.bool() {
                self.land(call);
            }
        }
    }

    fn land(&mut self, Call { caller, request, .. }: Call) {
        match request {
            Request::Commit(transaction, answer) => {
                let is_applied = self.land_commit(&caller, transaction);
                if let Some(answer) = answer {
                    // Its member may have crashed.
                    let _ = answer.send(is_applied);
                }
            }
            Request::Evict { member, beat } => {
                if at_once(caller.evict(member, beat)) {
                    self.count(EVICTED);
                    self.tell(format_args!("it is {member}"));
                    self.check_eviction(member);
                } else if at_once(caller.view(&Default::default())).members.contains_key(&member) {
                    self.count(EVICTION_REFUSED);
                }
            }
            Request::Assign(owners) => at_once(caller.assign(&owners)),
            Request::AnnounceLeaving => at_once(caller.announce_leaving()),
            Request::Leave => at_once(caller.leave()),
        }
    }

    /// Returns whether it is applied.
    fn land_commit(&mut self, caller: &Memory, (commit, mutations): Transaction) -> bool {
        let trespasses = self.trespasses(commit.epoch, &mutations);
        if caller.apply(commit, mutations).now_or_never().unwrap().is_err() {
            self.count(if caller.standing().is_a_member { REPEAT_REFUSED } else { EVICTED_REFUSED });
            return false;
        }
        assert!(trespasses.is_empty(), "{commit:?} wrote to {trespasses:?}, which its member does not own");
        true
    }
}
