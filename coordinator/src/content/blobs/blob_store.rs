//! Blobs in a folder or a bucket.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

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
use crate::folders::create_private;
use crate::namespace::Namespace;
use crate::store::postgres::Postgres;
use crate::{Error, Result, lock, now_ms};

const PART_BYTES: usize = 8 << 20;
/// Holds the tag of the store whose blobs these are. No namespace has a dot in its name.
const OWNER: &str = "store.tag";

/// In a folder that others write to, a partial upload may still be going on.
const UPLOAD_LASTS_MAX: Duration = Duration::from_secs(86_400);

/// The blobs of all namespaces.
pub struct BlobStore {
    pub(super) objects: Arc<dyn ObjectStore>,
    /// For messages.
    place: String,
    /// `None` if they are in a bucket.
    folder: Option<PathBuf>,
    is_in_the_data_folder: bool,
    /// `None` for a coordinator that is alone, whose blobs all have generation 0.
    database: Option<Arc<Postgres>>,
    /// Those other than 0, in the namespaces that this coordinator owns.
    pub(super) generations: Mutex<HashMap<Name, u64>>,
    pub(super) findings: Arc<Findings>,
    /// How many [`Pin`]s each blob has.
    pub(super) pinned: Mutex<HashMap<Name, usize>>,
    /// When each blob was last added or asked for, since someone may be about to name it.
    pub(super) wanted_at: Mutex<HashMap<Name, u64>>,
    /// Write-held from the last look at `wanted_at` to the removal of a blob.
    pub(super) sweeping: RwLock<()>,
    pub(super) allowances: Mutex<HashMap<Namespace, Arc<Allowance>>>,
}

/// A namespace's quota of stored bytes.
pub(super) struct Allowance {
    pub bytes_max: u64,
    /// `None` until its blobs have been listed.
    pub used: tokio::sync::Mutex<Option<u64>>,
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
    pub(super) generation: u64,
    pub(super) modified_ms: i64,
}

/// Such as `default/ab/abcd…`, or `default/ab/abcd….1` for a later generation.
pub(super) fn key_of(namespace: &str, digest: &str, generation: u64) -> Result<Key> {
    let Some((_, hex)) = digest.split_once(':').filter(|_| is_digest(digest)) else {
        return Err(Error::Invalid(format!("{:?} is not a sha256 digest", &digest[..digest.floor_char_boundary(100)])));
    };
    let name = if generation == 0 { hex.to_owned() } else { format!("{hex}.{generation}") };
    Ok(Key::from_iter([namespace, &hex[..2], &name]))
}

/// `None` for a bucket.
fn folder_of(url: &str) -> Result<Option<PathBuf>> {
    if url.starts_with("s3://") {
        return Ok(None);
    }
    let url = reqwest::Url::parse(url).ok().filter(|url| url.scheme() == "file");
    let wrong = || Error::invalid("the blob store must be given as s3://BUCKET, s3://BUCKET/PREFIX or file:///PATH");
    url.and_then(|url| url.to_file_path().ok()).map(Some).ok_or_else(wrong)
}

impl BlobStore {
    /// In the data folder, unless `url` names a bucket or another folder.
    pub fn open(data: &Path, url: Option<&str>) -> Result<Self> {
        let own_folder = data.join("blobs");
        let place = url.map_or_else(|| own_folder.display().to_string(), str::to_owned);
        let folder = url.map_or(Ok(Some(own_folder)), folder_of)?;
        let objects: Arc<dyn ObjectStore> = match &folder {
            None => Arc::new(s3(&place)?),
            Some(folder) => {
                create_private(folder)?;
                remove_partial_uploads(folder, if url.is_some() { UPLOAD_LASTS_MAX } else { Duration::ZERO });
                Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))
            }
        };
        Ok(Self {
            objects,
            place,
            folder,
            is_in_the_data_folder: url.is_none(),
            database: None,
            generations: Mutex::default(),
            findings: Arc::default(),
            pinned: Mutex::default(),
            wanted_at: Mutex::default(),
            sweeping: RwLock::default(),
            allowances: Mutex::default(),
        })
    }

    /// For a coordinator that is one of several.
    pub fn shared_through(self, database: Arc<Postgres>) -> Self {
        Self { database: Some(database), ..self }
    }

    /// Call it before this coordinator adds or sweeps the namespace's blobs.
    pub async fn take_over(&self, namespace: &Namespace) -> Result<()> {
        let Some(database) = &self.database else { return Ok(()) };
        let stored = database.blob_generations(namespace).await?;
        let mut generations = lock(&self.generations);
        generations.retain(|(own, _), _| own != namespace);
        generations.extend(stored.into_iter().map(|(digest, generation)| ((namespace.clone(), digest), generation)));
        Ok(())
    }

    pub(super) fn generation(&self, name: &Name) -> u64 {
        lock(&self.generations).get(name).copied().unwrap_or(0)
    }

    /// Two stores would sweep each other's blobs away, and one that `has_runs` would fail them all in an empty place.
    pub async fn claim(&self, tag: &str, has_runs: bool) -> Result<()> {
        let key = Key::from(OWNER);
        let place = &self.place;
        match async { self.objects.get(&key).await?.bytes().await }.await {
            Ok(owner) if owner == tag => Ok(()),
            Ok(_) if self.is_in_the_data_folder && has_runs => {
                Err(self.lost_tag(tag, "is damaged, or is another coordinator's"))
            }
            Err(object_store::Error::NotFound { .. }) if self.is_in_the_data_folder && has_runs => {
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

    /// Those of one namespace, or of all. A blob comes once for each of its generations.
    pub fn list(&self, only: Option<&Namespace>) -> impl Stream<Item = Result<Listed>> + Unpin + use<> {
        let listed = |object: object_store::ObjectMeta| {
            let namespace = Namespace::parse(object.location.parts().next()?.as_ref()).ok()?;
            let name = object.location.filename()?;
            let (hex, generation) = name.split_once('.').unwrap_or((name, "0"));
            let blob = Blob { digest: format!("sha256:{hex}"), size: object.size };
            is_digest(&blob.digest).then_some(Listed {
                namespace,
                blob,
                generation: generation.parse().ok()?,
                modified_ms: object.last_modified.timestamp_millis(),
            })
        };
        self.objects
            .list(only.map(|namespace| Key::from(&**namespace)).as_ref())
            .map_err(Error::from)
            .try_filter_map(move |object| std::future::ready(Ok(listed(object))))
    }
}

/// object_store writes `NAME#N` and renames it. A crash leaves that file, and no listing shows it.
fn remove_partial_uploads(folder: &Path, age_min: Duration) {
    let age = |entry: &std::fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_partial_uploads(&entry.path(), age_min);
        } else if entry.file_name().as_encoded_bytes().contains(&b'#') && age(&entry).unwrap_or_default() >= age_min {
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
        key_of(self.namespace, digest, self.all.generation(&self.name(digest)))
    }

    /// Only the namespace's owner knows the generations by heart.
    async fn get(&self, digest: &str) -> Result<(GetResult, Key)> {
        let mut key = self.key(digest)?;
        let mut found = self.all.objects.get(&key).await;
        if let (Err(object_store::Error::NotFound { .. }), Some(database)) = (&found, &self.all.database) {
            let generation = Box::pin(database.blob_generations(self.namespace)).await?.remove(digest);
            key = key_of(self.namespace, digest, generation.unwrap_or(0))?;
            found = self.all.objects.get(&key).await;
        }
        match found {
            Err(object_store::Error::NotFound { .. }) => Err(Error::NotFound(format!("there is no blob {digest}"))),
            found => Ok((found?, key)),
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
        self.key(digest)?;
        self.want(|want| want(digest)).await;
        // A sweep may have changed it until then.
        self.key(digest)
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
        self.all.add_to_count(self.namespace, self.bytes_to_count(&blob).await? as i64).await?;
        self.all.objects.put(&self.wanted_key(&blob.digest).await?, bytes.into()).await?;
        self.all.findings.note_sound(self.name(&blob.digest), SystemTime::now());
        Ok(blob)
    }

    /// Moves a value that is too large to pass through actors and records.
    pub async fn spill(&self, data: &mut Data) -> Result<()> {
        if let Form::Inline(json) = data.form()
            && json.len() > INLINE_BYTES_MAX
        {
            let blob = Box::pin(self.put(Bytes::copy_from_slice(json.as_bytes()))).await?;
            *data = Data::stored(blob.digest, blob.size);
        }
        Ok(())
    }

    /// What it would add to the namespace's count.
    async fn bytes_to_count(&self, blob: &Blob) -> Result<u64> {
        let counts = self.all.has_a_quota(self.namespace) && self.size(&blob.digest).await?.is_none();
        Ok(if counts { blob.size } else { 0 })
    }

    /// Keeps the content only if it is what `expected` says, and the quota has room. It must not be dropped halfway.
    pub async fn receive(&self, expected: &Blob, content: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let bytes = self.bytes_to_count(expected).await?;
        if bytes > 0 {
            self.all.take_room(self.namespace, bytes).await?;
        }
        let written = self.write(expected, content).await;
        if written.is_err() {
            self.all.add_to_count(self.namespace, -(bytes as i64)).await?;
        }
        written
    }

    async fn write(&self, expected: &Blob, content: impl Stream<Item = Result<Bytes>>) -> Result<()> {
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
        let (found, key) = self.get(digest).await?;
        let size = found.meta.size;
        let content = match found {
            // object_store would read a file 8 KiB at a time, each on another thread.
            GetResult { payload: object_store::GetResultPayload::File(file, path), .. } => {
                file_from(file, path, 0).await?
            }
            found => resuming(found, Arc::clone(&self.all.objects), key),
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

    /// For finding what a blob names. One that is missing, damaged or larger than `limit` names nothing.
    pub async fn read_or_nothing(&self, digest: &str, limit: u64) -> Result<Bytes> {
        match self.read(digest, "a blob", limit).await {
            Err(Error::NotFound(_) | Error::Invalid(_) | Error::Damaged(_)) => Ok(Bytes::new()),
            read => read,
        }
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
