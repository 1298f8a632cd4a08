//! Tasks are not stored, as the records of a run give them again. This brings back one that has ended.

use super::{Record, Status};
use crate::code;
use crate::path::{is_inside, map_of_item};

/// Whether `other` is `path`, or holds the work there.
pub fn leads_to(path: &str, other: &str) -> bool {
    other.is_empty() || other == path || is_inside(path, other)
}

/// The records of a run as if the work at `path` were running, with all that holds it. A [`super::Run`] that is started
/// from them evaluates its way down to that work as after a restart. `None` if it has not begun.
pub fn reopened_down_to(path: &str, mut records: Vec<Record>) -> Option<Vec<Record>> {
    let has_begun = |record: &Record| !matches!(record.status, Status::Pending | Status::Skipped);
    records.iter().find(|record| *record.path == *path).filter(|record| has_begun(record))?;
    for record in &mut records {
        if leads_to(path, &record.path) {
            // Or settings that read `attempt` would be those of a try that never was.
            let is_counted = record.error.as_ref().is_some_and(|error| error.code != code::WORKER_LOST);
            if record.status == Status::Failed && is_counted {
                record.failures = record.failures.saturating_sub(1);
            }
            record.status = Status::Running;
            record.output = None;
            record.error = None;
            record.wake_at = None;
            record.is_spent = false;
        } else if !record.status.has_ended() && map_of_item(&record.path).is_some_and(|map| leads_to(path, map)) {
            // Or it could fill the map's window before the item that is wanted.
            record.status = Status::Cancelled;
        }
    }
    Some(records)
}
