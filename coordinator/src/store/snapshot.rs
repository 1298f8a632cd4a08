//! Copies a store that is being written, and makes a store from such a copy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::integrity::Ledger;
use super::{CACHE_BYTES, Commit, Records, Store, Write, keys, sync_entries};
use crate::{Error, Result, lock};

impl Store {
    /// Gives writes that, applied in order, make the store as it was after one commit. It blocks, and only one call
    /// may be under way.
    ///
    /// sled has no snapshots. A scan sees some of the commits beside it, so all of those are given again after it.
    pub fn snapshot(&self, mut give: impl FnMut(Write) -> Result<()>) -> Result<()> {
        *lock(&self.shared.tap) = Some(Vec::new());
        let scanned = self.shared.db.iter().try_for_each(|found| {
            let (key, value) = found?;
            give((key.to_vec(), Some(value.to_vec())))
        });
        let tapped = lock(&self.shared.tap).take();
        scanned.and_then(|()| tapped.into_iter().flatten().try_for_each(give))
    }
}

/// A store that is being filled. It takes its place only once it is whole.
pub struct Restored {
    db: sled::Db,
    partial: tempfile::TempDir,
    path: PathBuf,
}

impl Restored {
    pub fn begin(data: &Path, path: PathBuf) -> Result<Self> {
        let partial =
            tempfile::Builder::new().prefix("restoring-").tempdir_in(data).map_err(Error::at("write in", data))?;
        Ok(Self { db: sled::Config::new().path(partial.path()).cache_capacity(CACHE_BYTES).open()?, partial, path })
    }

    pub fn apply(&self, writes: Vec<Write>) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        Ok(self.db.apply_batch(batch)?)
    }

    pub fn records(&self) -> Records {
        Records(Arc::new(self.db.clone()))
    }

    pub fn tag(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.db.get(keys::TAG)?.unwrap_or_default()).into_owned())
    }

    /// `last` is made on top of what was copied.
    pub fn finish(self, mut last: Commit) -> Result<()> {
        // Tasks may have been given away since the backup, so no epoch before counts as the previous one.
        last.writes.push((keys::EPOCH.to_vec(), Some(crate::now_ms().to_be_bytes().into())));
        let mut ledger = Ledger::begin(&self.db, self.partial.path(), &self.path)?;
        ledger.apply(last.writes)?;
        ledger.sync()?;
        ledger.sync_last_commit()?;
        drop((ledger, self.db));
        std::fs::rename(self.partial.path(), &self.path).map_err(Error::at("create", &self.path))?;
        sync_entries(&self.path)
    }
}
