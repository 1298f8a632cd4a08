//! [`Storage`] on sled. A read of a few keys is not worth a change of threads, and the others run on a blocking one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use droveway_proto::v1::{AuditEntry, Entry, Log, Quota, RunSummary, Session, Value};

use super::batch::Batch;
use super::integrity::Ledger;
use super::keys::{self, Write};
use super::tree::Tree;
use super::{index, migration, mutating, opening, scans};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::mutation::{CommitId, Mutation};
use crate::store::records::*;
use crate::store::storage::*;
use crate::{Error, Result, lock, now_ms};

/// So many bytes of a run's changes are read in place.
const SHORT_RUN_BYTES: usize = 16 << 10;

pub struct Sled {
    tree: Tree,
    identity: Identity,
    writing: Mutex<Writing>,
    /// While a snapshot is taken: all that has been written since it began.
    tap: Mutex<Option<Vec<Write>>>,
    _lock: File,
}

struct Writing {
    ledger: Ledger,
    last: CommitId,
}

impl Sled {
    /// Creates, checks or migrates the store in this folder, and begins a new epoch. It blocks.
    pub fn open(path: &Path, tag_if_new: &str) -> Result<Self> {
        std::fs::create_dir_all(path).map_err(Error::at("create", path))?;
        let folder = File::open(path).map_err(Error::at("open", path))?;
        folder.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(path.parent().unwrap_or(path).to_owned()),
            TryLockError::Error(cause) => Error::at("lock", path)(cause),
        })?;
        let (db, mut ledger) = opening::open_and_verify(path)?;
        let tree = Tree(db);
        migration::migrate(&tree, &mut ledger)?;

        let previous_epoch = tree.number(keys::EPOCH)?.unwrap_or(0);
        // Following the clock keeps an epoch new even for a store that was replaced or restored.
        let epoch = now_ms().max(previous_epoch + 1);
        let tag = tree.0.get(keys::TAG)?.map_or(tag_if_new.to_owned(), |tag| String::from_utf8_lossy(&tag).into());
        let mut settings = Batch::default();
        settings.set(keys::FORMAT, keys::CURRENT_FORMAT.to_be_bytes());
        settings.set(keys::EPOCH, epoch.to_be_bytes());
        settings.set(keys::TAG, tag.as_bytes());
        ledger.apply(settings)?;
        opening::sync_entries(path)?;
        ledger.sync()?;
        Ok(Self {
            tree,
            identity: Identity { tag, epoch, previous_epoch },
            writing: Mutex::new(Writing { ledger, last: CommitId { epoch, number: 0 } }),
            tap: Mutex::default(),
            _lock: folder,
        })
    }

    /// Gives writes that, applied in order, make the store as it was after one commit. It blocks, and only one call
    /// may be under way.
    ///
    /// sled has no snapshots. A scan sees some of the commits beside it, so all of those are given again after it.
    pub fn snapshot(&self, mut give: impl FnMut(Write) -> Result<()>) -> Result<()> {
        *lock(&self.tap) = Some(Vec::new());
        let scanned = self.tree.0.iter().try_for_each(|found| {
            let (key, value) = found?;
            give((key.to_vec(), Some(value.to_vec())))
        });
        let tapped = lock(&self.tap).take();
        scanned.and_then(|()| tapped.into_iter().flatten().try_for_each(give))
    }

    async fn scan<T: Send + 'static>(&self, scan: impl FnOnce(&Tree) -> Result<T> + Send + 'static) -> Result<T> {
        let tree = self.tree.clone();
        tokio::task::spawn_blocking(move || scan(&tree)).await?
    }

    async fn in_namespace<T: prost::Message + Default + 'static>(
        &self,
        kind: u8,
        namespace: &Namespace,
        namespace_of: fn(&T) -> &str,
    ) -> Result<Vec<T>> {
        let mut records: Vec<T> = self.scan(move |tree| tree.values([kind])).await?;
        records.retain(|record| namespace_of(record) == &**namespace);
        Ok(records)
    }
}

#[async_trait]
impl Storage for Sled {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    async fn apply(&self, commit: CommitId, mutations: Vec<Mutation>) -> Result<()> {
        let mut writing = lock(&self.writing);
        check_fence(writing.last, commit)?;
        let batch = mutating::batch_of(&self.tree, mutations)?;
        {
            let mut tap = lock(&self.tap);
            if let Some(tapped) = &mut *tap {
                tapped.extend(batch.writes());
            }
            writing.ledger.apply(batch)?;
        }
        writing.ledger.sync()?;
        writing.last = commit;
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        lock(&self.writing).ledger.sync_last_commit()
    }

    async fn longest_lease(&self) -> Result<Duration> {
        Ok(Duration::from_millis(self.tree.number(keys::LEASE)?.unwrap_or(0)))
    }

    async fn tokens(&self) -> Result<Vec<StoredToken>> {
        self.scan(|tree| tree.values([keys::TOKEN])).await
    }

    async fn namespaces(&self) -> Result<BTreeSet<Namespace>> {
        self.scan(scans::namespaces).await
    }

    async fn secrets(&self, namespace: &Namespace) -> Result<Vec<StoredSecret>> {
        self.in_namespace(keys::SECRET, namespace, |secret: &StoredSecret| &secret.namespace).await
    }

    async fn schedules(&self, namespace: &Namespace) -> Result<Vec<ScheduleState>> {
        self.in_namespace(keys::SCHEDULE, namespace, |schedule: &ScheduleState| &schedule.namespace).await
    }

    async fn schedule(&self, namespace: &Namespace, name: &str) -> Result<Option<ScheduleState>> {
        self.tree.get(&keys::named(keys::SCHEDULE, namespace, name))
    }

    async fn versions(&self, namespace: &Namespace, name: &str, numbers: RangeInclusive<u32>) -> Result<Vec<Version>> {
        let start = keys::version(namespace, name, *numbers.start());
        let end = keys::under(keys::version(namespace, name, *numbers.end())).end;
        self.scan(move |tree| tree.range(start..end).map(|found| found.map(|(_, version)| version)).collect()).await
    }

    async fn quotas(&self, only: Option<&Namespace>) -> Result<Vec<Quota>> {
        self.tree.values(keys::of_texts(keys::QUOTA, only.map(|namespace| &**namespace)))
    }

    async fn tallies(&self, namespace: &Namespace, only: Option<&str>) -> Result<Vec<Tally>> {
        let prefix = keys::of_texts(keys::TALLY, [&**namespace].into_iter().chain(only));
        self.scan(move |tree| tree.values(prefix)).await
    }

    async fn rate_starts(&self, namespace: &Namespace) -> Result<Vec<RateStart>> {
        self.in_namespace(keys::RATE_START, namespace, |start: &RateStart| &start.namespace).await
    }

    async fn active_runs(&self, namespace: &Namespace) -> Result<Vec<ActiveRun>> {
        let namespace = namespace.clone();
        self.scan(move |tree| scans::active_runs(tree, &namespace)).await
    }

    async fn newest_run(&self) -> Result<Option<RunId>> {
        Ok(self.tree.last_key(vec![keys::SUMMARY])?.and_then(|key| keys::run_in(&key)))
    }

    async fn runs(&self, filter: &RunFilter, before: Option<&RunId>, limit: usize) -> Result<Vec<RunSummary>> {
        let filter = filter.clone();
        let before = before.cloned();
        self.scan(move |tree| index::runs(tree, &filter, before, limit)).await
    }

    async fn header(&self, run: &RunId) -> Result<Header> {
        self.tree.get(&keys::of_run(keys::HEADER, run))?.ok_or_else(|| run.unknown())
    }

    async fn summary(&self, run: &RunId) -> Result<RunSummary> {
        self.tree.get(&keys::of_run(keys::SUMMARY, run))?.ok_or_else(|| run.unknown())
    }

    async fn last_sequence(&self, run: &RunId) -> Result<u64> {
        Ok(self.tree.last_key(keys::of_run(keys::CHANGES, run))?.map_or(0, |key| keys::number_in(&key)))
    }

    async fn changes(&self, run: &RunId, sequences: RangeInclusive<u64>) -> Result<Page<(u64, Change)>> {
        // A caller may read thousands of short runs in a row.
        tokio::task::coop::consume_budget().await;
        let short = scans::changes(&self.tree, run, &sequences, SHORT_RUN_BYTES)?;
        if !short.has_more {
            return Ok(short);
        }
        let run = run.clone();
        self.scan(move |tree| scans::changes(tree, &run, &sequences, PAGE_BYTES)).await
    }

    async fn log(&self, run: &RunId, name: &str) -> Result<Option<Log>> {
        self.tree.get(&keys::log(run, name))
    }

    async fn checkpoints(&self, run: &RunId, task: &str) -> Result<Vec<Value>> {
        let prefix = keys::checkpoints(run, task);
        self.scan(move |tree| tree.values(prefix)).await
    }

    async fn entries(&self, run: &RunId, path: &str, after: u64) -> Result<Page<Entry>> {
        let run = run.clone();
        let path = path.to_owned();
        self.scan(move |tree| scans::entries(tree, &run, &path, after)).await
    }

    async fn entries_name(&self, run: &RunId, digest: &str) -> Result<bool> {
        self.tree.has(keys::entry_blob(run, digest))
    }

    async fn deleted_run(&self, run: &RunId) -> Result<Option<RunSummary>> {
        self.tree.get(&keys::of_run(keys::DELETED_RUN, run))
    }

    async fn session(&self, run: &RunId) -> Result<Option<Session>> {
        self.tree.get(&keys::of_run(keys::SESSION, run))
    }

    async fn sessions(&self) -> Result<Vec<Session>> {
        self.scan(|tree| tree.values([keys::SESSION])).await
    }

    async fn key_uses(&self, key: &str, first_position: u64, limit: usize) -> Result<BTreeMap<u64, KeyUse>> {
        let found = self.tree.range(keys::key_use(key, first_position)..keys::under(keys::key_uses(key)).end);
        found.take(limit).map(|found| found.map(|(key, used)| (keys::number_in(&key), used))).collect()
    }

    async fn first_key_use(&self, key: &str) -> Result<Option<KeyUse>> {
        self.tree.first(keys::key_uses(key))
    }

    async fn cached(&self, key: &str) -> Result<Option<CachedResult>> {
        self.tree.last_key(keys::cached(key))?.map_or(Ok(None), |newest| self.tree.get(&newest))
    }

    async fn journal(&self, last: CommitId, weight_max: u64) -> Result<Vec<(CommitId, Vec<Span>)>> {
        self.scan(move |tree| scans::journal(tree, last, weight_max)).await
    }

    async fn audit(
        &self,
        namespace: &Namespace,
        before: Option<CommitId>,
        limit: usize,
    ) -> Result<Vec<(CommitId, Vec<AuditEntry>)>> {
        let namespace = namespace.clone();
        self.scan(move |tree| scans::audit(tree, &namespace, before, limit)).await
    }

    async fn ended_before(&self, time_ms: u64, after: Option<&RunId>, limit: usize) -> Result<Vec<RunSummary>> {
        let after = after.cloned();
        self.scan(move |tree| scans::ended_before(tree, time_ms, after, limit)).await
    }

    async fn expired(&self, time_ms: u64, audit_time_ms: u64, limit: usize) -> Result<Vec<Mutation>> {
        self.scan(move |tree| scans::expired(tree, time_ms, audit_time_ms, limit)).await
    }

    async fn named_blobs(&self) -> Result<NamedBlobs> {
        self.scan(scans::named_blobs).await
    }
}
