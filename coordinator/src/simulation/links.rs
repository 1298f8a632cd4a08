//! A worker's streams, one to each coordinator that it knows of.

use std::collections::BTreeSet;

use droveway_proto::v1::worker_message::Kind as Said;
use droveway_proto::v1::{Elsewhere, Heartbeat, Hello, Members, Room};

use super::state::{LEASE_MS, Simulation, Stream};
use super::worker_state::{Holding, SentHeartbeat, Session, Worker};

/// The epoch by which a coordinator goes that has no peers.
pub const ALONE: u64 = 0;
const TICK_MS: u64 = 100;
const ASKING_INTERVAL_MS: u64 = 5000;
const ASKING_INTERVAL_WITHOUT_A_LINK_MS: u64 = 300;

pub const HELD_UP: &str = "a hello is held up at a peer, and its worker tries again";
pub const SILENT: &str = "a worker passes over a member that has gone silent";

impl Worker {
    /// All that some list has, and that no list shows to have gone.
    fn members(&self) -> BTreeSet<u64> {
        let lists = self.sessions().filter_map(|(_, session)| session.members.as_ref()).chain(&self.directory);
        let lacks = |list: &Members, epoch: &u64| *epoch <= list.newest && !list.addresses.contains_key(epoch);
        let listed = lists.clone().flat_map(|list| list.addresses.keys().copied());
        listed.filter(|epoch| !lists.clone().any(|list| lacks(list, epoch))).collect()
    }

    pub fn follow_members(&mut self) {
        let members = self.members();
        let gone: Vec<_> = self.links.extract_if(.., |epoch, _| !members.contains(epoch)).collect();
        // Their streams are left whole: a member that thaws still reads what was sent to it.
        for (epoch, _) in gone {
            self.disown(epoch);
        }
        for epoch in members {
            self.links.entry(epoch).or_default();
        }
    }
}

impl Simulation {
    pub(super) fn tend_links(&mut self, worker: &mut Worker) {
        if self.now < worker.next_tick {
            return;
        }
        worker.next_tick = self.now + self.rng.u64(..TICK_MS);
        self.ask_for_members(worker);
        for epoch in worker.links.keys().copied().collect::<Vec<_>>() {
            match &worker.links[&epoch].session {
                None => self.connect(worker, epoch),
                Some(session) if self.has_failed(session) => self.disconnect(worker, epoch),
                Some(_) => self.tell_of_elsewhere(worker, epoch),
            }
        }
    }

    fn ask_for_members(&mut self, worker: &mut Worker) {
        if self.is_alone() {
            worker.links.entry(ALONE).or_default();
            return;
        }
        let lacks_a_link = worker.links.is_empty() || worker.links.values_mut().any(|link| link.open().is_none());
        let interval_ms = if lacks_a_link { ASKING_INTERVAL_WITHOUT_A_LINK_MS } else { ASKING_INTERVAL_MS };
        if self.now < worker.asked_at + interval_ms {
            return;
        }
        worker.asked_at = self.now;
        let seat = self.rng.usize(..self.seats.len());
        let answers = self.now >= self.seats[seat].down_until.max(worker.cut_off_until[seat]);
        let process = self.seats[seat].process.as_ref().filter(|process| answers && process.is_serving());
        if let Some(members) = process.and_then(|process| process.members.clone()) {
            worker.directory = Some(members);
            worker.follow_members();
        }
    }

    fn has_failed(&mut self, session: &Session) -> bool {
        let oldest = session.heartbeats.front().zip(session.lease_ms);
        let is_unanswered = oldest.is_some_and(|(oldest, lease_ms)| self.now - oldest.at > lease_ms);
        is_unanswered || (self.streams[session.stream].is_broken && self.rng.bool())
    }

    fn disconnect(&mut self, worker: &mut Worker, epoch: u64) {
        worker.disown(epoch);
        let link = worker.links.get_mut(&epoch).unwrap();
        self.streams[link.session.take().unwrap().stream].is_broken = true;
        // A restarted coordinator may meanwhile give its tasks to another, which is what leases are fenced for.
        if self.fault(2, "a worker backs off before it reconnects") {
            link.paused_until = self.now + self.rng.u64(..LEASE_MS / 2);
        }
    }

    fn connect(&mut self, worker: &mut Worker, epoch: u64) {
        let mut processes = self.seats.iter_mut().filter_map(|seat| seat.process.as_mut());
        let Some(process) = processes.find(|process| epoch == ALONE || process.epoch == epoch) else { return };
        let seat = process.seat;
        if !process.is_serving() || self.now < worker.cut_off_until[seat].max(worker.links[&epoch].paused_until) {
            return;
        }
        let stream = self.streams.len();
        process.accepted_streams.push(stream);
        self.streams.push(Stream { worker: worker.index, ..Stream::default() });
        let held = worker.held.iter().map(|holding| self.witness.executions[holding.execution].held.clone()).collect();
        self.say(stream, Said::Hello(Hello { held, sent_at_ms: self.now, ..worker.hello.clone() }));
        if epoch != ALONE && self.fault(25, HELD_UP) {
            self.streams[stream].stalled_until = self.a_while_later();
            return;
        }
        worker.links.entry(epoch).or_default().session = Some(Session { stream, seat, ..Session::default() });
    }

    pub(super) fn say(&mut self, stream: usize, message: Said) {
        let arrival = self.arrival();
        if matches!(message, Said::Result(_)) && self.fault(10, "a result is repeated") {
            self.streams[stream].up.push_back((arrival, message.clone()));
        }
        self.streams[stream].up.push_back((arrival, message));
    }

    pub(super) fn send_heartbeats(&mut self, worker: &mut Worker) {
        let oldest_claim_at = worker.sessions().filter_map(|(_, session)| Some(session.claims.first()?.0)).min();
        let may_be_answered = |heard_at| oldest_claim_at.is_none_or(|claimed_at| claimed_at > heard_at);
        for (epoch, link) in &mut worker.links {
            let Some(session) = link.open() else { continue };
            let answers = session.roll_call.take_if(|(heard_at, _)| may_be_answered(*heard_at));
            if answers.is_none() && self.now < session.next_heartbeat {
                continue;
            }
            let roll_call = answers.map_or(0, |(_, roll_call)| roll_call.number);
            let is_own = |holding: &&Holding| holding.coordinator == Some(*epoch);
            let leases = worker.held.iter().filter(is_own).map(|holding| holding.lease).collect();
            let others = worker.held.iter().filter(|holding| !is_own(holding));
            let others = others.map(|holding| self.witness.executions[holding.execution].held.clone()).collect();
            session.heartbeats_sent += 1;
            let number = session.heartbeats_sent;
            let all = worker.held.iter().map(|holding| holding.lease).collect();
            session.heartbeats.push_back(SentHeartbeat { number, at: self.now, leases: all });
            session.next_heartbeat = self.now + session.lease_ms.unwrap() / 4;
            self.say(session.stream, Said::Heartbeat(Heartbeat { number, leases, others, roll_call }));
        }
    }

    /// It is said only when it has changed.
    pub(super) fn tell_of_elsewhere(&mut self, worker: &mut Worker, epoch: u64) {
        if epoch == ALONE {
            return;
        }
        let others = worker.uses(self.now).filter(|(coordinator, _)| *coordinator != Some(epoch));
        let (slots, reserved) =
            others.fold((0, Room::default()), |(slots, sum), (_, room)| (slots + 1, sum.plus(room)));
        let elsewhere = Elsewhere { slots, reserved: Some(reserved) };
        if let Some(session) = worker.open(epoch).filter(|session| session.elsewhere != elsewhere) {
            session.elsewhere = elsewhere;
            self.say(session.stream, Said::Elsewhere(elsewhere));
        }
    }
}
