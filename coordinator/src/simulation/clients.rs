//! What callers and the clock ask of the coordinator.

use std::sync::Arc;

use droveway_workflow::machine::Decision;
use futures_util::FutureExt;

use super::process::Process;
use super::state::Simulation;
use super::tenant::{Scheduling, Tenant};
use super::workflows::{SCHEDULE, SCHEDULE_ENDS_MS};
use crate::namespace::Namespace;
use crate::runs::{Cancel, Driver, Message, Reply, Request, World};
use crate::store::{Act, Commit};

pub const WAITS: &str = "a run waits for its turn";
pub const CANCELLED_WAITING: &str = "a run is cancelled while it waits for its turn";

impl Simulation {
    pub(super) fn submit_runs(&mut self, process: &mut Process) {
        while self.case.submissions.last().is_some_and(|at| *at <= self.now) {
            let workflow = Arc::clone(&self.rng.choice(&self.case.workflows).unwrap().0);
            let Some(tenant) = process.tenants.get_mut(&workflow.namespace).filter(|tenant| tenant.is_open()) else {
                return;
            };
            self.case.submissions.pop();
            let is_a_batch = self.rng.u32(..6) == 0;
            let batch = if is_a_batch { self.now.to_string() } else { String::new() };
            let count = if is_a_batch { 3 } else { 1 };
            let mut runs: Vec<_> = (0..count).map(|_| tenant.world.make_run(&workflow, &batch)).collect();
            let ids = runs.iter().map(|run| run.id.clone()).collect();
            if is_a_batch || !tenant.world.registry.has_room_for_a_single() {
                self.count(WAITS);
                process.unanswered.push((ids, tenant.world.store_waiting(&batch, runs, Commit::default())));
            } else {
                let (reply, pending) = Reply::channel(None);
                tenant.spawn(Driver::of_new(tenant.world.clone(), runs.remove(0), reply));
                process.unanswered.push((ids, pending));
            }
        }
    }

    pub(super) fn act_on_runs(&mut self, process: &mut Process) {
        let Some(run) = self.rng.choice(&self.witness.accepted).cloned() else { return };
        let has_it = |tenant: &&mut Tenant| tenant.is_open() && tenant.world.registry.is_active(&run);
        let Some(tenant) = process.tenants.values_mut().find(has_it) else { return };
        let request = if self.fault(150, "a run is cancelled") {
            let cancel = Cancel { force: self.rng.bool(), act: None };
            if tenant.world.registry.admit_early(&run) {
                self.count(CANCELLED_WAITING);
                let (mut driver, _) = self.restore(tenant, run);
                driver.cancel(cancel);
                return tenant.spawn(driver);
            }
            Request::Cancel(cancel)
        } else if self.rng.u32(..4) == 0 {
            let decision = Decision {
                path: format!("n{}", self.rng.u32(..5)),
                actor: "admin".to_owned(),
                approves: self.rng.bool(),
                digest: None,
                comment: String::new(),
                value: None,
            };
            Request::Decide { decision, act: Act { namespace: Namespace::default(), entry: Default::default() } }
        } else {
            return;
        };
        tenant.world.send(&run, Message::Request(Box::new(request), Reply::channel(None).0));
    }

    /// The schedule is applied at the beginning, and deleted once its last time has been handled.
    pub(super) fn keep_schedule(&mut self, tenant: &mut Tenant) {
        let Some(scheduling) = tenant.scheduling.take() else { return };
        let mut tick = match scheduling {
            Scheduling::Ticking(tick) => tick,
            Scheduling::Idle(mut timetable) => {
                let listed = timetable.list().unwrap();
                if listed.is_empty() && self.now < SCHEDULE_ENDS_MS - 4000 {
                    let (commit, _) = timetable.apply(Arc::clone(&self.case.scheduled.0), "admin", self.now);
                    tenant.world.commit(commit);
                } else if listed.first().is_some_and(|schedule| schedule.next_at_ms > SCHEDULE_ENDS_MS) {
                    tenant.world.commit(timetable.delete(SCHEDULE).unwrap().0);
                }
                let mut launcher = tenant.world.clone();
                let tick = async move {
                    timetable.tick(&mut launcher).await;
                    timetable
                };
                tick.boxed_local()
            }
        };
        tenant.scheduling = Some(match (&mut tick).now_or_never() {
            Some(timetable) => Scheduling::Idle(timetable),
            None => Scheduling::Ticking(tick),
        });
    }
}
