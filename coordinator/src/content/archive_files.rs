//! The single files in a tar archive, for people who look into an artifact.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use tar::EntryType;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use super::archives::{self, plain};
use super::blobs::Blobs;
use crate::{Error, Result};

const CHUNK_BYTES: u64 = 64 << 10;
const TREE_BYTES_MAX: usize = 64 << 20;
/// A rough cost of an entry, beside its names.
const ENTRY_BYTES: usize = 150;
/// Each reader holds a thread that may block, and the store needs those too.
static READ_AT_ONCE: Semaphore = Semaphore::const_new(32);
const READER_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Folder,
    /// `entry` counts the archive's entries up to the one that has the content.
    File {
        size: u64,
        entry: usize,
    },
    Link {
        target: PathBuf,
    },
}

#[derive(Default)]
pub struct Tree {
    /// What each folder holds, by name. The top has the empty path.
    folders: BTreeMap<PathBuf, BTreeMap<PathBuf, Kind>>,
    pub bytes: usize,
}

impl Tree {
    pub async fn read(blobs: Blobs<'_>, digest: &str) -> Result<Self> {
        let _turn = READ_AT_ONCE.acquire().await;
        let mut number = 0;
        let add = move |tree: &mut Self, entry: &mut archives::TarEntry| {
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let kind = match entry.header().entry_type() {
                EntryType::XGlobalHeader => None,
                EntryType::Directory => Some(Kind::Folder),
                EntryType::Symlink => Some(Kind::Link { target }),
                EntryType::Link => tree.get(&plain(&target)).cloned(),
                _ => Some(Kind::File { size: entry.size(), entry: number }),
            };
            number += 1;
            match kind {
                Some(kind) => tree.insert(&plain(&entry.path()?), kind).map_err(io::Error::other),
                None => Ok(()),
            }
        };
        archives::visit_entries(blobs, digest, Self::default(), add).await
    }

    /// An archive need not have entries for the folders above a file.
    fn insert(&mut self, mut path: &Path, mut kind: Kind) -> Result<()> {
        while let Some((folder, name)) = path.parent().zip(path.file_name()) {
            let target_bytes = if let Kind::Link { target } = &kind { target.as_os_str().len() } else { 0 };
            let is_new_folder = !self.folders.contains_key(folder);
            let folder_bytes = if is_new_folder { folder.as_os_str().len() + 4 * ENTRY_BYTES } else { 0 };
            self.bytes += ENTRY_BYTES + name.len() + target_bytes + folder_bytes;
            if self.bytes > TREE_BYTES_MAX {
                return Err(Error::invalid("the archive's files are too many or too deep to list; download it whole"));
            }
            self.folders.entry(folder.to_owned()).or_default().insert(name.into(), kind);
            if !is_new_folder {
                break;
            }
            (path, kind) = (folder, Kind::Folder);
        }
        Ok(())
    }

    pub fn get(&self, path: &Path) -> Option<&Kind> {
        self.folders.get(path.parent()?)?.get(Path::new(path.file_name()?))
    }

    /// Folders come first.
    pub fn inside(&self, folder: &Path) -> Vec<(&PathBuf, &Kind)> {
        let mut inside: Vec<_> = self.folders.get(folder).into_iter().flatten().collect();
        inside.sort_by_key(|(_, kind)| **kind != Kind::Folder);
        inside
    }
}

/// It returns only after the whole archive has been checked against its digest.
pub async fn send_file(
    blobs: Blobs<'_>,
    digest: &str,
    wanted: usize,
    output: mpsc::Sender<Result<Bytes>>,
) -> Result<()> {
    let _turn = READ_AT_ONCE.acquire().await;
    let runtime = Handle::current();
    let send = move |number: &mut usize, entry: &mut archives::TarEntry| {
        let is_wanted = *number == wanted;
        *number += 1;
        if !is_wanted {
            return Ok(());
        }
        loop {
            let mut chunk = Vec::new();
            if entry.take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
                return Ok(());
            }
            let sent = runtime.block_on(output.send_timeout(Ok(chunk.into()), READER_PATIENCE));
            sent.map_err(|_| io::Error::other(Error::invalid("the download has stalled")))?;
        }
    };
    archives::visit_entries(blobs, digest, 0, send).await.map(drop)
}

#[test]
fn folders_are_implied_and_a_path_that_is_too_deep_is_refused() {
    let file = Kind::File { size: 1, entry: 0 };
    let mut tree = Tree::default();
    for path in ["a/z", "a/zz/c", "b"] {
        tree.insert(Path::new(path), file.clone()).unwrap();
    }
    assert_eq!(tree.inside(Path::new("a")), [(&"zz".into(), &Kind::Folder), (&"z".into(), &file)]);
    assert_eq!(tree.inside(Path::new("")).len(), 2);
    let deep = format!("{}/", "d".repeat(1000)).repeat(500);
    assert!(tree.insert(Path::new(&deep), file).is_err());
}
