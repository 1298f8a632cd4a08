//! Makes a store from the writes of a snapshot, and those writes from another kind of store.

use std::path::{Path, PathBuf};

use super::integrity::Ledger;
use super::keys::{self, Write};
use super::opening::{CACHE_BYTES, sync_entries};
use super::tree::Tree;
use super::{export, migration, mutating};
use crate::store::mutation::Mutation;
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
        let (tree, partial) = scratch_store(data, "restoring-")?;
        Ok(Self { tree, partial, path })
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

    /// All that it holds, for another kind of store.
    pub fn export(&self) -> Result<impl Iterator<Item = Result<Mutation>>> {
        let folder = self.partial.path();
        migration::migrate(&self.tree, &mut Ledger::begin(&self.tree.0, folder, &folder.join("store"))?)?;
        export::mutations(&self.tree)
    }

    /// These tokens replace those of the same names.
    pub fn finish(self, tokens: Vec<StoredToken>) -> Result<()> {
        let mut batch = mutating::batch_of(&self.tree, tokens.into_iter().map(Mutation::PutToken).collect())?;
        // Tasks may have been given away since the backup, so no epoch before counts as the previous one.
        batch.set(keys::EPOCH, now_ms().to_be_bytes());
        let mut ledger = Ledger::begin(&self.tree.0, self.partial.path(), &self.path)?;
        ledger.apply(batch)?;
        ledger.sync()?;
        ledger.sync_last_commit()?;
        drop((ledger, self.tree));
        std::fs::rename(self.partial.path(), &self.path).map_err(Error::at("create", &self.path))?;
        sync_entries(&self.path)
    }
}

/// Turns the mutations that would fill an empty store into the writes of its snapshot.
pub struct Encoder {
    empty: Tree,
    _folder: tempfile::TempDir,
}

impl Encoder {
    pub fn new(data: &Path) -> Result<Self> {
        let (empty, _folder) = scratch_store(data, "copying-")?;
        Ok(Self { empty, _folder })
    }

    pub fn settings(tag: &str) -> [Write; 2] {
        [(keys::FORMAT.into(), Some(keys::CURRENT_FORMAT.to_be_bytes().into())), (keys::TAG.into(), Some(tag.into()))]
    }

    /// No two calls may concern the same record.
    pub fn encode(&self, mutations: Vec<Mutation>) -> Result<impl Iterator<Item = Write> + use<>> {
        let writes = mutating::batch_of(&self.empty, mutations)?.into_writes();
        Ok(writes.filter(|(_, write)| write.value.is_some()).map(|(key, write)| (key, write.value)))
    }
}

fn scratch_store(data: &Path, prefix: &str) -> Result<(Tree, tempfile::TempDir)> {
    let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(data).map_err(Error::at("write in", data))?;
    let db = sled::Config::new().path(folder.path()).cache_capacity(CACHE_BYTES).open()?;
    Ok((Tree(db), folder))
}
