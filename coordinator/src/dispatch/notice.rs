//! What the board tells a run. A run whose actor has restarted is told again, so each notice may come twice.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{Lease, Log, Usage};
use droveway_workflow::machine::{Attempt, Outcome, Permit};

use super::job::Holder;

pub enum Notice {
    /// The run has its workflow's concurrency key.
    Permitted,
    Started(Started),
    Finished(Finished),
}

pub struct Started {
    pub attempt: Attempt,
    pub worker_name: Arc<str>,
    pub holder: Holder,
    /// The worker gets the task only once this is on disk.
    pub must_confirm: bool,
    /// Its rate limit, and the period of that.
    pub rate: Option<(Permit, Duration)>,
}

#[derive(Clone)]
pub struct Finished {
    pub attempt: Attempt,
    pub outcome: Outcome,
    pub log: Option<Log>,
    pub usage: Option<Usage>,
    /// To release once this is on disk.
    pub lease: Option<Lease>,
}
