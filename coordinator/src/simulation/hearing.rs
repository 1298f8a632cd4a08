//! What a worker does with each message of a coordinator.

use droveway_proto::v1::coordinator_message::Kind as Heard;
use droveway_proto::v1::worker_message::Kind as Said;
use droveway_proto::v1::{Grant, Lease, Offer};

use super::state::Simulation;
use super::worker::WAITS_FOR_ROOM;
use super::worker_state::{Execution, Holding, Link, Worker};

pub const THAWED: &str = "a frozen task goes on";
pub const GIVEN_AWAY: &str = "a frozen task is released";
pub const NOT_MINE: &str = "a worker looks for the next owner of a task";

impl Simulation {
    pub(super) fn listen(&mut self, worker: &mut Worker) {
        while let Some((epoch, heard)) = self.next_heard(worker) {
            self.hear(worker, epoch, heard);
        }
    }

    fn next_heard(&mut self, worker: &Worker) -> Option<(u64, Heard)> {
        worker.sessions().find_map(|(epoch, session)| {
            let stream = &mut self.streams[session.stream];
            let flows = !stream.is_broken && stream.stalled_until <= self.now;
            stream.down.pop_front_if(|(at, _)| flows && *at <= self.now).map(|(_, heard)| (epoch, heard))
        })
    }

    fn hear(&mut self, worker: &mut Worker, epoch: u64, heard: Heard) {
        let session = worker.links.get_mut(&epoch).unwrap().session.as_mut().unwrap();
        match heard {
            Heard::Welcome(welcome) => session.lease_ms = Some(welcome.lease_ms),
            Heard::Members(members) => {
                session.members = Some(members);
                worker.follow_members();
            }
            Heard::Lanes(lanes) => session.lanes = lanes,
            Heard::Offer(Offer { lane, tickets }) => {
                session.offers.extend(tickets.into_iter().map(|ticket| (lane.clone(), ticket)))
            }
            Heard::Grant(grant) => self.take_grant(worker, epoch, grant),
            Heard::Renewed(number) => self.renew(worker, epoch, number),
            Heard::RollCall(roll_call) => {
                session.roll_call = Some((self.now, roll_call));
                session.next_heartbeat = self.now;
            }
            Heard::Adopted(lease) => {
                let stream = session.stream;
                if let Some(holding) = worker.holding(lease)
                    && holding.coordinator.replace(epoch) != Some(epoch)
                    && let Some(result) = holding.result.clone()
                {
                    self.say(stream, Said::Result(result));
                }
            }
            Heard::NotMine(lease) => self.look_for_the_owner(worker, epoch, lease),
            Heard::Stop(lease) => self.stop(worker, lease),
            Heard::Release(lease) => self.release(worker, lease),
            Heard::Drain(_) => unreachable!("nobody here drains a worker"),
        }
    }

    fn take_grant(&mut self, worker: &mut Worker, epoch: u64, Grant { task, ticket }: Grant) {
        let Some(session) = worker.open(epoch) else { return };
        let Some(claim) = session.claims.iter().position(|(_, claimed, _)| Some(*claimed) == ticket) else { return };
        let (claimed_at, ..) = session.claims.remove(claim);
        let Some(task) = task else { return };
        let deadline = claimed_at + session.lease_ms.unwrap();
        let held = task.held.unwrap();
        let reserves = task.reserves.unwrap_or_default();
        let execution = self.witness.executions.len();
        self.tell(format_args!("worker {} gets execution {execution} from {epoch}: {held:?}", worker.index));
        if !worker.has_room_to_start(reserves) {
            self.count(WAITS_FOR_ROOM);
        }
        let lease = held.lease.unwrap();
        let coordinator = Some(epoch);
        worker.held.push(Holding { execution, lease, reserves, coordinator, waits_for_room: true, result: None });
        self.witness.executions.push(Execution {
            held,
            worker: worker.index,
            reserves,
            earlier: Vec::new(),
            began: self.now,
            ends: self.now,
            deadline,
        });
    }

    fn renew(&mut self, worker: &mut Worker, epoch: u64, number: u64) {
        let Some(session) = worker.open(epoch) else { return };
        // A coordinator answers none while it has no authority.
        session.heartbeats.retain(|sent| sent.number >= number);
        let Some(sent) = session.heartbeats.pop_front_if(|sent| sent.number == number) else { return };
        let deadline = sent.at + session.lease_ms.unwrap();
        let is_renewed =
            |holding: &&Holding| holding.coordinator == Some(epoch) && sent.leases.contains(&holding.lease);
        for holding in worker.held.iter().filter(is_renewed) {
            let execution = &mut self.witness.executions[holding.execution];
            if holding.waits_for_room {
                execution.deadline = deadline;
            } else if holding.result.is_none() && execution.renew(deadline, self.now) {
                self.count(THAWED);
            }
        }
    }

    fn look_for_the_owner(&mut self, worker: &mut Worker, former: u64, lease: Lease) {
        if worker.holding(lease).and_then(|holding| holding.coordinator.take_if(|own| *own == former)).is_some() {
            self.count(NOT_MINE);
            worker.links.values_mut().filter_map(Link::open).for_each(|session| session.next_heartbeat = self.now);
        }
    }

    fn stop(&mut self, worker: &mut Worker, lease: Lease) {
        let Some(holding) = worker.holding(lease) else { return };
        // One that has not begun ends at once, and needs no room for that.
        holding.waits_for_room = false;
        let execution = &mut self.witness.executions[holding.execution];
        let at_the_latest =
            if execution.is_frozen(self.now) { execution.deadline } else { self.now + self.rng.u64(..300) };
        execution.ends = execution.ends.min(at_the_latest);
    }

    fn release(&mut self, worker: &mut Worker, lease: Lease) {
        let Some(at) = worker.held.iter().position(|holding| holding.lease == lease) else { return };
        let holding = worker.held.remove(at);
        if holding.result.is_none() && self.witness.executions[holding.execution].is_frozen(self.now) {
            self.count(GIVEN_AWAY);
        }
        self.kill(holding.execution);
    }
}
