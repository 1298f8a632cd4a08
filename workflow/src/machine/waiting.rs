//! Work that only waits: for a time, or for a person.

use std::time::Duration;

use super::evaluation::Question;
use super::work::Stage;
use super::{Approval, Effect, Millis, Run, Status, WorkId};
use crate::{Failure, code};

pub struct Decision {
    pub path: String,
    pub actor: String,
    pub approves: bool,
    /// If given, the decision is about this payload and no other.
    pub digest: Option<String>,
    pub comment: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("`{0}` is not waiting for approval: it has not been reached, or has already been decided")]
    NotWaiting(String),
    #[error("the digest {given} differs from {actual}, that of the payload which is waiting")]
    Digest { given: String, actual: String },
}

impl Run {
    pub(super) fn wait(&mut self, id: WorkId, stage: Stage, time: Option<Duration>) {
        self.works.entry(id).and_modify(|work| work.stage = stage);
        self.enter(id, Status::Waiting, time);
        self.apply_winding(id);
    }

    pub(super) fn open_approval(&mut self, id: WorkId, approval: Approval) {
        let Some(work) = self.works.get_mut(&id) else { return };
        let approval = work.record.approval.get_or_insert(approval).clone();
        if approval.actor.is_some() {
            return self.evaluate(id, Question::Approved(approval));
        }
        let timeout = work.node.as_ref().and_then(|node| node.kind.approval_timeout());
        self.by_path.insert(work.record.path.clone(), id);
        self.wait(id, Stage::Approval, timeout);
    }

    pub(super) fn approval_expired(&mut self, id: WorkId) {
        self.fail(id, Failure::new(code::TIMEOUT, "nobody decided before its timeout"));
    }

    /// The first decision wins, if it comes in time.
    pub fn decide(&mut self, decision: Decision, now: Millis) -> Result<Vec<Effect>, Refusal> {
        let Decision { path, actor, approves, digest, comment } = decision;
        let waiting = self.by_path.get(path.as_str()).and_then(|id| Some((*id, self.works.get_mut(id)?)));
        let waiting = waiting
            .filter(|(_, work)| matches!(work.stage, Stage::Approval) && work.record.wake_at.is_none_or(|at| now < at));
        let Some((id, approval, work)) = waiting.and_then(|(id, work)| Some((id, work.record.approval.clone()?, work)))
        else {
            return Err(Refusal::NotWaiting(path));
        };
        approval.check(digest)?;
        self.now = now;
        let approval = Approval { actor: Some(actor.clone()), ..approval };
        work.stage = Stage::Evaluating;
        work.record.approval = Some(approval.clone());
        if approves {
            // Recorded now, as making the output takes an evaluation and a crash may come between.
            self.update(id, |record| record.status = Status::Running);
            self.evaluate(id, Question::Approved(approval));
        } else {
            self.fail(
                id,
                Failure::new(code::REJECTED, format!("rejected by {actor}: {comment}").trim_end_matches(": ")),
            );
        }
        Ok(self.settle())
    }
}
