//! When a task that has failed is tried again.

use std::sync::Arc;
use std::time::Duration;

use crate::{Failure, code};

pub(crate) const USUAL_BACKOFF: Duration = Duration::from_secs(1);
pub(crate) const USUAL_MAX_BACKOFF: Duration = Duration::from_secs(300);

/// Another try would end in the same way.
const LASTING: [&str; 4] = [code::TOO_LARGE, code::EGRESS, code::SECRET_IN_OUTPUT, code::QUOTA];

#[derive(Clone)]
pub struct Retry {
    /// All tries, the first included.
    pub(crate) attempts: u64,
    pub(crate) backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) on: Option<Arc<[String]>>,
}

impl Retry {
    /// How long to wait before the next try, if there is to be one. The pause doubles with each failure, and is at least
    /// what a server has `asked` for.
    pub(crate) fn pause_after(&self, failures: u32, last: &Failure, asked: Duration) -> Option<Duration> {
        let names_it =
            |cause: &String| *cause == last.code || cause.parse().is_ok_and(|exit| Some(exit) == last.exit_code);
        let is_listed = self.on.as_ref().is_none_or(|causes| causes.iter().any(names_it));
        let is_lasting = LASTING.contains(&last.code.as_str());
        let doubled = self.backoff.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let has_tries_left = u64::from(failures) < self.attempts;
        (has_tries_left && !is_lasting && is_listed).then(|| doubled.max(asked).min(self.max_backoff))
    }
}
