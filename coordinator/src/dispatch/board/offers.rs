//! The way around a transport that delivers nothing. A JetStream cluster can stay in that state while it reports good
//! health, so tickets of a stalled lane also go out on the workers' own streams.

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{Offer, Ticket};

use super::state::{Action, Board};
use crate::dispatch::roster::WorkerId;

impl Board {
    /// Once a tick, so that a transport that works again is faster, and ends the stall. A worker is offered nothing
    /// more of a lane until it has claimed what it has: one that is frozen holds up nobody.
    pub(super) fn make_offers(&mut self) {
        for (name, lane) in self.lanes.iter().filter(|(_, lane)| lane.is_stalled) {
            let mut waiting = lane.backlog(&self.accounts);
            let mut open: Vec<_> = self.workers.0.iter_mut().filter(|(_, worker)| !worker.has_offer(name)).collect();
            open.sort_by_key(|(_, worker)| std::cmp::Reverse(worker.room_for(&lane.shape)));
            for (id, worker) in open {
                let count @ 1.. = waiting.min(worker.room_for(&lane.shape)) else { break };
                let numbers = self.last_number + 1..=self.last_number + count as u64;
                waiting -= count;
                self.last_number = *numbers.end();
                worker.offers.extend(numbers.clone().map(|number| (number, name.clone())));
                let tickets = numbers.map(|number| Ticket { epoch: self.epoch, number }).collect();
                let message = ToWorker::Offer(Offer { lane: name.clone(), tickets });
                self.actions.push_back(Action::Send { worker: id.clone(), message });
            }
        }
    }

    /// Returns the ticket's lane, if it was offered to this worker.
    pub(super) fn take_offer(&mut self, id: &WorkerId, ticket: u64) -> Option<String> {
        self.workers.0.get_mut(id)?.offers.remove(&ticket).inspect(|_| self.offers_taken += 1)
    }
}
