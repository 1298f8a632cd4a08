//! Notices damage to the store. sled takes a bad record in its log for the log's end, and drops the rest in silence.
//!
//! So each commit also writes its number and a checksum of all that the store then holds, and the number of the last
//! durable commit is kept in a file outside. A store opens only if it has that commit, and matches its checksum.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use prost::Message;

use super::batch::Batch;
use super::keys;
use crate::{Error, Result};

/// There are only so many large kinds.
const CHECKING_THREADS_MAX: usize = 6;

#[derive(Clone, Copy, PartialEq, Message)]
struct Checksum {
    /// Counted over the store's whole life.
    #[prost(uint64, tag = 1)]
    commit: u64,
    /// Of the process that wrote it. A release that keeps no checksum leaves another.
    #[prost(uint64, tag = 2)]
    epoch: u64,
    #[prost(uint64, tag = 3)]
    entries: u64,
    /// The sum of each entry's CRC, so that a write changes it without a look at the others.
    #[prost(fixed64, tag = 4)]
    sum: u64,
}

impl Checksum {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        self.entries += 1;
        self.sum = self.sum.wrapping_add(crc(key, value));
    }

    fn remove(&mut self, key: &[u8], value: &[u8]) {
        self.entries -= 1;
        self.sum = self.sum.wrapping_sub(crc(key, value));
    }

    /// It takes most of a start, so each core adds up one kind of keys after another.
    fn of(db: &sled::Db) -> Result<Self> {
        let next_kind = AtomicUsize::new(0);
        let kinds = || std::iter::from_fn(|| u8::try_from(next_kind.fetch_add(1, Ordering::Relaxed)).ok());
        let add_up = || Self::of_entries(kinds().flat_map(|kind| db.scan_prefix([kind])));
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(CHECKING_THREADS_MAX);
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..cores).map(|_| scope.spawn(add_up)).collect();
            threads.into_iter().try_fold(Self::default(), |whole, thread| {
                let part = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                Ok(Self { entries: whole.entries + part.entries, sum: whole.sum.wrapping_add(part.sum), ..whole })
            })
        })
    }

    fn of_entries(entries: impl Iterator<Item = sled::Result<(sled::IVec, sled::IVec)>>) -> Result<Self> {
        let mut checksum = Self::default();
        for entry in entries {
            let (key, value) = entry?;
            if key != keys::CHECKSUM {
                checksum.add(&key, &value);
            }
        }
        Ok(checksum)
    }
}

fn crc(key: &[u8], value: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new_with_initial(key.len() as u32);
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().into()
}

/// Makes every write to a store, and keeps its checksum.
pub struct Ledger {
    db: sled::Db,
    db_file: File,
    checksum: Checksum,
    last_commit: File,
}

/// Beside the store's folder, so that it also tells when that is gone.
fn last_commit_path(store: &Path) -> PathBuf {
    store.with_extension("commit")
}

/// `None` if the file is missing or damaged, which costs nothing while the store is sound.
fn read_last_commit(store: &Path) -> Option<u64> {
    let bytes = std::fs::read(last_commit_path(store)).ok()?;
    let (number, rest) = bytes.split_first_chunk()?;
    (rest == crc(b"", number).to_be_bytes()).then(|| u64::from_be_bytes(*number))
}

impl Ledger {
    /// Reads the whole store, which is in the folder `path`.
    pub fn verify(db: &sled::Db, path: &Path) -> Result<Self> {
        let stored = db.get(keys::CHECKSUM)?.map(|bytes| Checksum::decode(&*bytes)).transpose()?;
        let commit = stored.map_or(0, |stored| stored.commit);
        if let Some(last) = read_last_commit(path).filter(|last| *last > commit) {
            return Err(Error::damaged_store(format!(
                "it ends at commit {commit} of {last}, so the last {} are missing",
                last - commit
            )));
        }
        let found = Checksum::of(db)?;
        let epoch = db.get(keys::EPOCH)?.map(|epoch| keys::number_in(&epoch));
        if let Some(stored) = stored.filter(|stored| epoch.is_none_or(|epoch| epoch <= stored.epoch))
            && (stored.entries, stored.sum) != (found.entries, found.sum)
        {
            return Err(Error::damaged_store(format!(
                "records are missing or changed: it has {} of {}, and does not match its checksum",
                found.entries, stored.entries
            )));
        }
        Self::new(db, path, Checksum { commit, ..found }, &last_commit_path(path))
    }

    /// For a store that has just been filled in the folder `path`, and will be moved to `destination`.
    pub fn begin(db: &sled::Db, path: &Path, destination: &Path) -> Result<Self> {
        Self::new(db, path, Checksum::of(db)?, &last_commit_path(destination))
    }

    fn new(db: &sled::Db, path: &Path, checksum: Checksum, last_commit: &Path) -> Result<Self> {
        let open = File::options().write(true).create(true).truncate(false).open(last_commit);
        Ok(Self {
            db: db.clone(),
            db_file: File::open(path.join("db")).map_err(Error::at("open", path))?,
            checksum,
            last_commit: open.map_err(Error::at("open", last_commit))?,
        })
    }

    /// Applies the writes as one commit, which is not yet durable.
    pub fn apply(&mut self, writes: Batch) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, write) in writes.into_writes() {
            if write.may_be_stored
                && let Some(old) = self.db.get(&key)?
            {
                self.checksum.remove(&key, &old);
            }
            let Some(value) = write.value else {
                batch.remove(key);
                continue;
            };
            self.checksum.add(&key, &value);
            if key == keys::EPOCH {
                self.checksum.epoch = keys::number_in(&value);
            }
            batch.insert(key, value);
        }
        self.checksum.commit += 1;
        batch.insert(keys::CHECKSUM, self.checksum.encode_to_vec());
        Ok(self.db.apply_batch(batch)?)
    }

    /// sled's `flush` only starts the write-back, which does not survive a power cut; the fsync of its file does.
    ///
    /// The number is written after that, so it is never ahead of the store. It needs no fsync of its own: after a power
    /// cut it may be behind, which refuses nothing.
    pub fn sync(&self) -> Result<()> {
        self.db.flush()?;
        let failed = |cause: io::Error| Error::Store(format!("fsync failed: {cause}"));
        self.db_file.sync_data().map_err(failed)?;
        let number = self.checksum.commit.to_be_bytes();
        self.last_commit.write_all_at(&[number, crc(b"", &number).to_be_bytes()].concat(), 0).map_err(failed)
    }

    /// For a clean stop.
    pub fn sync_last_commit(&self) -> Result<()> {
        self.last_commit.sync_all().map_err(|cause| Error::Store(format!("fsync failed: {cause}")))
    }
}
