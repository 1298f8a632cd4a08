//! Makes a store from the writes of a snapshot.

use std::path::{Path, PathBuf};

use super::integrity::Ledger;
use super::keys::{self, Write};
use super::mutating;
use super::opening::{CACHE_BYTES, sync_entries};
use super::tree::Tree;
use crate::store::mutation::{CommitId, Mutation};
use crate::store::records::StoredToken;
use crate::{Error, Result, now_ms};

/// A store that is being filled. It takes its place only once it is whole, and is migrated when it is next opened.
pub struct Restored {
    tree: Tree,
    partial: tempfile::TempDir,
    path: PathBuf,
}

impl Restored {
    pub fn begin(data: &Path, path: PathBuf) -> Result<Self> {
        let partial =
            tempfile::Builder::new().prefix("restoring-").tempdir_in(data).map_err(Error::at("write in", data))?;
        let db = sled::Config::new().path(partial.path()).cache_capacity(CACHE_BYTES).open()?;
        Ok(Self { tree: Tree(db), partial, path })
    }

    pub fn apply(&self, writes: Vec<Write>) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        Ok(self.tree.0.apply_batch(batch)?)
    }

    pub fn tokens(&self) -> Result<Vec<StoredToken>> {
        self.tree.values([keys::TOKEN])
    }

    pub fn tag(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.tree.0.get(keys::TAG)?.unwrap_or_default()).into_owned())
    }

    /// These tokens replace those of the same names.
    pub fn finish(self, tokens: Vec<StoredToken>) -> Result<()> {
        // Tasks may have been given away since the backup, so no epoch before counts as the previous one.
        let commit = CommitId { epoch: now_ms(), number: 1 };
        let mut batch = mutating::batch_of(&self.tree, commit, tokens.into_iter().map(Mutation::PutToken).collect())?;
        batch.set(keys::EPOCH, commit.epoch.to_be_bytes());
        let mut ledger = Ledger::begin(&self.tree.0, self.partial.path(), &self.path)?;
        ledger.apply(batch)?;
        ledger.sync()?;
        ledger.sync_last_commit()?;
        drop((ledger, self.tree));
        std::fs::rename(self.partial.path(), &self.path).map_err(Error::at("create", &self.path))?;
        sync_entries(&self.path)
    }
}
