//! The turns of a tenant's actors, and their restarts.

use std::sync::Arc;

use super::state::Simulation;
use super::tenant::{Actor, Stage, Tenant, finish_turn};
use super::world::{PendingReply, Simulated, at_once};
use crate::lock;
use crate::run_id::RunId;
use crate::runs::{Driver, Message, Reply, Stored, read_ending};

impl Simulation {
    pub(super) fn restore(&self, tenant: &Tenant, run: RunId) -> (Driver<Simulated>, PendingReply) {
        let stored = at_once(Stored::read(&*self.disk, &run));
        let workflow = Arc::clone(&self.case.named(&stored.header.workflow).0);
        let (reply, pending) = Reply::channel(None);
        (Driver::of_stored(tenant.world.clone(), run, workflow, stored, reply), pending)
    }

    /// Each gets its turn at another time, so their commits come in any order.
    pub(super) fn run_actors(&mut self, tenant: &mut Tenant) {
        let is_draining = matches!(tenant.stage, Stage::Draining);
        let may_fail = is_draining || tenant.is_open();
        for (run, Actor { driver, mailbox, marking }) in &mut tenant.actors {
            if marking.is_some() {
                continue;
            }
            if !is_draining && driver.machine().next_wake().is_some_and(|at| at <= self.now) {
                lock(mailbox).push_back(Message::Wake);
            }
            while !driver.machine().has_ended() {
                let Some(mut message) = lock(mailbox).pop_front_if(|_| self.rng.u32(..4) > 0) else { break };
                if let Message::ChildEnded(child, ending) = &mut message {
                    *ending = at_once(read_ending(&*self.disk, child)).map(Box::new);
                }
                driver.handle(message);
                if may_fail && self.fault(100, "an actor fails") {
                    tenant.failed.push(run.clone());
                    break;
                }
                finish_turn(&tenant.world, driver);
            }
        }
        tenant.actors.retain(|run, actor| !actor.driver.machine().has_ended() && !tenant.failed.contains(run));
    }

    /// The supervisor calls for it once the commits of those actors are written.
    pub(super) fn restart_failed(&self, tenant: &mut Tenant) {
        for run in std::mem::take(&mut tenant.failed) {
            let (driver, _) = self.restore(tenant, run);
            tenant.spawn(driver);
        }
    }

    pub(super) fn admit_runs(&self, tenant: &mut Tenant) {
        let batches = std::mem::take(&mut lock(&tenant.world.own).to_admit);
        for batch in batches {
            while let Some(run) = tenant.world.registry.admit_next(&batch, 0) {
                let (driver, _) = self.restore(tenant, run);
                tenant.spawn(driver);
            }
        }
    }
}
