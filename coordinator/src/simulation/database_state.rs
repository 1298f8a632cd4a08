//! The calls that are on their way to the shared store.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::namespace::Namespace;
use crate::store::memory::{Memory, Snapshot, Transaction};

pub enum Request {
    /// The answer says whether it was applied. Without one, the connection has broken.
    Commit(Transaction, Option<oneshot::Sender<bool>>),
    Evict {
        member: u64,
        beat: u64,
    },
    Assign(Vec<(Namespace, u64)>),
    AnnounceLeaving,
    Leave,
}

pub struct Call {
    pub lands_at: u64,
    pub caller: Arc<Memory>,
    pub request: Request,
}

#[derive(Default)]
pub struct Database {
    pub calls: Vec<Call>,
    /// No call lands before then.
    pub back_at: u64,
    /// What it will go back to.
    pub snapshot: Option<Snapshot>,
}
