//! Counts the runs of a batch as they come, end and go, so that its state is read without looking at them.

use droveway_proto::v1::{Cause, RunSummary, Status};
use droveway_workflow::path;
use prost::Message;

use super::records::{Change, Tally};
use crate::digest::short_digest;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TallyKey {
    pub namespace: String,
    pub batch: String,
    /// The status and a digest of the cause.
    pub ending: String,
}

/// `None` unless the run is a row of a batch, and has failed.
pub fn cause_of(run: &RunSummary, ending: &Change) -> Option<Cause> {
    let error = ending.error.as_ref().filter(|_| !run.batch.is_empty() && run.status() == Status::Failed)?;
    let node = path::blamed_in(&error.message).map(path::without_indices).unwrap_or_default();
    Some(Cause { node, code: error.code.clone(), exit_code: error.exit_code })
}

impl Tally {
    /// These two are `None` for a run that is no row of a batch.
    pub fn of_all(run: &RunSummary) -> Option<Self> {
        (!run.batch.is_empty()).then(|| Self {
            namespace: run.namespace.clone(),
            batch: run.batch.clone(),
            runs: 1,
            first_at_ms: run.created_at_ms,
            last_at_ms: run.created_at_ms,
            text: run.name.clone(),
            ..Self::default()
        })
    }

    pub fn of_ended(run: &RunSummary, ending: Option<&Change>) -> Option<Self> {
        let of_all = Self::of_all(run).filter(|_| run.status().has_ended())?;
        let error = ending.and_then(|ending| ending.error.as_ref());
        Some(Self {
            status: run.status,
            cause: run.cause.clone(),
            first_at_ms: run.ended_at_ms,
            last_at_ms: run.ended_at_ms,
            text: error.map(|error| error.message.clone()).unwrap_or_default(),
            ..of_all
        })
    }

    pub fn taken_back(self) -> Self {
        Self { runs: -self.runs, ..self }
    }

    pub fn key(&self) -> TallyKey {
        let cause = self.cause.as_ref().map(|cause| short_digest(&cause.encode_to_vec())).unwrap_or_default();
        TallyKey {
            namespace: self.namespace.clone(),
            batch: self.batch.clone(),
            ending: format!("{}-{cause}", self.status),
        }
    }

    pub fn add(&mut self, later: &Self) {
        self.runs += later.runs;
        self.last_at_ms = self.last_at_ms.max(later.last_at_ms);
    }
}
