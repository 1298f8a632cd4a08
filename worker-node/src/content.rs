//! Sources and artifacts, fetched from the coordinator by digest and kept unpacked.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use droveway_proto::Client;
use droveway_proto::subjects::is_name;
use droveway_proto::v1::{Blob, Limits, SourceSelection, Value, value};
use droveway_sandbox::files::{remove_tree, unpack_bundle_for};
use droveway_sandbox::{Bind, IdMap, Owner};
use droveway_workflow::task::InputFiles;
use droveway_workflow::{Failure, Selection, code};
use futures_util::future::BoxFuture;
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
/// A smaller archive costs little to fetch again, and fewer links than a mount.
const LARGE_BYTES: u64 = 1 << 20;
/// Beneath one /in. Further folders are shown through links.
const MOUNTS_MAX: usize = 32;

/// A folder that is removed when the cache and the last task have let go of it.
pub struct Folder {
    pub path: PathBuf,
    bytes: u64,
    /// What is to be mounted over the empty folders of these names in it.
    beneath: Vec<(String, Arc<Folder>)>,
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

/// The folders that a container sees: /src, /in and volumes.
#[derive(Clone, Default)]
pub struct Mounts {
    pub binds: Vec<Bind>,
    pub held: Vec<Arc<Folder>>,
    /// Under /in, when no need has made a file.
    pub empty_folders: Vec<String>,
}

impl Mounts {
    pub fn add(&mut self, target: &str, folder: Arc<Folder>) {
        self.binds.push(Bind { source: folder.path.clone(), target: target.into() });
        for (name, inner) in &folder.beneath {
            self.add(&format!("{target}/{name}"), Arc::clone(inner));
        }
        self.held.push(folder);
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
    archives: Cache<String, Arc<Folder>, BySize>,
}

/// The content as one task gets it: through its client, and with its user as the owner.
pub struct OwnedContent<'a> {
    content: &'a Content,
    client: &'a Client,
    owner: Owner,
}

impl Content {
    pub fn open(folder: &Path) -> io::Result<Self> {
        remove_tree(folder)?;
        std::fs::create_dir(folder)?;
        // Whatever the umask: root's tasks run as another user.
        std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        // So few expected items make one shard, which then has the whole capacity.
        let archives = Cache::with_weighter(32, CACHE_BYTES, BySize);
        Ok(Self { folder: folder.canonicalize()?, archives })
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

    pub fn for_owner<'a>(&'a self, client: &'a Client, owner: Owner) -> OwnedContent<'a> {
        // With one id, all users are the same one.
        let owner = if IdMap::of_this_process().has_many() { owner } else { Owner::default() };
        OwnedContent { content: self, client, owner }
    }
}

impl OwnedContent<'_> {
    /// `make` is called unless the cache has a folder of this name for the owner.
    async fn cached(
        &self,
        name: &str,
        make: impl Future<Output = Result<Arc<Folder>, Failure>>,
    ) -> Result<Arc<Folder>, Failure> {
        self.content.archives.get_or_insert_async(&self.key(name), make).await
    }

    fn key(&self, name: &str) -> String {
        let Owner { uid, gid } = self.owner;
        format!("{uid}:{gid} {name}")
    }

    /// Keeps the files of an archive that was made here, which `move_to` moves. If that fails, they are fetched like any.
    pub fn keep(&self, archive: &Blob, move_to: impl FnOnce(&Path) -> io::Result<()>) {
        let key = self.key(&archive.digest);
        if archive.size < LARGE_BYTES || self.content.archives.contains_key(&key) {
            return;
        }
        let folder = self.unmade_folder(archive.size);
        match move_to(&folder.path) {
            Ok(()) => self.content.archives.insert(key, Arc::new(folder)),
            Err(cause) => tracing::debug!(%cause, "cannot keep a task's artifacts"),
        }
    }

    /// `what` names the archive if it is unsound or unpacks to more than `limit` bytes.
    pub async fn archive(&self, digest: &str, what: &'static str, limit: u64) -> Result<Arc<Folder>, Failure> {
        let fetch = async {
            let mut file = tempfile::tempfile_in(&self.content.folder).map_err(of_disk)?;
            download(self.client, digest, &file).await?;
            let owner = self.owner;
            let folder = self.new_folder(file.metadata().map_err(of_disk)?.len())?;
            off_runtime(move || {
                file.rewind().map_err(of_disk)?;
                unpack_bundle_for(owner, file, &folder.path, what, limit).map_err(of_sandbox(code::START))?;
                Ok(Arc::new(folder))
            })
            .await
        };
        self.cached(digest, fetch).await
    }

    /// A task's `/src`.
    pub async fn source(
        &self,
        digest: &str,
        selection: Option<&SourceSelection>,
        limits: &Limits,
    ) -> Result<Arc<Folder>, Failure> {
        let whole = self.archive(digest, "the source archive", limits.source_bytes).await?;
        let Some(SourceSelection { is_narrowed, patterns, hidden }) = selection else { return Ok(whole) };
        let lay_out = async {
            let selection = Selection::new(is_narrowed.then_some(patterns), hidden)
                .map_err(|cause| Failure::new(code::START, format!("`cache.files`: {cause}")))?;
            let view = self.new_folder(whole.bytes)?;
            let owner = self.owner;
            let show =
                move || View::of(&whole.path, Some(&selection), owner).show_at(&view.path).map(|()| Arc::new(view));
            off_runtime(move || show().map_err(of_disk)).await
        };
        self.cached(&format!("{digest} {selection:?}"), lay_out).await
    }

    /// A task's `/in`. A list that is large enough to have a digest is laid out once for all the tasks that share it.
    pub async fn input_files(&self, list: &Value, limits: &Limits) -> Result<Inputs, Failure> {
        if let Some(value::Form::Blob(blob)) = &list.form {
            return self.stored_list(blob.clone(), MOUNTS_MAX, limits).await.map(Inputs::Folder);
        }
        let files = self.read_list(list).await?;
        if files.iter().all(|files| files.archive.is_none() && files.list.is_none() && is_name(&files.path)) {
            return Ok(Inputs::EmptyFolders(files.into_iter().map(|files| files.path).collect()));
        }
        self.lay_out(files, MOUNTS_MAX, limits).await.map(Inputs::Folder)
    }

    async fn read_list(&self, list: &Value) -> Result<Vec<InputFiles>, Failure> {
        let json = self.client.json_text(Some(list)).await.map_err(of_transfer)?;
        serde_json::from_str(&json)
            .map_err(|cause| Failure::new(code::START, format!("the list of input files is unsound: {cause}")))
    }

    /// Boxed, since a list may name another.
    fn stored_list<'a>(
        &'a self,
        list: Blob,
        mounts_max: usize,
        limits: &'a Limits,
    ) -> BoxFuture<'a, Result<Arc<Folder>, Failure>> {
        // Anyone can upload the same bytes as an archive, and must not get these files for it.
        let name = format!("list {} {mounts_max}", list.digest);
        let lay_out = async move { self.lay_out(self.read_list(&list.into()).await?, mounts_max, limits).await };
        Box::pin(async move { self.cached(&name, lay_out).await })
    }

    async fn fetch(&self, files: InputFiles, limits: &Limits) -> Result<(InputFiles, Option<Arc<Folder>>), Failure> {
        let folder = match (&files.list, &files.archive) {
            (Some(list), _) => {
                Some(self.stored_list(Blob { digest: list.digest.clone(), size: list.size }, 0, limits).await?)
            }
            (None, Some(digest)) => {
                Some(self.archive(digest, "an archive of input files", limits.artifact_bytes).await?)
            }
            (None, None) => None,
        };
        Ok((files, folder))
    }

    /// Shows the cached folders through hard links, or through mounts if they are large. Tasks get the result read-only.
    async fn lay_out(
        &self,
        files: Vec<InputFiles>,
        mounts_max: usize,
        limits: &Limits,
    ) -> Result<Arc<Folder>, Failure> {
        let fetching = stream::iter(files).map(|files| self.fetch(files, limits));
        let fetched: Vec<_> = fetching.buffered(FETCHES_AT_ONCE).try_collect().await?;
        let bytes = fetched.iter().filter_map(|(_, folder)| folder.as_ref()).map(|folder| folder.bytes).sum();
        let mut staged = self.new_folder(bytes)?;
        let owner = self.owner;
        off_runtime(move || {
            for (files, folder) in fetched {
                let is_whole = files.within.is_empty() && is_name(&files.path);
                let is_worth_a_mount = |folder: &Folder| files.list.is_some() || folder.bytes >= LARGE_BYTES;
                match folder {
                    Some(folder) if is_whole && is_worth_a_mount(&folder) && staged.beneath.len() < mounts_max => {
                        link_into(&staged.path, &files, None, owner)?;
                        staged.beneath.push((files.path, folder));
                    }
                    folder => link_into(&staged.path, &files, folder.as_deref(), owner)?,
                }
            }
            Ok(Arc::new(staged))
        })
        .await
    }

    fn unmade_folder(&self, bytes: u64) -> Folder {
        Folder { path: self.content.folder.join(format!("{:016x}", fastrand::u64(..))), bytes, beneath: Vec::new() }
    }

    fn new_folder(&self, bytes: u64) -> Result<Folder, Failure> {
        let folder = self.unmade_folder(bytes);
        make_folder(&folder.path, self.owner).map(|()| folder).map_err(of_disk)
    }
}

/// Shows its part of `folder` at an entry's path in `root`. With no folder, an empty one appears.
fn link_into(root: &Path, files: &InputFiles, folder: Option<&Folder>, owner: Owner) -> Result<(), Failure> {
    let InputFiles { path, within, .. } = files;
    let mut target = root.to_owned();
    for name in path.split('/').filter(|name| !matches!(*name, "" | "." | "..")) {
        make_folder(&target, owner).map_err(of_disk)?;
        target.push(name);
    }
    let Some(folder) = folder else { return make_folder(&target, owner).map_err(of_disk) };
    let source = folder.path.join(within).canonicalize().ok().filter(|source| source.starts_with(&folder.path));
    let source = source.ok_or_else(|| {
        Failure::new(code::START, format!("`files`: /in/{path} is to be {within:?} from a need's /out, which lacks it"))
    })?;
    View::of(&source, None, owner).show_at(&target).map_err(of_disk)
}

pub async fn download(client: &Client, digest: &str, file: &File) -> Result<(), Failure> {
    client
        .download(digest, &mut tokio::fs::File::from_std(file.try_clone().map_err(of_disk)?))
        .await
        .map_err(of_transfer)
}
