//! Work that only waits: for a time, or for a person.

use std::time::Duration;

use super::evaluation::Question;
use super::work::Stage;
use super::{Approval, Effect, Millis, Run, Status, WorkId};
use crate::inputs::Input;
use crate::{Failure, code, json};

/// Both are part of each later record of the node.
const VALUE_BYTES_MAX: usize = 32 << 10;
const COMMENT_BYTES_MAX: usize = 8 << 10;

pub struct Decision {
    pub path: String,
    pub actor: String,
    pub approves: bool,
    /// If given, the decision is about this payload and no other.
    pub digest: Option<String>,
    pub comment: String,
    /// JSON, for an approval with a `schema`.
    pub value: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("`{0}` is not waiting for approval: it has not been reached, or has already been decided")]
    NotWaiting(String),
    #[error("the digest {given} differs from {actual}, that of the payload which is waiting")]
    Digest { given: String, actual: String },
    #[error("`{0}` takes no value, since it has no `schema`")]
    TakesNoValue(String),
    #[error("`{path}` needs a value, given with --value, that fits the schema {schema}")]
    NeedsAValue { path: String, schema: String },
    #[error("the value does not fit the `schema` of `{path}`: {cause}")]
    WrongValue { path: String, cause: String },
    #[error(transparent)]
    TooLarge(Failure),
}

fn check_size(what: &str, text: &str, limit: usize) -> Result<(), Refusal> {
    if text.len() > limit {
        return Err(Refusal::TooLarge(Failure::too_large(what, text.len() as u64, limit as u64)));
    }
    Ok(())
}

/// Returns its JSON, as the node's output will have it.
fn checked_value(path: &str, schema: Option<&Input>, given: Option<String>) -> Result<Option<String>, Refusal> {
    let wrong = |cause: String| Refusal::WrongValue { path: path.to_owned(), cause };
    let Some(input) = schema else { return given.map_or(Ok(None), |_| Err(Refusal::TakesNoValue(path.to_owned()))) };
    let value = match (given, &input.default) {
        (Some(text), _) => {
            check_size("the value", &text, VALUE_BYTES_MAX)?;
            let value = serde_json::from_str(&text).map_err(|cause| wrong(format!("it is not JSON: {cause}")))?;
            json::check_digits(&text).map_err(|lost| wrong(lost.to_string()))?;
            value
        }
        (None, Some(default)) => default.clone(),
        (None, None) => return Err(Refusal::NeedsAValue { path: path.to_owned(), schema: input.schema.to_string() }),
    };
    Ok(Some(input.bind(value).map_err(|objection| wrong(objection.to_string()))?.to_string()))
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
        let Decision { path, actor, approves, digest, comment, value } = decision;
        let waiting = self.by_path.get(path.as_str()).and_then(|id| Some((*id, self.works.get_mut(id)?)));
        let waiting = waiting
            .filter(|(_, work)| matches!(work.stage, Stage::Approval) && work.record.wake_at.is_none_or(|at| now < at));
        let Some((id, approval, work)) = waiting.and_then(|(id, work)| Some((id, work.record.approval.clone()?, work)))
        else {
            return Err(Refusal::NotWaiting(path));
        };
        approval.check(digest)?;
        let mut approval = Approval { actor: Some(actor.clone()), ..approval };
        if approves {
            check_size("the comment", &comment, COMMENT_BYTES_MAX)?;
            let schema = work.node.as_ref().and_then(|node| node.kind.approval_schema());
            approval.value = checked_value(&path, schema, value)?;
            approval.comment.clone_from(&comment);
        }
        self.now = now;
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
