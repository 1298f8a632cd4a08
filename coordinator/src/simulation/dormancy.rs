//! Runs that give up their actors and get new ones, as in `runs/actor.rs` and `runs/waking.rs`.

use tokio::sync::oneshot;

use super::state::Simulation;
use super::tenant::{Actor, Tenant};
use crate::lock;
use crate::runs::World;

pub const DORMANT: &str = "a run becomes dormant";
pub const KEPT_AWAKE: &str = "a message comes while a run is becoming dormant";
pub const FOUND_DORMANT: &str = "a namespace is loaded with a dormant run";

impl Simulation {
    /// At any moment at which it only waits, which is sooner than an actor would.
    pub(super) fn make_runs_dormant(&mut self, tenant: &mut Tenant) {
        let world = &tenant.world;
        let is_open = tenant.is_open();
        tenant.actors.retain(|run, Actor { driver, marking, .. }| {
            if marking.take_if(|durable| !durable.is_empty()).is_some() {
                let is_dormant = world.registry.make_dormant(run, driver.received, driver.dormant_until());
                self.count(if is_dormant { DORMANT } else { KEPT_AWAKE });
                return !is_dormant;
            }
            if is_open && marking.is_none() && driver.only_waits() && self.rng.u32(..8) == 0 {
                let (done, durable) = oneshot::channel();
                let mut commit = driver.mark_dormant();
                commit.then(move || done.send(()).unwrap_or_default());
                world.commit(commit);
                *marking = Some(durable);
            }
            true
        });
    }

    pub(super) fn wake_runs(&self, tenant: &mut Tenant) {
        while tenant.world.registry.wake_next(self.now, |run| Ok(tenant.world.wake(run))).unwrap() {}
        let woken = std::mem::take(&mut lock(&tenant.world.own).woken);
        for (run, mailbox) in woken {
            let (driver, _) = self.restore(tenant, run);
            tenant.add_actor(driver, mailbox);
        }
    }
}
