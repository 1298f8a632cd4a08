//! A coordinator's process, in steps: how it starts and ends, and the turn of each of its parts.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::oneshot::error::TryRecvError;

use super::database_state::Request;
use super::process::{Life, Process};
use super::state::{Simulation, Weather};
use super::tenant::Tenant;
use super::world::at_once;
use crate::dispatch::{Board, TICK, Tenure};
use crate::lock;
use crate::nats::events::Round;
use crate::store::{CommitId, Storage};

/// How long a member that is stopping waits for its database.
pub const LEAVING_PATIENCE_MS: u64 = 5000;

pub const LEFT: &str = "a member leaves in good order";

impl Simulation {
    pub(super) fn step_coordinator(&mut self, seat: usize) {
        self.disturb_seat(seat);
        if self.now < self.seats[seat].down_until {
            return;
        }
        let Some(mut process) = self.seats[seat].process.take().or_else(|| self.start(seat)) else { return };
        lock(&process.shared).now = self.now;
        if self.live(&mut process) {
            self.seats[seat].process = Some(process);
        } else {
            self.tell(format_args!("coordinator {} ends", process.epoch));
            self.close_streams(&mut process);
            self.seats[seat].down_until = if self.rng.bool() { self.now } else { self.a_while_later() };
        }
    }

    fn disturb_seat(&mut self, seat: usize) {
        if self.fault(if self.is_alone() { 700 } else { 1200 }, "the coordinator is frozen") {
            self.freeze(seat);
        }
        if !self.is_alone() && self.fault(1000, "a member is cut off from the store") {
            let until = self.a_long_while_later();
            self.tell(format_args!("seat {seat} is cut off for {} ms", until - self.now));
            let seat = &mut self.seats[seat];
            seat.reads_from = seat.reads_from.max(until);
            seat.writes_from = seat.writes_from.max(until);
        }
    }

    pub(super) fn freeze(&mut self, seat: usize) {
        let until = if self.is_alone() { self.a_while_later() } else { self.a_long_while_later() };
        self.tell(format_args!("seat {seat} is frozen for {} ms", until - self.now));
        self.seats[seat].down_until = self.seats[seat].down_until.max(until);
    }

    fn start(&mut self, seat: usize) -> Option<Process> {
        let lease = self.seats[seat].lease;
        let store = if self.is_alone() {
            self.disk = Arc::new(self.disk.reopened(self.now));
            Arc::clone(&self.disk)
        } else if self.now >= self.seats[seat].writes_from {
            Arc::new(self.disk.joined(lease))
        } else {
            return None;
        };
        let mut process = Process::new(seat, store, self.is_alone(), lease, self.now);
        self.tell(format_args!("coordinator {} starts in seat {seat}, with leases of {lease:?}", process.epoch));
        if self.is_alone() {
            let previous_epoch = self.disk.identity().previous_epoch;
            let tenure = Tenure { epoch: process.epoch, previous_epoch, ..Tenure::default() };
            self.case.namespaces.iter().for_each(|namespace| process.add_tenant(namespace, tenure));
        }
        Some(process)
    }

    /// Returns whether the process survives the step.
    fn live(&mut self, process: &mut Process) -> bool {
        if !self.is_alone() {
            self.keep_watch(process);
        }
        self.advance_tenures(process);
        if process.life == Life::Starting && (!self.is_alone() || process.tenants.values().all(Tenant::is_open)) {
            process.life = Life::Serving;
            process.with_board(Board::begin_serving);
        }
        if process.is_serving() {
            self.serve(process);
        }
        self.perform_actions(process);
        self.run_tenants(process);
        self.publish_events(process);
        let survives = if self.is_alone() { self.write_to_disk(process) } else { self.write_to_database(process) };
        self.perform_actions(process);
        process.unanswered.retain_mut(|(runs, reply)| {
            let answer = reply.try_recv();
            if matches!(answer, Ok(Ok(()))) {
                self.witness.accepted.append(runs);
            }
            matches!(answer, Err(TryRecvError::Empty))
        });
        survives && (self.is_alone() || self.obey_signals(process))
    }

    fn serve(&mut self, process: &mut Process) {
        if self.can_read(process) {
            self.submit_runs(process);
            self.act_on_runs(process);
        }
        process.tenants.values_mut().for_each(|tenant| self.keep_schedule(tenant));
        self.serve_workers(process);
        if self.now >= process.next_tick {
            process.next_tick = self.now + TICK.as_millis() as u64;
            process.with_board(Board::tick);
        }
    }

    fn run_tenants(&mut self, process: &mut Process) {
        for tenant in process.tenants.values_mut() {
            self.run_actors(tenant);
            self.make_runs_dormant(tenant);
        }
        if !self.can_read(process) {
            return;
        }
        let is_all_written = !process.has_unwritten();
        for tenant in process.tenants.values_mut().filter(|tenant| tenant.is_open()) {
            if is_all_written {
                self.restart_failed(tenant);
            }
            self.wake_runs(tenant);
            self.admit_runs(tenant);
            self.obey_parents(tenant);
        }
    }

    /// Returns false once the process has ended.
    fn obey_signals(&mut self, process: &mut Process) -> bool {
        match process.life {
            Life::Starting => {}
            Life::Serving => {
                if self.is_told_to_stop() {
                    process.life = Life::HandingOver { until: self.now + LEAVING_PATIENCE_MS };
                    self.call(process, Request::AnnounceLeaving);
                }
            }
            Life::HandingOver { until } if self.now >= until => self.begin_stopping(process),
            Life::HandingOver { .. } => {}
            Life::Stopping { until } if self.now >= until => return false,
            Life::Stopping { .. } => {
                if process.tenants.values().all(Tenant::has_ended) && !process.has_unwritten() {
                    self.count(LEFT);
                    self.call(process, Request::Leave);
                    return false;
                }
            }
        }
        true
    }

    fn is_told_to_stop(&mut self) -> bool {
        const NAME: &str = "a member is told to stop";
        if self.weather != Weather::Calm {
            return self.fault(1000, NAME);
        }
        // With nobody to take over, it would be an outage.
        self.processes().any(|other| other.life == Life::Serving)
            && self.processes().all(|other| other.life == Life::Serving)
            && self.event(150, NAME)
    }

    pub(super) fn begin_stopping(&mut self, process: &mut Process) {
        let patience_ms = if process.has_authority() { LEAVING_PATIENCE_MS } else { 0 };
        process.life = Life::Stopping { until: self.now + patience_ms };
        self.close_streams(process);
    }

    fn publish_events(&mut self, process: &Process) {
        if self.rng.u32(..10) > 0 || process.has_unwritten() || !self.can_read(process) {
            return;
        }
        let number = process.writer.progress.begun.load(Ordering::SeqCst);
        let round = at_once(Round::read(&*process.store, CommitId { epoch: process.epoch, number }, 20));
        for message in round.messages {
            if self.fault(30, "events are not acknowledged") {
                return;
            }
            self.witness.published.push(message.body);
        }
        if round.changes > 0 {
            lock(&process.shared).unwritten.push_back(round.removal);
        }
    }
}
