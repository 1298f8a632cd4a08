use std::collections::HashSet;

use super::{Record, Status};
use crate::Workflow;

/// The records that make a run which has ended go on: all that did not succeed is pending again, and so is `finally`.
///
/// What failed inside work that succeeded, such as a tolerated item, stays as it is.
pub fn reset_for_resume(workflow: &Workflow, records: &[Record]) -> Vec<Record> {
    let finals: HashSet<&str> = workflow.nodes().skip(workflow.graph.ordinary).map(|node| node.id()).collect();
    let succeeded: HashSet<&str> =
        records.iter().filter(|record| record.status == Status::Succeeded).map(|record| &*record.path).collect();
    let is_kept = |path: &str| {
        let mut lineage = path.match_indices(['[', '.']).map(|(at, _)| &path[..at]).chain([path]).peekable();
        !path.is_empty()
            && !lineage.peek().is_some_and(|top| finals.contains(top))
            && lineage.any(|path| succeeded.contains(path))
    };
    let reset = records.iter().filter(|record| record.status != Status::Pending && !is_kept(&record.path));
    let mut reset: Vec<Record> =
        reset.map(|record| Record::anew(record.path.clone(), record.attempts, record.lineage)).collect();
    reset.sort_by(|a, b| a.path.cmp(&b.path));
    reset
}
