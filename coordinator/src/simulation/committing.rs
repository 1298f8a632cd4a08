//! The writer of a member: the beats of `store/handle.rs`, and the tries of `store/postgres/committing.rs`.

use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

use super::database_state::Request;
use super::process::{Process, Unconfirmed};
use super::state::Simulation;
use super::world::at_once;
use crate::lock;
use crate::store::fence::{BEAT, Verdict, verdict};
use crate::store::memory::Transaction;

pub const FOUND_APPLIED: &str = "a commit of unknown outcome was applied";
pub const SENT_AGAIN: &str = "a commit of unknown outcome is sent again";
pub const FROZEN_AFTER_COMMIT: &str = "a member is frozen between a commit and its callbacks";
pub const JOINS_ANEW: &str = "a member learns that it was evicted";

impl Simulation {
    /// Returns whether the process survives.
    pub(super) fn write_to_database(&mut self, process: &mut Process) -> bool {
        if self.fault(2500, "a member crashes") || !self.await_outcome(process) {
            return false;
        }
        if process.committer.unconfirmed.is_some() {
            return true;
        }
        while !process.committer.callbacks.is_empty() {
            if self.fault(800, FROZEN_AFTER_COMMIT) {
                self.freeze(process.seat);
                return true;
            }
            if self.fault(1500, "a member crashes after a commit") {
                return false;
            }
            process.committer.callbacks.pop_front().unwrap()();
        }
        self.begin_commit(process);
        if process.committer.unconfirmed.is_some() && self.fault(600, "a member is frozen with a commit in flight") {
            self.freeze(process.seat);
        }
        true
    }

    fn begin_commit(&mut self, process: &mut Process) {
        let mut group = self.gather(process);
        group.is_a_beat = lock(&process.shared).confirmed_at.unwrap() + BEAT.as_millis() as u64 <= self.now;
        if group.commits == 0 && !group.is_a_beat {
            return;
        }
        process.committer.callbacks = at_once(process.writer.write(group)).into();
        if let Some(transaction) = process.committer.outbox.take_held_back() {
            let answer = self.try_to_commit(process, &transaction);
            process.committer.unconfirmed = Some(Unconfirmed { transaction, first_sent_at: self.now, answer });
        }
    }

    fn try_to_commit(&mut self, process: &Process, transaction: &Transaction) -> Option<oneshot::Receiver<bool>> {
        if self.fault(100, "a connection breaks before a commit") {
            return None;
        }
        let breaks = self.fault(50, "a connection breaks during a commit");
        let (sender, answer) = (!breaks).then(oneshot::channel).unzip();
        self.call(process, Request::Commit(transaction.clone(), sender));
        answer
    }

    /// Returns false if the member must drop all its state.
    fn await_outcome(&mut self, process: &mut Process) -> bool {
        let can_write = self.can_write(process);
        let Some(mut unconfirmed) = process.committer.unconfirmed.take_if(|_| can_write) else { return true };
        let (commit, mutations) = &unconfirmed.transaction;
        match unconfirmed.answer.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Ok(true)) => {}
            Some(Err(TryRecvError::Empty)) => return keep_waiting(process, unconfirmed),
            Some(Ok(false) | Err(TryRecvError::Closed)) => {
                return keep_waiting(process, Unconfirmed { answer: None, ..unconfirmed });
            }
            None => match verdict(process.store.standing(), commit.number, process.committer.last_with_data) {
                Verdict::Applied => self.count(FOUND_APPLIED),
                Verdict::SendAgain => {
                    self.count(SENT_AGAIN);
                    let answer = self.try_to_commit(process, &unconfirmed.transaction);
                    return keep_waiting(process, Unconfirmed { answer, ..unconfirmed });
                }
                Verdict::Evicted => {
                    self.count(JOINS_ANEW);
                    return false;
                }
                Verdict::GoneBack => panic!("a store that has lost nothing is taken to have gone back"),
            },
        }
        process.committer.last_number = commit.number;
        if !mutations.is_empty() {
            process.committer.last_with_data = commit.number;
        }
        lock(&process.shared).confirmed_at = Some(unconfirmed.first_sent_at);
        true
    }
}

fn keep_waiting(process: &mut Process, unconfirmed: Unconfirmed) -> bool {
    process.committer.unconfirmed = Some(unconfirmed);
    true
}
