//! What a database must offer. `tests.rs` holds every backend to these contracts. Backups are apart from them, since a
//! backup file holds sled's own records, whichever store it is of.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use droveway_proto::v1::{AuditEntry, Entry, Log, Quota, RunSummary, Session, Status, Value};

use super::mutation::{CommitId, Mutation};
use super::records::{
    CachedResult, Change, Dormancy, Header, KeyUse, RateStart, ScheduleState, Span, StoredSecret, StoredToken, Tally,
    Version,
};
use crate::Result;
use crate::namespace::Namespace;
use crate::run_id::RunId;

/// A page ends soon after it has so many bytes.
pub const PAGE_BYTES: usize = 1 << 20;

/// Digests of blobs, each with the namespace that holds it.
pub type Named = HashSet<(Namespace, String)>;

#[derive(Clone)]
pub struct Identity {
    /// It ends the id of each run, and never changes.
    pub tag: String,
    /// It grows each time that the store is opened. Tickets carry it, so old ones are told apart.
    pub epoch: u64,
    /// That of the coordinator which had the store before. It is 0 in a shared store, where each namespace has its own.
    pub previous_epoch: u64,
}

/// It is empty only if nothing is left.
pub struct Page<T> {
    pub items: Vec<T>,
    pub has_more: bool,
}

pub struct ActiveRun {
    pub id: RunId,
    /// As in its [`Header`].
    pub batch: Arc<str>,
    /// Whether it has had an actor.
    pub is_admitted: bool,
    /// A backup may lose it, which only costs the time to restore the run.
    pub dormancy: Option<Dormancy>,
}

/// A run must match all that is given.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub namespace: Namespace,
    pub status: Option<Status>,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub batch: Option<String>,
}

#[derive(Default)]
pub struct NamedBlobs {
    pub blobs: Named,
    /// These two name further blobs.
    pub workflows: Named,
    pub file_lists: Named,
}

/// A read may see a commit a moment before it is durable, and never sees a part of one record.
#[async_trait]
pub trait Storage: Send + Sync {
    fn identity(&self) -> &Identity;

    /// Applies all of the mutations in their order, or none, and returns once they are durable.
    ///
    /// It is refused unless `commit` has this storage's epoch and follows the last one. After any error, nothing more
    /// is applied. Only the writer's own thread calls it, so it may block.
    async fn apply(&self, commit: CommitId, mutations: Vec<Mutation>) -> Result<()>;

    /// For a clean stop, after the last commit. It may block too.
    async fn close(&self) -> Result<()>;

    /// The longest lease that a worker may still hold.
    async fn longest_lease(&self) -> Result<Duration>;

    async fn tokens(&self) -> Result<Vec<StoredToken>>;

    /// Those that have an active run, a schedule or a secret.
    async fn namespaces(&self) -> Result<BTreeSet<Namespace>>;

    async fn secrets(&self, namespace: &Namespace) -> Result<Vec<StoredSecret>>;

    async fn schedules(&self, namespace: &Namespace) -> Result<Vec<ScheduleState>>;

    async fn schedule(&self, namespace: &Namespace, name: &str) -> Result<Option<ScheduleState>>;

    /// Those of a stored workflow's earlier versions that have these numbers, in order.
    async fn versions(&self, namespace: &Namespace, name: &str, numbers: RangeInclusive<u32>) -> Result<Vec<Version>>;

    /// Of one namespace, or of all.
    async fn quotas(&self, only: Option<&Namespace>) -> Result<Vec<Quota>>;

    /// Of one batch, or of all in the namespace.
    async fn tallies(&self, namespace: &Namespace, only: Option<&str>) -> Result<Vec<Tally>>;

    async fn rate_starts(&self, namespace: &Namespace) -> Result<Vec<RateStart>>;

    /// Oldest first.
    async fn active_runs(&self, namespace: &Namespace) -> Result<Vec<ActiveRun>>;

    /// Of all namespaces.
    async fn newest_run(&self) -> Result<Option<RunId>>;

    /// Newest first, from the run before `before`. Its cost does not grow with the runs that match nothing.
    async fn runs(&self, filter: &RunFilter, before: Option<&RunId>, limit: usize) -> Result<Vec<RunSummary>>;

    /// These two fail with `NotFound` for an unknown run.
    async fn header(&self, run: &RunId) -> Result<Header>;

    async fn summary(&self, run: &RunId) -> Result<RunSummary>;

    /// 0 if the run has no change.
    async fn last_sequence(&self, run: &RunId) -> Result<u64>;

    /// The changes with these sequence numbers, in order, each with its own.
    async fn changes(&self, run: &RunId, sequences: RangeInclusive<u64>) -> Result<Page<(u64, Change)>>;

    async fn log(&self, run: &RunId, name: &str) -> Result<Option<Log>>;

    /// In the order of their indices.
    async fn checkpoints(&self, run: &RunId, task: &str) -> Result<Vec<Value>>;

    /// The entries of a conversation after an id, in order.
    async fn entries(&self, run: &RunId, path: &str, after: u64) -> Result<Page<Entry>>;

    /// Whether an entry of any of the run's conversations has named this blob.
    async fn entries_name(&self, run: &RunId, digest: &str) -> Result<bool>;

    /// The summary of a run that was removed, until its events are published.
    async fn deleted_run(&self, run: &RunId) -> Result<Option<RunSummary>>;

    async fn session(&self, run: &RunId) -> Result<Option<Session>>;

    /// Of all namespaces.
    async fn sessions(&self) -> Result<Vec<Session>>;

    /// The first `limit` from this position on, by position.
    async fn key_uses(&self, key: &str, first_position: u64, limit: usize) -> Result<BTreeMap<u64, KeyUse>>;

    /// The one at the lowest position.
    async fn first_key_use(&self, key: &str) -> Result<Option<KeyUse>>;

    /// The newest result under this key, expired or not.
    async fn cached(&self, key: &str) -> Result<Option<CachedResult>>;

    /// The oldest commits of the journal up to `last`, until their spans weigh `weight_max`. A shared store gives
    /// the spans of this member's namespaces, whichever member wrote them.
    async fn journal(&self, last: CommitId, weight_max: u64) -> Result<Vec<(CommitId, Vec<Span>)>>;

    /// The entries of up to `limit` commits, newest commit first.
    async fn audit(
        &self,
        namespace: &Namespace,
        before: Option<CommitId>,
        limit: usize,
    ) -> Result<Vec<(CommitId, Vec<AuditEntry>)>>;

    /// Up to `limit` runs of any namespace that had ended by then, oldest id first, from the one after `after`.
    async fn ended_before(&self, time_ms: u64, after: Option<&RunId>, limit: usize) -> Result<Vec<RunSummary>>;

    /// Up to `limit` removals: of the cached results and rate starts that had expired by `time_ms`, and of the audit
    /// entries from before `audit_time_ms`.
    async fn expired(&self, time_ms: u64, audit_time_ms: u64, limit: usize) -> Result<Vec<Mutation>>;

    /// All that any record names. It may add what a record of a run that is still stored has named before.
    async fn named_blobs(&self) -> Result<NamedBlobs>;
}

impl NamedBlobs {
    pub(super) fn add(&mut self, namespace: &str, digests: impl IntoIterator<Item = String>) {
        let namespace = Namespace::stored(namespace);
        self.blobs.extend(digests.into_iter().map(|digest| (namespace.clone(), digest)));
    }

    pub(super) fn add_version(&mut self, version: Version) {
        self.workflows.insert((Namespace::stored(&version.namespace), version.workflow));
    }

    pub(super) fn add_header(&mut self, header: &Header) {
        self.add(&header.namespace, header.blobs());
        self.file_lists.extend(header.file_lists().map(|list| (Namespace::stored(&header.namespace), list)));
        for workflow in [header.submitted_workflow(), &header.workflow] {
            self.workflows.insert((Namespace::stored(&header.namespace), workflow.to_owned()));
        }
    }
}

/// The fence of a backend whose one writer is in this process.
pub(super) fn check_fence(last: CommitId, commit: CommitId) -> Result<()> {
    if commit == (CommitId { number: last.number + 1, ..last }) {
        return Ok(());
    }
    Err(crate::Error::Store(format!("{commit:?} does not follow {last:?}, so its writer is not the store's")))
}
