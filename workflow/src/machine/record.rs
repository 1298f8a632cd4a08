use std::collections::BTreeMap;
use std::sync::Arc;

use crate::json::{canonical, parse};
use crate::{Data, Failure, Node};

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

    /// All legal transitions of work that is under way. Only a `resume` makes work pending again, and it does so in the
    /// store, while no machine has the run.
    pub fn may_become(self, next: Self) -> bool {
        use Status::*;
        match (self, next) {
            (Succeeded | Failed | Skipped | Cancelled, _) => false,
            (_, Succeeded | Failed | Skipped | Cancelled) => true,
            (Pending, Queued | Running | Waiting) => true,
            (Queued, Running) => true,
            // A task is tried again, at once or later, or it pauses.
            (Running, Queued | Waiting) => true,
            // A task's wait is over, or an approval is given.
            (Waiting, Queued | Running) => true,
            (Queued, Waiting) => false,
            (before, next) => before == next,
        }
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
    /// While pending after a `resume`, the result that it keeps if its needs end as they did before.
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
    /// A task that has given up its worker until it is resumed.
    pub is_paused: bool,
    /// What its task could not keep, or had to cut short.
    pub warnings: Vec<String>,
    /// While pending after a `resume`, a digest of the results that its needs had.
    pub needs_before: Option<u64>,
    /// How often its earlier work has ceased to hold. It is part of the lineage of the work inside it.
    pub generation: u32,
    /// It is `at_most_once`, and has succeeded before or has had a child.
    pub is_spent: bool,
    /// It runs again on request.
    pub skips_cache: bool,
    /// The id of the run that a `call` has made.
    pub child: Option<Arc<str>>,
}

impl Record {
    /// Not begun, but going on from the tries of an earlier record, so that each try keeps its own log.
    pub(super) fn anew(path: Arc<str>, attempts: u32, lineage: u64) -> Self {
        Self { path, attempts, lineage, ..Self::default() }
    }

    /// The same work without its result.
    pub(super) fn pending_again(&self, node: Option<&Node>) -> Self {
        let has_had_its_once =
            (self.output.is_some() || self.child.is_some()) && node.is_some_and(Node::is_at_most_once);
        Self {
            generation: self.generation,
            is_spent: self.is_spent || has_had_its_once,
            skips_cache: self.skips_cache && self.output.is_none(),
            child: self.child.clone().filter(|_| self.output.is_none()),
            ..Self::anew(self.path.clone(), self.attempts, self.lineage)
        }
    }

    /// Its files, as far as this node is given them.
    pub(super) fn artifacts_for(&self, node: &Node) -> Option<&Arc<Artifacts>> {
        self.artifacts.as_ref().filter(|_| self.output.is_some() || node.sees_files_of_failures())
    }
}

/// FNV-1a, because it is stored and must never change.
pub(super) fn hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Covers all that a node can see of its needs, each with its id, in whatever order they come.
pub(super) fn digest_of_needs<'a>(node: &Node, needs: impl Iterator<Item = (&'a str, &'a Record)>) -> u64 {
    let of_need = |(id, need): (&str, &Record)| {
        // An approval of the same payload with the same value is the same result, whoever gives it.
        let value = need.approval.as_ref().and_then(|approval| approval.value.as_deref());
        let approved = need.approval.as_ref().map(|approval| approval.digest.as_str());
        let output = need.output.as_ref().map(|output| approved.unwrap_or(output.identity()));
        let status = if output.is_some() { Status::Succeeded } else { need.status };
        let error = need.error.iter().flat_map(|error| [error.code.as_str(), &error.message]);
        let files = need.artifacts_for(node).into_iter().flat_map(|files| files.iter());
        let parts = [id, status.name(), if need.after_failure { "after a failure" } else { "" }];
        let parts = parts
            .into_iter()
            .chain(output)
            .chain(value)
            .chain(error)
            .chain(files.flat_map(|(at, files)| [&**at, files]));
        hash(parts.flat_map(|part| part.bytes().chain([0])))
    };
    needs.map(of_need).fold(1, u64::wrapping_add)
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
    /// These two are JSON: what a value must fit, and the value that was given.
    pub schema: Option<String>,
    pub value: Option<String>,
    pub comment: String,
}

impl Approval {
    /// `json` is the payload.
    pub fn of(json: String) -> Self {
        let sorted = parse(&json).ok().and_then(|payload| canonical(&payload, "the payload", u64::MAX).ok());
        let digest = ring::digest::digest(&ring::digest::SHA256, sorted.as_ref().unwrap_or(&json).as_bytes());
        let digest = hex::encode(digest);
        Self { payload: Data::inline(json), digest, actor: None, schema: None, value: None, comment: String::new() }
    }

    /// Whether a decision that names this digest, or none, is about this payload.
    pub fn check(&self, digest: Option<String>) -> Result<(), super::Refusal> {
        match digest.filter(|given| !given.trim_start_matches("sha256:").eq_ignore_ascii_case(&self.digest)) {
            Some(given) => Err(super::Refusal::Digest { given, actual: self.digest.clone() }),
            None => Ok(()),
        }
    }
}
