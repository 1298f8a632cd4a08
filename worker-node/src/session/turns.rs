//! Shares this worker's slots among the coordinators at which tasks wait, by the weights of their namespaces. Tickets come
//! in the order in which they were published, which knows nothing of that.

use std::collections::HashMap;
use std::time::Instant;

use droveway_proto::shares::{Shares, Waiting};
use droveway_proto::subjects::queue_of;
use droveway_proto::v1::worker_message::Kind as Said;
use droveway_proto::v1::{Lease, Ticket, Turn, lanes};

use crate::tickets::Delivery;

/// A coordinator at which tasks wait that this worker has room for.
pub struct Contender {
    pub epoch: u64,
    pub lane: lanes::Lane,
    /// The slots that it has here.
    pub running: usize,
}

pub struct Turns {
    by_queue: HashMap<String, Shares<u64>>,
    last_number: u64,
    began: Instant,
}

impl Default for Turns {
    fn default() -> Self {
        Self { by_queue: HashMap::new(), last_number: 0, began: Instant::now() }
    }
}

impl Turns {
    /// The coordinator whose turn comes before this ticket, with what to claim there. A ticket of one at which nothing is
    /// known to wait is always claimed.
    pub fn before(&mut self, delivery: &Delivery, contenders: Vec<Contender>) -> Option<(u64, Delivery)> {
        let own = delivery.ticket.epoch;
        contenders.iter().find(|contender| contender.epoch == own)?;
        let describe =
            |one: &Contender| Waiting { key: one.epoch, weight: one.lane.weight.into(), running: one.running };
        let waiting: Vec<_> = contenders.iter().map(describe).collect();
        let shares = self.by_queue.entry(queue_of(&delivery.lane).to_owned()).or_default();
        let chosen = shares.grant(&waiting, self.began.elapsed().as_millis() as u64).filter(|chosen| *chosen != own)?;
        let lane = contenders.into_iter().find(|contender| contender.epoch == chosen)?.lane;
        Some((chosen, self.own_ticket(lane)))
    }

    /// For a claim with no ticket from NATS.
    pub fn own_ticket(&mut self, lane: lanes::Lane) -> Delivery {
        self.last_number += 1;
        let ticket = Ticket { epoch: 0, number: self.last_number };
        Delivery { ticket, lane: lane.name, reserves: lane.reserves.unwrap_or_default(), reply: None }
    }

    pub fn is_its_own(ticket: Ticket) -> bool {
        ticket.epoch == 0 && ticket.number > 0
    }

    /// `after` is the lease of the result that the claim comes with.
    pub fn claim_of(&Delivery { ticket, ref lane, .. }: &Delivery, after: Option<Lease>) -> Said {
        if Self::is_its_own(ticket) {
            Said::Turn(Turn { lane: lane.clone(), ticket: Some(ticket), after })
        } else {
            Said::Claim(ticket)
        }
    }
}
