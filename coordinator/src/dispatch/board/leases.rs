//! The way of a task from its claim to the disk.

use std::collections::BTreeMap;

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{Grant, Heartbeat, Held, Lease, Log, Task, TaskResult, Ticket, worker_message};
use droveway_workflow::machine::{Attempt, Outcome};

use super::{Action, Board, Entry, Job, Number, Origin, State};
use crate::access::Wanted;
use crate::convert::{to_outcome, to_value};
use crate::dispatch::Now;
use crate::dispatch::gates::{Key, Party};
use crate::dispatch::roster::{WorkerId, came_with};
use crate::runs::{Finished, Message, Started};

impl Board {
    pub fn hear(&mut self, id: &WorkerId, message: worker_message::Kind, now: Now) {
        match message {
            worker_message::Kind::Heartbeat(heartbeat) => self.heartbeat(id, heartbeat, now),
            worker_message::Kind::Claim(ticket) => self.claim(id, ticket, now),
            worker_message::Kind::Result(mut result @ TaskResult { lease: Some(lease), .. }) => {
                let log = result.log.take();
                self.report(id, lease, to_outcome(result), log)
            }
            worker_message::Kind::Result(_) | worker_message::Kind::Hello(_) => {}
        }
    }

    fn claim(&mut self, id: &WorkerId, ticket: Ticket, now: Now) {
        let Some((number, entry)) =
            self.redeem(id, ticket, now).and_then(|number| Some((number, self.entries.get(&number)?)))
        else {
            return self.say(id, ToWorker::Grant(Grant { task: None, ticket: Some(ticket) }));
        };
        // Where a second holder would break a promise, a restart must know of the first.
        let assignment = &entry.job.assignment;
        let must_be_recorded = assignment.node.placement().at_most_once || entry.gates().next().is_some();
        let lease = Lease { epoch: self.epoch, number };
        if !must_be_recorded {
            self.grant(number, id, lease, ticket);
        }
        self.lease(number, id, lease, must_be_recorded.then_some(ticket), now);
    }

    /// The start under this lease is on disk.
    pub fn confirm(&mut self, lease: Lease, now: Now) {
        let Some(&number) = self.by_lease.get(&lease) else { return };
        let Some(State::Leased { worker, owed, until, .. }) =
            self.entries.get_mut(&number).map(|entry| &mut entry.state)
        else {
            return;
        };
        if let (Some(ticket), worker) = (owed.take(), worker.clone()) {
            // A worker that was sent the ticket twice counts from its second claim.
            *until = now + self.lease_ms;
            self.grant(number, &worker, lease, ticket);
        }
    }

    fn grant(&mut self, number: Number, id: &WorkerId, lease: Lease, ticket: Ticket) {
        let Some(Entry { job: Job { run, workflow, assignment, secrets, trace, .. }, shape, .. }) =
            self.entries.get(&number)
        else {
            return;
        };
        let [image, source] = workflow.content_of(&assignment.node).unwrap_or_default().map(str::to_owned);
        let task = Task {
            held: Some(Held {
                lease: Some(lease),
                run: run.to_string(),
                path: assignment.attempt.path.to_string(),
                attempt: assignment.attempt.number,
            }),
            task: Some(to_value(&assignment.plan.task)),
            input: Some(to_value(&assignment.plan.input)),
            files: assignment.plan.files.as_ref().map(to_value),
            image,
            source,
            namespace: workflow.namespace.to_string(),
            reserves: self.workers.0.get(id).map(|worker| worker.share(shape)),
            secrets: BTreeMap::new(),
            selection: workflow.selection_for(&assignment.node),
            traceparent: trace.map(|trace| trace.within(run, &assignment.attempt).traceparent()).unwrap_or_default(),
        };
        let grant = Grant { task: Some(task), ticket: Some(ticket) };
        let wanted = Wanted::by(&assignment.node, &workflow.namespace, secrets);
        if wanted.names.is_empty() {
            return self.say(id, ToWorker::Grant(grant));
        }
        self.actions.push(Action::Entrust(id.clone(), Box::new(grant), wanted));
    }

    /// A worker that has connected says that it holds this.
    pub(super) fn adopt(&mut self, id: &WorkerId, held: Held, now: Now) {
        let Some(lease) = held.lease else { return };
        let attempt = Attempt { path: held.path.into(), number: held.attempt };
        let number = held.run.parse().ok().and_then(|run| self.by_attempt.get(&(run, attempt)).copied());
        let may_hold = |entry: &Entry| match (&entry.state, entry.job.origin) {
            (State::Leased { worker, lease: current, .. }, _) => worker == id && *current == lease,
            (State::Reported { .. }, _) | (_, Origin::Fresh) => false,
            (_, Origin::Restored(Some(recorded))) => lease.epoch < self.epoch && recorded == lease,
            // An epoch between might have given the task to another, and left no record of that either.
            (_, Origin::Restored(None)) => lease.epoch == self.previous_epoch,
        };
        match number.filter(|number| self.entries.get(number).is_some_and(may_hold)) {
            Some(number) => self.lease(number, id, lease, None, now),
            None => self.release_unless_reported(id, lease),
        }
    }

    fn lease(&mut self, number: Number, id: &WorkerId, lease: Lease, owed: Option<Ticket>, now: Now) {
        self.leave_lines(number);
        let Some(entry) = self.entries.get_mut(&number) else { return };
        let before = std::mem::replace(
            &mut entry.state,
            State::Leased { worker: id.clone(), lease, until: now + self.lease_ms, owed },
        );
        self.by_lease.insert(lease, number);
        self.awaited.remove(&number);
        self.workers.0.entry(id.clone()).and_modify(|worker| worker.take_on(&entry.shape));
        let (must_stop, Job { assignment, workflow, .. }) = (entry.stop, &entry.job);
        let rate = assignment
            .plan
            .rate
            .as_ref()
            .map(|(permit, period)| (Key::Rate(workflow.namespace.clone(), permit.key.clone()), *period));
        if matches!(before, State::Queued) {
            if let Some((key, period)) = rate {
                self.gates.leave(&key, &Party::Task(number));
                self.gates.cool(&key, now + period.as_millis() as u64);
            }
            self.tell_run(number);
        }
        if must_stop {
            self.say(id, ToWorker::Stop(lease));
        }
    }

    fn heartbeat(&mut self, id: &WorkerId, heartbeat: Heartbeat, now: Now) {
        self.workers.0.entry(id.clone()).and_modify(|worker| worker.heard_at = now);
        for lease in heartbeat.leases {
            match self
                .by_lease
                .get(&lease)
                .and_then(|number| self.entries.get_mut(number))
                .map(|entry| &mut entry.state)
            {
                Some(State::Leased { worker, until, .. }) if worker == id => *until = now + self.lease_ms,
                _ => self.release_unless_reported(id, lease),
            }
        }
        self.say(id, ToWorker::Renewed(heartbeat.number));
    }

    /// A result counts once, and only under the current lease.
    fn report(&mut self, id: &WorkerId, lease: Lease, outcome: Outcome, log: Option<Log>) {
        let number = self.by_lease.get(&lease).copied();
        let entry = number.and_then(|number| self.entries.get_mut(&number));
        let (Some(number), Some(entry)) =
            (number, entry.filter(|entry| matches!(&entry.state, State::Leased { worker, .. } if worker == id)))
        else {
            return self.release_unless_reported(id, lease);
        };
        let finished = Finished { attempt: entry.job.assignment.attempt.clone(), outcome, log, lease: Some(lease) };
        entry.state = State::Reported { worker: id.clone(), finished };
        self.workers.0.entry(id.clone()).and_modify(|worker| worker.let_go(&entry.shape));
        self.tell_run(number);
    }

    /// The result under this lease is on disk.
    pub fn recorded(&mut self, lease: Lease, now: Now) {
        if let Some(number) = self.by_lease.get(&lease).copied() {
            self.remove(number, now);
        }
    }

    /// `None` unless a worker that came with this token holds the lease.
    pub fn holder_of(&self, lease: Lease, token: &str) -> Option<&Job> {
        let is_held = |entry: &&Entry| matches!(&entry.state, State::Leased { worker, .. } if came_with(worker, token));
        let entry = self.entries.get(self.by_lease.get(&lease)?).filter(is_held)?;
        Some(&entry.job)
    }

    /// The coordinator itself has been frozen, so workers get as long as after a restart.
    pub(super) fn outlast_absence(&mut self, now: Now) {
        let end = now + self.await_ms.max(self.lease_ms);
        for number in self.by_lease.values().chain(&self.awaited) {
            if let Some(Entry { state: State::Leased { until, .. } | State::Awaited { until }, .. }) =
                self.entries.get_mut(number)
            {
                *until = end.max(*until);
            }
        }
    }

    pub(super) fn expire_leases(&mut self, now: Now) {
        self.lose(now, |_, _, until| until <= now);
        let is_overdue = |number: &Number| matches!(self.entries.get(number), Some(Entry { state: State::Awaited { until }, .. }) if *until <= now);
        self.declare_lost(self.awaited.iter().copied().filter(is_overdue).collect(), now);
    }

    pub(super) fn lose(&mut self, now: Now, is_lost: impl Fn(&WorkerId, &Lease, Now) -> bool) {
        let lost = |number: &Number| match self.entries.get(number).map(|entry| &entry.state) {
            Some(State::Leased { worker, lease, until, .. }) => is_lost(worker, lease, *until),
            _ => false,
        };
        self.declare_lost(self.by_lease.values().copied().filter(lost).collect(), now);
    }

    fn declare_lost(&mut self, mut numbers: Vec<Number>, now: Now) {
        numbers.sort_unstable();
        for number in numbers {
            let Some(Job { run, assignment, .. }) = self.remove(number, now) else { continue };
            let finished = Finished { attempt: assignment.attempt, outcome: Outcome::Lost, log: None, lease: None };
            self.actions.push(Action::Run(run, Message::Finished(finished)));
        }
    }

    /// For an entry that has left the board.
    pub(super) fn end_lease(&mut self, entry: &Entry) {
        let (worker, lease) = match &entry.state {
            State::Leased { worker, lease, owed, .. } => {
                self.workers.0.entry(worker.clone()).and_modify(|worker| worker.let_go(&entry.shape));
                owed.iter()
                    .for_each(|ticket| self.say(worker, ToWorker::Grant(Grant { task: None, ticket: Some(*ticket) })));
                (worker, *lease)
            }
            State::Reported { worker, finished: Finished { lease: Some(lease), .. } } => (worker, *lease),
            _ => return,
        };
        self.by_lease.remove(&lease);
        self.say(worker, ToWorker::Release(lease));
    }

    fn release_unless_reported(&mut self, id: &WorkerId, lease: Lease) {
        let entry = self.by_lease.get(&lease).and_then(|number| self.entries.get(number));
        if !entry.is_some_and(|entry| matches!(&entry.state, State::Reported { worker, .. } if worker == id)) {
            self.say(id, ToWorker::Release(lease));
        }
    }

    pub(super) fn tell_run(&mut self, number: Number) {
        let Some(Entry { job, state, .. }) = self.entries.get(&number) else { return };
        let message = match state {
            State::Leased { worker, lease, owed, .. } => Message::Started(Started {
                attempt: job.assignment.attempt.clone(),
                worker: self.workers.0.get(worker).map_or(worker, |worker| &worker.name).clone(),
                lease: *lease,
                must_confirm: owed.is_some(),
                rate: job.assignment.plan.rate.clone().map(|(permit, period)| (permit.key, period)),
            }),
            State::Reported { finished, .. } => Message::Finished(finished.clone()),
            State::Queued | State::Awaited { .. } => return,
        };
        self.actions.push(Action::Run(job.run.clone(), message));
    }

    fn say(&mut self, id: &WorkerId, message: ToWorker) {
        self.actions.push(Action::Worker(id.clone(), message));
    }
}
