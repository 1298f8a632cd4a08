//! Writes a backup of a coordinator that is running.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write as _};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use droveway_proto::Hasher;
use droveway_proto::v1::BackupResponse;
use futures_util::TryStreamExt;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use super::backup_format::{BlobOf, CHUNK_BYTES, FIRST_LINE, Kind, Write, encode};
use super::blob_references::stored_blobs;
use crate::content::blobs::{Blobs, Listed, file_from};
use crate::runs::Shared;
use crate::store::sled::{CURRENT_FORMAT, Sled};
use crate::{Error, Result};

/// Retention and other backups wait for this one, so its reader must keep reading.
const STALL_MAX: Duration = Duration::from_secs(30);

pub struct Backups {
    shared: Arc<Shared>,
    storage: Arc<Sled>,
    data: PathBuf,
    /// Held by a backup, and by a sweep of the blobs.
    copying: Arc<Mutex<()>>,
}

impl Backups {
    pub fn new(shared: Arc<Shared>, storage: Arc<Sled>, data: PathBuf) -> Arc<Self> {
        Arc::new(Self { shared, storage, data, copying: Arc::default() })
    }

    /// No other backup is under way for as long as this is held.
    pub(super) async fn exclude(&self) -> OwnedMutexGuard<()> {
        Arc::clone(&self.copying).lock_owned().await
    }

    /// The records go to a file first, or a slow reader would make the commits beside the scan pile up in memory.
    fn copy_records(&self) -> Result<File> {
        let unwritable = |cause| Error::at("copy the store in", &self.data)(cause);
        let mut file = BufWriter::new(tempfile::tempfile_in(&self.data).map_err(unwritable)?);
        file.write_all(FIRST_LINE).map_err(unwritable)?;
        let mut write = |piece| file.write_all(&encode(piece)).map_err(unwritable);
        write(Kind::Format(CURRENT_FORMAT))?;
        self.storage.snapshot(|(key, value)| write(Kind::Write(Write { key, value })))?;
        file.rewind().and_then(|()| Ok(file.into_inner()?)).map_err(unwritable)
    }

    pub async fn send(self: Arc<Self>, output: mpsc::Sender<Result<BackupResponse>>) -> Result<()> {
        let alone = self.exclude().await;
        let backups = Arc::clone(&self);
        // The copy goes on if the caller hangs up, so the lock goes with it.
        let (records, _alone) = tokio::task::spawn_blocking(move || (backups.copy_records(), alone)).await?;

        let mut hasher = Hasher::default();
        let mut records = file_from(records?, self.data.clone(), 0).await?;
        while let Some(bytes) = records.try_next().await? {
            put(&output, &mut hasher, bytes).await?;
        }
        // Each blob that those records name was stored before them.
        let mut unseen = stored_blobs(&self.shared).await?;
        let mut blobs = self.shared.blobs.list();
        while let Some(Listed { namespace, blob, .. }) = blobs.try_next().await? {
            let is_named = unseen.remove(&(namespace.clone(), blob.digest.clone()));
            // One that waits for the sweep is no reason to fail. The snapshot may still name it, so a sound one goes along.
            if !is_named && is_damaged(self.shared.blobs.of(&namespace), &blob.digest).await {
                continue;
            }
            let mut content = self.shared.blobs.of(&namespace).stream_named(&blob.digest).await?;
            put(&output, &mut hasher, encode(Kind::Blob(BlobOf { namespace: namespace.to_string(), blob }))).await?;
            while let Some(mut bytes) = content.try_next().await? {
                while !bytes.is_empty() {
                    put(&output, &mut hasher, encode(Kind::Content(bytes.split_to(bytes.len().min(CHUNK_BYTES)))))
                        .await?;
                }
            }
        }
        if let Some((namespace, digest)) = unseen.iter().find(|(_, digest)| !digest.is_empty()) {
            return Err(self.shared.blobs.of(namespace).missing(digest));
        }
        put(&output, &mut Hasher::default(), encode(Kind::Digest(hasher.finish().digest))).await
    }
}

async fn is_damaged(blobs: Blobs<'_>, digest: &str) -> bool {
    let read = async { blobs.stream_named(digest).await?.try_for_each(async |_| Ok(())).await };
    matches!(read.await, Err(Error::Damaged(_)))
}

async fn put(output: &mpsc::Sender<Result<BackupResponse>>, hasher: &mut Hasher, data: Bytes) -> Result<()> {
    hasher.update(&data);
    let stalled = |_| Error::Io {
        action: format!("send the backup, whose reader has taken nothing for {} seconds", STALL_MAX.as_secs()),
        cause: io::ErrorKind::TimedOut.into(),
    };
    let sent = tokio::time::timeout(STALL_MAX, output.send(Ok(BackupResponse { data }))).await.map_err(stalled)?;
    sent.map_err(|_| Error::Stopping)
}
