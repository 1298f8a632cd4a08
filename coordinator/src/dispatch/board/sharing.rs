//! How namespaces share the workers: by their weights, and within their quotas.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use droveway_proto::shares::Waiting;
use droveway_proto::v1::{Quota, Room};
use droveway_workflow::machine::{Outcome, Produced};
use droveway_workflow::{Failure, code};

use super::state::{Board, Entry, Number, State};
use crate::dispatch::account::{Account, objection};
use crate::dispatch::job::Job;
use crate::dispatch::lane::STARVED_MS;
use crate::dispatch::notice::{Finished, Notice};
use crate::dispatch::roster::WorkerId;
use crate::dispatch::shape::Shape;
use crate::dispatch::time::Now;
use crate::namespace::Namespace;

/// Of one namespace. Every claim looks at all lanes, and an expression can give each task a queue of its own.
const LANES_MAX: usize = 500;

/// What a namespace has on the board.
#[derive(Default)]
pub struct Usage {
    pub running: usize,
    pub reserved: Room,
    pub backlog: usize,
}

impl Board {
    /// Tasks that it forbids fail, unless they have begun.
    pub fn set_quota(&mut self, namespace: &Namespace, quota: Quota, now: Now) {
        let Some(account) = self.accounts.get_mut(namespace) else { return };
        account.quota = quota;
        account.saving_for = None;
        let is_queued = |entry: &Entry| entry.job.namespace() == namespace && matches!(entry.state(), State::Queued);
        for number in self.numbers_where(is_queued) {
            if let Some(objection) = self.objection_to(&self.entry(number).job)
                && let Some(job) = self.remove(number, now)
            {
                self.refuse(job, objection);
            }
        }
        self.publish_for(namespace, now);
    }

    pub(super) fn objection_to(&self, job: &Job) -> Option<String> {
        let assignment = &job.assignment;
        objection(
            &self.accounts.get(job.namespace())?.quota,
            &assignment.plan.demand,
            &assignment.node.placement().volumes,
        )
    }

    pub(super) fn objection_to_a_lane(&self, namespace: &Namespace, shape: &Shape) -> Option<String> {
        if self.lanes.len() < LANES_MAX || self.lanes.contains_key(&shape.lane_name()) {
            return None;
        }
        let its_lanes = self.lanes.values().filter(|lane| lane.lines.contains_key(namespace));
        (its_lanes.count() >= LANES_MAX).then(|| {
            format!("the namespace's tasks wait for {LANES_MAX} different queues and reservations, which is the limit")
        })
    }

    pub(super) fn refuse(&mut self, job: Job, objection: String) {
        let failure = Failure::new(code::QUOTA, objection);
        let outcome = Outcome::Failed { failure, produced: Produced::default(), retry_after: Duration::ZERO };
        let finished = Finished { attempt: job.assignment.attempt, outcome, log: None, usage: None, lease: None };
        self.notify(job.workflow.namespace.clone(), job.run, Notice::Finished(finished));
    }

    pub fn usage_of(&self, namespace: &Namespace) -> Usage {
        let Some(&Account { running, reserved, .. }) = self.accounts.get(namespace) else { return Usage::default() };
        let lines = self.lanes.values().filter_map(|lane| lane.lines.get(namespace));
        Usage { running, reserved, backlog: lines.map(|line| line.tasks.len()).sum() }
    }

    /// One of its tasks has ended.
    pub(super) fn use_freed_quota(&mut self, namespace: &Namespace, now: Now) {
        if self.accounts.get(namespace).is_some_and(Account::is_limited) {
            self.publish_for(namespace, now);
        }
    }

    fn publish_for(&mut self, namespace: &Namespace, now: Now) {
        let its_lanes = self.lanes.iter().filter(|(_, lane)| lane.lines.contains_key(namespace));
        for name in its_lanes.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.publish(&name, now);
        }
    }

    /// Takes a task of the queue that this worker has room for: the first of the namespace whose turn it is.
    pub(super) fn take_next(&mut self, queue: &str, id: &WorkerId, now: Now) -> Option<Number> {
        if self.is_stopping {
            return None;
        }
        let worker = self.workers.0.get(id).filter(|_| !self.is_fenced)?;
        let open = self.lanes.iter().filter(|(_, lane)| lane.shape.queue == queue && worker.has_room_for(&lane.shape));
        let mut firsts = BTreeMap::new();
        for (name, lane) in open {
            for (namespace, line, _) in lane.ready(&self.accounts) {
                let first = (Reverse(line.priority()), line.served_as, name);
                firsts.entry(namespace).and_modify(|best| *best = first.min(*best)).or_insert(first);
            }
        }
        let waiting = firsts.keys().map(|namespace| {
            let account = &self.accounts[*namespace];
            Waiting { key: (*namespace).clone(), weight: account.weight(), running: account.running_in(queue) }
        });
        let waiting: Vec<_> = waiting.collect();
        let namespace = self.shares.entry(queue.to_owned()).or_default().grant(&waiting, now)?;
        let name = firsts[&namespace].2.clone();
        self.last_number += 1;
        self.lanes.get_mut(&name)?.serve(&namespace, self.last_number, now)
    }

    /// Has each namespace save its quota for a lane that is starved of it.
    pub(super) fn save_quota(&mut self, now: Now) {
        let mut freed = Vec::new();
        for (namespace, account) in self.accounts.iter_mut().filter(|(_, account)| account.is_limited()) {
            let reserving = self.lanes.values().filter(|lane| lane.shape.reserves_room() && lane.slots > 0);
            let lines: Vec<_> = reserving.filter_map(|lane| Some((&lane.shape, lane.lines.get(namespace)?))).collect();
            let highest = lines.iter().map(|(_, line)| line.priority()).max();
            let starved = lines.iter().filter(|(shape, line)| {
                let lacks_room =
                    account.free_room().fits(shape.reserves) == 0 || account.saving_for.as_ref() == Some(shape);
                lacks_room && Some(line.priority()) == highest && now >= line.waiting_since + STARVED_MS
            });
            let longest = starved.min_by_key(|(_, line)| line.waiting_since).map(|(shape, _)| (*shape).clone());
            if std::mem::replace(&mut account.saving_for, longest) != account.saving_for {
                freed.push(namespace.clone());
            }
        }
        freed.iter().for_each(|namespace| self.publish_for(namespace, now));
    }

    /// Workers take from several coordinators by these weights. Returns whether any differs from what they were told.
    pub(super) fn weigh_lanes(&mut self) -> bool {
        if self.is_alone {
            return false;
        }
        let mut by_queue = BTreeMap::<String, BTreeMap<Namespace, u64>>::new();
        for lane in self.lanes.values() {
            for (namespace, ..) in lane.ready(&self.accounts) {
                let weights = by_queue.entry(lane.shape.queue.clone()).or_default();
                weights.insert(namespace.clone(), self.accounts[namespace].weight());
            }
        }
        let mut has_changed = false;
        for lane in self.lanes.values_mut() {
            let has_a_task = !self.is_stopping && lane.ready(&self.accounts).next().is_some();
            let weights = by_queue.get(&lane.shape.queue).filter(|_| has_a_task);
            let weight = weights.map_or(0, |weights| weights.values().sum::<u64>()) as u32;
            has_changed |= lane.told_weight.replace(weight) != Some(weight);
        }
        has_changed
    }
}
