//! The cache that the embedded engines of one user share, since each has a store of its own.
//!
//! Each result is a folder, named after its key, with its record and hard links to its blobs.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Once;

use droveway_proto::v1::Blob;
use prost::Message;

use crate::content::blobs::{BlobStore, Blobs, file_from};
use crate::namespace::Namespace;
use crate::store::{CachedResult, Commit, Mutation, Store};
use crate::{Error, Result, now_ms};

const RECORD: &str = "result";

pub struct SharedCache {
    folder: PathBuf,
    pruning: Once,
}

fn hex_of(digest: &str) -> &str {
    digest.trim_start_matches("sha256:")
}

/// `None` if it is missing or damaged. Its last four bytes are its CRC.
fn read_record(entry: &Path) -> Option<CachedResult> {
    let bytes = fs::read(entry.join(RECORD)).ok()?;
    let (record, crc) = bytes.split_last_chunk()?;
    CachedResult::decode(record).ok().filter(|_| crc32fast::hash(record) == u32::from_be_bytes(*crc))
}

impl SharedCache {
    pub fn open(folder: PathBuf) -> Result<Self> {
        crate::folders::create_private(&folder).map(|()| Self { folder, pruning: Once::new() })
    }

    /// The file whose text keys the digests of secrets' values.
    pub fn key_file(&self) -> PathBuf {
        self.folder.join("secrets.key")
    }

    /// Brings the result that another engine has under this key into this store.
    pub async fn import(&self, store: &Store, blobs: Blobs<'_>, key: &str) -> Result<()> {
        let entry = self.folder.join(hex_of(key));
        let Some(result) = read_record(&entry).filter(|result| now_ms() < result.until_ms) else { return Ok(()) };
        for digest in result.blobs() {
            let path = entry.join(hex_of(&digest));
            let copy = async {
                let file = File::open(&path).map_err(Error::at("read", &path))?;
                let size = file.metadata().map_err(Error::at("read", &path))?.len();
                blobs.receive(&Blob { digest, size }, file_from(file, path.clone(), 0).await?).await
            };
            if let Err(error) = copy.await {
                tracing::debug!(%error, "a cached result is not whole, so its task runs");
                return Ok(());
            }
        }
        store.commit_and_wait(Commit::of([Mutation::PutCached { key: key.to_owned(), result }])).await
    }

    /// A result that cannot be shared costs only a miss.
    pub fn export(&self, blobs: &BlobStore, key: &str, result: &CachedResult) {
        self.pruning.call_once(|| self.remove_expired());
        let export = || {
            let partial = tempfile::tempdir_in(&self.folder)?;
            for digest in result.blobs() {
                let blob =
                    blobs.local_path(&Namespace::stored(&result.namespace), &digest).ok_or(io::ErrorKind::NotFound)?;
                let own = partial.path().join(hex_of(&digest));
                fs::hard_link(&blob, &own).or_else(|_| fs::copy(&blob, &own).map(drop))?;
            }
            let record = result.encode_to_vec();
            fs::write(partial.path().join(RECORD), [&record[..], &crc32fast::hash(&record).to_be_bytes()].concat())?;
            let entry = self.folder.join(hex_of(key));
            let _ = fs::remove_dir_all(&entry);
            fs::rename(partial.path(), entry)
        };
        if let Err(cause) = export() {
            tracing::warn!(%cause, "cannot keep a result in {}", self.folder.display());
        }
    }

    fn remove_expired(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if read_record(&entry.path()).is_some_and(|result| result.until_ms <= now_ms()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}
