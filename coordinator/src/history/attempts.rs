//! One try of a task.

use droveway_proto::v1::{Failure, Status, Usage};
use prost::Message;

use crate::store::Change;

#[derive(Clone, Message)]
pub struct Attempt {
    #[prost(uint32, tag = 1)]
    pub number: u32,
    #[prost(string, tag = 2)]
    pub worker: String,
    #[prost(uint64, tag = 3)]
    pub started_at_ms: u64,
    #[prost(uint64, tag = 4)]
    pub ended_at_ms: u64,
    #[prost(message, tag = 5)]
    pub error: Option<Failure>,
    #[prost(message, tag = 6)]
    pub usage: Option<Usage>,
}

impl Attempt {
    /// The attempt that a change of a task begins, if any.
    pub fn begun_by(change: &Change) -> Option<Self> {
        let number = change.attempts;
        let worker = change.worker.clone();
        let started_at_ms = change.at_ms;
        change.lease.map(|_| Self { number, worker, started_at_ms, ..Self::default() })
    }

    /// Returns whether this later change of its task ends it.
    pub fn end_with(&mut self, change: &Change) -> bool {
        let ends = self.ended_at_ms == 0 && (change.status() != Status::Running || change.lease.is_some());
        if ends {
            self.ended_at_ms = change.at_ms;
            self.error = change.error.clone();
            self.usage = change.usage;
        }
        ends
    }
}
