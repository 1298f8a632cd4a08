//! The names of the lines in which runs wait for their turn. They are stored with the runs.

use crate::dispatch::Group;

/// The line of a batch of which only so many runs may be under way, whatever they are doing.
pub fn limited(batch: &str, runs_max: usize) -> Group {
    format!("{batch}/{runs_max}").into()
}

pub fn limit_of(line: &str) -> Option<usize> {
    line.rsplit_once('/')?.1.parse().ok()
}

pub fn batch_of(line: &str) -> &str {
    line.rsplit_once('/').map_or(line, |(batch, _)| batch)
}
