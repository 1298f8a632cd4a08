//! The truth about every run, in sled.

mod commit;
mod conversations;
mod integrity;
mod keys;
#[cfg(test)]
pub mod memory;
mod opening;
mod reads;
mod records;
mod snapshot;
mod upkeep;
mod writer;

use std::fs::{File, TryLockError};
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use tokio::sync::{oneshot, watch};

pub use commit::{Act, Commit, Write};
pub use conversations::{Folded, inline_data};
pub use keys::log_name;
pub use reads::Records;
pub use records::{CachedResult, Change, Header, KeyUse, RateStart, ScheduleState, Span, StoredSecret, StoredToken};
pub use snapshot::Restored;
pub use upkeep::Named;

use crate::run_id::RunId;
use crate::{Error, Result, now_ms};

/// The version of the layout in `keys` and `records`.
pub const FORMAT: u64 = 1;
/// sled counts the size on disk, and takes several times as much.
const CACHE_BYTES: u64 = 16 << 20;
const SHORT_RUN_CHANGES: u64 = 32;

/// Reads block, and may see a commit a moment before it is durable: [`Store::settle`] waits that moment out.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    commits: mpsc::Sender<Option<Commit>>,
    /// Set when the writer has stopped.
    stopped: watch::Receiver<Option<Result<(), String>>>,
}

struct Shared {
    db: sled::Db,
    records: Records,
    /// While a snapshot is taken: all that has been written since it began.
    tap: Mutex<Option<Vec<Write>>>,
    epoch: u64,
    previous_epoch: u64,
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
        let (db, mut ledger) = opening::open_and_verify(path)?;
        let previous_epoch = db.get(keys::EPOCH)?.map_or(0, |value| keys::number_in(&value));
        // Following the clock keeps an epoch new even for a store that was replaced or restored.
        let epoch = now_ms().max(previous_epoch + 1);
        let tag = db.get(keys::TAG)?.map_or(tag_if_new.to_owned(), |tag| String::from_utf8_lossy(&tag).into_owned());
        let settings = [
            (keys::FORMAT, &FORMAT.to_be_bytes()[..]),
            (keys::EPOCH, &epoch.to_be_bytes()),
            (keys::TAG, tag.as_bytes()),
        ];
        ledger.apply(settings.map(|(key, value)| (key.to_vec(), Some(value.to_vec()))).into())?;
        sync_entries(path)?;
        ledger.sync()?;

        let shared = Arc::new(Shared {
            records: Records(Arc::new(db.clone())),
            tap: Mutex::default(),
            db,
            epoch,
            previous_epoch,
            tag,
            keeps_journal,
            begun: AtomicU64::new(0),
            durable: watch::Sender::new(0),
            _lock: folder,
        });
        let ((commits, inbox), (stop, stopped)) = (mpsc::channel(), watch::channel(None));
        let writing = Arc::clone(&shared);
        let write = move || {
            let written = writer::run(&writing, &inbox, &mut ledger).and_then(|()| ledger.sync_last_commit());
            drop(ledger);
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

    /// That of the process which had the store before.
    pub fn previous_epoch(&self) -> u64 {
        self.shared.previous_epoch
    }

    pub fn keeps_journal(&self) -> bool {
        self.shared.keeps_journal
    }

    pub fn tag(&self) -> &str {
        &self.shared.tag
    }

    pub fn commit(&self, commit: Commit) {
        // If the writer has stopped, so will the coordinator; the commit's actions never run.
        let _ = self.commits.send(Some(commit));
    }

    /// Returns once this and all earlier commits are durable.
    pub async fn commit_and_wait(&self, mut commit: Commit) -> Result<()> {
        commit.is_awaited = true;
        self.commit_at_leisure_and_wait(commit).await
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

    /// The same for a read of one run, which is not worth a change of threads if the run is short.
    pub async fn read_run<T: Send + 'static>(
        &self,
        run: &RunId,
        read: impl FnOnce(&Store, &RunId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.last_sequence(run)? <= SHORT_RUN_CHANGES {
            return read(self, run);
        }
        let run = run.clone();
        self.read(move |store| read(store, &run)).await
    }

    /// The oldest durable spans of the journal, of about `changes_max` changes, and the commit that takes them out of it.
    pub fn journal(&self, changes_max: u64) -> Result<(Vec<Span>, Commit)> {
        self.journal_up_to(self.epoch(), *self.shared.durable.borrow(), changes_max)
    }
}

/// sled syncs neither its settings nor its folder.
fn sync_entries(path: &Path) -> Result<()> {
    [path.join("conf"), path.to_owned(), path.join("..")].iter().try_for_each(|created| {
        File::open(created).and_then(|entry| entry.sync_all()).map_err(Error::at("sync", created))
    })
}

impl Deref for Store {
    type Target = Records;

    fn deref(&self) -> &Records {
        &self.shared.records
    }
}

#[cfg(test)]
mod tests;
