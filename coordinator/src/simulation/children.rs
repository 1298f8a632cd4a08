//! The runs that calls make: what a process does for them, as in `runs/actor.rs`, and what is promised of them.

use std::collections::HashMap;

use droveway_proto::v1::{RunSummary, Status};

use super::state::Simulation;
use super::tenant::Tenant;
use super::world::at_once;
use crate::lock;
use crate::run_id::RunId;
use crate::runs::{Cancel, ChildOrder, Message, Reply, Request, World};
use crate::store::{Change, Storage};

pub const STARTED: &str = "a run calls another";
pub const FOUND_ENDED: &str = "a parent finds that its child has ended meanwhile";
pub const CANCELLED: &str = "a cancellation reaches a child";

impl Simulation {
    pub(super) fn obey_parents(&mut self, tenant: &mut Tenant) {
        let orders = std::mem::take(&mut lock(&tenant.world.own).child_orders);
        for (parent, child, order) in orders {
            let is_active = tenant.world.registry.is_active(&child);
            match order {
                ChildOrder::Start { .. } => {
                    self.count(STARTED);
                    let (driver, _) = self.restore(tenant, child);
                    tenant.spawn(driver);
                }
                ChildOrder::Follow if !is_active => {
                    self.count(FOUND_ENDED);
                    tenant.world.child_ended(&parent, &child);
                }
                // It is asked again, since its actor may fail first.
                ChildOrder::Cancel { force } if is_active => {
                    if self.rng.u32(..4) == 0 {
                        self.count(CANCELLED);
                        let cancel = Request::Cancel(Cancel { force, act: None });
                        tenant.world.send(&child, Message::Request(Box::new(cancel), Reply::channel(None).0));
                    }
                    tenant.world.order_child(&parent, child, order);
                }
                ChildOrder::Follow | ChildOrder::Cancel { .. } => {}
            }
        }
    }

    /// Each call has one run, outlasts it, and succeeds exactly if that does. No run has a parent that does not know of it.
    pub(super) fn check_children(&self, parent: &RunSummary, changes: &[Change], all: &[RunSummary]) {
        let mut by_path = HashMap::new();
        for change in changes {
            let Some(child) = &change.child else { continue };
            let first = *by_path.entry(&change.path).or_insert(child);
            assert_eq!(first, child, "`{}` of {} has made two runs", change.path, parent.id);
            if change.status().has_ended() {
                let run: RunId = child.parse().unwrap();
                let ending = at_once(self.disk.summary(&run));
                let has_the_result = (ending.status() == Status::Succeeded) == (change.status() == Status::Succeeded);
                assert!(has_the_result && ending.ended_at_ms <= change.at_ms, "{change:?} does not follow {ending:?}");
            }
        }
        for child in all.iter().filter(|child| child.parent == parent.id) {
            assert!(by_path.values().any(|named| **named == child.id), "{} does not know of {}", parent.id, child.id);
        }
    }
}
