//! The tasks of one queue that nobody has claimed. Only a window of them is on the transport at a time.

use std::collections::{BTreeSet, HashMap};

use super::board::Now;

/// Enough that a worker whose slot frees finds the next ticket already there.
const WINDOW_PER_SLOT: usize = 2;
/// How long a ticket may go unclaimed beside a worker with room before the transport is taken to have lost it.
const PATIENCE_MS: u64 = 2000;

#[derive(Default)]
pub struct Queue {
    /// Of the connected workers that serve it.
    pub slots: usize,
    backlog: BTreeSet<u64>,
    published: HashMap<u64, Now>,
    /// When the last ticket was claimed, and when that one had been published.
    last_claim: (Now, Now),
}

impl Queue {
    pub fn new(slots: usize) -> Self {
        Self { slots, ..Self::default() }
    }

    pub fn push(&mut self, number: u64) {
        self.backlog.insert(number);
    }

    pub fn remove(&mut self, number: u64) {
        self.backlog.remove(&number);
        self.published.remove(&number);
    }

    pub fn claimed(&mut self, number: u64, now: Now) {
        if let Some(published_at) = self.published.get(&number) {
            self.last_claim = (now, *published_at);
        }
        self.remove(number);
    }

    pub fn next_to_publish(&mut self, now: Now) -> Option<u64> {
        if self.published.len() >= self.slots * WINDOW_PER_SLOT {
            return None;
        }
        let number = self.backlog.pop_first()?;
        self.published.insert(number, now);
        Some(number)
    }

    /// Tickets to publish again: those that later ones have overtaken, or all if nothing is claimed though it could be.
    pub fn take_lost(&mut self, now: Now, workers_have_room: bool) -> Vec<u64> {
        let (claimed_at, claimed_was_published_at) = self.last_claim;
        let stalled = workers_have_room && now >= claimed_at + PATIENCE_MS;
        let mut lost = Vec::new();
        for (number, at) in &mut self.published {
            if now >= *at + PATIENCE_MS && (stalled || *at < claimed_was_published_at) {
                *at = now;
                lost.push(*number);
            }
        }
        lost.sort_unstable();
        lost
    }
}
