//! Content by digest. A blob is on disk before any call that adds it returns.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use droveway_proto::v1::Blob;
use droveway_proto::{Hasher, INLINE_BYTES_MAX, digest_of, is_digest};
use droveway_workflow::{Data, Form};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetOptions, GetRange, GetResult, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio::sync::RwLock;

use crate::{Error, Result, lock, now_ms};

const PART_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Blobs {
    objects: Arc<dyn ObjectStore>,
    /// When each blob was last added or asked for, since someone may be about to name it.
    wanted_at: Arc<Mutex<HashMap<String, u64>>>,
    /// Write-held from the last look at `wanted_at` to the removal of a blob.
    sweeping: Arc<RwLock<()>>,
}

fn key(digest: &str) -> Result<Key> {
    match digest.split_once(':') {
        Some((_, hex)) if is_digest(digest) => Ok(Key::from_iter([&hex[..2], hex])),
        _ => Err(Error::Invalid(format!("{digest:?} is not a sha256 digest"))),
    }
}

impl Blobs {
    pub fn open(folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder).map_err(Error::at("create", folder))?;
        let objects = Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true));
        Ok(Self { objects, wanted_at: Arc::default(), sweeping: Arc::default() })
    }

    /// Keeps the blobs that `find` names from the next sweep. No blob is removed while it runs.
    pub async fn want<T>(&self, find: impl FnOnce(&mut dyn FnMut(&str)) -> T) -> T {
        let (_no_sweep, now) = (self.sweeping.read().await, now_ms());
        let mut wanted_at = lock(&self.wanted_at);
        find(&mut |digest| wanted_at.extend([(digest.to_owned(), now)]))
    }

    async fn wanted_key(&self, digest: &str) -> Result<Key> {
        let key = key(digest)?;
        self.want(|want| want(digest)).await;
        Ok(key)
    }

    /// Removes the blobs that are not `named` and that nobody has wanted since then, calling `forget` with each.
    pub async fn sweep(&self, named: &HashSet<String>, unwanted_since_ms: u64, forget: impl Fn()) -> Result<usize> {
        lock(&self.wanted_at).retain(|_, at| *at >= unwanted_since_ms);
        let (mut objects, mut removed) = (self.objects.list(None), 0);
        while let Some(object) = objects.try_next().await? {
            let digest = format!("sha256:{}", object.location.filename().unwrap_or_default());
            if is_digest(&digest)
                && !named.contains(&digest)
                && object.last_modified.timestamp_millis() < unwanted_since_ms as i64
            {
                let _alone = self.sweeping.write().await;
                if !lock(&self.wanted_at).contains_key(&digest) {
                    forget();
                    self.objects.delete(&object.location).await?;
                    removed += 1;
                }
            }
        }
        Ok(removed)
    }

    /// `None` if the blob is not here.
    pub async fn size(&self, digest: &str) -> Result<Option<u64>> {
        match self.objects.head(&self.wanted_key(digest).await?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.size)),
        }
    }

    pub async fn put(&self, bytes: Bytes) -> Result<Blob> {
        let blob = if bytes.len() > 1 << 20 {
            let bytes = bytes.clone();
            tokio::task::spawn_blocking(move || digest_of(&bytes)).await?
        } else {
            digest_of(&bytes)
        };
        self.objects.put(&self.wanted_key(&blob.digest).await?, bytes.into()).await?;
        Ok(blob)
    }

    /// Moves a value that is too large to pass through actors and records.
    pub async fn spill(&self, data: &mut Data) -> Result<()> {
        if let Form::Inline(json) = data.form()
            && json.len() > INLINE_BYTES_MAX
        {
            let blob = self.put(Bytes::copy_from_slice(json.as_bytes())).await?;
            *data = Data::stored(blob.digest, blob.size);
        }
        Ok(())
    }

    /// Keeps the content only if it is what `expected` says.
    pub async fn receive(&self, expected: &Blob, content: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let mut writer =
            BufWriter::with_capacity(Arc::clone(&self.objects), self.wanted_key(&expected.digest).await?, PART_BYTES)
                .with_max_concurrency(2);
        let copy = async {
            let (mut hasher, mut size, mut content) = (Hasher::default(), 0, std::pin::pin!(content));
            while let Some(chunk) = content.try_next().await? {
                size += chunk.len() as u64;
                if size > expected.size {
                    return Err(Error::Invalid(format!(
                        "the upload is longer than its stated {} bytes",
                        expected.size
                    )));
                }
                hasher.update(&chunk);
                writer.put(chunk).await?;
            }
            match hasher.finish() {
                found if found == *expected => Ok(()),
                found => Err(Error::Invalid(format!(
                    "the upload is not {}: its {} bytes have the digest {}",
                    expected.digest, found.size, found.digest
                ))),
            }
        };
        if let Err(error) = copy.await {
            writer.abort().await?;
            return Err(error);
        }
        writer.shutdown().await.map_err(|cause| Error::Io { action: "store a blob".to_owned(), cause })
    }

    async fn get(&self, digest: &str, from: u64) -> Result<GetResult> {
        let options = GetOptions { range: (from > 0).then_some(GetRange::Offset(from)), ..GetOptions::default() };
        match self.objects.get_opts(&key(digest)?, options).await {
            Err(object_store::Error::NotFound { .. }) => Err(Error::NotFound(format!("there is no blob {digest}"))),
            found => Ok(found?),
        }
    }

    /// Reads a whole blob, which `what` names if it is larger than `limit`.
    pub async fn read(&self, digest: &str, what: &str, limit: u64) -> Result<Bytes> {
        let found = self.get(digest, 0).await?;
        if found.meta.size > limit {
            return Err(Error::too_large(what, found.meta.size, limit));
        }
        Ok(found.bytes().await?)
    }

    pub async fn stream(&self, digest: &str, from: u64) -> Result<BoxStream<'static, Result<Bytes>>> {
        Ok(match self.get(digest, from).await? {
            // object_store would read a file 8 KiB at a time, each on another thread.
            GetResult { payload: object_store::GetResultPayload::File(file, path), .. } => {
                file_from(file, path, from).await?
            }
            found => found.into_stream().map_err(Error::from).boxed(),
        })
    }
}

pub async fn file_from(
    file: std::fs::File,
    path: std::path::PathBuf,
    from: u64,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let mut file = tokio::fs::File::from_std(file);
    tokio::io::AsyncSeekExt::seek(&mut file, std::io::SeekFrom::Start(from)).await.map_err(Error::at("read", &path))?;
    Ok(tokio_util::io::ReaderStream::with_capacity(file, 256 << 10)
        .map_err(move |cause| Error::at("read", &path)(cause))
        .boxed())
}
