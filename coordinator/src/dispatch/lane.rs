//! The tasks of one queue that ask the same of a worker, and the tickets that announce them.
//!
//! A ticket names no task. Whoever claims one gets the task that is first in line by then, so priority, fairness and
//! cancellation hold for all that has not started.

use std::collections::BTreeMap;

use droveway_proto::digest_of;
use droveway_proto::v1::Room;
use droveway_workflow::Placement;

use super::fair::FairLine;
use super::time::Now;

/// Enough that a worker whose slot frees finds the next ticket already there.
const TICKETS_PER_SLOT: usize = 2;
/// How long a ticket may go unclaimed beside a worker with room before the transport is taken to have lost it.
const PATIENCE_MS: u64 = 2000;

#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    pub queue: String,
    pub volumes: Vec<String>,
    pub reserves: Room,
}

impl Shape {
    pub fn of(placement: &Placement) -> Self {
        let reserves = Room { memory_bytes: placement.memory_bytes, cpu_millis: placement.cpu_millis };
        Self { queue: placement.queue.clone(), volumes: placement.volumes.clone(), reserves }
    }

    pub fn is_plain(&self) -> bool {
        self.volumes.is_empty() && self.reserves == Room::default()
    }

    /// The queue's own name for tasks that ask nothing. No queue has a `~` in its name.
    pub fn lane_name(&self) -> String {
        if self.is_plain() {
            return self.queue.clone();
        }
        let asked = format!("{} {} {}", self.volumes.join(" "), self.reserves.memory_bytes, self.reserves.cpu_millis);
        format!("{}~{}", self.queue, &digest_of(asked.as_bytes()).digest["sha256:".len()..][..12])
    }
}

#[derive(Default)]
pub struct Lane {
    pub shape: Shape,
    /// How many of its tasks the connected workers could run at once.
    pub slots: usize,
    pub line: FairLine<u64>,
    /// A number that grows with each task served, by which the lanes of a queue take turns.
    pub served_as: u64,
    pub used_at: Now,
    /// When it was last served or empty.
    pub waiting_since: Now,
    /// Its tickets have gone unclaimed beside a worker with room, and none from the transport has been claimed since.
    pub is_stalled: bool,
    /// Those on the transport, and when each was published.
    tickets: BTreeMap<u64, Now>,
    /// When the last ticket was claimed, and when that one had been published.
    last_claim: (Now, Now),
}

impl Lane {
    pub fn new(shape: Shape, now: Now) -> Self {
        Self { shape, used_at: now, waiting_since: now, ..Self::default() }
    }

    /// Returns whether the ticket is one of this lane's that was not claimed before.
    pub fn redeem(&mut self, ticket: u64, now: Now) -> bool {
        self.tickets.remove(&ticket).inspect(|published_at| self.last_claim = (now, *published_at)).is_some()
    }

    pub fn lacks_a_ticket(&self) -> bool {
        self.tickets.len() < self.line.len().min(self.slots * TICKETS_PER_SLOT)
    }

    pub fn note_ticket(&mut self, ticket: u64, now: Now) {
        self.tickets.insert(ticket, now);
    }

    /// Forgets the tickets that later ones have overtaken, or all old ones if nothing is claimed though it could be.
    /// Returns whether there were any.
    pub fn write_off_lost(&mut self, now: Now, workers_have_room: impl FnOnce(&Shape) -> bool) -> bool {
        let (claimed_at, claimed_was_published_at) = self.last_claim;
        let before = self.tickets.len();
        let is_stalled = before > 0 && now >= claimed_at + PATIENCE_MS && workers_have_room(&self.shape);
        self.tickets.retain(|_, at| now < *at + PATIENCE_MS || !(is_stalled || *at < claimed_was_published_at));
        self.is_stalled |= is_stalled && self.tickets.len() < before;
        self.tickets.len() < before
    }
}
