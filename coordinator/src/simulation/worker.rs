//! A model of a worker: it keeps to the protocol, and to nothing else. Its tasks freeze at their deadline even
//! while it is frozen itself, as a container's init sees to.

use droveway_proto::v1::task_result::{Abandoned, Outcome, Success};
use droveway_proto::v1::worker_message::Kind as Said;
use droveway_proto::v1::*;

use super::links::{ALONE, SILENT};
use super::state::Simulation;
use super::worker_state::{FREEZE_MS, Session, Worker};
use super::workflows::SEATS_MAX;

const PUT_BACK_MS: u64 = 100;

pub const FROZEN_TOO_LONG: &str = "a task is frozen for too long";
pub const TAKES_A_TURN: &str = "a worker passes a ticket over, and turns to another member";
pub const FOLLOWS_A_RESULT: &str = "a worker sends a claim with its result";
pub const WAITS_FOR_ROOM: &str = "a granted task waits for room";

impl Simulation {
    pub(super) fn step_worker(&mut self, index: usize) {
        let mut worker = std::mem::take(&mut self.workers[index]);
        self.disturb(&mut worker);
        if self.now >= worker.frozen_until {
            self.listen(&mut worker);
            self.tend_links(&mut worker);
            self.start_those_that_fit(&mut worker);
            self.report(&mut worker);
            self.send_heartbeats(&mut worker);
            self.pull(&mut worker);
        }
        self.workers[index] = worker;
    }

    fn disturb(&mut self, worker: &mut Worker) {
        if self.fault(500, "a worker is frozen") {
            worker.frozen_until = self.a_while_later();
        }
        if self.fault(700, "a worker is cut off from NATS") {
            worker.without_nats_until = self.a_while_later();
        }
        let is_killed = self.fault(1000, "a worker is killed");
        if is_killed || self.fault(400, "a worker is cut off from gRPC") {
            worker.cut_off_until = [self.a_while_later(); SEATS_MAX];
            worker.sessions().for_each(|(_, session)| self.streams[session.stream].is_broken = true);
        }
        if is_killed {
            worker.links.clear();
            worker.directory = None;
            worker.held.drain(..).for_each(|holding| self.kill(holding.execution));
        }
        if !self.is_alone() && self.fault(400, "a worker is cut off from one member") {
            let seat = self.rng.usize(..self.seats.len());
            worker.cut_off_until[seat] = self.a_long_while_later();
            for (_, session) in worker.sessions().filter(|(_, session)| session.seat == seat) {
                let stream = &mut self.streams[session.stream];
                stream.stalled_until = worker.cut_off_until[seat];
                stream.is_broken |= self.rng.bool();
            }
        }
    }

    pub(super) fn kill(&mut self, execution: usize) {
        let execution = &mut self.witness.executions[execution];
        execution.ends = execution.ends.min(self.now);
    }

    fn start_those_that_fit(&mut self, worker: &mut Worker) {
        for at in 0..worker.held.len() {
            if !worker.held[at].waits_for_room || !worker.has_room_to_start(worker.held[at].reserves) {
                continue;
            }
            worker.held[at].waits_for_room = false;
            let ends = match self.rng.u32(..8) {
                0 => self.a_while_later(),
                // So that some outlast an eviction.
                1 if !self.is_alone() => self.a_long_while_later(),
                _ => self.now + self.rng.u64(..300),
            };
            let execution = &mut self.witness.executions[worker.held[at].execution];
            execution.began = self.now;
            execution.ends = ends;
        }
    }

    /// A result that no coordinator answers for is sent when one adopts it.
    fn report(&mut self, worker: &mut Worker) {
        let mut reported = Vec::new();
        for holding in worker.held.iter_mut().filter(|holding| holding.result.is_none() && !holding.waits_for_room) {
            let Some(outcome) = self.outcome_of(holding.execution) else { continue };
            let result = TaskResult { lease: Some(holding.lease), outcome: Some(outcome), ..TaskResult::default() };
            if let Some(session) = holding.coordinator.and_then(|epoch| worker.links.get_mut(&epoch)?.open()) {
                self.say(session.stream, Said::Result(result.clone()));
                reported.push((holding.lease, holding.coordinator));
            }
            holding.result = Some(result);
        }
        for (lease, epoch) in reported {
            self.claim_after(worker, lease, epoch.unwrap());
        }
    }

    /// A real worker does so only with one coordinator and one lane. It must be safe with any.
    fn claim_after(&mut self, worker: &mut Worker, result: Lease, epoch: u64) {
        if self.rng.bool() || worker.uses(self.now).count() >= worker.hello.slots as usize {
            return;
        }
        self.tell_of_elsewhere(worker, epoch);
        let session = worker.open(epoch).unwrap();
        let Some(lane) = session.lanes.lanes.iter().find(|lane| lane.reserves == Some(Room::default())) else { return };
        let ticket = Ticket { epoch: 0, number: self.now << 32 | result.number };
        let turn = Turn { lane: lane.name.clone(), ticket: Some(ticket), after: Some(result) };
        session.claims.push((self.now, ticket, Room::default()));
        self.say(session.stream, Said::Turn(turn));
        self.count(FOLLOWS_A_RESULT);
    }

    fn outcome_of(&mut self, number: usize) -> Option<Outcome> {
        let execution = &self.witness.executions[number];
        let is_frozen = execution.is_frozen(self.now);
        if is_frozen && execution.deadline + FREEZE_MS <= self.now {
            self.count(FROZEN_TOO_LONG);
            return Some(Outcome::Abandoned(Abandoned { orderly: true }));
        }
        if is_frozen || self.now < execution.ends {
            return None;
        }
        Some(if self.rng.u32(..5) == 0 {
            Outcome::Failure(Failure { code: "exit".to_owned(), message: number.to_string(), exit_code: Some(1) })
        } else {
            Outcome::Success(Success { output: Some(Value::json(number.to_string())), archive: String::new() })
        })
    }

    fn pull(&mut self, worker: &mut Worker) {
        let Some(lane) = self.choose_a_lane(worker) else { return };
        let offer = worker.offer_in(&lane.name);
        let is_an_offer = offer.is_some();
        let ticket = match offer {
            Some((epoch, position)) => worker.open(epoch).unwrap().offers.remove(position).1,
            None => {
                let position = self.ticket_in(worker, &lane.name).unwrap();
                self.lanes.get_mut(&lane.name).unwrap().remove(position).1
            }
        };
        if is_an_offer || !self.take_a_turn(worker, &lane, ticket) {
            self.claim(worker, lane, ticket, is_an_offer);
        }
    }

    /// A real worker goes by the weights. Any choice must be safe.
    fn take_a_turn(&mut self, worker: &mut Worker, lane: &lanes::Lane, passed: Ticket) -> bool {
        let waits_there = |(epoch, session): &(u64, &Session)| {
            let has_tasks = session.lanes.lanes.iter().any(|own| own.name == lane.name && own.weight > 0);
            *epoch != passed.epoch && has_tasks && !worker.is_silent(session, self.now)
        };
        let other = worker.sessions().find(waits_there).map(|(epoch, _)| epoch);
        let Some(epoch) = other.filter(|_| self.rng.bool()) else { return false };
        self.count(TAKES_A_TURN);
        self.lanes.entry(lane.name.clone()).or_default().insert(0, (self.now, passed));
        self.tell_of_elsewhere(worker, epoch);
        let ticket = Ticket { epoch: 0, number: self.now };
        let session = worker.open(epoch).unwrap();
        session.claims.push((self.now, ticket, lane.reserves.unwrap()));
        self.say(session.stream, Said::Turn(Turn { lane: lane.name.clone(), ticket: Some(ticket), after: None }));
        true
    }

    /// Of those that a coordinator names. While one saves room for a task, only its lanes may reserve any.
    fn choose_a_lane(&mut self, worker: &Worker) -> Option<lanes::Lane> {
        if worker.uses(self.now).count() >= worker.hello.slots as usize {
            return None;
        }
        let room = worker.uses(self.now).map(|(_, reserves)| reserves).fold(worker.hello.capacity.unwrap(), Room::less);
        let saver = worker.sessions().find(|(_, session)| session.lanes.is_saving).map(|(epoch, _)| epoch);
        let mut open = Vec::new();
        for (epoch, session) in worker.sessions() {
            let may_reserve = saver.is_none_or(|saver| saver == epoch);
            for lane in &session.lanes.lanes {
                let reserves = lane.reserves.unwrap();
                let fits = (may_reserve || reserves == Room::default()) && room.fits(reserves) > 0;
                if fits && (self.ticket_in(worker, &lane.name).is_some() || worker.offer_in(&lane.name).is_some()) {
                    open.push(lane);
                }
            }
        }
        self.rng.choice(open).cloned()
    }

    fn ticket_in(&self, worker: &Worker, lane: &str) -> Option<usize> {
        let has_nats = self.now >= worker.without_nats_until && !self.is_transport_dead;
        self.lanes.get(lane).filter(|_| has_nats)?.iter().position(|(at, _)| *at <= self.now)
    }

    /// A ticket names its coordinator. An offer is claimed even at a silent one, which makes no more until then.
    fn claim(&mut self, worker: &mut Worker, lane: lanes::Lane, ticket: Ticket, is_offered: bool) {
        let epoch = if self.is_alone() { ALONE } else { ticket.epoch };
        // Without a link, its coordinator has gone.
        let Some(link) = worker.links.get(&epoch) else { return };
        let is_silent = !is_offered && link.session.as_ref().is_some_and(|session| worker.is_silent(session, self.now));
        if is_silent {
            self.count(SILENT);
        }
        self.tell_of_elsewhere(worker, epoch);
        match worker.open(epoch).filter(|_| !is_silent) {
            Some(session) => {
                session.claims.push((self.now, ticket, lane.reserves.unwrap()));
                self.say(session.stream, Said::Claim(ticket));
                if !self.is_alone() && self.fault(40, "a stream stalls with a claim on it") {
                    self.streams[session.stream].stalled_until = self.a_while_later();
                }
            }
            None => self.lanes.entry(lane.name).or_default().push((self.now + PUT_BACK_MS, ticket)),
        }
    }
}
