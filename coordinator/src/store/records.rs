//! What is stored, as protobuf. A tag is never given another meaning; a change that an older release would misread
//! raises the store's format.

use std::collections::BTreeMap;

use droveway_proto::digest_of;
use droveway_proto::v1::{
    Approval, AuditEntry, Blob, Cause, Entry, Failure, Lease, Log, RunSummary, Status, Token, Usage, Value, log, value,
};
use prost::Message;

/// All that a coordinator must know of a run that only waits, without restoring it.
#[derive(Clone, PartialEq, Message)]
pub struct Dormancy {
    #[prost(uint64, optional, tag = 1)]
    pub wake_at_ms: Option<u64>,
    /// How many of its nodes wait for a decision.
    #[prost(uint64, tag = 2)]
    pub approvals: u64,
    /// Empty unless the run is a session.
    #[prost(string, tag = 3)]
    pub owner: String,
}

/// What a run was submitted with.
#[derive(Clone, Message)]
pub struct Header {
    /// The digest of a `droveway.v1.Workflow` in the blob store.
    #[prost(string, tag = 1)]
    pub workflow: String,
    #[prost(message, tag = 2)]
    pub inputs: Option<Value>,
    /// A run keeps the limits that it was accepted under.
    #[prost(uint64, tag = 3)]
    pub map_items: u64,
    #[prost(uint64, tag = 4)]
    pub value_bytes: u64,
    #[prost(btree_map = "string, string", tag = 5)]
    pub files: BTreeMap<String, String>,
    #[prost(uint64, optional, tag = 6)]
    pub scheduled_at_ms: Option<u64>,
    /// The line in which it waits for its turn: its batch's, or that of the run which called it. Empty for a single run.
    #[prost(string, tag = 7)]
    pub batch: String,
    /// A digest of its idempotency key, or empty; and its position under that key.
    #[prost(string, tag = 8)]
    pub key: String,
    #[prost(uint64, tag = 9)]
    pub position: u64,
    #[prost(string, tag = 10)]
    pub namespace: String,
    /// The run's own, sealed.
    #[prost(btree_map = "string, bytes", tag = 11)]
    pub secrets: BTreeMap<String, Vec<u8>>,
    /// For a session: how long it may be idle.
    #[prost(uint64, tag = 12)]
    pub ttl_ms: u64,
    /// In W3C's form, or empty.
    #[prost(string, tag = 13)]
    pub traceparent: String,
    /// What could not be put into the archives of `files`.
    #[prost(string, repeated, tag = 14)]
    pub warnings: Vec<String>,
    /// The workflow that it was submitted with, if a resume has brought another.
    #[prost(string, optional, tag = 15)]
    pub first_workflow: Option<String>,
    /// What the run that called it has passed down for `/in`.
    #[prost(message, repeated, tag = 16)]
    pub mounts: Vec<PassedMount>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PassedMount {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(btree_map = "string, string", tag = 2)]
    pub artifacts: BTreeMap<String, String>,
    #[prost(string, tag = 3)]
    pub within: String,
    /// In place of those two: a long list of its archives, which all children of a map share.
    #[prost(message, tag = 4)]
    pub list: Option<Blob>,
}

impl Header {
    pub fn submitted_workflow(&self) -> &str {
        self.first_workflow.as_ref().unwrap_or(&self.workflow)
    }

    /// The digests of its stored lists of files, which name further blobs.
    pub fn file_lists(&self) -> impl Iterator<Item = String> {
        self.mounts.iter().filter_map(|mount| Some(mount.list.as_ref()?.digest.clone()))
    }

    /// The digests of those that it names, but for its workflows and its lists of files.
    pub fn blobs(&self) -> impl Iterator<Item = String> {
        let archives = self.files.values().chain(self.mounts.iter().flat_map(|mount| mount.artifacts.values()));
        self.inputs.iter().filter_map(blob_of).chain(archives.cloned())
    }
}

/// A new state of one path of a run. Each is one event.
#[derive(Clone, Message)]
pub struct Change {
    #[prost(uint64, tag = 1)]
    pub at_ms: u64,
    #[prost(string, tag = 2)]
    pub path: String,
    #[prost(enumeration = "Status", tag = 3)]
    pub status: i32,
    #[prost(uint32, tag = 4)]
    pub attempts: u32,
    #[prost(uint32, tag = 5)]
    pub losses: u32,
    #[prost(message, tag = 6)]
    pub output: Option<Value>,
    #[prost(message, tag = 7)]
    pub error: Option<Failure>,
    #[prost(btree_map = "string, string", tag = 8)]
    pub artifacts: BTreeMap<String, String>,
    #[prost(uint64, optional, tag = 9)]
    pub wake_at_ms: Option<u64>,
    #[prost(uint64, optional, tag = 10)]
    pub items: Option<u64>,
    #[prost(bool, tag = 11)]
    pub after_failure: bool,
    /// The number of a `droveway.v1.Stopping`.
    #[prost(uint32, tag = 12)]
    pub stopping: u32,
    /// These three are set when a task starts.
    #[prost(string, tag = 13)]
    pub worker: String,
    #[prost(string, tag = 27)]
    pub worker_id: String,
    #[prost(message, tag = 14)]
    pub lease: Option<Lease>,
    #[prost(uint32, tag = 15)]
    pub failures: u32,
    #[prost(fixed64, tag = 16)]
    pub lineage: u64,
    #[prost(bool, tag = 17)]
    pub cached: bool,
    #[prost(message, tag = 18)]
    pub approval: Option<Approval>,
    #[prost(bool, tag = 19)]
    pub is_paused: bool,
    #[prost(string, repeated, tag = 20)]
    pub warnings: Vec<String>,
    #[prost(fixed64, optional, tag = 21)]
    pub needs_before: Option<u64>,
    #[prost(uint32, tag = 22)]
    pub generation: u32,
    #[prost(bool, tag = 23)]
    pub is_spent: bool,
    #[prost(bool, tag = 24)]
    pub skips_cache: bool,
    /// It is set when an attempt ends.
    #[prost(message, tag = 25)]
    pub usage: Option<Usage>,
    /// The run that a `call` has made.
    #[prost(string, optional, tag = 26)]
    pub child: Option<String>,
}

impl Change {
    /// The digests of those that it names.
    pub fn blobs(&self) -> impl Iterator<Item = String> {
        let payload = self.approval.as_ref().and_then(|approval| approval.payload.as_ref());
        self.output.iter().chain(payload).filter_map(blob_of).chain(self.artifacts.values().cloned())
    }
}

#[derive(Message)]
pub struct Changes {
    #[prost(message, repeated, tag = 1)]
    pub changes: Vec<Change>,
}

#[derive(Message)]
pub struct JournalEntry {
    #[prost(message, repeated, tag = 1)]
    pub spans: Vec<Span>,
}

#[derive(Message)]
pub struct AuditEntries {
    #[prost(message, repeated, tag = 1)]
    pub entries: Vec<AuditEntry>,
}

/// The changes that one commit made to one run. It is in the journal until their events are published.
#[derive(Clone, Message)]
pub struct Span {
    #[prost(string, tag = 1)]
    pub run: String,
    /// The sequence numbers are `after + 1` to `last`.
    #[prost(uint64, tag = 2)]
    pub after: u64,
    #[prost(uint64, tag = 3)]
    pub last: u64,
    #[prost(string, tag = 4)]
    pub namespace: String,
    /// It has no changes. The run was deleted, and its changes go now that their events are out.
    #[prost(bool, tag = 5)]
    pub is_deletion: bool,
}

impl Span {
    /// How many changes it has. A deletion counts as one.
    pub fn weight(&self) -> u64 {
        (self.last - self.after).max(1)
    }
}

#[derive(Clone, Message)]
pub struct KeyUse {
    #[prost(string, tag = 1)]
    pub run: String,
    /// A digest of what was submitted.
    #[prost(string, tag = 2)]
    pub content: String,
    /// Whether the source, the images, the secrets and all of a file's mode are compared too.
    #[prost(bool, tag = 3)]
    pub covers_content: bool,
}

#[derive(Clone, Message)]
pub struct CachedResult {
    #[prost(message, tag = 1)]
    pub output: Option<Value>,
    #[prost(string, optional, tag = 2)]
    pub archive: Option<String>,
    #[prost(uint64, tag = 3)]
    pub at_ms: u64,
    #[prost(uint64, tag = 4)]
    pub until_ms: u64,
    #[prost(string, tag = 5)]
    pub namespace: String,
    #[prost(string, repeated, tag = 6)]
    pub warnings: Vec<String>,
}

impl CachedResult {
    /// The digests of those that it names.
    pub fn blobs(&self) -> impl Iterator<Item = String> + use<> {
        self.output.as_ref().and_then(blob_of).into_iter().chain(self.archive.clone())
    }
}

pub fn blob_of(value: &Value) -> Option<String> {
    if let Some(value::Form::Blob(blob)) = &value.form { Some(blob.digest.clone()) } else { None }
}

pub fn blob_of_log(log: &Log) -> Option<String> {
    if let Some(log::Form::Blob(blob)) = &log.form { Some(blob.digest.clone()) } else { None }
}

pub fn blobs_of_entry(entry: &Entry) -> impl Iterator<Item = String> {
    entry.blobs.iter().cloned().chain(entry.data.as_ref().and_then(blob_of))
}

pub fn has_ended_before(run: &RunSummary, time_ms: u64) -> bool {
    run.status().has_ended() && run.ended_at_ms < time_ms
}

/// Names the log of one attempt. It is short and of one length, whatever the path.
pub fn log_name(path: &str, attempt: u32) -> String {
    format!("{}-{attempt:08x}", &digest_of(path.as_bytes()).digest["sha256:".len()..][..24])
}

/// Names the conversation at a path, in the same way.
pub fn conversation_name(path: &str) -> String {
    log_name(path, 0)
}

/// The start of a task that counts against a rate limit.
#[derive(Clone, Message)]
pub struct RateStart {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(uint64, tag = 2)]
    pub until_ms: u64,
    #[prost(string, tag = 3)]
    pub namespace: String,
}

/// The newest version of a stored workflow, and how far its schedule has come if it has one.
#[derive(Clone, Message)]
pub struct ScheduleState {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub workflow: String,
    #[prost(bool, tag = 3)]
    pub paused: bool,
    /// Every time up to this one has had its run, or has been passed over.
    #[prost(uint64, tag = 4)]
    pub handled_ms: u64,
    #[prost(string, tag = 5)]
    pub last_run: String,
    #[prost(string, tag = 6)]
    pub namespace: String,
    #[prost(uint32, tag = 7)]
    pub earlier_versions: u32,
    #[prost(uint64, tag = 8)]
    pub registered_at_ms: u64,
    #[prost(string, tag = 9)]
    pub registered_by: String,
}

impl ScheduleState {
    pub fn newest(&self) -> Version {
        Version {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            number: self.earlier_versions + 1,
            workflow: self.workflow.clone(),
            registered_at_ms: self.registered_at_ms,
            registered_by: self.registered_by.clone(),
        }
    }
}

/// Of a stored workflow. It gets a record of its own when a newer one comes.
#[derive(Clone, Message)]
pub struct Version {
    #[prost(string, tag = 1)]
    pub namespace: String,
    #[prost(string, tag = 2)]
    pub name: String,
    /// From 1.
    #[prost(uint32, tag = 3)]
    pub number: u32,
    #[prost(string, tag = 4)]
    pub workflow: String,
    #[prost(uint64, tag = 5)]
    pub registered_at_ms: u64,
    #[prost(string, tag = 6)]
    pub registered_by: String,
}

/// How many runs of a batch there are in all, or have ended in one way. The rest are running.
#[derive(Clone, Message)]
pub struct Tally {
    #[prost(string, tag = 1)]
    pub namespace: String,
    #[prost(string, tag = 2)]
    pub batch: String,
    /// Unspecified in the one that counts all.
    #[prost(enumeration = "Status", tag = 3)]
    pub status: i32,
    #[prost(message, tag = 4)]
    pub cause: Option<Cause>,
    #[prost(sint64, tag = 5)]
    pub runs: i64,
    /// When the first and the last of them were created, or ended.
    #[prost(uint64, tag = 6)]
    pub first_at_ms: u64,
    #[prost(uint64, tag = 7)]
    pub last_at_ms: u64,
    /// Of the first: the workflow's name, or the message of its failure.
    #[prost(string, tag = 8)]
    pub text: String,
}

#[derive(Clone, Message)]
pub struct StoredToken {
    #[prost(message, required, tag = 1)]
    pub token: Token,
    #[prost(string, tag = 2)]
    pub hash: String,
}

#[derive(Clone, Message)]
pub struct StoredSecret {
    #[prost(string, tag = 1)]
    pub namespace: String,
    #[prost(string, tag = 2)]
    pub name: String,
    /// The nonce, the encrypted value and its tag.
    #[prost(bytes = "vec", tag = 3)]
    pub sealed: Vec<u8>,
    #[prost(uint64, tag = 4)]
    pub set_at_ms: u64,
}
