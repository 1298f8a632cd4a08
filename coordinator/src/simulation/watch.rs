//! A member polls the store and acts on what it sees, as in `cluster/member.rs`.

use droveway_proto::v1::Members;

use super::database_state::Request;
use super::process::{Life, Process};
use super::state::Simulation;
use super::world::at_once;
use crate::cluster::{assignments, surplus};
use crate::lock;
use crate::store::{Membership, View};

const POLL_INTERVAL_MS: u64 = 100;
const CALL_PATIENCE_MS: u64 = 2000;

pub const REBALANCED: &str = "a namespace is handed to a member that has fewer";

impl Simulation {
    pub(super) fn keep_watch(&mut self, process: &mut Process) {
        if matches!(process.life, Life::Stopping { .. }) || !self.can_read(process) {
            return;
        }
        if let Some((_, view)) = process.watch.arriving.take_if(|(at, _)| *at <= self.now) {
            process.watch.next_poll_at = self.now + POLL_INTERVAL_MS;
            self.take_view(process, &view);
        } else if process.watch.arriving.is_none() && self.now >= process.watch.next_poll_at {
            let delay_ms = if self.fault(200, "a poll is slow") { self.rng.u64(..CALL_PATIENCE_MS) } else { 0 };
            process.watch.arriving = Some((self.now + delay_ms, at_once(process.store.view(&View::default()))));
        }
    }

    fn take_view(&mut self, process: &mut Process, view: &View) {
        let addresses = view.members.keys().map(|epoch| (*epoch, String::new())).collect();
        self.set_members(process, Members { addresses, newest: view.newest_member });
        process.follow(view);
        let has_authority = process.has_authority();
        let since_start_ms = self.now - lock(&process.shared).started_at;
        process.watch.observations.add(view, has_authority, since_start_ms);
        if has_authority {
            for (member, beat) in process.watch.observations.overdue() {
                self.call_and_wait(process, Request::Evict { member, beat });
            }
            self.assign(process, view);
            self.rebalance(process, view);
        }
        if matches!(process.life, Life::HandingOver { .. }) {
            self.hand_over_all(process, view);
        }
    }

    fn call_and_wait(&mut self, process: &mut Process, request: Request) {
        let ends_at = self.call(process, request).min(self.now + CALL_PATIENCE_MS);
        process.watch.next_poll_at = process.watch.next_poll_at.max(ends_at);
    }

    /// Callers ask for each namespace of the case from the beginning.
    fn assign(&mut self, process: &mut Process, view: &View) {
        let new = self.case.namespaces.iter().find(|namespace| !view.namespaces.contains_key(*namespace));
        let owners = assignments(view, new);
        if !owners.is_empty() {
            self.call_and_wait(process, Request::Assign(owners));
        }
    }

    /// One namespace at a time.
    fn rebalance(&mut self, process: &mut Process, view: &View) {
        if let Some(namespace) = surplus(view, process.epoch, |member| process.watch.observations.is_ready(member))
            && process.tenants.values().all(|tenant| !tenant.must_hand_over)
            && let Some(tenant) = process.tenants.get_mut(namespace)
        {
            tenant.must_hand_over = true;
            self.count(REBALANCED);
        }
    }

    fn hand_over_all(&mut self, process: &mut Process, view: &View) {
        let is_announced = view.members.get(&process.epoch).is_none_or(|own| own.is_leaving);
        if !is_announced {
            return;
        }
        let nobody_stays = view.members.values().all(|member| member.is_leaving);
        if nobody_stays || view.owned_by(process.epoch).next().is_none() {
            return self.begin_stopping(process);
        }
        process.tenants.values_mut().for_each(|tenant| tenant.must_hand_over = true);
    }
}
