//! The handle on the tables, and what each read means.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeInclusive};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use droveway_proto::v1::{AuditEntry, Entry, Lease, Log, Quota, RunSummary, Session, Value};
use prost::Message;

use super::tables::{Owned, Run, Tables};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::mutation::{CommitId, Mutation};
use crate::store::records::*;
use crate::store::storage::*;
use crate::{Result, lock};

pub struct Memory {
    identity: Identity,
    tables: Arc<Mutex<Tables>>,
    is_a_member: bool,
    /// See [`Memory::holding_back`].
    held_back: Option<Mutex<Option<Transaction>>>,
}

pub type Transaction = (CommitId, Vec<Mutation>);

/// All that a store held at one moment.
pub struct Snapshot(Tables);

impl Default for Memory {
    fn default() -> Self {
        let identity = Identity { tag: "aaaaaa".to_owned(), epoch: 0, previous_epoch: 0 };
        Self { identity, tables: Arc::default(), is_a_member: false, held_back: None }.reopened(1)
    }
}

impl Memory {
    /// As the next coordinator finds it.
    pub fn reopened(&self, epoch: u64) -> Self {
        self.tables().last_commit = Some(CommitId { epoch, number: 0 });
        let identity = Identity { epoch, previous_epoch: self.identity.epoch, ..self.identity.clone() };
        Self { identity, tables: Arc::clone(&self.tables), is_a_member: false, held_back: None }
    }

    /// As a new member of those that share it finds it.
    pub fn joined(&self, lease: Duration) -> Self {
        let epoch = self.tables().roll.join(lease);
        let identity = Identity { epoch, previous_epoch: 0, ..self.identity.clone() };
        Self { identity, tables: Arc::clone(&self.tables), is_a_member: true, held_back: None }
    }

    /// A handle that applies nothing. It keeps each commit for [`Memory::take_held_back`], whose caller plays the network.
    pub fn holding_back(&self) -> Self {
        let held_back = Some(Mutex::default());
        Self { identity: self.identity.clone(), tables: Arc::clone(&self.tables), held_back, ..*self }
    }

    pub fn take_held_back(&self) -> Option<Transaction> {
        lock(self.held_back.as_ref()?).take()
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.tables().clone())
    }

    pub fn go_back_to(&self, Snapshot(tables): Snapshot) {
        *self.tables() = tables;
    }

    /// Of all namespaces.
    pub fn all_runs(&self) -> Vec<RunSummary> {
        self.tables().runs.values().map(|run| run.summary.clone()).collect()
    }

    pub(super) fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.tables)
    }

    fn of_run<T: Default>(&self, run: &RunId, read: impl FnOnce(&Owned) -> T) -> Result<T> {
        Ok(self.tables().owned.get(run).map(read).unwrap_or_default())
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

fn is_taken(filter: &RunFilter, Run { summary, .. }: &Run) -> bool {
    summary.namespace == *filter.namespace
        && filter.status.is_none_or(|status| status == summary.status())
        && filter.name.as_ref().is_none_or(|name| *name == summary.name)
        && filter.batch.as_ref().is_none_or(|batch| *batch == summary.batch)
        && filter.labels.iter().all(|(name, value)| summary.labels.get(name) == Some(value))
}

#[async_trait]
impl Storage for Memory {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    async fn apply(&self, commit: CommitId, mutations: Vec<Mutation>) -> Result<()> {
        if let Some(held_back) = &self.held_back {
            *lock(held_back) = Some((commit, mutations));
            return Ok(());
        }
        let mut tables = self.tables();
        if self.is_a_member {
            tables.roll.fence(commit)?;
        } else {
            check_fence(tables.last_commit.unwrap(), commit)?;
            tables.last_commit = Some(commit);
        }
        mutations.into_iter().for_each(|mutation| tables.apply(commit.epoch, mutation));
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

    async fn schedule(&self, namespace: &Namespace, name: &str) -> Result<Option<ScheduleState>> {
        Ok(self.tables().schedules.get(&(namespace.to_string(), name.to_owned())).cloned())
    }

    async fn versions(&self, namespace: &Namespace, name: &str, numbers: RangeInclusive<u32>) -> Result<Vec<Version>> {
        let all = self.tables().versions.get(&(namespace.to_string(), name.to_owned())).cloned().unwrap_or_default();
        Ok(all.into_iter().filter(|version| numbers.contains(&version.number)).collect())
    }

    async fn quotas(&self, only: Option<&Namespace>) -> Result<Vec<Quota>> {
        let is_wanted = |quota: &&Quota| only.is_none_or(|namespace| quota.namespace == **namespace);
        Ok(self.tables().quotas.values().filter(is_wanted).cloned().collect())
    }

    async fn tallies(&self, namespace: &Namespace, only: Option<&str>) -> Result<Vec<Tally>> {
        let is_wanted =
            |tally: &&Tally| tally.namespace == **namespace && only.is_none_or(|batch| tally.batch == batch);
        Ok(self.tables().tallies.values().filter(is_wanted).cloned().collect())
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
            dormancy: run.dormancy.clone(),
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
        let all =
            self.of_run(run, |owned| owned.conversations.get(&conversation_name(path)).cloned().unwrap_or_default())?;
        Ok(page_of(all.into_iter().filter(|entry| entry.id > after), Entry::encoded_len))
    }

    async fn entries_name(&self, run: &RunId, digest: &str) -> Result<bool> {
        self.of_run(run, |owned| owned.entry_blobs.contains(digest))
    }

    async fn deleted_run(&self, run: &RunId) -> Result<Option<RunSummary>> {
        Ok(self.tables().deleted_runs.get(run).cloned())
    }

    async fn session(&self, run: &RunId) -> Result<Option<Session>> {
        self.of_run(run, |owned| owned.session.clone())
    }

    async fn sessions(&self) -> Result<Vec<Session>> {
        Ok(self.tables().owned.values().filter_map(|owned| owned.session.clone()).collect())
    }

    async fn key_uses(&self, key: &str, first_position: u64, limit: usize) -> Result<BTreeMap<u64, KeyUse>> {
        let own = (key.to_owned(), first_position)..=(key.to_owned(), u64::MAX);
        Ok(self
            .tables()
            .key_uses
            .range(own)
            .take(limit)
            .map(|((_, position), used)| (*position, used.clone()))
            .collect())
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
        let tables = self.tables();
        let is_own = |span: &&Span| !self.is_a_member || tables.roll.owner_of(&span.namespace) == Some(last.epoch);
        for (commit, spans) in &tables.journal {
            if weight >= weight_max {
                break;
            }
            let spans: Vec<Span> = spans.iter().filter(is_own).cloned().collect();
            if spans.is_empty() || (commit.epoch == last.epoch && commit.number > last.number) {
                continue;
            }
            weight += spans.iter().map(Span::weight).sum::<u64>();
            found.push((*commit, spans));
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
        tables.schedules.values().for_each(|schedule| named.add_version(schedule.newest()));
        tables.versions.values().flatten().for_each(|version| named.add_version(version.clone()));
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
