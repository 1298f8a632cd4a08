//! The promises among several coordinators. Each is judged at the moment of the act, by what the store says then.

use std::collections::HashSet;

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{Held, Lease, Status};
use droveway_workflow::machine::{Attempt, Outcome};

use super::process::Process;
use super::state::{Simulation, Weather};
use super::tenant::Tenant;
use super::worker_state::{Session, Worker};
use crate::dispatch::Notice;
use crate::lock;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::Mutation;

impl Simulation {
    pub(super) fn owns(&self, process: &Process, namespace: &str) -> bool {
        self.is_alone() || self.disk.owner_of(namespace) == Some(process.epoch)
    }

    pub(super) fn check_message(&self, process: &Process, worker: usize, message: &ToWorker) {
        let check_owner = |act: &str, held: &Held| {
            let member = process.epoch;
            assert!(self.owns(process, &held.namespace), "{act} from {member}, which is not the owner: {held:?}");
        };
        match message {
            ToWorker::Grant(grant) if let Some(task) = &grant.task => {
                self.check_grant(task);
                check_owner("a grant", task.held.as_ref().unwrap());
            }
            ToWorker::Adopted(lease) => check_owner("an adoption", &self.witness.granted[lease]),
            ToWorker::Renewed(_) => {
                process.renewing.iter().for_each(|lease| check_owner("a renewal", &self.witness.granted[lease]))
            }
            ToWorker::Release(lease) => self.check_release(process, worker, *lease),
            _ => {}
        }
    }

    /// Only the owner may end an attempt that the store has as going on, and only once it knows of it.
    fn check_release(&self, process: &Process, worker: usize, lease: Lease) {
        if !self.workers[worker].held.iter().any(|holding| holding.lease == lease) {
            return;
        }
        let held = &self.witness.granted[&lease];
        let is_open = process.tenants.get(&Namespace::stored(&held.namespace)).is_some_and(Tenant::is_open);
        let knows_of_it = is_open || self.witness.answered_for.contains(&(lease, process.epoch));
        if self.owns(process, &held.namespace) && knows_of_it {
            return;
        }
        let member = process.epoch;
        assert!(!self.could_be_adopted(held), "{member} released a task that its owner would adopt: {held:?}");
    }

    fn could_be_adopted(&self, held: &Held) -> bool {
        let changes = self.changes(&held.run.parse().unwrap());
        let has_run_ended = changes.last().is_some_and(|last| last.path.is_empty() && last.status().has_ended());
        let Some(latest) = changes.iter().rfind(|change| change.path == held.path) else { return false };
        let goes_on = match latest.status() {
            Status::Queued => latest.attempts + 1 == held.attempt,
            Status::Running => latest.lease == held.lease,
            _ => false,
        };
        goes_on && !has_run_ended
    }

    /// Returns the namespaces that a commit writes to, and that its member does not own.
    pub(super) fn trespasses(&self, member: u64, mutations: &[Mutation]) -> Vec<String> {
        let mut written = Vec::new();
        for mutation in mutations {
            match mutation {
                Mutation::AddRun { summary, .. } => written.push(&summary.namespace),
                Mutation::PutSchedule(state) => written.push(&state.namespace),
                Mutation::AddToJournal { spans, .. } => written.extend(spans.iter().map(|span| &span.namespace)),
                _ => {}
            }
        }
        written.into_iter().filter(|namespace| self.disk.owner_of(namespace) != Some(member)).cloned().collect()
    }

    pub(super) fn check_eviction(&self, member: u64) {
        let is_rough = !matches!(self.weather, Weather::Calm | Weather::Outages);
        assert!(is_rough, "{member} was evicted through no fault of its own");
        if let Some(process) = self.processes().find(|process| process.epoch == member) {
            // Its clock has gone on, even if it is frozen.
            lock(&process.shared).now = self.now;
            assert!(!process.has_authority(), "{member} was evicted while it had authority");
        }
    }

    pub(super) fn check_notice(&self, process: &Process, run: &RunId, notice: &Notice) {
        if let Notice::Finished(finished) = notice
            && matches!(finished.outcome, Outcome::Lost)
        {
            self.tell(format_args!("{run} has lost {:?}", finished.attempt));
            assert!(self.weather != Weather::Calm, "a handover lost a task: {run} {:?}", finished.attempt);
            self.check_that_its_lease_is_over(process, run, &finished.attempt);
            if finished.lease.is_none() && !process.has_authority() {
                self.check_that_no_worker_holds(process, run, &finished.attempt);
            }
        }
    }

    /// A member without authority renews nothing, so a lease that runs out then says nothing of its worker.
    fn check_that_no_worker_holds(&self, process: &Process, run: &RunId, attempt: &Attempt) {
        for holding in self.workers.iter().flat_map(|worker| &worker.held) {
            let held = &self.witness.executions[holding.execution].held;
            let is_it = held.run == run.as_str() && held.path == *attempt.path && held.attempt == attempt.number;
            let is_its_own = is_it && holding.coordinator == Some(process.epoch);
            assert!(!is_its_own, "{} gave up a task while it had no authority: {held:?}", process.epoch);
        }
    }

    /// The next owner adopts a start that is not recorded, but the one after it would not.
    pub(super) fn check_that_starts_are_recorded(&self, tenant: &Tenant) {
        let of_workers = self.workers.iter().flat_map(|worker| &worker.held);
        for holding in
            of_workers.filter(|holding| self.weather == Weather::Calm && holding.lease.epoch == tenant.tenure.epoch)
        {
            let held = &self.witness.executions[holding.execution].held;
            let is_recorded = self.changes(&held.run.parse().unwrap()).iter().any(|change| change.lease == held.lease);
            assert!(
                is_recorded || !self.could_be_adopted(held),
                "a namespace was handed over before a start was recorded: {held:?}"
            );
        }
    }

    /// A lease that a crash left no record of is excused, since the coordinator cannot know of it.
    fn check_that_its_lease_is_over(&self, process: &Process, run: &RunId, attempt: &Attempt) {
        let unfinished = self.workers.iter().flat_map(|worker| &worker.held).filter(|holding| holding.result.is_none());
        let executions = unfinished.map(|holding| &self.witness.executions[holding.execution]);
        let begun = executions.map(|execution| (&execution.held, execution.deadline));
        let sessions = self.workers.iter().flat_map(Worker::sessions);
        let on_their_way = sessions.flat_map(|(_, session)| self.grants_on_their_way(session));
        for (held, deadline) in begun.chain(on_their_way) {
            let is_it = held.run == run.as_str() && held.path == *attempt.path && held.attempt == attempt.number;
            // What another than the owner records is never committed.
            if is_it && self.now < deadline && self.owns(process, &held.namespace) {
                let is_recorded = self.changes(run).iter().any(|change| change.lease == held.lease);
                let is_known = is_recorded || self.witness.answered_for.contains(&(held.lease.unwrap(), process.epoch));
                assert!(!is_known, "a task was given up for lost while its worker may still run it: {held:?}");
            }
        }
    }

    /// The tasks that the worker will start when their grants arrive, each with the end of its lease.
    fn grants_on_their_way<'a>(&'a self, session: &'a Session) -> impl Iterator<Item = (&'a Held, u64)> {
        let stream = &self.streams[session.stream];
        let arriving = stream.down.iter().filter(|_| !stream.is_broken);
        arriving.filter_map(|(_, message)| {
            let ToWorker::Grant(grant) = message else { return None };
            let (claimed_at, ..) = session.claims.iter().find(|(_, ticket, _)| Some(*ticket) == grant.ticket)?;
            Some((grant.task.as_ref()?.held.as_ref()?, claimed_at + session.lease_ms?))
        })
    }

    pub(super) fn check_that_handovers_repeated_nothing(&self) {
        if self.weather != Weather::Calm {
            return;
        }
        let mut seen = HashSet::new();
        for held in self.witness.executions.iter().map(|execution| &execution.held) {
            assert!(seen.insert((&held.run, &held.path, held.attempt)), "a handover repeated a task: {held:?}");
        }
    }
}
