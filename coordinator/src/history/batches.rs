//! A batch as callers see it, from its tallies.

use std::cmp::Reverse;

use droveway_proto::v1::{Batch, Status, batch};

use crate::store::Tally;

/// `None` if it has no run.
pub fn batch_of(tallies: &[Tally]) -> Option<Batch> {
    let with = |status| tallies.iter().filter(move |tally| tally.status() == status);
    let count = |status| with(status).map(|tally| tally.runs.max(0) as u64).sum::<u64>();
    let all = with(Status::Unspecified).next()?;
    let [total, succeeded, failed, cancelled] =
        [Status::Unspecified, Status::Succeeded, Status::Failed, Status::Cancelled].map(count);
    let running = total.saturating_sub(succeeded + failed + cancelled);
    let status = match (running, failed, cancelled) {
        (1.., _, _) => Status::Running,
        (_, 1.., _) => Status::Failed,
        (_, _, 1..) => Status::Cancelled,
        _ => Status::Succeeded,
    };
    let group = |tally: &Tally| batch::Failures {
        cause: tally.cause.clone(),
        runs: tally.runs as u64,
        example: tally.text.clone(),
    };
    let mut failures: Vec<_> = with(Status::Failed).map(group).collect();
    failures.sort_by_key(|failures| (Reverse(failures.runs), failures.example.clone()));
    Some(Batch {
        id: all.batch.clone(),
        name: all.text.clone(),
        status: status.into(),
        created_at_ms: all.first_at_ms,
        ended_at_ms: tallies.iter().map(|tally| tally.last_at_ms).max().filter(|_| running == 0).unwrap_or(0),
        counts: Some(batch::Counts { total, running, succeeded, failed, cancelled }),
        failures,
    })
}

/// Newest first.
pub fn batches_of(mut tallies: Vec<Tally>) -> Vec<Batch> {
    tallies.sort_by(|one, other| one.batch.cmp(&other.batch));
    let mut batches: Vec<_> = tallies.chunk_by(|one, other| one.batch == other.batch).filter_map(batch_of).collect();
    batches.sort_by_key(|batch| Reverse(batch.created_at_ms));
    batches
}
