use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::{NamedTempFile, TempDir};

use super::manifest::{Configuration, DOCUMENT_BYTES_MAX, Descriptor, Document, Platform, ProcessDefaults};
use crate::digest::Hashing;
use crate::error::Context;
use crate::files::remove_tree;
use crate::{Digest, Error, Result};

const FORMAT: u32 = 1;

/// Blobs by digest, names for manifests, and unpacked root file systems. Several processes may share one.
#[derive(Clone)]
pub struct ImageStore {
    root: PathBuf,
    /// Held shared while the store is open, and alone while it is pruned.
    in_use: Arc<File>,
}

/// An image for one platform.
#[derive(Clone, Debug)]
pub struct Image {
    /// The digest of its manifest.
    pub digest: Digest,
    pub platform: Platform,
    pub(super) process: ProcessDefaults,
    pub(super) config: Descriptor,
    pub(super) layers: Vec<Descriptor>,
}

impl Image {
    /// Its layers, configuration and, last, its manifest.
    pub fn blobs(&self) -> impl Iterator<Item = &Digest> {
        self.layers.iter().chain([&self.config]).map(|blob| &blob.digest).chain([&self.digest])
    }

    /// The size of its layers as stored.
    pub fn size(&self) -> u64 {
        self.layers.iter().fold(0, |sum, layer| sum.saturating_add(layer.size))
    }
}

#[derive(Debug, Default)]
pub struct Pruned {
    pub blobs: usize,
    pub bytes: u64,
    pub unpacked: usize,
}

impl ImageStore {
    pub fn open(root: &Path) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(root).at("create", root)?;
        let root = root.canonicalize().at("open", root)?;
        for folder in ["blobs", "unpacked", "tmp"] {
            fs::create_dir_all(root.join(folder)).at("create a folder in", &root)?;
        }
        let in_use = File::open(&root).at("open", &root)?;
        in_use.lock_shared().at("lock", &root)?;
        let store = Self { root, in_use: Arc::new(in_use) };
        store.names()?;
        Ok(store)
    }

    pub fn names(&self) -> Result<BTreeMap<String, Digest>> {
        #[derive(serde::Deserialize)]
        struct Catalogue {
            format: u32,
            #[serde(default)]
            names: BTreeMap<String, Digest>,
        }
        let path = self.root.join("names.json");
        let catalogue: Catalogue = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
            bytes => serde_json::from_slice(&bytes.at("read", &path)?).at("read", &path)?,
        };
        if catalogue.format > FORMAT {
            return Err(Error::Unavailable(format!(
                "the image store {} has format {}, and this version reads up to {FORMAT}; upgrade Droveway",
                self.root.display(),
                catalogue.format
            )));
        }
        Ok(catalogue.names)
    }

    pub fn named(&self, name: &str) -> Result<Option<Image>> {
        self.names()?.get(name).map(|digest| self.image(digest)).transpose()
    }

    pub fn set_name(&self, name: &str, image: &Image) -> Result<()> {
        self.edit_names(|names| drop(names.insert(name.to_owned(), image.digest.clone())))
    }

    fn edit_names(&self, edit: impl FnOnce(&mut BTreeMap<String, Digest>)) -> Result<()> {
        let _lock = self.lock("names")?;
        let mut names = self.names()?;
        edit(&mut names);
        let mut file = self.scratch_file()?;
        write!(file, "{:#}", serde_json::json!({"format": FORMAT, "names": names})).at("write", file.path())?;
        keep(file, &self.root.join("names.json"))
    }

    /// Blocks until no other process or thread holds the lock called `purpose`.
    pub fn lock(&self, purpose: &str) -> Result<File> {
        let path = self.root.join("tmp").join(format!("{purpose}.lock"));
        let file = File::create(&path).at("create", &path)?;
        file.lock().at("lock", &path)?;
        Ok(file)
    }

    /// Reads the image whose manifest has this digest. Its manifest and configuration must be here.
    pub fn image(&self, digest: &Digest) -> Result<Image> {
        let manifest = self.manifest(digest)?;
        let config =
            manifest.config.ok_or_else(|| Error::Invalid(format!("the manifest {digest} has no configuration")))?;
        let configuration: Configuration = serde_json::from_slice(&read_document(&self.blob_path(&config.digest))?)
            .map_err(|cause| Error::Invalid(format!("{digest} is not a container image: {cause}")))?;
        Ok(Image {
            digest: digest.clone(),
            platform: configuration.platform,
            process: configuration.config.unwrap_or_default(),
            config,
            layers: manifest.layers.unwrap_or_default(),
        })
    }

    /// The blobs to add next before the image with this manifest is whole; none once it is.
    pub fn missing(&self, manifest: &Digest) -> Result<Vec<Digest>> {
        if !self.has(manifest) {
            return Ok(vec![manifest.clone()]);
        }
        Ok(self.manifest(manifest)?.blobs().map(|blob| blob.digest.clone()).filter(|blob| !self.has(blob)).collect())
    }

    fn manifest(&self, digest: &Digest) -> Result<Document> {
        Document::parse(&read_document(&self.blob_path(digest))?, digest)
    }

    pub fn blob_path(&self, digest: &Digest) -> PathBuf {
        self.root.join("blobs").join(digest.hex())
    }

    pub(super) fn has(&self, digest: &Digest) -> bool {
        self.blob_path(digest).exists()
    }

    pub(crate) fn unpacked_dir(&self) -> PathBuf {
        self.root.join("unpacked")
    }

    /// A file to fill and hand to [`ImageStore::add_file`].
    pub fn scratch_file(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.root.join("tmp")).at("create a file in", &self.root)
    }

    pub fn scratch_dir(&self) -> Result<TempDir> {
        TempDir::new_in(self.root.join("tmp")).at("create a folder in", &self.root)
    }

    /// Keeps a file as a blob, unless its digest differs from `expected`.
    pub fn add_file(&self, file: NamedTempFile, expected: Option<&Digest>) -> Result<Digest> {
        let digest = file.reopen().and_then(|content| Hashing::new(content).finish()).at("read", file.path())?;
        if let Some(expected) = expected.filter(|expected| **expected != digest) {
            return Err(Error::Invalid(format!(
                "the blob {expected} is corrupt: its content has the digest {digest}; export or push the image again"
            )));
        }
        keep(file, &self.blob_path(&digest))?;
        Ok(digest)
    }

    pub(super) fn add(&self, mut content: impl Read, expected: Option<&Digest>) -> Result<Digest> {
        let file = self.scratch_file()?;
        let mut output = BufWriter::new(file.as_file());
        io::copy(&mut content, &mut output).and_then(|_| output.flush()).at("copy a blob into", &self.root)?;
        drop(output);
        self.add_file(file, expected)
    }

    /// Forgets the given names, then removes all that no name leads to.
    pub fn prune(&self, forget: &[String]) -> Result<Pruned> {
        let known = self.names()?;
        if let Some(unknown) = forget.iter().find(|name| !known.contains_key(*name)) {
            return Err(Error::NotFound(format!("no image is named {unknown:?}")));
        }
        self.alone(|| self.prune_alone(forget))
    }

    /// Fails if another process has the store open.
    pub(super) fn alone(&self, prune: impl FnOnce() -> Result<Pruned>) -> Result<Pruned> {
        let pruned = match self.in_use.try_lock() {
            Ok(()) => prune(),
            Err(TryLockError::WouldBlock) => Err(Error::Unavailable(format!(
                "another process is using the images in {}; prune when it has ended",
                self.root.display()
            ))),
            Err(TryLockError::Error(cause)) => Err(cause).at("lock", &self.root),
        };
        self.in_use.lock_shared().at("lock", &self.root)?;
        pruned
    }

    fn prune_alone(&self, forget: &[String]) -> Result<Pruned> {
        self.edit_names(|names| names.retain(|name, _| !forget.contains(name)))?;
        let mut wanted = HashSet::new();
        for digest in self.names()?.values() {
            let image = self.image(digest)?;
            wanted.extend(image.blobs().map(|blob| self.blob_path(blob)));
            wanted.insert(self.unpacked_path(&image));
        }
        self.remove_all_but(&wanted)
    }

    /// Empties the folders of blobs, unpacked images and scratch files, apart from these paths.
    pub(super) fn remove_all_but(&self, wanted: &HashSet<PathBuf>) -> Result<Pruned> {
        let unwanted = |folder: &str| -> io::Result<Vec<fs::DirEntry>> {
            let mut entries = fs::read_dir(self.root.join(folder))?.collect::<io::Result<Vec<_>>>()?;
            entries.retain(|entry| !wanted.contains(&entry.path()));
            Ok(entries)
        };
        let sweep = || -> io::Result<Pruned> {
            let mut pruned = Pruned::default();
            for blob in unwanted("blobs")? {
                pruned.blobs += 1;
                pruned.bytes += blob.metadata()?.len();
                fs::remove_file(blob.path())?;
            }
            // Moved first, so that an interrupted removal leaves no half of an image where a whole one is expected.
            for tree in unwanted("unpacked")? {
                pruned.unpacked += 1;
                fs::rename(tree.path(), TempDir::new_in(self.root.join("tmp"))?.keep())?;
            }
            // One that cannot be removed must not keep the others.
            let removals: Vec<_> = unwanted("tmp")?.iter().map(|entry| remove_tree(&entry.path())).collect();
            removals.into_iter().collect::<io::Result<()>>()?;
            Ok(pruned)
        };
        sweep().at("prune", &self.root)
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }
}

fn keep(file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_data().at("sync", file.path())?;
    file.persist(path).map(drop).at("write", path)
}

pub(super) fn read_document(path: &Path) -> Result<Vec<u8>> {
    let size = fs::metadata(path).at("read", path)?.len();
    if size > DOCUMENT_BYTES_MAX {
        return Err(Error::TooLarge { what: path.display().to_string(), size, limit: DOCUMENT_BYTES_MAX });
    }
    fs::read(path).at("read", path)
}
