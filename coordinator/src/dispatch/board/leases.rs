//! The way of a task from its claim to the disk.

use std::collections::HashSet;

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{Grant, Heartbeat, Held, Lease, Task, TaskResult, Ticket, Turn, worker_message};
use droveway_workflow::machine::{Attempt, Outcome};

use super::state::{Action, Board, Entry, Number, Phase, StandingClaim, State};
use crate::access::TaskSecrets;
use crate::convert::to_outcome;
use crate::dispatch::gates::{Key, Party};
use crate::dispatch::job::{Holder, Job, Origin};
use crate::dispatch::notice::{Finished, Notice, Started};
use crate::dispatch::roster::{WorkerId, came_with};
use crate::dispatch::time::Now;
use crate::namespace::Namespace;

/// `None` unless the task has a concurrency key.
fn holder_under_a_key(entry: &Entry) -> Option<Holder> {
    entry.job.assignment.plan.concurrency.as_ref()?;
    match (entry.state(), &entry.job.origin) {
        (State::Leased { worker, lease, .. }, _) => Some(Holder { worker: worker.clone(), lease: *lease }),
        (State::Awaited { .. }, Origin::Restored(holder)) => holder.clone(),
        _ => None,
    }
}

impl Board {
    pub fn receive(&mut self, id: &WorkerId, message: worker_message::Kind, now: Now) {
        match message {
            worker_message::Kind::Heartbeat(heartbeat) => self.heartbeat(id, heartbeat, now),
            worker_message::Kind::Claim(ticket) => {
                let number = self.redeem(id, ticket, now);
                self.answer_claim(id, ticket, number, now);
            }
            worker_message::Kind::Turn(Turn { lane, ticket, after: Some(after) }) => {
                let claim = StandingClaim { worker: id.clone(), lane, ticket: ticket.unwrap_or_default(), after };
                self.claim_after_a_result(claim, now);
            }
            worker_message::Kind::Turn(Turn { lane, ticket, after: None }) => {
                let number = self.take_turn(id, &lane, now);
                self.answer_claim(id, ticket.unwrap_or_default(), number, now);
            }
            worker_message::Kind::Result(result @ TaskResult { lease: Some(lease), .. }) => {
                self.report(id, lease, result, now)
            }
            worker_message::Kind::Elsewhere(elsewhere) => {
                if let Some(worker) = self.workers.0.get_mut(id) {
                    worker.elsewhere = elsewhere;
                }
            }
            worker_message::Kind::Draining(draining) => {
                if let Some(worker) = self.workers.0.get_mut(id) {
                    worker.draining = draining || worker.is_outdated;
                }
                self.welcome_to_lanes(id, now);
            }
            worker_message::Kind::Result(_) | worker_message::Kind::Hello(_) => {}
        }
    }

    pub(super) fn answer_claim(&mut self, id: &WorkerId, ticket: Ticket, number: Option<Number>, now: Now) {
        let Some(number) = number else { return self.refuse_claim(id, ticket) };
        let entry = self.entry(number);
        // Where a second holder would break a promise, a restart must know of the first.
        let must_be_recorded = entry.job.assignment.node.placement().at_most_once || entry.gates().next().is_some();
        let lease = Lease { epoch: self.tenure(entry.job.namespace()).epoch, number };
        if !must_be_recorded {
            self.grant(number, id, lease, ticket);
        }
        self.lease(number, id, lease, must_be_recorded.then_some(ticket), now);
        let namespace = self.entry(number).job.namespace().clone();
        // Its lane needs another ticket, and those for which the quota was being saved may go on.
        self.use_freed_quota(&namespace, now);
        self.publish(&self.entry(number).shape.lane_name(), now);
    }

    fn refuse_claim(&mut self, id: &WorkerId, ticket: Ticket) {
        self.send(id, ToWorker::Grant(Grant { task: None, ticket: Some(ticket) }));
    }

    /// The start under this lease is on disk.
    pub fn confirm(&mut self, lease: Lease, now: Now) {
        // Word of a commit can come long after it, when another coordinator has taken over.
        if self.is_fenced {
            return self.confirmed_while_fenced.push(lease);
        }
        let Some(&number) = self.by_lease.get(&lease) else { return };
        let end = now + self.lease_ms;
        let entry = self.entry_mut(number);
        if let Some((worker, ticket)) = entry.take_owed() {
            // A worker that was sent the ticket twice counts from its second claim.
            entry.extend(end);
            self.grant(number, &worker, lease, ticket);
        }
    }

    fn grant(&mut self, number: Number, id: &WorkerId, lease: Lease, ticket: Ticket) {
        let Entry { job: Job { run, workflow, assignment, secrets, trace, .. }, shape, .. } = self.entry(number);
        let mut task = Task {
            reserves: self.workers.0.get(id).map(|worker| worker.share(shape)),
            traceparent: trace.map(|trace| trace.within(run, &assignment.attempt).traceparent()).unwrap_or_default(),
            ..workflow.task_of(run.as_str(), assignment)
        };
        task.held.get_or_insert_default().lease = Some(lease);
        let grant = Grant { task: Some(task), ticket: Some(ticket) };
        let secrets = TaskSecrets::of(&assignment.node, &workflow.namespace, secrets);
        if secrets.names.is_empty() {
            return self.send(id, ToWorker::Grant(grant));
        }
        self.actions.push_back(Action::GrantWithSecrets { worker: id.clone(), grant: Box::new(grant), secrets });
    }

    /// A worker says that it holds this, and that it has no word of it from this coordinator.
    pub(super) fn adopt(&mut self, id: &WorkerId, held: Held, now: Now) {
        let Some(lease) = held.lease else { return };
        let attempt = Attempt { path: held.path.into(), number: held.attempt };
        let number = held.run.parse().ok().and_then(|run| self.by_attempt.get(&(run, attempt)).copied());
        let may_hold = |entry: &Entry| match (entry.state(), &entry.job.origin) {
            (State::Leased { worker, lease: current, .. }, _) => worker == id && *current == lease,
            (State::Reported { .. }, _) | (_, Origin::Fresh) => false,
            // No two tasks share a lease, whatever a worker says.
            _ if self.by_lease.contains_key(&lease) => false,
            (_, Origin::Restored(Some(recorded))) => {
                lease.epoch != self.tenure(entry.job.namespace()).epoch && recorded.lease == lease
            }
            // A task with a gate is never granted before its start is recorded.
            (_, Origin::Restored(None)) if entry.gates().next().is_some() => false,
            // An epoch between might have given the task to another, and left no record of that either.
            (_, Origin::Restored(None)) => lease.epoch == self.tenure(entry.job.namespace()).previous_epoch,
        };
        let is_its_to_judge = || self.is_alone || self.phase(&Namespace::stored(&held.namespace)) == Some(Phase::Open);
        match number.filter(|number| may_hold(self.entry(*number))) {
            Some(number) => {
                self.send(id, ToWorker::Adopted(lease));
                self.lease(number, id, lease, None, now);
            }
            None if is_its_to_judge() => self.release_unless_reported(id, lease),
            None => {}
        }
    }

    fn lease(&mut self, number: Number, id: &WorkerId, lease: Lease, owed: Option<Ticket>, now: Now) {
        self.leave_lane(number);
        let until = now + self.lease_ms;
        let before = self.entry_mut(number).enter(State::Leased { worker: id.clone(), lease, until, owed });
        self.by_lease.insert(lease, number);
        self.awaited.remove(&number);
        let hello_sent_at_ms = self.workers.0.get(id).map_or(0, |worker| worker.hello_sent_at_ms);
        let entry = self.entry_mut(number);
        entry.hello_sent_at_ms = hello_sent_at_ms.max(entry.hello_sent_at_ms);
        let entry = &self.entries[&number];
        let must_stop = entry.must_stop;
        if let Some(worker) = self.workers.0.get_mut(id) {
            worker.reserve(&entry.shape);
        }
        if matches!(before, State::Queued) {
            self.accounts.entry(entry.job.namespace().clone()).and_modify(|account| account.add(&entry.shape));
            if let Some((permit, period)) = &entry.job.assignment.plan.rate {
                let key = Key::Rate(entry.job.namespace().clone(), permit.key.clone());
                self.gates.leave(&key, &Party::Task(number));
                self.gates.cool(&key, now + period.as_millis() as u64);
            }
            self.notify_run(number);
        }
        if must_stop {
            self.send(id, ToWorker::Stop(lease));
        }
    }

    /// For a worker that has connected anew while nothing can be adopted.
    pub(super) fn reserve_again(&mut self, id: &WorkerId, held: &HashSet<Lease>) {
        let numbers: Vec<_> = held.iter().filter_map(|lease| self.leased_to(id, *lease)).collect();
        if let Some(worker) = self.workers.0.get_mut(id) {
            numbers.iter().for_each(|number| worker.reserve(&self.entries[number].shape));
        }
    }

    fn leased_to(&self, id: &WorkerId, lease: Lease) -> Option<Number> {
        self.by_lease.get(&lease).copied().filter(|number| self.entry(*number).is_leased_to(id))
    }

    fn heartbeat(&mut self, id: &WorkerId, heartbeat: Heartbeat, now: Now) {
        if self.is_fenced {
            return;
        }
        if let Some(worker) = self.workers.0.get_mut(id) {
            worker.heard_at = now;
            if worker.is_outdated && heartbeat.leases.is_empty() && heartbeat.others.is_empty() {
                return self.actions.push_back(Action::Dismiss { worker: id.clone() });
            }
        }
        let end = now + self.lease_ms;
        for lease in heartbeat.leases {
            match self.leased_to(id, lease) {
                Some(number) => self.entry_mut(number).renew(end),
                None => self.answer_for_unknown(id, lease),
            }
        }
        for held in heartbeat.others {
            let Some(lease) = held.lease else { continue };
            match self.leased_to(id, lease) {
                Some(number) => {
                    self.entry_mut(number).renew(end);
                    self.send(id, ToWorker::Adopted(lease));
                }
                None => self.adopt(id, held, now),
            }
        }
        self.send(id, ToWorker::Renewed(heartbeat.number));
        if heartbeat.roll_call > 0 {
            self.lose_the_absent(id, heartbeat.roll_call, now);
        }
    }

    /// A grant can die with its coordinator after the start is recorded. Its task need not wait for a whole lease.
    fn lose_the_absent(&mut self, id: &WorkerId, roll_call: Number, now: Now) {
        let is_absent = |number: &Number| {
            let job = &self.entry(*number).job;
            let was_its_own = matches!(&job.origin, Origin::Restored(Some(holder)) if holder.worker == *id);
            *number <= roll_call && was_its_own && self.phase(job.namespace()) == Some(Phase::Open)
        };
        self.declare_lost(self.awaited.iter().copied().filter(is_absent).collect(), now);
    }

    /// A result counts once, and only under the current lease.
    fn report(&mut self, id: &WorkerId, lease: Lease, mut result: TaskResult, now: Now) {
        let Some(number) = self.leased_to(id, lease) else { return self.answer_for_unknown(id, lease) };
        let entry = self.entry_mut(number);
        let finished = Finished {
            attempt: entry.job.assignment.attempt.clone(),
            log: result.log.take(),
            usage: result.usage,
            outcome: to_outcome(result),
            lease: Some(lease),
        };
        entry.enter(State::Reported { worker: id.clone(), finished });
        self.free_the_worker(id, number);
        self.report_to_the_run(number, now);
    }

    fn free_the_worker(&mut self, id: &WorkerId, number: Number) {
        if let Some(worker) = self.workers.0.get_mut(id) {
            worker.release(&self.entries[&number].shape);
        }
    }

    fn report_to_the_run(&mut self, number: Number, now: Now) {
        let Entry { job, shape, .. } = &self.entries[&number];
        let namespace = job.namespace().clone();
        self.accounts.entry(namespace.clone()).and_modify(|account| account.remove(shape));
        self.use_freed_quota(&namespace, now);
        self.notify_run(number);
    }

    /// The result under this lease is on disk.
    pub fn recorded(&mut self, lease: Lease, now: Now) {
        if let Some(&number) = self.by_lease.get(&lease) {
            self.remove(number, now);
        }
    }

    /// `None` unless a worker that came with this token holds the lease.
    pub fn leased_job(&self, lease: Lease, token: &str) -> Option<&Job> {
        let entry = self.entry(*self.by_lease.get(&lease)?);
        matches!(entry.state(), State::Leased { worker, .. } if came_with(worker, token)).then_some(&entry.job)
    }

    /// The coordinator itself has been frozen, so workers get as long as after a restart.
    pub(super) fn outlast_absence(&mut self, now: Now) {
        let end = now + self.await_ms.max(self.lease_ms);
        for number in self.by_lease.values().chain(&self.awaited) {
            self.entries.entry(*number).and_modify(|entry| entry.extend(end));
        }
    }

    pub(super) fn expire_leases(&mut self, now: Now) {
        let has_expired = |number: &Number| self.has_expired(self.entry(*number), now);
        self.declare_lost(self.by_lease.values().copied().filter(has_expired).collect(), now);
        let is_overdue = |number: &Number| {
            let entry = self.entry(*number);
            let is_open = self.phase(entry.job.namespace()) == Some(Phase::Open);
            is_open && matches!(entry.state(), State::Awaited { until } if *until <= now)
        };
        self.declare_lost(self.awaited.iter().copied().filter(is_overdue).collect(), now);
    }

    fn has_expired(&self, entry: &Entry, now: Now) -> bool {
        let State::Leased { lease, until, .. } = entry.state() else { return false };
        // Its worker may never have heard of the adoption, and then keeps to the deadline that it had.
        let is_adopted = || lease.epoch != self.tenure(entry.job.namespace()).epoch;
        *until <= now && !(now < entry.earlier_leases_end && is_adopted())
    }

    pub(super) fn lose(&mut self, now: Now, is_lost: impl Fn(&Entry, &Lease) -> bool) {
        let lost = |number: &Number| match self.entry(*number).state() {
            State::Leased { lease, .. } => is_lost(self.entry(*number), lease),
            _ => false,
        };
        self.declare_lost(self.by_lease.values().copied().filter(lost).collect(), now);
    }

    fn declare_lost(&mut self, mut numbers: Vec<Number>, now: Now) {
        numbers.sort_unstable();
        for number in numbers {
            if let Some(holder) = self.entries.get(&number).and_then(holder_under_a_key) {
                self.keep_until_the_loss_is_recorded(number, holder, now);
                continue;
            }
            let Some(Job { run, workflow, assignment, .. }) = self.remove(number, now) else { continue };
            let finished =
                Finished { attempt: assignment.attempt, outcome: Outcome::Lost, log: None, usage: None, lease: None };
            self.notify(workflow.namespace.clone(), run, Notice::Finished(finished));
        }
    }

    /// If its place went to another task before that, the next owner could find both running, and adopt both.
    fn keep_until_the_loss_is_recorded(&mut self, number: Number, Holder { worker: id, lease }: Holder, now: Now) {
        let entry = self.entry_mut(number);
        let attempt = entry.job.assignment.attempt.clone();
        let finished = Finished { attempt, outcome: Outcome::Lost, log: None, usage: None, lease: Some(lease) };
        if let State::Leased { owed, .. } = entry.enter(State::Reported { worker: id.clone(), finished }) {
            self.free_the_worker(&id, number);
            owed.into_iter().for_each(|ticket| self.refuse_claim(&id, ticket));
        }
        self.awaited.remove(&number);
        self.by_lease.insert(lease, number);
        self.release(&id, lease);
        self.report_to_the_run(number, now);
    }

    /// For an entry that has left the board.
    pub(super) fn end_lease(&mut self, entry: &Entry) {
        let (id, lease) = match entry.state() {
            State::Leased { worker: id, lease, owed, .. } => {
                if let Some(worker) = self.workers.0.get_mut(id) {
                    worker.release(&entry.shape);
                }
                if let Some(ticket) = owed {
                    self.refuse_claim(id, *ticket);
                }
                (id, *lease)
            }
            State::Reported { worker: id, finished: Finished { lease: Some(lease), .. } } => (id, *lease),
            _ => return,
        };
        self.by_lease.remove(&lease);
        let has_moved = self.phase(entry.job.namespace()).is_none();
        if has_moved {
            self.send(id, ToWorker::NotMine(lease));
        } else {
            self.release(id, lease);
        }
    }

    /// Without authority, the next owner may want the task. If there is none, a later heartbeat gets the release.
    fn release(&mut self, id: &WorkerId, lease: Lease) {
        if !self.is_fenced {
            self.send(id, ToWorker::Release(lease));
        }
    }

    /// For a lease that the worker does not hold here. A release kills the task, so it takes a lease that is surely over.
    fn answer_for_unknown(&mut self, id: &WorkerId, lease: Lease) {
        let was_granted_here = || self.tenures.values().any(|(tenure, _)| tenure.epoch == lease.epoch);
        if self.is_alone || self.by_lease.contains_key(&lease) || was_granted_here() {
            self.release_unless_reported(id, lease);
        } else {
            self.send(id, ToWorker::NotMine(lease));
        }
    }

    fn release_unless_reported(&mut self, id: &WorkerId, lease: Lease) {
        let state = self.by_lease.get(&lease).map(|number| self.entry(*number).state());
        let has_a_result = |finished: &Finished| !matches!(finished.outcome, Outcome::Lost);
        if !matches!(state, Some(State::Reported { worker, finished }) if worker == id && has_a_result(finished)) {
            self.release(id, lease);
        }
    }

    pub(super) fn notify_run(&mut self, number: Number) {
        let entry = self.entry(number);
        let job = &entry.job;
        let notice = match entry.state() {
            State::Leased { worker, lease, owed, .. } => Notice::Started(Started {
                attempt: job.assignment.attempt.clone(),
                worker_name: self.workers.0.get(worker).map_or(worker, |worker| &worker.name).clone(),
                holder: Holder { worker: worker.clone(), lease: *lease },
                must_confirm: owed.is_some(),
                rate: job.assignment.plan.rate.clone(),
            }),
            State::Reported { finished, .. } => Notice::Finished(finished.clone()),
            State::Queued | State::Awaited { .. } => return,
        };
        self.notify(job.namespace().clone(), job.run.clone(), notice);
    }
}
