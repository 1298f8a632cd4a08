//! A backend in memory, for the simulation. It is also the plainest statement of what each mutation and read means.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeInclusive};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use droveway_proto::v1::{AuditEntry, Entry, Lease, Log, RunSummary, Session, Value};
use prost::Message;

use super::mutation::{CommitId, Mutation};
use super::records::*;
use super::storage::*;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::{Result, lock};

pub struct Memory {
    identity: Identity,
    tables: Arc<Mutex<Tables>>,
}

struct Run {
    header: Header,
    summary: RunSummary,
    is_admitted: bool,
}

/// What a run owns beside its changes.
#[derive(Default)]
struct Owned {
    logs: BTreeMap<String, Log>,
    checkpoints: BTreeMap<(String, u64), Value>,
    conversations: BTreeMap<String, Vec<Entry>>,
    entry_blobs: BTreeSet<String>,
    session: Option<Session>,
}

#[derive(Default)]
struct Tables {
    last_commit: Option<CommitId>,
    longest_lease: Duration,
    runs: BTreeMap<RunId, Run>,
    owned: BTreeMap<RunId, Owned>,
    changes: BTreeMap<RunId, Vec<Change>>,
    key_uses: BTreeMap<(String, u64), KeyUse>,
    cached: BTreeMap<(String, u64), CachedResult>,
    rate_starts: BTreeMap<(u64, u64), RateStart>,
    schedules: BTreeMap<(String, String), ScheduleState>,
    secrets: BTreeMap<(String, String), StoredSecret>,
    tokens: BTreeMap<(String, String), StoredToken>,
    journal: BTreeMap<CommitId, Vec<Span>>,
    audit: BTreeMap<(Namespace, CommitId), Vec<AuditEntry>>,
}

impl Default for Memory {
    fn default() -> Self {
        let identity = Identity { tag: "aaaaaa".to_owned(), epoch: 0, previous_epoch: 0 };
        Self { identity, tables: Arc::default() }.reopened(1)
    }
}

impl Memory {
    /// As the next coordinator finds it.
    pub fn reopened(&self, epoch: u64) -> Self {
        self.tables().last_commit = Some(CommitId { epoch, number: 0 });
        let identity = Identity { epoch, previous_epoch: self.identity.epoch, ..self.identity.clone() };
        Self { identity, tables: Arc::clone(&self.tables) }
    }

    /// Of all namespaces.
    pub fn all_runs(&self) -> Vec<RunSummary> {
        self.tables().runs.values().map(|run| run.summary.clone()).collect()
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.tables)
    }

    fn of_run<T: Default>(&self, run: &RunId, read: impl FnOnce(&Owned) -> T) -> Result<T> {
        Ok(self.tables().owned.get(run).map(read).unwrap_or_default())
    }
}

impl Tables {
    fn owned(&mut self, run: RunId) -> &mut Owned {
        self.owned.entry(run).or_default()
    }

    fn apply(&mut self, commit: CommitId, mutation: Mutation) {
        use Mutation::*;
        match mutation {
            AddRun { run, header, summary, is_admitted } => {
                let old = self.runs.insert(run, Run { header: *header, summary, is_admitted });
                assert!(old.is_none(), "a run is added twice");
            }
            AdmitRun { run, .. } => self.runs.get_mut(&run).unwrap().is_admitted = true,
            EndRun { run, summary } => self.runs.get_mut(&run).unwrap().summary = summary,
            ReopenRun { run, header, summary } => {
                self.runs.insert(run, Run { header: *header, summary, is_admitted: true });
            }
            RemoveRun { run } => {
                self.owned.remove(&run);
                if let Some(Run { header, .. }) = self.runs.remove(&run) {
                    self.key_uses.remove(&(header.key, header.position));
                }
            }
            AddChanges { run, after, changes } => {
                let stored = self.changes.entry(run).or_default();
                assert_eq!(stored.len() as u64, after, "a run's changes have a gap, or two writers");
                stored.extend(changes);
            }
            RemoveChanges { run } => drop(self.changes.remove(&run)),
            AddKeyUse { key, position, used } => drop(self.key_uses.insert((key, position), used)),
            PutLog { run, name, log } => drop(self.owned(run).logs.insert(name, log)),
            PutCheckpoint { run, task, index, value } => drop(self.owned(run).checkpoints.insert((task, index), value)),
            RemoveCheckpoints { run } => self.owned(run).checkpoints.clear(),
            AddEntry { run, path, entry } => {
                let owned = self.owned(run);
                owned.entry_blobs.extend(blobs_of_entry(&entry));
                owned.conversations.entry(path).or_default().push(entry);
            }
            RemoveConversation { run, path } => drop(self.owned(run).conversations.remove(&path)),
            PutSession { run, session } => self.owned(run).session = Some(session),
            PutCached { key, result } => drop(self.cached.insert((key, result.at_ms), result)),
            RemoveCached { key, at_ms } => drop(self.cached.remove(&(key, at_ms))),
            PutRateStart { lease, start } => drop(self.rate_starts.insert((lease.epoch, lease.number), start)),
            RemoveRateStart { lease } => drop(self.rate_starts.remove(&(lease.epoch, lease.number))),
            PutSchedule(state) => drop(self.schedules.insert((state.namespace.clone(), state.name.clone()), state)),
            RemoveSchedule { namespace, name } => drop(self.schedules.remove(&(namespace, name))),
            PutSecret(secret) => drop(self.secrets.insert((secret.namespace.clone(), secret.name.clone()), secret)),
            RemoveSecret { namespace, name } => drop(self.secrets.remove(&(namespace, name))),
            PutToken(stored) => {
                self.tokens.insert((stored.token.namespace.clone(), stored.token.name.clone()), stored);
            }
            PutLongestLease(lease) => self.longest_lease = lease,
            AddToJournal(spans) => drop(self.journal.insert(commit, spans)),
            AddAudit { namespace, entries } => drop(self.audit.insert((namespace, commit), entries)),
            RemoveFromJournal(commit) => drop(self.journal.remove(&commit)),
            RemoveAudit { namespace, commit } => drop(self.audit.remove(&(namespace, commit))),
        }
    }
}

fn page_of<T>(mut all: impl Iterator<Item = T>, size: impl Fn(&T) -> usize) -> Page<T> {
    let mut items = Vec::new();
    let mut bytes = 0;
    while bytes < PAGE_BYTES
        && let Some(item) = all.next()
    {
        bytes += size(items.push_mut(item));
    }
    Page { items, has_more: all.next().is_some() }
}

fn in_namespace<T: Clone>(table: &BTreeMap<(String, String), T>, namespace: &str) -> Vec<T> {
    table.iter().filter(|((own, _), _)| own == namespace).map(|(_, record)| record.clone()).collect()
}

fn is_taken(filter: &RunFilter, Run { header, summary, .. }: &Run) -> bool {
    summary.namespace == *filter.namespace
        && filter.status.is_none_or(|status| status == summary.status())
        && filter.name.as_ref().is_none_or(|name| *name == summary.name)
        && filter.batch.as_ref().is_none_or(|batch| *batch == header.batch)
        && filter.labels.iter().all(|(name, value)| summary.labels.get(name) == Some(value))
}

#[async_trait]
impl Storage for Memory {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    async fn apply(&self, commit: CommitId, mutations: Vec<Mutation>) -> Result<()> {
        let mut tables = self.tables();
        check_fence(tables.last_commit.unwrap(), commit)?;
        tables.last_commit = Some(commit);
        mutations.into_iter().for_each(|mutation| tables.apply(commit, mutation));
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }

    async fn longest_lease(&self) -> Result<Duration> {
        Ok(self.tables().longest_lease)
    }

    async fn tokens(&self) -> Result<Vec<StoredToken>> {
        Ok(self.tables().tokens.values().cloned().collect())
    }

    async fn namespaces(&self) -> Result<BTreeSet<Namespace>> {
        let tables = self.tables();
        let active = tables.runs.values().filter(|run| !run.summary.status().has_ended());
        let others = tables.schedules.keys().chain(tables.secrets.keys()).map(|(namespace, _)| namespace);
        Ok(active.map(|run| &run.summary.namespace).chain(others).map(|name| Namespace::stored(name)).collect())
    }

    async fn secrets(&self, namespace: &Namespace) -> Result<Vec<StoredSecret>> {
        Ok(in_namespace(&self.tables().secrets, namespace))
    }

    async fn schedules(&self, namespace: &Namespace) -> Result<Vec<ScheduleState>> {
        Ok(in_namespace(&self.tables().schedules, namespace))
    }

    async fn rate_starts(&self, namespace: &Namespace) -> Result<Vec<RateStart>> {
        Ok(self.tables().rate_starts.values().filter(|start| start.namespace == **namespace).cloned().collect())
    }

    async fn active_runs(&self, namespace: &Namespace) -> Result<Vec<ActiveRun>> {
        let is_active = |run: &Run| run.summary.namespace == **namespace && !run.summary.status().has_ended();
        let describe = |(id, run): (&RunId, &Run)| ActiveRun {
            id: id.clone(),
            batch: run.header.batch.as_str().into(),
            is_admitted: run.is_admitted,
        };
        Ok(self.tables().runs.iter().filter(|(_, run)| is_active(run)).map(describe).collect())
    }

    async fn newest_run(&self) -> Result<Option<RunId>> {
        Ok(self.tables().runs.keys().next_back().cloned())
    }

    async fn runs(&self, filter: &RunFilter, before: Option<&RunId>, limit: usize) -> Result<Vec<RunSummary>> {
        let tables = self.tables();
        let older = tables.runs.range((Bound::Unbounded, before.map_or(Bound::Unbounded, Bound::Excluded))).rev();
        let taken = older.map(|(_, run)| run).filter(|run| is_taken(filter, run));
        Ok(taken.take(limit).map(|run| run.summary.clone()).collect())
    }

    async fn header(&self, run: &RunId) -> Result<Header> {
        self.tables().runs.get(run).map(|run| run.header.clone()).ok_or_else(|| run.unknown())
    }

    async fn summary(&self, run: &RunId) -> Result<RunSummary> {
        self.tables().runs.get(run).map(|run| run.summary.clone()).ok_or_else(|| run.unknown())
    }

    async fn last_sequence(&self, run: &RunId) -> Result<u64> {
        Ok(self.tables().changes.get(run).map_or(0, |changes| changes.len() as u64))
    }

    async fn changes(&self, run: &RunId, sequences: RangeInclusive<u64>) -> Result<Page<(u64, Change)>> {
        let tables = self.tables();
        let numbered = (1..).zip(tables.changes.get(run).into_iter().flatten());
        let wanted = numbered.filter(|(sequence, _)| sequences.contains(sequence));
        Ok(page_of(wanted.map(|(sequence, change)| (sequence, change.clone())), |(_, change)| change.encoded_len()))
    }

    async fn log(&self, run: &RunId, name: &str) -> Result<Option<Log>> {
        self.of_run(run, |owned| owned.logs.get(name).cloned())
    }

    async fn checkpoints(&self, run: &RunId, task: &str) -> Result<Vec<Value>> {
        let own = (task.to_owned(), 0)..=(task.to_owned(), u64::MAX);
        self.of_run(run, |owned| owned.checkpoints.range(own).map(|(_, value)| value.clone()).collect())
    }

    async fn entries(&self, run: &RunId, path: &str, after: u64) -> Result<Page<Entry>> {
        let all = self.of_run(run, |owned| owned.conversations.get(path).cloned().unwrap_or_default())?;
        Ok(page_of(all.into_iter().filter(|entry| entry.id > after), Entry::encoded_len))
    }

    async fn entries_name(&self, run: &RunId, digest: &str) -> Result<bool> {
        self.of_run(run, |owned| owned.entry_blobs.contains(digest))
    }

    async fn session(&self, run: &RunId) -> Result<Option<Session>> {
        self.of_run(run, |owned| owned.session.clone())
    }

    async fn sessions(&self) -> Result<Vec<Session>> {
        Ok(self.tables().owned.values().filter_map(|owned| owned.session.clone()).collect())
    }

    async fn key_use(&self, key: &str, position: u64) -> Result<Option<KeyUse>> {
        Ok(self.tables().key_uses.get(&(key.to_owned(), position)).cloned())
    }

    async fn first_key_use(&self, key: &str) -> Result<Option<KeyUse>> {
        Ok(self.tables().key_uses.iter().find(|((own, _), _)| own == key).map(|(_, used)| used.clone()))
    }

    async fn cached(&self, key: &str) -> Result<Option<CachedResult>> {
        Ok(self.tables().cached.iter().rfind(|((own, _), _)| own == key).map(|(_, result)| result.clone()))
    }

    async fn journal(&self, last: CommitId, weight_max: u64) -> Result<Vec<(CommitId, Vec<Span>)>> {
        let mut found = Vec::new();
        let mut weight = 0;
        for (commit, spans) in self.tables().journal.range(..=last) {
            if weight >= weight_max {
                break;
            }
            weight += spans.iter().map(Span::weight).sum::<u64>();
            found.push((*commit, spans.clone()));
        }
        Ok(found)
    }

    async fn audit(
        &self,
        namespace: &Namespace,
        before: Option<CommitId>,
        limit: usize,
    ) -> Result<Vec<(CommitId, Vec<AuditEntry>)>> {
        let tables = self.tables();
        let is_wanted = |own: &Namespace, commit| own == namespace && before.is_none_or(|before| commit < before);
        let wanted = tables.audit.iter().rev().filter(|((own, commit), _)| is_wanted(own, *commit));
        Ok(wanted.take(limit).map(|((_, commit), entries)| (*commit, entries.clone())).collect())
    }

    async fn ended_before(&self, time_ms: u64, after: Option<&RunId>, limit: usize) -> Result<Vec<RunSummary>> {
        let tables = self.tables();
        let later = tables.runs.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let ended = later.map(|(_, run)| &run.summary).filter(|run| has_ended_before(run, time_ms));
        Ok(ended.take(limit).cloned().collect())
    }

    async fn expired(&self, time_ms: u64, audit_time_ms: u64, limit: usize) -> Result<Vec<Mutation>> {
        let tables = self.tables();
        let mut removals = Vec::new();
        for ((key, at_ms), _) in tables.cached.iter().filter(|(_, result)| result.until_ms < time_ms) {
            removals.push(Mutation::RemoveCached { key: key.clone(), at_ms: *at_ms });
        }
        for (&(epoch, number), _) in tables.rate_starts.iter().filter(|(_, start)| start.until_ms < time_ms) {
            removals.push(Mutation::RemoveRateStart { lease: Lease { epoch, number } });
        }
        for ((namespace, commit), entries) in &tables.audit {
            if entries.iter().all(|entry| entry.at_ms < audit_time_ms) {
                removals.push(Mutation::RemoveAudit { namespace: namespace.clone(), commit: *commit });
            }
        }
        removals.truncate(limit);
        Ok(removals)
    }

    async fn named_blobs(&self) -> Result<NamedBlobs> {
        let tables = self.tables();
        let mut named = NamedBlobs::default();
        tables.schedules.values().for_each(|schedule| named.add_schedule(schedule.clone()));
        tables.cached.values().for_each(|result| named.add(&result.namespace, result.blobs()));
        for (id, Run { header, .. }) in &tables.runs {
            named.add_header(header);
            named.add(&header.namespace, tables.changes.get(id).into_iter().flatten().flat_map(Change::blobs));
            let Some(owned) = tables.owned.get(id) else { continue };
            named.add(&header.namespace, owned.logs.values().filter_map(blob_of_log));
            named.add(&header.namespace, owned.checkpoints.values().filter_map(blob_of));
            named.add(&header.namespace, owned.entry_blobs.iter().cloned());
        }
        Ok(named)
    }
}
