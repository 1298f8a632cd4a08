//! Blobs in a folder or a bucket.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;
use droveway_proto::v1::Blob;
use droveway_proto::{Hasher, INLINE_BYTES_MAX, digest_of, is_digest};
use droveway_workflow::{Data, Form};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetResult, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio::sync::RwLock;

use super::checking::{Content, Findings, Name};
use super::objects::{resuming, s3};
use crate::namespace::Namespace;
use crate::store::Named;
use crate::{Error, Result, lock, now_ms};

const PART_BYTES: usize = 8 << 20;
/// Holds the tag of the store whose blobs these are. No namespace has a dot in its name.
const OWNER: &str = "store.tag";

/// The blobs of all namespaces.
pub struct BlobStore {
    objects: Arc<dyn ObjectStore>,
    /// For messages.
    place: String,
    /// `None` if they are in a bucket.
    folder: Option<PathBuf>,
    findings: Arc<Findings>,
    /// How many [`Pin`]s each blob has.
    pinned: Mutex<HashMap<Name, usize>>,
    /// When each blob was last added or asked for, since someone may be about to name it.
    wanted_at: Mutex<HashMap<Name, u64>>,
    /// Write-held from the last look at `wanted_at` to the removal of a blob.
    sweeping: RwLock<()>,
}

/// The blobs of one namespace. Another's cannot be reached from here, whatever their digest.
#[derive(Clone, Copy)]
pub struct Blobs<'a> {
    all: &'a BlobStore,
    namespace: &'a Namespace,
}

/// Keeps blobs from every sweep for as long as it lives.
pub struct Pin {
    store: Arc<BlobStore>,
    names: Vec<Name>,
}

impl Drop for Pin {
    fn drop(&mut self) {
        // A sweep that is under way may not know of the records that name them now.
        lock(&self.store.wanted_at).extend(self.names.iter().map(|name| (name.clone(), now_ms())));
        let mut pinned = lock(&self.store.pinned);
        for name in self.names.drain(..) {
            let left = pinned.remove(&name).unwrap_or(1) - 1;
            pinned.extend((left > 0).then_some((name, left)));
        }
    }
}

pub struct Listed {
    pub namespace: Namespace,
    pub blob: Blob,
    modified_ms: i64,
}

impl BlobStore {
    /// In the data folder, unless `url` names a bucket.
    pub fn open(data: &Path, url: Option<&str>) -> Result<Self> {
        let folder = data.join("blobs");
        let objects: Arc<dyn ObjectStore> = match url {
            Some(url) => Arc::new(s3(url)?),
            None => {
                std::fs::create_dir_all(&folder).map_err(Error::at("create", &folder))?;
                remove_partial_uploads(&folder);
                Arc::new(LocalFileSystem::new_with_prefix(&folder)?.with_fsync(true))
            }
        };
        let place = url.map_or_else(|| folder.display().to_string(), str::to_owned);
        Ok(Self {
            objects,
            place,
            folder: url.is_none().then_some(folder),
            findings: Arc::default(),
            pinned: Mutex::default(),
            wanted_at: Mutex::default(),
            sweeping: RwLock::default(),
        })
    }

    /// Two stores would sweep each other's blobs away, and one that `has_runs` would fail them all in an empty place.
    pub async fn claim(&self, tag: &str, has_runs: bool) -> Result<()> {
        let key = Key::from(OWNER);
        let place = &self.place;
        match async { self.objects.get(&key).await?.bytes().await }.await {
            Ok(owner) if owner == tag => Ok(()),
            Ok(_) if self.folder.is_some() && has_runs => {
                Err(self.lost_tag(tag, "is damaged, or is another coordinator's"))
            }
            Err(object_store::Error::NotFound { .. }) if self.folder.is_some() && has_runs => {
                Err(self.lost_tag(tag, "is missing, so the folder does not hold this coordinator's blobs"))
            }
            Ok(_) => {
                Err(Error::Invalid(format!("{place} holds the blobs of another coordinator; give each its own place")))
            }
            Err(object_store::Error::NotFound { .. }) if has_runs => Err(Error::Invalid(format!(
                "{place} does not hold this coordinator's blobs; give --blobs as before, or copy all of the old place there"
            ))),
            Err(object_store::Error::NotFound { .. }) => {
                Ok(self.objects.put(&key, tag.to_owned().into()).await.map(drop)?)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn lost_tag(&self, tag: &str, how: &str) -> Error {
        Error::Damaged(format!(
            "{}/{OWNER} {how}. If the blobs are in a bucket, give --blobs as before. If they are all in that folder, write \
             {tag} into the file, with no newline. Otherwise restore the last backup with `droveway restore`",
            self.place
        ))
    }

    pub fn pin(self: &Arc<Self>, namespace: &Namespace, digests: impl Iterator<Item = String>) -> Pin {
        let names: Vec<Name> = digests.map(|digest| (namespace.clone(), digest)).collect();
        names.iter().for_each(|name| *lock(&self.pinned).entry(name.clone()).or_default() += 1);
        Pin { store: Arc::clone(self), names }
    }

    pub fn local_path(&self, namespace: &Namespace, digest: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(self.of(namespace).key(digest).ok()?.as_ref()))
    }

    pub fn of<'a>(&'a self, namespace: &'a Namespace) -> Blobs<'a> {
        Blobs { all: self, namespace }
    }

    pub fn list(&self) -> impl Stream<Item = Result<Listed>> + Unpin + use<> {
        let listed = |object: object_store::ObjectMeta| {
            let namespace = Namespace::parse(object.location.parts().next()?.as_ref()).ok()?;
            let blob = Blob { digest: format!("sha256:{}", object.location.filename()?), size: object.size };
            is_digest(&blob.digest).then_some(Listed {
                namespace,
                blob,
                modified_ms: object.last_modified.timestamp_millis(),
            })
        };
        self.objects
            .list(None)
            .map_err(Error::from)
            .try_filter_map(move |object| std::future::ready(Ok(listed(object))))
    }

    /// Removes the blobs that are not `named` and that nobody has wanted since then, calling `forget` with each.
    pub async fn sweep(&self, named: &Named, unwanted_since_ms: u64, forget: impl Fn()) -> Result<usize> {
        lock(&self.wanted_at).retain(|_, at| *at >= unwanted_since_ms);
        let mut objects = self.list();
        let mut removed = 0;
        while let Some(Listed { namespace, blob, modified_ms }) = objects.try_next().await? {
            let name = (namespace, blob.digest);
            if !named.contains(&name) && modified_ms < unwanted_since_ms as i64 {
                let _alone = self.sweeping.write().await;
                let is_pinned = lock(&self.pinned).contains_key(&name);
                if !is_pinned && !lock(&self.wanted_at).contains_key(&name) {
                    forget();
                    self.findings.forget(&name);
                    self.objects.delete(&self.of(&name.0).key(&name.1)?).await?;
                    removed += 1;
                }
            }
        }
        Ok(removed)
    }
}

/// object_store writes `NAME#N` and renames it. A crash leaves that file, and no listing shows it.
fn remove_partial_uploads(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_partial_uploads(&entry.path());
        } else if entry.file_name().as_encoded_bytes().contains(&b'#') {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

impl Blobs<'_> {
    pub fn namespace(&self) -> &Namespace {
        self.namespace
    }

    fn name(&self, digest: &str) -> Name {
        (self.namespace.clone(), digest.to_owned())
    }

    /// As far as a read has shown.
    pub fn is_damaged(&self, digest: &str) -> bool {
        self.all.findings.is_damaged(&self.name(digest))
    }

    /// For a blob that a record names, and that is not there.
    pub fn missing(&self, digest: &str) -> Error {
        self.all.findings.note_missing(self.name(digest))
    }

    fn key(&self, digest: &str) -> Result<Key> {
        match digest.split_once(':') {
            Some((_, hex)) if is_digest(digest) => Ok(Key::from_iter([self.namespace, &hex[..2], hex])),
            _ => {
                Err(Error::Invalid(format!("{:?} is not a sha256 digest", &digest[..digest.floor_char_boundary(100)])))
            }
        }
    }

    /// Keeps the blobs that `find` names from the next sweep. No blob is removed while it runs.
    pub async fn want<T>(&self, find: impl FnOnce(&mut dyn FnMut(&str)) -> T) -> T {
        let _no_sweep = self.all.sweeping.read().await;
        let now = now_ms();
        let mut wanted_at = lock(&self.all.wanted_at);
        find(&mut |digest| wanted_at.extend([((self.namespace.clone(), digest.to_owned()), now)]))
    }

    async fn wanted_key(&self, digest: &str) -> Result<Key> {
        let key = self.key(digest)?;
        self.want(|want| want(digest)).await;
        Ok(key)
    }

    /// `None` if the blob is not here, or is damaged. A bucket keeps checksums of its own, so it is not read for that.
    pub async fn size(&self, digest: &str) -> Result<Option<u64>> {
        let found = match self.all.objects.head(&self.wanted_key(digest).await?).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found?,
        };
        let is_known = self.all.findings.was_sound_since(&self.name(digest), found.last_modified.into());
        if self.all.folder.is_some() && !is_known {
            match self.stream(digest).await?.try_for_each(|_| std::future::ready(Ok(()))).await {
                Err(Error::Damaged(_)) => return Ok(None),
                read => read?,
            }
        }
        Ok(Some(found.size).filter(|_| !self.is_damaged(digest)))
    }

    /// Returns its size.
    pub async fn check_uploaded(&self, digest: &str, what: &str, limit: u64) -> Result<u64> {
        match self.size(digest).await? {
            None => Err(Error::Invalid(format!("{what}, {digest}, was not uploaded"))),
            Some(size) if size > limit => Err(Error::too_large(what, size, limit)),
            Some(size) => Ok(size),
        }
    }

    pub async fn put(&self, bytes: Bytes) -> Result<Blob> {
        let blob = if bytes.len() > 1 << 20 {
            let bytes = bytes.clone();
            tokio::task::spawn_blocking(move || digest_of(&bytes)).await?
        } else {
            digest_of(&bytes)
        };
        self.all.objects.put(&self.wanted_key(&blob.digest).await?, bytes.into()).await?;
        self.all.findings.note_sound(self.name(&blob.digest), SystemTime::now());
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
        let mut writer = BufWriter::with_capacity(
            Arc::clone(&self.all.objects),
            self.wanted_key(&expected.digest).await?,
            PART_BYTES,
        )
        .with_max_concurrency(2);
        let copy = async {
            let mut hasher = Hasher::default();
            let mut size = 0;
            let mut content = std::pin::pin!(content);
            while let Some(chunk) = content.try_next().await? {
                size += chunk.len() as u64;
                if size > expected.size {
                    return Err(Error::Invalid(format!(
                        "the blob {} is longer than its stated {} bytes",
                        expected.digest, expected.size
                    )));
                }
                hasher.update(&chunk);
                writer.put(chunk).await?;
            }
            match hasher.finish() {
                found if found == *expected => Ok(()),
                found => Err(Error::Invalid(format!(
                    "the blob is not {}: its {} bytes have the digest {}",
                    expected.digest, found.size, found.digest
                ))),
            }
        };
        if let Err(error) = copy.await {
            writer.abort().await?;
            return Err(error);
        }
        writer.shutdown().await.map_err(|cause| Error::Io { action: "store a blob".to_owned(), cause })?;
        self.all.findings.note_sound(self.name(&expected.digest), SystemTime::now());
        Ok(())
    }

    /// With its size.
    async fn open(&self, digest: &str) -> Result<(Content, u64)> {
        let found = match self.all.objects.get(&self.key(digest)?).await {
            Err(object_store::Error::NotFound { .. }) => {
                return Err(Error::NotFound(format!("there is no blob {digest}")));
            }
            found => found?,
        };
        let size = found.meta.size;
        let content = match found {
            // object_store would read a file 8 KiB at a time, each on another thread.
            GetResult { payload: object_store::GetResultPayload::File(file, path), .. } => {
                file_from(file, path, 0).await?
            }
            found => resuming(found, Arc::clone(&self.all.objects), self.key(digest)?),
        };
        Ok((Arc::clone(&self.all.findings).check(self.name(digest), content), size))
    }

    /// Reads a whole blob, which `what` names if it is larger than `limit`.
    pub async fn read(&self, digest: &str, what: &str, limit: u64) -> Result<Bytes> {
        let (mut content, size) = self.open(digest).await?;
        if size > limit {
            return Err(Error::too_large(what, size, limit));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        while let Some(chunk) = content.try_next().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }

    pub async fn stream(&self, digest: &str) -> Result<Content> {
        Ok(self.open(digest).await?.0)
    }

    /// These two are for a blob that a record names, so that its absence is damage.
    pub async fn read_named(&self, digest: &str, what: &str, limit: u64) -> Result<Bytes> {
        self.read(digest, what, limit).await.map_err(|error| self.if_named(digest, error))
    }

    pub async fn stream_named(&self, digest: &str) -> Result<Content> {
        self.stream(digest).await.map_err(|error| self.if_named(digest, error))
    }

    pub fn if_named(&self, digest: &str, error: Error) -> Error {
        if matches!(error, Error::NotFound(_)) { self.missing(digest) } else { error }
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
