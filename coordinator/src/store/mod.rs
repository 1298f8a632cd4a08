//! The truth about every run, in sled.

mod commit;
mod keys;
mod records;
mod upkeep;
mod writer;

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use droveway_proto::v1::{Log, RunSummary};
use prost::Message;
use tokio::sync::{oneshot, watch};

pub use commit::Commit;
pub use keys::log_name;
pub use records::{CachedResult, Change, Header, KeyUse, ScheduleState, Span};

use self::records::{Changes, JournalEntry, RateStart};
use crate::dispatch::Group;
use crate::run_id::RunId;
use crate::{Error, Result, now_ms};

/// The version of the layout in `keys` and `records`.
const FORMAT: u64 = 1;
/// sled counts the size on disk, and takes several times as much.
const CACHE_BYTES: u64 = 16 << 20;

/// Reads block, and may see a commit a moment before it is durable: [`Store::settle`] waits that moment out.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    commits: mpsc::Sender<Option<Commit>>,
    /// Set when the writer has stopped.
    stopped: watch::Receiver<Option<Result<(), String>>>,
}

pub struct ActiveRun {
    pub id: RunId,
    pub batch: Group,
    /// Whether it has had an actor.
    pub is_admitted: bool,
}

struct Shared {
    db: sled::Db,
    epoch: u64,
    tag: String,
    keeps_journal: bool,
    /// The numbers of the last commit that was begun, and of the last that is durable.
    begun: AtomicU64,
    durable: watch::Sender<u64>,
    _lock: File,
}

impl Store {
    /// Without `keeps_journal`, nothing is queued for the event publisher.
    pub fn open(path: &Path, tag_if_new: &str, keeps_journal: bool) -> Result<Self> {
        std::fs::create_dir_all(path).map_err(Error::at("create", path))?;
        let folder = File::open(path).map_err(Error::at("open", path))?;
        folder.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(path.parent().unwrap_or(path).to_owned()),
            TryLockError::Error(cause) => Error::at("lock", path)(cause),
        })?;
        let db = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open()?;
        let number = |key| Ok::<_, Error>(db.get(key)?.map(|value| keys::number_in(&value)));
        if let Some(found) = number(keys::FORMAT)?.filter(|found| *found > FORMAT) {
            return Err(Error::NewerStore { path: path.to_owned(), found, known: FORMAT });
        }
        // Following the clock keeps an epoch new even for a store that was replaced or restored.
        let epoch = now_ms().max(number(keys::EPOCH)?.unwrap_or(0) + 1);
        let tag = db.get(keys::TAG)?.map_or(tag_if_new.to_owned(), |tag| String::from_utf8_lossy(&tag).into_owned());
        db.insert(keys::FORMAT, &FORMAT.to_be_bytes())?;
        db.insert(keys::EPOCH, &epoch.to_be_bytes())?;
        db.insert(keys::TAG, tag.as_bytes())?;
        let file = File::open(path.join("db")).map_err(Error::at("open", path))?;
        writer::sync(&db, &file)?;
        for created in [path.join("conf"), path.to_owned(), path.join("..")] {
            File::open(&created).and_then(|entry| entry.sync_all()).map_err(Error::at("sync", &created))?;
        }

        let shared = Arc::new(Shared {
            db,
            epoch,
            tag,
            keeps_journal,
            begun: AtomicU64::new(0),
            durable: watch::Sender::new(0),
            _lock: folder,
        });
        let ((commits, inbox), (stop, stopped)) = (mpsc::channel(), watch::channel(None));
        let writing = Arc::clone(&shared);
        let write = move || {
            let written = writer::run(&writing, &inbox, &file);
            drop(writing);
            stop.send_replace(Some(written.map_err(|error| error.to_string())));
        };
        std::thread::Builder::new()
            .name("store".to_owned())
            .spawn(write)
            .map_err(Error::at("start the writer of", path))?;
        Ok(Self { shared, commits, stopped })
    }

    pub fn epoch(&self) -> u64 {
        self.shared.epoch
    }

    pub fn tag(&self) -> &str {
        &self.shared.tag
    }

    pub fn commit(&self, commit: Commit) {
        // If the writer has stopped, so will the coordinator; the commit's actions never run.
        let _ = self.commits.send(Some(commit));
    }

    /// Returns once this and all earlier commits are durable.
    pub async fn commit_and_wait(&self, commit: Commit) -> Result<()> {
        self.commit_at_leisure_and_wait(Commit { is_awaited: true, ..commit }).await
    }

    pub async fn commit_at_leisure_and_wait(&self, mut commit: Commit) -> Result<()> {
        let (done, durable) = oneshot::channel();
        commit.then_at_leisure(move || done.send(()).unwrap_or_default());
        self.commit(commit);
        durable.await.map_err(|_| Error::Stopping)
    }

    /// Returns once all that has been read so far is durable.
    pub async fn settle(&self) -> Result<()> {
        let begun = self.shared.begun.load(Ordering::SeqCst);
        let mut durable = self.durable();
        tokio::select! {
            biased;
            _ = durable.wait_for(|number| *number >= begun) => Ok(()),
            _ = self.failure() => Err(Error::Stopping),
        }
    }

    /// Follows the number of the last durable commit.
    pub fn durable(&self) -> watch::Receiver<u64> {
        self.shared.durable.subscribe()
    }

    /// Completes when nothing can be written any more.
    pub async fn failure(&self) -> Error {
        match self.stopped.clone().wait_for(Option::is_some).await.as_deref() {
            Ok(Some(Ok(()))) => Error::Stopping,
            Ok(Some(Err(cause))) => Error::Store(cause.clone()),
            _ => Error::Store("its writer has panicked".to_owned()),
        }
    }

    pub async fn close(&self) {
        let _ = self.commits.send(None);
        self.failure().await;
    }

    /// Runs reads away from the async threads.
    pub async fn read<T: Send + 'static>(&self, read: impl FnOnce(&Store) -> Result<T> + Send + 'static) -> Result<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || read(&store)).await?
    }

    pub fn active_runs(&self) -> Result<Vec<ActiveRun>> {
        let (mut runs, mut batch) = (Vec::new(), Group::default());
        for found in self.shared.db.scan_prefix([keys::ACTIVE]) {
            let (key, value) = found?;
            let (Some(id), Some((is_admitted, name))) = (keys::run_in(&key), value.split_first()) else { continue };
            if batch.as_bytes() != name {
                batch = String::from_utf8_lossy(name).into();
            }
            runs.push(ActiveRun { id, batch: batch.clone(), is_admitted: *is_admitted != 0 });
        }
        Ok(runs)
    }

    pub fn newest_first(&self, before: Option<RunId>) -> impl Iterator<Item = Result<RunSummary>> + use<> {
        let (store, end) =
            (self.clone(), before.map_or(vec![keys::SUMMARY + 1], |run| keys::of_run(keys::SUMMARY, &run)));
        self.shared.db.range(vec![keys::SUMMARY]..end).keys().rev().filter_map(move |key| match key {
            Ok(key) => store.get(key.strip_suffix(&[0; keys::PART_NUMBER_BYTES])?.to_vec()).transpose(),
            Err(error) => Some(Err(error.into())),
        })
    }

    pub fn key_use(&self, header: &Header) -> Result<Option<KeyUse>> {
        self.get(keys::key_use(header))
    }

    /// The newest result under this digest, expired or not.
    pub fn cached(&self, digest: &str) -> Result<Option<CachedResult>> {
        let newest = self.shared.db.scan_prefix(keys::cached(digest)).keys().next_back().transpose()?;
        newest.map_or(Ok(None), |key| self.get(key[..key.len() - keys::PART_NUMBER_BYTES].to_vec()))
    }

    pub fn rate_starts(&self) -> Result<Vec<RateStart>> {
        self.all(keys::RATE_START).map(|found| found.map(|(_, start)| start)).collect()
    }

    pub fn schedules(&self) -> Result<Vec<ScheduleState>> {
        self.all(keys::SCHEDULE).map(|found| found.map(|(_, state)| state)).collect()
    }

    /// The latest change of each path of a run, and the sequence number of the last of all.
    pub fn latest(&self, run: &RunId) -> Result<(Vec<Change>, u64)> {
        let (mut latest, mut last) = (HashMap::new(), 0);
        for change in self.changes(run, 0) {
            let (sequence, change) = change?;
            latest.insert(change.path.clone(), change);
            last = sequence;
        }
        Ok((latest.into_values().collect(), last))
    }

    fn all<T: Message + Default>(&self, kind: u8) -> impl Iterator<Item = Result<(Vec<u8>, T)>> + use<T> {
        joined(self.shared.db.scan_prefix([kind]))
    }

    pub fn header(&self, run: &RunId) -> Result<Header> {
        self.get(keys::of_run(keys::HEADER, run))?.ok_or_else(|| run.unknown())
    }

    pub fn summary(&self, run: &RunId) -> Result<RunSummary> {
        self.get(keys::of_run(keys::SUMMARY, run))?.ok_or_else(|| run.unknown())
    }

    pub fn log(&self, run: &RunId, path: &str, attempt: u32) -> Result<Option<Log>> {
        self.get(keys::log(run, path, attempt))
    }

    pub fn last_sequence(&self, run: &RunId) -> Result<u64> {
        let last = self.shared.db.scan_prefix(keys::of_run(keys::CHANGES, run)).keys().next_back().transpose()?;
        Ok(last.map_or(0, |key| keys::number_in(&key[..key.len() - keys::PART_NUMBER_BYTES])))
    }

    /// A run's changes with their sequence numbers, from `after + 1` on.
    pub fn changes(&self, run: &RunId, after: u64) -> impl Iterator<Item = Result<(u64, Change)>> + use<> {
        let stored = self.shared.db.range(keys::changes(run, after.saturating_add(1))..keys::changes(run, u64::MAX));
        joined::<Changes>(stored).flat_map(move |batch| match batch {
            Ok((key, Changes { changes })) => {
                let first = (keys::number_in(&key) + 1).saturating_sub(changes.len() as u64);
                (first..).zip(changes).filter(|(sequence, _)| *sequence > after).map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        })
    }

    /// The oldest durable spans of the journal, of about `changes_max` changes, and the commit that takes them out of it.
    pub fn journal(&self, changes_max: u64) -> Result<(Vec<Span>, Commit)> {
        let end = keys::journal(self.epoch(), *self.shared.durable.borrow() + 1);
        let (mut spans, mut removal, mut changes) = (Vec::new(), Commit::default(), 0);
        for entry in joined::<JournalEntry>(self.shared.db.range(vec![keys::JOURNAL]..end)) {
            let (key, entry) = entry?;
            removal.remove(key, &entry);
            changes += entry.spans.iter().map(|span| span.last - span.after).sum::<u64>();
            spans.extend(entry.spans);
            if changes >= changes_max {
                break;
            }
        }
        Ok((spans, removal))
    }

    fn get<T: Message + Default>(&self, key: Vec<u8>) -> Result<Option<T>> {
        Ok(joined(self.shared.db.scan_prefix(key)).next().transpose()?.map(|(_, value)| value))
    }
}

/// Joins the parts of values, and gives each with its key.
fn joined<T: Message + Default>(parts: sled::Iter) -> impl Iterator<Item = Result<(Vec<u8>, T)>> {
    let mut parts = parts.peekable();
    std::iter::from_fn(move || {
        Some(parts.next()?.map_err(Error::from).and_then(|(key, first)| {
            let (key, mut bytes) = (&key[..key.len().saturating_sub(keys::PART_NUMBER_BYTES)], first.to_vec());
            while let Some(Ok((_, part))) =
                parts.next_if(|next| next.as_ref().is_ok_and(|(next, _)| next.starts_with(key)))
            {
                bytes.extend_from_slice(&part);
            }
            Ok((key.to_vec(), T::decode(&bytes[..])?))
        }))
    })
}

#[cfg(test)]
mod tests;
