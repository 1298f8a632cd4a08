//! The tasks of one queue that ask the same of a worker, and the tickets that announce them.
//!
//! A ticket names no task. Whoever claims one gets the task that is first in line by then, so priority, fairness and
//! cancellation hold for all that has not started.

use std::collections::{BTreeMap, HashMap};

use super::account::Account;
use super::fair::{FairLine, Group};
use super::shape::Shape;
use super::time::Now;
use crate::namespace::Namespace;

/// Enough that a worker whose slot frees finds the next ticket already there.
const TICKETS_PER_SLOT: usize = 2;
/// How long a ticket may go unclaimed beside a worker with room before the transport is taken to have lost it.
const PATIENCE_MS: u64 = 2000;

/// How long a worker needs to claim a ticket once it has room.
const CLAIMING_MS: u64 = 100;

/// How long smaller reservations may overtake a larger one.
pub const STARVED_MS: u64 = 5000;

pub type Accounts = HashMap<Namespace, Account>;

/// The tasks of one namespace in a lane. It is never empty.
pub struct Line {
    pub tasks: FairLine<u64>,
    /// A number that grows with each task served, by which the namespace's lines in one queue take turns.
    pub served_as: u64,
    /// When it was last served or empty.
    pub waiting_since: Now,
}

impl Line {
    pub fn priority(&self) -> i32 {
        self.tasks.first().map_or(i32::MIN, |(priority, _)| priority)
    }
}

#[derive(Default)]
pub struct Lane {
    pub shape: Shape,
    /// How many of its tasks the connected workers could run at once.
    pub slots: usize,
    pub lines: BTreeMap<Namespace, Line>,
    pub used_at: Now,
    /// When it was last served, or had no task that could start.
    pub waiting_since: Now,
    /// What the workers know of its weight. `None` if one of them has found that to be wrong.
    pub told_weight: Option<u32>,
    /// Its tickets have gone unclaimed beside a worker with room, and none from the transport has been claimed since.
    pub is_stalled: bool,
    /// Those on the transport, and when each was published.
    tickets: BTreeMap<u64, Now>,
    /// When the last ticket was claimed, and when that one had been published.
    last_claim: (Now, Now),
    /// When tickets last waited because no worker had room.
    crowded_at: Now,
}

impl Lane {
    pub fn new(shape: Shape, now: Now) -> Self {
        Self { shape, used_at: now, waiting_since: now, told_weight: Some(0), ..Self::default() }
    }

    pub fn push(&mut self, namespace: &Namespace, task: u64, priority: i32, group: &Group, now: Now) {
        // One that has been empty goes behind those that have waited meanwhile.
        let new = || Line { tasks: FairLine::default(), served_as: task, waiting_since: now };
        self.lines.entry(namespace.clone()).or_insert_with(new).tasks.push(task, priority, group);
        self.used_at = now;
    }

    pub fn remove(&mut self, namespace: &Namespace, task: u64) {
        let Some(line) = self.lines.get_mut(namespace) else { return };
        line.tasks.remove(&task);
        if line.tasks.len() == 0 {
            self.lines.remove(namespace);
        }
    }

    /// Takes the namespace's first task.
    pub fn serve(&mut self, namespace: &Namespace, served_as: u64, now: Now) -> Option<u64> {
        let line = self.lines.get_mut(namespace)?;
        let task = line.tasks.pop()?;
        line.served_as = served_as;
        line.waiting_since = now;
        self.waiting_since = now;
        self.remove(namespace, task);
        Some(task)
    }

    /// The lines that their quotas do not hold back, each with how many of its tasks could start.
    pub fn ready<'a>(&'a self, accounts: &'a Accounts) -> impl Iterator<Item = (&'a Namespace, &'a Line, usize)> {
        self.lines.iter().filter_map(|(namespace, line)| {
            let count = line.tasks.len().min(accounts.get(namespace)?.room_for(&self.shape));
            (count > 0).then_some((namespace, line, count))
        })
    }

    /// How many of its tasks wait for nothing but a worker.
    pub fn backlog(&self, accounts: &Accounts) -> usize {
        self.ready(accounts).map(|(.., count)| count).sum()
    }

    /// Returns whether the ticket is one of this lane's that was not claimed before.
    pub fn redeem(&mut self, ticket: u64, now: Now) -> bool {
        self.tickets.remove(&ticket).inspect(|published_at| self.last_claim = (now, *published_at)).is_some()
    }

    pub fn tickets_lacking(&self, accounts: &Accounts) -> usize {
        let most = self.slots * TICKETS_PER_SLOT;
        if self.tickets.len() >= most {
            return 0;
        }
        self.backlog(accounts).min(most).saturating_sub(self.tickets.len())
    }

    /// A worker has come for it with no ticket, so it is not for want of a transport that its tickets go unclaimed.
    pub fn note_turn(&mut self, now: Now) {
        self.last_claim.0 = now;
    }

    pub fn note_ticket(&mut self, ticket: u64, now: Now) {
        self.tickets.insert(ticket, now);
    }

    /// Forgets the tickets that later ones have overtaken, or all old ones if nothing is claimed though it could be.
    /// Returns whether there were any.
    pub fn write_off_lost(&mut self, now: Now, workers_have_room: impl FnOnce(&Shape) -> bool) -> bool {
        let (claimed_at, claimed_was_published_at) = self.last_claim;
        let before = self.tickets.len();
        if before > 0 && !workers_have_room(&self.shape) {
            self.crowded_at = now;
        }
        let is_stalled = before > 0 && now >= claimed_at + PATIENCE_MS && now >= self.crowded_at + CLAIMING_MS;
        self.tickets.retain(|_, at| now < *at + PATIENCE_MS || !(is_stalled || *at < claimed_was_published_at));
        self.is_stalled |= is_stalled && self.tickets.len() < before;
        self.tickets.len() < before
    }
}
