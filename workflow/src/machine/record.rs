use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Data, Failure};

/// Milliseconds since 1970.
pub type Millis = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Status {
    #[default]
    Pending,
    Queued,
    Running,
    Waiting,
    Succeeded,
    Failed,
    Skipped,
    Cancelled,
}

impl Status {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Skipped | Self::Cancelled)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
        }
    }
}

/// The digests of a node's archives, by folder: the empty one for a task, and `17` for an item of a map.
pub type Artifacts = BTreeMap<String, String>;

/// The whole state of one piece of work. The latest record of each path is all that restores a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// Such as `count[17]`. The run itself has the empty path.
    pub path: Arc<str>,
    pub status: Status,
    /// Tries that were started.
    pub attempts: u32,
    /// Those of them that failed, and those that lost their worker.
    pub failures: u32,
    pub losses: u32,
    pub output: Option<Data>,
    /// While waiting or queued, why the last try failed.
    pub error: Option<Failure>,
    pub artifacts: Option<Arc<Artifacts>>,
    pub wake_at: Option<Millis>,
    /// The size of a map.
    pub items: Option<u64>,
    /// Skipped because of a failure, not because of a condition.
    pub after_failure: bool,
    pub stopping: Stopping,
    /// A hash of the items and loop states that lead here. After a `resume`, a record counts only if that is the same.
    pub lineage: u64,
    /// Its result came from the cache.
    pub cached: bool,
    pub approval: Option<Approval>,
    /// A task that has given up its worker until it is roused.
    pub is_paused: bool,
}

impl Record {
    /// Not begun, but going on from the tries of an earlier record, so that each try keeps its own log.
    pub(super) fn anew(path: Arc<str>, attempts: u32, lineage: u64) -> Self {
        Self { path, attempts, lineage, ..Self::default() }
    }
}

/// Why a run or a graph is waiting for its tasks to stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Stopping {
    #[default]
    No,
    TimedOut,
    Cancelled,
    /// Cancelled, `finally` included.
    Forced,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Approval {
    pub payload: Data,
    /// The SHA-256 of the payload's canonical JSON, in hexadecimal.
    pub digest: String,
    /// Who decided, once someone has.
    pub actor: Option<String>,
}

impl Approval {
    /// The payload as text, and parsed.
    pub fn of(json: String, mut payload: serde_json::Value) -> Self {
        payload.sort_all_objects();
        let digest = hex::encode(ring::digest::digest(&ring::digest::SHA256, payload.to_string().as_bytes()));
        Self { payload: Data::inline(json), digest, actor: None }
    }

    /// Whether a decision that names this digest, or none, is about this payload.
    pub fn check(&self, digest: Option<String>) -> Result<(), super::Refusal> {
        match digest.filter(|given| !given.trim_start_matches("sha256:").eq_ignore_ascii_case(&self.digest)) {
            Some(given) => Err(super::Refusal::Digest { given, actual: self.digest.clone() }),
            None => Ok(()),
        }
    }
}
