//! How a namespace is started and stopped, in the order of `runs/lifecycle.rs` and `cluster/tenures.rs`.

use std::sync::Arc;

use super::dormancy::FOUND_DORMANT;
use super::process::{Life, Process, commit_and_tell};
use super::state::Simulation;
use super::tenant::{Scheduling, Stage, Tenant};
use super::world::{Simulated, at_once};
use crate::dispatch::Tenure;
use crate::lock;
use crate::namespace::Namespace;
use crate::schedules::Timetable;
use crate::store::{Commit, Mutation, Ownership, Storage, View};

pub const TOO_LATE: &str = "a submission comes to its commit after its namespace was stopped";

pub const OUT_OF_REACH: &str = "the workers cannot reach a new owner for as long as the old one's leases last";

impl Process {
    pub fn add_tenant(&mut self, namespace: &Namespace, tenure: Tenure) {
        self.tenants.entry(namespace.clone()).or_insert_with(|| Tenant::new(tenure, Simulated::new(&self.shared)));
    }

    pub fn follow(&mut self, view: &View) {
        self.tenants.retain(|namespace, tenant| {
            let is_its_own = |now: &Ownership| now.owner == Some(self.epoch) && now.epoch == tenant.tenure.epoch;
            let is_current = view.namespaces.get(namespace).is_some_and(is_its_own);
            tenant.must_hand_over |= !is_current;
            is_current || !tenant.has_ended()
        });
        for (namespace, &Ownership { epoch, previous_epoch, earlier_leases, .. }) in view.owned_by(self.epoch) {
            self.add_tenant(namespace, Tenure { epoch, previous_epoch, earlier_leases });
        }
    }
}

impl Simulation {
    pub(super) fn advance_tenures(&mut self, process: &mut Process) {
        let mut tenants = std::mem::take(&mut process.tenants);
        for (namespace, tenant) in &mut tenants {
            if let Some(next) = self.next_stage(process, namespace, tenant) {
                tenant.stage = next;
            }
        }
        process.tenants = tenants;
        let now = self.now;
        for (_, world, run) in process.stragglers.extract_if(.., |(at, ..)| *at <= now) {
            if lock(&world.own).is_revoked {
                self.count(TOO_LATE);
            }
            process.unanswered.push((vec![run.id.clone()], world.store_waiting("", vec![run], Commit::default())));
        }
    }

    fn next_stage(&mut self, process: &mut Process, namespace: &Namespace, tenant: &mut Tenant) -> Option<Stage> {
        let is_stopping = matches!(process.life, Life::Stopping { .. });
        let must_stop = tenant.must_hand_over || is_stopping;
        match &tenant.stage {
            Stage::Assigned if is_stopping => Some(Stage::Ended),
            Stage::Assigned if must_stop => Some(release(process, namespace)),
            Stage::Assigned => self.can_read(process).then(|| {
                self.hide_longer_leases(process, tenant);
                self.load(process, namespace, tenant)
            }),
            Stage::Loading(replies) => {
                let is_restored = replies.iter().all(|reply| !reply.is_empty());
                (is_restored && self.can_read(process)).then(|| self.open(process, namespace, tenant))
            }
            Stage::Open => must_stop.then(|| self.close(process, namespace, tenant)),
            Stage::Draining if tenant.is_drained() || self.fault(10, "an actor is killed before it has drained") => {
                tenant.actors.clear();
                lock(&tenant.world.own).is_revoked = true;
                Some(Stage::Flushing(commit_and_tell(&process.shared, Commit::default())))
            }
            Stage::Flushing(flushed) if !flushed.is_empty() => {
                self.tell(format_args!("coordinator {} drops {namespace}", process.epoch));
                self.check_that_starts_are_recorded(tenant);
                process.with_board(|board, now| board.drop_namespace(namespace, now));
                Some(if tenant.must_hand_over { release(process, namespace) } else { Stage::Ended })
            }
            Stage::Releasing(released) if !released.is_empty() => Some(Stage::Ended),
            Stage::Draining | Stage::Flushing(_) | Stage::Releasing(_) | Stage::Ended => None,
        }
    }

    /// Other faults are too short for a worker to outlast the new owner's own wait, under the lease of the old one.
    fn hide_longer_leases(&mut self, process: &Process, tenant: &Tenant) {
        let earlier_leases = tenant.tenure.earlier_leases;
        if earlier_leases <= self.seats[process.seat].lease || !self.fault(3, OUT_OF_REACH) {
            return;
        }
        let until = self.now + earlier_leases.as_millis() as u64;
        for worker in &mut self.workers {
            worker.cut_off_until[process.seat] = until;
            for (_, session) in worker.sessions().filter(|(_, session)| session.seat == process.seat) {
                self.streams[session.stream].stalled_until = until;
            }
            for holding in worker.held.iter().filter(|holding| holding.result.is_none() && !holding.waits_for_room) {
                let execution = &mut self.witness.executions[holding.execution];
                if execution.ends > self.now {
                    execution.ends = execution.ends.max(until);
                }
            }
        }
    }

    fn load(&mut self, process: &Process, namespace: &Namespace, tenant: &mut Tenant) -> Stage {
        self.tell(format_args!("coordinator {} loads {namespace}: {:?}", process.epoch, tenant.tenure));
        at_once(self.disk.newest_run()).inspect(|newest| lock(&process.shared).ids.follow(newest));
        lock(&process.shared).board.load_namespace(namespace, tenant.tenure);
        process.with_board(|board, now| board.set_quota(namespace, self.case.quotas[namespace].clone(), now));
        lock(&tenant.world.own).callees = self.case.callees.iter().map(|(callee, _)| Arc::clone(callee)).collect();
        for start in at_once(self.disk.rate_starts(namespace)) {
            process.with_board(|board, now| board.note_start(start, self.now, now));
        }
        let mut replies = Vec::new();
        for run in at_once(self.disk.active_runs(namespace)) {
            if let Some(dormancy) = &run.dormancy {
                self.count(FOUND_DORMANT);
                tenant.world.registry.add_dormant(run.id, &run.batch, dormancy);
            } else if run.is_admitted {
                let (driver, reply) = self.restore(tenant, run.id);
                tenant.spawn(driver);
                replies.push(reply);
            } else {
                tenant.world.registry.add_waiting(&run.batch, [run.id]);
                lock(&tenant.world.own).to_admit.push(run.batch);
            }
        }
        Stage::Loading(replies)
    }

    fn open(&self, process: &Process, namespace: &Namespace, tenant: &mut Tenant) -> Stage {
        process.with_board(|board, now| board.open_namespace(namespace, now));
        let scheduled = &self.case.scheduled.0;
        if scheduled.namespace == *namespace {
            let up_since_ms = if self.is_alone() { self.now } else { lock(&process.shared).started_at };
            let mut timetable = Timetable::taken_over(up_since_ms, self.now);
            for state in at_once(self.disk.schedules(namespace)) {
                timetable.restore(state, Arc::clone(scheduled));
            }
            tenant.scheduling = Some(Scheduling::Idle(timetable));
        }
        Stage::Open
    }

    fn close(&mut self, process: &mut Process, namespace: &Namespace, tenant: &mut Tenant) -> Stage {
        self.tell(format_args!("coordinator {} closes {namespace}", process.epoch));
        let is_submitted_to = self.event(3, "a namespace is stopped during a submission");
        let mut workflows = self.case.workflows.iter().map(|(workflow, _)| workflow);
        if is_submitted_to && let Some(workflow) = workflows.find(|workflow| workflow.namespace == *namespace) {
            let run = tenant.world.make_run(workflow, "");
            process.stragglers.push((self.now + self.rng.u64(..200), tenant.world.clone(), run));
        }
        tenant.scheduling = None;
        process.with_board(|board, now| board.close_namespace(namespace, now));
        tenant.world.registry.stop();
        Stage::Draining
    }
}

/// It follows all of the namespace's commits through the writer.
fn release(process: &Process, namespace: &Namespace) -> Stage {
    Stage::Releasing(commit_and_tell(&process.shared, Commit::of([Mutation::ReleaseNamespace(namespace.clone())])))
}
