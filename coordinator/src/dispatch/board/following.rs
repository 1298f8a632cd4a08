//! Claims that come with a result. They spare a busy worker the trip through NATS, and a run's next task too.

use droveway_proto::subjects::queue_of;
use droveway_proto::v1::Lease;

use super::state::{Board, StandingClaim};
use crate::dispatch::time::Now;

impl Board {
    pub(super) fn claim_after_a_result(&mut self, claim: StandingClaim, now: Now) {
        match self.take_next(queue_of(&claim.lane), &claim.worker, now) {
            None if self.by_lease.contains_key(&claim.after) => self.standing_claims.push(claim),
            number => self.answer_claim(&claim.worker, claim.ticket, number, now),
        }
    }

    /// Those whose results are on disk. They are about to be answered, so each stands for a ticket.
    pub(super) fn claims_due_in(&self, lane: &str) -> usize {
        let is_due = |claim: &&StandingClaim| claim.lane == lane && !self.by_lease.contains_key(&claim.after);
        self.standing_claims.iter().filter(is_due).count()
    }

    /// Call it only after all else that the result's commit asks, which may add a more urgent task or withdraw one.
    pub fn answer_the_claim_after(&mut self, result: Lease, now: Now) {
        self.answer_standing_claims(|claim| claim.after == result, now);
    }

    pub(super) fn answer_standing_claims(&mut self, is_answered: impl Fn(&StandingClaim) -> bool, now: Now) {
        let answered: Vec<_> = self.standing_claims.extract_if(.., |claim| is_answered(claim)).collect();
        for claim in answered {
            let number = self.take_next(queue_of(&claim.lane), &claim.worker, now);
            self.answer_claim(&claim.worker, claim.ticket, number, now);
            self.publish(&claim.lane, now);
        }
    }
}
