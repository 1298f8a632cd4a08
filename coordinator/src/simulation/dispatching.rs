//! What a coordinator's dispatcher does: it takes what workers say to the board, and performs the board's actions.

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::worker_message::Kind as FromWorker;
use droveway_proto::v1::{Members, Welcome};

use super::process::Process;
use super::state::{Simulation, Weather};
use super::worker_state::FREEZE_MS;
use crate::dispatch::{Action, Notice, WorkerId};
use crate::lock;
use crate::runs::Message;

pub const FENCED: &str = "a heartbeat comes to a member without authority";
pub const MOVED: &str = "a task is adopted by another member";
pub const MOVED_CALMLY: &str = "a task is adopted after a handover with no fault";

impl Simulation {
    pub(super) fn serve_workers(&mut self, process: &mut Process) {
        for position in 0..process.accepted_streams.len() {
            let number = process.accepted_streams[position];
            while let stream = &mut self.streams[number]
                && !stream.is_broken
                && stream.stalled_until <= self.now
                && let Some((_, message)) = stream.up.pop_front_if(|(at, _)| *at <= self.now)
            {
                self.receive(process, number, message);
                self.perform_actions(process);
            }
        }
        process.accepted_streams.retain(|number| !self.streams[*number].is_broken);
        let is_seen_to_break =
            |_: &WorkerId, number: &mut usize| self.streams[*number].is_broken && self.rng.u32(..10) == 0;
        for (id, _) in process.streams.extract_if(.., is_seen_to_break) {
            lock(&process.shared).with_board(|board, now| board.disconnect(&id, now));
        }
    }

    fn receive(&mut self, process: &mut Process, stream: usize, message: FromWorker) {
        let id = self.workers[self.streams[stream].worker].id();
        if let FromWorker::Hello(hello) = message {
            process.streams.insert(id.clone(), stream);
            let lease_ms = self.seats[process.seat].lease.as_millis() as u64;
            self.send(stream, ToWorker::Welcome(Welcome { lease_ms, limits: None, freeze_ms: FREEZE_MS }));
            if let Some(members) = &process.members {
                self.send(stream, ToWorker::Members(members.clone()));
            }
            return process.with_board(|board, now| board.connect(&id, hello, now));
        }
        if process.streams.get(&id) != Some(&stream) {
            return;
        }
        if let FromWorker::Heartbeat(heartbeat) = &message {
            process.renewing.clone_from(&heartbeat.leases);
            if !heartbeat.leases.is_empty() && !process.has_authority() {
                self.count(FENCED);
            }
        }
        process.with_board(|board, now| board.receive(&id, message, now));
    }

    fn send(&mut self, stream: usize, message: ToWorker) {
        let arrival = self.arrival();
        self.streams[stream].down.push_back((arrival, message));
    }

    /// Tells the workers, if they have changed.
    pub(super) fn set_members(&mut self, process: &mut Process, members: Members) {
        if process.members.as_ref() != Some(&members) {
            process.streams.values().for_each(|stream| self.send(*stream, ToWorker::Members(members.clone())));
            process.members = Some(members);
        }
    }

    pub(super) fn close_streams(&mut self, process: &mut Process) {
        process.streams.clear();
        for number in process.accepted_streams.drain(..) {
            self.streams[number].is_broken = true;
        }
    }

    pub(super) fn perform_actions(&mut self, process: &mut Process) {
        let actions: Vec<_> = std::iter::from_fn(|| lock(&process.shared).board.next_action()).collect();
        for action in actions {
            match action {
                Action::Declare { lane } => drop(self.lanes.entry(lane).or_default()),
                Action::Publish { lane, ticket } => self.publish(&lane, ticket),
                Action::Send { worker, message } => {
                    let Some(&stream) = process.streams.get(&worker) else { continue };
                    self.check_message(process, self.streams[stream].worker, &message);
                    self.note_message(process, &message);
                    let is_a_move = !self.is_alone() && matches!(message, ToWorker::Adopted(_));
                    if is_a_move && self.fault(8, "a stream stalls with an adoption on it") {
                        self.streams[stream].stalled_until = self.a_long_while_later();
                    }
                    self.send(stream, message);
                }
                Action::Stalled { lane } => self.tell(format_args!("the lane {lane} is stalled")),
                Action::Recovered { lane } => self.tell(format_args!("the lane {lane} has recovered")),
                Action::GrantWithSecrets { .. } => unreachable!("no workflow here has secrets"),
                Action::Dismiss { .. } => unreachable!("no worker here is outdated"),
                Action::Notify { namespace, run, notice } => {
                    self.check_notice(process, &run, &notice);
                    if let Notice::Started(started) = &notice {
                        self.witness.claimed_at.entry(started.holder.lease).or_insert(self.now);
                    }
                    if let Some(tenant) = process.tenants.get(&namespace) {
                        tenant.world.send(&run, Message::Notice(notice));
                    }
                }
            }
        }
    }

    fn note_message(&mut self, process: &mut Process, message: &ToWorker) {
        match message {
            ToWorker::Grant(grant) if let Some(held) = grant.task.as_ref().and_then(|task| task.held.as_ref()) => {
                self.witness.granted.insert(held.lease.unwrap(), held.clone());
                self.witness.answered_for.insert((held.lease.unwrap(), process.epoch));
            }
            ToWorker::Adopted(lease) => {
                self.tell(format_args!("coordinator {} adopts {lease:?}", process.epoch));
                if self.witness.answered_for.insert((*lease, process.epoch)) && !self.is_alone() {
                    self.count(if self.weather == Weather::Calm { MOVED_CALMLY } else { MOVED });
                }
            }
            ToWorker::Release(lease) | ToWorker::NotMine(lease) => {
                self.tell(format_args!("coordinator {} says {message:?}", process.epoch));
                process.renewing.retain(|renewed| renewed != lease);
            }
            _ => {}
        }
    }
}
