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
use crate::store::Backend;
use crate::store::sled::CURRENT_FORMAT;
use crate::sync::uncancellable;
use crate::{Error, Result};

/// Retention and other backups wait for this one, so its reader must keep reading.
const STALL_MAX: Duration = Duration::from_secs(30);

pub struct Backups {
    shared: Arc<Shared>,
    backend: Backend,
    data: PathBuf,
    /// Held by a backup, and by a sweep of the blobs.
    copying: Arc<Mutex<()>>,
}

impl Backups {
    pub fn new(shared: Arc<Shared>, backend: Backend, data: PathBuf) -> Arc<Self> {
        Arc::new(Self { shared, backend, data, copying: Arc::default() })
    }

    /// No other backup is under way for as long as this is held.
    pub(super) async fn exclude(&self) -> OwnedMutexGuard<()> {
        Arc::clone(&self.copying).lock_owned().await
    }

    /// Ask once the blobs that records name are known: a backup that begins after that names no others.
    pub(super) async fn is_one_under_way_elsewhere(&self) -> Result<bool> {
        match &self.backend {
            Backend::Sled(_) => Ok(false),
            Backend::Postgres(database) => database.is_anyone_copying().await,
        }
    }

    async fn hold_off_other_sweeps(&self, is_held: bool) -> Result<()> {
        match &self.backend {
            Backend::Sled(_) => Ok(()),
            Backend::Postgres(database) => database.set_copying(is_held).await,
        }
    }

    /// The records go to a file first, or a slow reader would make the commits beside the scan pile up in memory.
    fn copy_records(&self) -> Result<File> {
        let unwritable = |cause| Error::at("copy the store in", &self.data)(cause);
        let mut file = BufWriter::new(tempfile::tempfile_in(&self.data).map_err(unwritable)?);
        file.write_all(FIRST_LINE).map_err(unwritable)?;
        let mut write = |piece| file.write_all(&encode(piece)).map_err(unwritable);
        write(Kind::Format(CURRENT_FORMAT))?;
        self.backend.snapshot(&self.data, |(key, value)| write(Kind::Write(Write { key, value })))?;
        file.rewind().and_then(|()| Ok(file.into_inner()?)).map_err(unwritable)
    }

    pub async fn send(self: Arc<Self>, output: mpsc::Sender<Result<BackupResponse>>) -> Result<()> {
        // It notices by itself if the caller hangs up, and must then still let the sweeps go on.
        uncancellable(async move {
            let _alone = self.exclude().await;
            self.hold_off_other_sweeps(true).await?;
            let sent = self.send_all(&output).await;
            self.hold_off_other_sweeps(false).await.and(sent)
        })
        .await
    }

    async fn send_all(self: &Arc<Self>, output: &mpsc::Sender<Result<BackupResponse>>) -> Result<()> {
        let backups = Arc::clone(self);
        let records = tokio::task::spawn_blocking(move || backups.copy_records()).await?;

        let mut hasher = Hasher::default();
        let mut records = file_from(records?, self.data.clone(), 0).await?;
        while let Some(bytes) = records.try_next().await? {
            put(output, &mut hasher, bytes).await?;
        }
        // Each blob that those records name was stored before them.
        let mut unseen = stored_blobs(&self.shared, |_| true).await?;
        let mut blobs = self.shared.blobs.list(None);
        while let Some(Listed { namespace, blob, .. }) = blobs.try_next().await? {
            let is_named = unseen.remove(&(namespace.clone(), blob.digest.clone()));
            // One that waits for the sweep is no reason to fail. The snapshot may still name it, so a sound one goes along.
            if !is_named && is_damaged(self.shared.blobs.of(&namespace), &blob.digest).await {
                continue;
            }
            let mut content = match self.shared.blobs.of(&namespace).stream_named(&blob.digest).await {
                // Another coordinator's sweep had begun before.
                Err(Error::Damaged(_)) if !is_named => continue,
                content => content?,
            };
            put(output, &mut hasher, encode(Kind::Blob(BlobOf { namespace: namespace.to_string(), blob }))).await?;
            while let Some(mut bytes) = content.try_next().await? {
                while !bytes.is_empty() {
                    put(output, &mut hasher, encode(Kind::Content(bytes.split_to(bytes.len().min(CHUNK_BYTES)))))
                        .await?;
                }
            }
        }
        if let Some((namespace, digest)) = unseen.iter().find(|(_, digest)| !digest.is_empty()) {
            return Err(self.shared.blobs.of(namespace).missing(digest));
        }
        put(output, &mut Hasher::default(), encode(Kind::Digest(hasher.finish().digest))).await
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
