//! Group commit: all commits that are waiting become one call of [`Storage::apply`], and so one sync.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use droveway_proto::v1::AuditEntry;
use tokio::sync::watch;

use super::commit::{Callback, Commit, NewChanges, RemovedRun};
use super::mutation::{CommitId, Mutation};
use super::records::{Span, Tally};
use super::storage::Storage;
use super::tallies::TallyKey;
use crate::Result;
use crate::namespace::Namespace;
use crate::run_id::RunId;

/// Of mutations and changes.
const GROUP_SIZE_MAX: usize = 4096;

/// Commits that are applied as one.
#[derive(Default)]
pub struct CommitGroup {
    mutations: Vec<Mutation>,
    /// One entry for each run, so that its turns in a group cost one write.
    changes: BTreeMap<RunId, NewChanges>,
    removed_runs: Vec<RemovedRun>,
    /// By their keys.
    tallies: BTreeMap<TallyKey, Tally>,
    audit: BTreeMap<Namespace, Vec<AuditEntry>>,
    callbacks: Vec<Callback>,
    size: usize,
    pub commits: usize,
    pub is_urgent: bool,
    /// It is applied even if it is empty, to show the other members that this one lives.
    pub is_a_beat: bool,
}

impl CommitGroup {
    pub fn add(&mut self, commit: Commit) {
        self.commits += 1;
        self.is_urgent |= commit.is_urgent;
        self.size += commit.mutations.len() + commit.removed_runs.len() + commit.acts.len();
        self.mutations.extend(commit.mutations);
        self.removed_runs.extend(commit.removed_runs);
        self.callbacks.extend(commit.callbacks);
        for tally in commit.tallies {
            self.tallies.entry(tally.key()).and_modify(|earlier| earlier.add(&tally)).or_insert(tally);
        }
        for act in commit.acts {
            self.audit.entry(act.namespace).or_default().push(act.entry);
        }
        for next in commit.changes {
            self.size += next.changes.len();
            match self.changes.entry(next.run.clone()) {
                Entry::Vacant(entry) => drop(entry.insert(next)),
                Entry::Occupied(mut entry) => {
                    let earlier = entry.get_mut();
                    assert_eq!(earlier.last(), next.after, "the changes of {} have a gap, or two writers", next.run);
                    earlier.changes.extend(next.changes);
                }
            }
        }
    }

    /// Whether it is worth a call of the storage.
    pub fn needs_applying(&self) -> bool {
        self.size > 0 || self.is_a_beat
    }

    pub fn is_full(&self) -> bool {
        self.size >= GROUP_SIZE_MAX
    }
}

impl NewChanges {
    fn last(&self) -> u64 {
        self.after + self.changes.len() as u64
    }
}

/// The numbers of the last commit that was begun, and of the last that is durable.
#[derive(Default)]
pub struct Progress {
    pub begun: AtomicU64,
    pub durable: watch::Sender<u64>,
}

/// A store has one, and nothing else calls [`Storage::apply`].
pub struct Writer {
    storage: Arc<dyn Storage>,
    /// Without one, nothing is queued for the publisher of events.
    keeps_journal: bool,
    pub progress: Arc<Progress>,
}

impl Writer {
    pub fn new(storage: Arc<dyn Storage>, keeps_journal: bool) -> Self {
        Self { storage, keeps_journal, progress: Arc::default() }
    }

    /// Makes the group durable, and returns what is to follow that, in order.
    pub async fn write(&self, mut group: CommitGroup) -> Result<Vec<Callback>> {
        let callbacks = std::mem::take(&mut group.callbacks);
        if group.needs_applying() {
            let number = self.progress.begun.fetch_add(1, Ordering::SeqCst) + 1;
            let commit = CommitId { epoch: self.storage.identity().epoch, number };
            self.storage.apply(commit, self.mutations_of(commit, group)).await?;
            self.progress.durable.send_replace(number);
        }
        Ok(callbacks)
    }

    pub async fn close(self) -> Result<()> {
        self.storage.close().await
    }

    fn mutations_of(&self, commit: CommitId, group: CommitGroup) -> Vec<Mutation> {
        let mut mutations = group.mutations;
        mutations.extend(group.tallies.into_values().map(Mutation::AddToTally));
        let mut spans = Vec::new();
        for (run, new) in group.changes {
            let last = new.last();
            let NewChanges { namespace, after, changes, .. } = new;
            spans.push(Span { run: run.to_string(), after, last, namespace, is_deletion: false });
            mutations.push(Mutation::AddChanges { run, after, changes });
        }
        // They come last, since PostgreSQL needs a further round of statements for what is added after a removal.
        let mut removals = Vec::new();
        for RemovedRun { run, summary } in group.removed_runs {
            if self.keeps_journal {
                let namespace = summary.namespace.clone();
                spans.push(Span { run: run.to_string(), namespace, is_deletion: true, ..Span::default() });
                mutations.push(Mutation::AddDeletedRun { run: run.clone(), summary });
            } else {
                removals.push(Mutation::RemoveChanges { run: run.clone() });
            }
            removals.push(Mutation::RemoveRun { run });
        }
        if self.keeps_journal && !spans.is_empty() {
            mutations.push(Mutation::AddToJournal { commit, spans });
        }
        for (namespace, entries) in group.audit {
            mutations.push(Mutation::AddAudit { namespace, commit, entries });
        }
        mutations.extend(removals);
        mutations
    }
}
