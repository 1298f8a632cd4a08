//! A model of a worker: it keeps to the protocol, and to nothing else. Its tasks freeze at their deadline even
//! while it is frozen itself, as a container's init sees to.

use droveway_proto::v1::coordinator_message::Kind as Heard;
use droveway_proto::v1::task_result::{Abandoned, Outcome, Success};
use droveway_proto::v1::worker_message::Kind as Said;
use droveway_proto::v1::*;

use super::process::LEASE;
use super::state::{Simulation, Stream};
use super::worker_state::{Execution, FREEZE_MS, Session, Worker};

const LEASE_MS: u64 = LEASE.as_millis() as u64;

pub const THAWED: &str = "a frozen task goes on";
pub const GIVEN_AWAY: &str = "a frozen task is released";
pub const FROZEN_TOO_LONG: &str = "a task is frozen for too long";

impl Simulation {
    pub(super) fn step_worker(&mut self, index: usize) {
        let mut worker = std::mem::take(&mut self.workers[index]);
        self.disturb(&mut worker);
        if self.now >= worker.frozen_until
            && let Some(mut session) = worker.session.take().or_else(|| self.connect(index, &worker))
        {
            self.work(index, &mut worker, &mut session);
            worker.session =
                Some(session).filter(|session| !self.streams[session.stream].is_broken || self.rng.u32(..5) > 0);
            // A restarted coordinator may meanwhile give its tasks to another, which is what leases are fenced for.
            if worker.session.is_none() && self.fault(2, "a worker backs off before it reconnects") {
                worker.without_grpc_until = worker.without_grpc_until.max(self.now + self.rng.u64(..LEASE_MS / 2));
            }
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
            worker.without_grpc_until = self.a_while_later();
            worker.session.iter().for_each(|session| self.streams[session.stream].is_broken = true);
        }
        if is_killed {
            worker.session = None;
            worker.held.drain(..).for_each(|(execution, _)| self.kill(execution));
        }
    }

    fn kill(&mut self, execution: usize) {
        let execution = &mut self.witness.executions[execution];
        execution.ends = execution.ends.min(self.now);
    }

    fn connect(&mut self, index: usize, worker: &Worker) -> Option<Session> {
        self.process.as_ref().filter(|process| process.is_serving && self.now >= worker.without_grpc_until)?;
        self.streams.push(Stream { worker: index, ..Stream::default() });
        let session = Session { stream: self.streams.len() - 1, ..Session::default() };
        let held = worker.held.iter().map(|(execution, _)| self.witness.executions[*execution].held.clone()).collect();
        self.say(&session, Said::Hello(Hello { held, ..worker.hello.clone() }));
        worker
            .held
            .iter()
            .filter_map(|(_, result)| result.clone())
            .for_each(|result| self.say(&session, Said::Result(result)));
        Some(session)
    }

    fn say(&mut self, session: &Session, message: Said) {
        let arrival = self.arrival();
        if matches!(message, Said::Result(_)) && self.fault(10, "a result is repeated") {
            self.streams[session.stream].up.push_back((arrival, message.clone()));
        }
        self.streams[session.stream].up.push_back((arrival, message));
    }

    fn lease_of(&self, execution: usize) -> Lease {
        self.witness.executions[execution].held.lease.unwrap()
    }

    fn work(&mut self, index: usize, worker: &mut Worker, session: &mut Session) {
        while let Stream { down, is_broken: false, .. } = &mut self.streams[session.stream]
            && let Some((_, heard)) = down.pop_front_if(|(at, _)| *at <= self.now)
        {
            self.hear(index, worker, session, heard);
        }
        for (number, result) in worker.held.iter_mut().filter(|(_, result)| result.is_none()) {
            let execution = &self.witness.executions[*number];
            let lease = execution.held.lease;
            let is_frozen = execution.is_frozen(self.now);
            let outcome = match self.rng.u32(..5) {
                _ if is_frozen && execution.deadline + FREEZE_MS <= self.now => {
                    self.count(FROZEN_TOO_LONG);
                    Outcome::Abandoned(Abandoned { orderly: true })
                }
                _ if is_frozen || self.now < execution.ends => continue,
                0 => Outcome::Failure(Failure {
                    code: "exit".to_owned(),
                    message: number.to_string(),
                    exit_code: Some(1),
                }),
                _ => {
                    Outcome::Success(Success { output: Some(Value::json(number.to_string())), archive: String::new() })
                }
            };
            let report = result.insert(TaskResult { lease, outcome: Some(outcome), ..TaskResult::default() }).clone();
            self.say(session, Said::Result(report));
        }
        if self.now >= session.next_heartbeat {
            let leases: Vec<_> = worker.held.iter().map(|(execution, _)| self.lease_of(*execution)).collect();
            session.heartbeats.push_back((self.now, leases.clone()));
            session.next_heartbeat = self.now + LEASE_MS / 4;
            self.say(session, Said::Heartbeat(Heartbeat { number: 0, leases }));
        }
        self.pull(worker, session);
    }

    fn pull(&mut self, worker: &Worker, session: &mut Session) {
        let running = worker
            .held
            .iter()
            .filter(|(_, result)| result.is_none())
            .map(|(number, _)| self.witness.executions[*number].reserves);
        let taken: Vec<Room> = running.chain(session.claims.iter().map(|(_, _, reserves)| *reserves)).collect();
        let room = taken.iter().copied().fold(worker.hello.capacity.unwrap(), Room::less);
        let has_nats = self.now >= worker.without_nats_until && !self.is_transport_dead;
        let has_arrived = |(at, _): &(u64, Ticket)| has_nats && *at <= self.now;
        let offer_of = |lane: &lanes::Lane| session.offers.iter().position(|(name, _)| *name == lane.name);
        let open = session.lanes.iter().filter(|lane| {
            taken.len() < worker.hello.slots as usize
                && room.fits(lane.reserves.unwrap()) > 0
                && (offer_of(lane).is_some()
                    || self.lanes.get(&lane.name).is_some_and(|tickets| tickets.iter().any(has_arrived)))
        });
        let Some(lane) = self.rng.choice(open.collect::<Vec<_>>()) else { return };
        let ticket = match offer_of(lane) {
            Some(offer) => session.offers.remove(offer).1,
            None => {
                let tickets = self.lanes.get_mut(&lane.name).unwrap();
                tickets.remove(tickets.iter().position(has_arrived).unwrap()).1
            }
        };
        session.claims.push((self.now, ticket, lane.reserves.unwrap()));
        self.say(session, Said::Claim(ticket));
    }

    fn hear(&mut self, index: usize, worker: &mut Worker, session: &mut Session, heard: Heard) {
        let position = |lease| worker.held.iter().position(|(execution, _)| self.lease_of(*execution) == lease);
        match heard {
            Heard::Lanes(named) => session.lanes = named.lanes,
            Heard::Grant(Grant { task, ticket }) => {
                let claim = session.claims.iter().position(|(_, claimed, _)| Some(*claimed) == ticket);
                let (Some((claimed_at, ..)), Some(task)) = (claim.map(|claim| session.claims.remove(claim)), task)
                else {
                    return;
                };
                let ends = if self.rng.u32(..8) == 0 { self.a_while_later() } else { self.now + self.rng.u64(..300) };
                let held = task.held.unwrap();
                let reserves = task.reserves.unwrap_or_default();
                self.tell(format_args!("worker {index} begins execution {}: {held:?}", self.witness.executions.len()));
                worker.held.push((self.witness.executions.len(), None));
                self.witness.executions.push(Execution {
                    held,
                    worker: index,
                    reserves,
                    earlier: Vec::new(),
                    began: self.now,
                    ends,
                    deadline: claimed_at + LEASE_MS,
                });
            }
            Heard::Renewed(_) => {
                let (sent_at, leases) = session.heartbeats.pop_front().unwrap();
                for number in leases.into_iter().filter_map(position).map(|at| worker.held[at].0).collect::<Vec<_>>() {
                    if self.witness.executions[number].renew(sent_at + LEASE_MS, self.now) {
                        self.count(THAWED);
                    }
                }
            }
            Heard::Stop(lease) => {
                let Some(at) = position(lease) else { return };
                let execution = &mut self.witness.executions[worker.held[at].0];
                let at_the_latest =
                    if execution.is_frozen(self.now) { execution.deadline } else { self.now + self.rng.u64(..300) };
                execution.ends = execution.ends.min(at_the_latest);
            }
            Heard::Release(lease) => {
                let Some(at) = position(lease) else { return };
                let (number, result) = worker.held.remove(at);
                if result.is_none() && self.witness.executions[number].is_frozen(self.now) {
                    self.count(GIVEN_AWAY);
                }
                self.kill(number);
            }
            Heard::Offer(Offer { lane, tickets }) => {
                session.offers.extend(tickets.into_iter().map(|ticket| (lane.clone(), ticket)))
            }
            Heard::Welcome(_) => {}
        }
    }
}
