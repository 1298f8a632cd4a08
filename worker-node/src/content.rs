//! Images, sources and artifacts, fetched from the coordinator by digest and kept unpacked.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use droveway_proto::Client;
use droveway_proto::subjects::is_name;
use droveway_proto::v1::{Limits, SourceSelection, Value, value};
use droveway_sandbox::files::{remove_tree, unpack_bundle_for_tasks};
use droveway_sandbox::{Digest, ImageStore, Rootfs};
use droveway_workflow::task::InputFiles;
use droveway_workflow::{Failure, Selection, code};
use futures_util::future::OptionFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tempfile::NamedTempFile;

use crate::failures::{of_disk, of_sandbox, of_transfer, off_runtime};
use crate::linking::{View, make_folder};

const CACHE_BYTES: u64 = 10 << 30;
/// What the smallest archive is taken to cost, which also bounds their number.
const ENTRY_BYTES_MIN: u64 = 256 << 10;
const FETCHES_AT_ONCE: usize = 8;

/// A folder that is removed when the cache and the last task have let go of it.
pub struct Folder {
    pub path: PathBuf,
    bytes: u64,
}

impl Drop for Folder {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        // What is left now goes when the worker stops or starts.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || remove_tree(&path));
        }
    }
}

pub enum Inputs {
    /// These need no mount.
    EmptyFolders(Vec<String>),
    Folder(Arc<Folder>),
}

#[derive(Clone)]
struct BySize;

impl Weighter<String, Arc<Folder>> for BySize {
    fn weight(&self, _: &String, folder: &Arc<Folder>) -> u64 {
        folder.bytes.max(ENTRY_BYTES_MIN)
    }
}

pub struct Content {
    folder: PathBuf,
    images: ImageStore,
    unpacked_images: Cache<String, Rootfs>,
    archives: Cache<String, Arc<Folder>, BySize>,
}

impl Content {
    pub fn open(folder: &Path, images: ImageStore) -> io::Result<Self> {
        remove_tree(folder)?;
        std::fs::create_dir(folder)?;
        // Whatever the umask: root's tasks run as another user.
        std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        // So few expected items make one shard, which then has the whole capacity.
        let archives = Cache::with_weighter(32, CACHE_BYTES, BySize);
        Ok(Self { folder: folder.canonicalize()?, images, unpacked_images: Cache::new(256), archives })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn clear(&self) {
        if let Err(cause) = remove_tree(&self.folder) {
            tracing::warn!(%cause, "cannot remove {}", self.folder.display());
        }
    }

    pub fn scratch_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(&self.folder)
    }

    pub async fn image(&self, client: &Client, manifest: &str, limits: &Limits) -> Result<Rootfs, Failure> {
        let fetch = async {
            let unsound = of_sandbox(code::IMAGE);
            let limit = limits.image_bytes;
            let manifest: Digest = manifest.parse().map_err(&unsound)?;
            while let Some(digest) = self.images.missing(&manifest).map_err(&unsound)?.pop() {
                let file = self.images.scratch_file().map_err(&unsound)?;
                let images = self.images.clone();
                download(client, &digest.to_string(), file.as_file()).await?;
                off_runtime(move || images.add_file(file, Some(&digest)).map_err(of_sandbox(code::IMAGE))).await?;
            }
            let images = self.images.clone();
            off_runtime(move || images.image(&manifest).and_then(|image| images.unpack(&image, limit)).map_err(unsound))
                .await
        };
        self.unpacked_images.get_or_insert_async(manifest, fetch).await
    }

    /// `what` names the archive if it is unsound or unpacks to more than `limit` bytes.
    pub async fn archive(
        &self,
        client: &Client,
        digest: &str,
        what: &'static str,
        limit: u64,
    ) -> Result<Arc<Folder>, Failure> {
        let fetch = async {
            let mut file = tempfile::tempfile_in(&self.folder).map_err(of_disk)?;
            download(client, digest, &file).await?;
            let folder = self.new_folder(file.metadata().map_err(of_disk)?.len())?;
            off_runtime(move || {
                file.rewind().map_err(of_disk)?;
                unpack_bundle_for_tasks(file, &folder.path, what, limit).map_err(of_sandbox(code::START))?;
                Ok(Arc::new(folder))
            })
            .await
        };
        self.archives.get_or_insert_async(digest, fetch).await
    }

    /// A task's `/src`.
    pub async fn source(
        &self,
        client: &Client,
        digest: &str,
        selection: Option<&SourceSelection>,
        limits: &Limits,
    ) -> Result<Arc<Folder>, Failure> {
        let whole = self.archive(client, digest, "the source archive", limits.source_bytes).await?;
        let Some(SourceSelection { is_narrowed, patterns, hidden }) = selection else { return Ok(whole) };
        let lay_out = async {
            let selection = Selection::new(is_narrowed.then_some(patterns), hidden)
                .map_err(|cause| Failure::new(code::START, format!("`cache.files`: {cause}")))?;
            let view = self.new_folder(whole.bytes)?;
            let show = move || View::of(&whole.path, Some(&selection)).show_at(&view.path).map(|()| Arc::new(view));
            off_runtime(move || show().map_err(of_disk)).await
        };
        self.archives.get_or_insert_async(&format!("{digest} {selection:?}"), lay_out).await
    }

    /// A task's `/in`. A list that is large enough to have a digest is laid out once for all the tasks that share it.
    pub async fn input_files(&self, client: &Client, list: &Value, limits: &Limits) -> Result<Inputs, Failure> {
        let read = async {
            let json = client.json_text(Some(list)).await.map_err(of_transfer)?;
            serde_json::from_str::<Vec<InputFiles>>(&json)
                .map_err(|cause| Failure::new(code::START, format!("the list of input files is unsound: {cause}")))
        };
        if let Some(value::Form::Blob(blob)) = &list.form {
            // Anyone can upload the same bytes as an archive, and must not get these files for it.
            return self
                .archives
                .get_or_insert_async(&format!("list {}", blob.digest), async {
                    self.lay_out(client, read.await?, limits).await
                })
                .await
                .map(Inputs::Folder);
        }
        let files = read.await?;
        if files.iter().all(|files| files.archive.is_none() && is_name(&files.path)) {
            return Ok(Inputs::EmptyFolders(files.into_iter().map(|files| files.path).collect()));
        }
        self.lay_out(client, files, limits).await.map(Inputs::Folder)
    }

    /// Makes hard links to the cached archives. Tasks get the result read-only.
    async fn lay_out(&self, client: &Client, files: Vec<InputFiles>, limits: &Limits) -> Result<Arc<Folder>, Failure> {
        let fetch = |files: InputFiles| async move {
            let archive = files
                .archive
                .as_ref()
                .map(|digest| self.archive(client, digest, "an archive of input files", limits.artifact_bytes));
            OptionFuture::from(archive).await.transpose().map(|archive| (files.clone(), archive))
        };
        let fetched: Vec<_> = stream::iter(files).map(fetch).buffered(FETCHES_AT_ONCE).try_collect().await?;
        let staged = self.new_folder(
            fetched.iter().filter_map(|(_, archive)| archive.as_ref()).map(|archive| archive.bytes).sum(),
        )?;
        off_runtime(move || {
            for (InputFiles { path, within, .. }, archive) in fetched {
                let mut target = staged.path.clone();
                for name in path.split('/').filter(|name| !matches!(*name, "" | "." | "..")) {
                    make_folder(&target).map_err(of_disk)?;
                    target.push(name);
                }
                let Some(archive) = archive else {
                    make_folder(&target).map_err(of_disk)?;
                    continue;
                };
                let source =
                    archive.path.join(&within).canonicalize().ok().filter(|source| source.starts_with(&archive.path));
                let source = source.ok_or_else(|| {
                    Failure::new(
                        code::START,
                        format!("`files`: /in/{path} is to be {within:?} from a need's /out, which lacks it"),
                    )
                })?;
                View::of(&source, None).show_at(&target).map_err(of_disk)?;
            }
            Ok(Arc::new(staged))
        })
        .await
    }

    fn new_folder(&self, bytes: u64) -> Result<Folder, Failure> {
        let folder = Folder { path: self.folder.join(format!("{:016x}", fastrand::u64(..))), bytes };
        make_folder(&folder.path).map(|()| folder).map_err(of_disk)
    }
}

async fn download(client: &Client, digest: &str, file: &File) -> Result<(), Failure> {
    client
        .download(digest, &mut tokio::fs::File::from_std(file.try_clone().map_err(of_disk)?))
        .await
        .map_err(of_transfer)
}
