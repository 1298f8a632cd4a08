//! All the ways in which stored records change.

use std::collections::BTreeSet;
use std::time::Duration;

use droveway_proto::v1::{AuditEntry, Entry, Lease, Log, Quota, RunSummary, Session, Value};

use super::records::{
    CachedResult, Change, Dormancy, Header, KeyUse, RateStart, ScheduleState, Span, StoredSecret, StoredToken, Tally,
    Version,
};
use crate::namespace::Namespace;
use crate::run_id::RunId;

/// Names one group of commits. It orders the journal and the audit record, and fences off a stale writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitId {
    /// It grows with each start of a coordinator.
    pub epoch: u64,
    /// From 1 in each epoch, with no gap.
    pub number: u64,
}

/// `Add` takes what is not stored yet, `Put` replaces what is, and `Remove` of what is not stored does nothing.
#[derive(Clone)]
pub enum Mutation {
    /// A run that is not admitted waits in the store for its turn to get an actor.
    AddRun {
        run: RunId,
        header: Box<Header>,
        summary: RunSummary,
        is_admitted: bool,
    },
    /// Of an active run. It replaces any earlier dormancy.
    AdmitRun {
        run: RunId,
        namespace: String,
        batch: String,
        dormancy: Option<Dormancy>,
    },
    /// The summary differs from the stored one only in `stopping`.
    MarkStopping {
        run: RunId,
        summary: RunSummary,
    },
    /// The summary differs from the stored one only in its status, its end, its cause and `stopping`.
    EndRun {
        run: RunId,
        summary: RunSummary,
    },
    /// Makes a run that has ended active again.
    ReopenRun {
        run: RunId,
        header: Box<Header>,
        summary: RunSummary,
        is_admitted: bool,
    },
    /// It is added to the stored one of the same key, which goes if it comes to 0. A commit has at most one for each key.
    AddToTally(Tally),
    /// Of a run that has ended: its idempotency key, and all that it owns but its changes.
    RemoveRun {
        run: RunId,
    },
    /// What the events of a removed run still need. It goes with the run's changes.
    AddDeletedRun {
        run: RunId,
        summary: RunSummary,
    },
    /// `after` is the sequence number of the run's last change so far.
    AddChanges {
        run: RunId,
        after: u64,
        changes: Vec<Change>,
    },
    RemoveChanges {
        run: RunId,
    },
    AddKeyUse {
        key: String,
        position: u64,
        used: KeyUse,
    },
    /// `name` is a [`log_name`](super::log_name).
    PutLog {
        run: RunId,
        name: String,
        log: Log,
    },
    PutCheckpoint {
        run: RunId,
        task: String,
        index: u64,
        value: Value,
    },
    RemoveCheckpoints {
        run: RunId,
    },
    /// `conversation` is a [`conversation_name`](super::conversation_name).
    AddEntry {
        run: RunId,
        conversation: String,
        entry: Entry,
    },
    RemoveConversation {
        run: RunId,
        conversation: String,
    },
    PutSession {
        run: RunId,
        session: Session,
    },
    /// Earlier results under the key stay until they are removed.
    PutCached {
        key: String,
        result: CachedResult,
    },
    RemoveCached {
        key: String,
        at_ms: u64,
    },
    PutRateStart {
        lease: Lease,
        start: RateStart,
    },
    RemoveRateStart {
        lease: Lease,
    },
    PutSchedule(ScheduleState),
    /// With the earlier versions of its workflow.
    RemoveSchedule {
        namespace: String,
        name: String,
    },
    AddVersion(Version),
    RemoveVersion(Version),
    PutQuota(Quota),
    PutSecret(StoredSecret),
    RemoveSecret {
        namespace: String,
        name: String,
    },
    /// It replaces the token of the same namespace and name.
    PutToken(StoredToken),
    PutLongestLease(Duration),
    /// A commit has at most one of these, and one of the next for each namespace.
    AddToJournal {
        commit: CommitId,
        spans: Vec<Span>,
    },
    AddAudit {
        namespace: Namespace,
        commit: CommitId,
        entries: Vec<AuditEntry>,
    },
    /// `namespaces` are those of the spans that were read. A shared store gives a member only those of its own.
    RemoveFromJournal {
        commit: CommitId,
        namespaces: BTreeSet<String>,
    },
    RemoveAudit {
        namespace: Namespace,
        commit: CommitId,
    },
    /// These two are only for a store with a [`Membership`](super::Membership). This one leaves the namespace with no owner.
    ReleaseNamespace(Namespace),
    /// The generation ends the name of the blob's object. It is 0 unless one is stored.
    PutBlobGeneration {
        namespace: Namespace,
        digest: String,
        generation: u64,
    },
}
