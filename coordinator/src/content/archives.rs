//! What tar archives hold, apart from their times: two submissions of the same files seldom have the same digest.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use droveway_proto::{Hasher, digest_of};
use droveway_workflow::Selection;
use futures_util::TryStreamExt;
use tar::EntryType;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::content::blobs::Blobs;
use crate::{Error, Result};

/// The tar reader holds long names in memory, so what lies between two contents is bounded.
const HEADERS_BYTES_MAX: u64 = 1 << 20;
/// A sparse entry may claim any size.
const CONTENT_BYTES_MAX: u64 = 1 << 40;
/// Of a file whose content is handed on.
const TEXT_BYTES_MAX: u64 = 1 << 20;

/// How much of a mode counts.
#[derive(Clone, Copy)]
pub enum Modes {
    All,
    OnlyExecutable,
}

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub mode: u32,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Folder,
    /// With its digest.
    File(String),
    Link(PathBuf),
    HardLink(PathBuf),
}

pub type Listing = BTreeMap<PathBuf, Entry>;

pub(super) type TarEntry<'a, 'b> = tar::Entry<'a, &'b mut dyn Read>;

pub(super) fn plain(path: &Path) -> PathBuf {
    path.components().filter(|step| *step != Component::CurDir).collect()
}

/// Gives `visit` each entry, with its bytes if it is a small file.
pub async fn fold<T: Send + 'static>(
    blobs: Blobs<'_>,
    digest: &str,
    state: T,
    mut visit: impl FnMut(&mut T, PathBuf, Entry, Option<&[u8]>) + Send + 'static,
) -> Result<T> {
    if digest.is_empty() {
        return Ok(state);
    }
    let describe = move |state: &mut T, entry: &mut TarEntry| {
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let mut start = Vec::new();
        entry.take(TEXT_BYTES_MAX).read_to_end(&mut start)?;
        let mut hasher = Hasher::default();
        hasher.update(&start);
        let is_small = io::copy(entry, &mut hasher)? == 0;
        let content = match entry.header().entry_type() {
            EntryType::XGlobalHeader => return Ok(()),
            EntryType::Directory => Content::Folder,
            EntryType::Symlink => Content::Link(target),
            EntryType::Link => Content::HardLink(plain(&target)),
            _ => Content::File(hasher.finish().digest),
        };
        let mode = entry.header().mode()? & 0o7777;
        visit(state, plain(&entry.path()?), Entry { mode, content }, is_small.then_some(&start));
        Ok(())
    };
    visit_entries(blobs, digest, state, describe).await
}

/// `visit` runs on a thread where it may block.
pub(super) async fn visit_entries<T: Send + 'static>(
    blobs: Blobs<'_>,
    digest: &str,
    mut state: T,
    mut visit: impl FnMut(&mut T, &mut TarEntry) -> io::Result<()> + Send + 'static,
) -> Result<T> {
    let content = blobs.stream_named(digest).await?.map_err(io::Error::other);
    let mut input = SyncIoBridge::new(StreamReader::new(content));
    let read = move || {
        let read = read_entries(&mut input, |entry| visit(&mut state, entry));
        // Damage shows at the blob's end, and is the better explanation of an archive that is unsound.
        io::copy(&mut input, &mut io::sink()).and(read).map(|()| state)
    };
    tokio::task::spawn_blocking(read).await?.map_err(|cause| {
        cause.downcast().unwrap_or_else(|cause| Error::Invalid(format!("{digest} is not a sound tar archive: {cause}")))
    })
}

fn read_entries(input: impl Read, mut visit: impl FnMut(&mut TarEntry) -> io::Result<()>) -> io::Result<()> {
    let allowance = Cell::new(HEADERS_BYTES_MAX);
    let mut input = Bounded { input, allowance: &allowance };
    let mut archive = tar::Archive::new(&mut input as &mut dyn Read);
    let mut total = 0_u64;
    for entry in archive.entries()? {
        let mut entry = entry?;
        total = total.saturating_add(entry.size());
        if total > CONTENT_BYTES_MAX {
            return Err(io::Error::other("it claims to hold more than 1 TiB"));
        }
        allowance.set(entry.size() + HEADERS_BYTES_MAX);
        visit(&mut entry)?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(HEADERS_BYTES_MAX);
    }
    Ok(())
}

struct Bounded<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.by_ref().take(self.allowance.get()).read(buffer)?;
        self.allowance.set(self.allowance.get() - count as u64);
        Ok(count)
    }
}

impl Entry {
    fn counting(self, modes: Modes) -> Self {
        match modes {
            Modes::All => self,
            Modes::OnlyExecutable => Self { mode: self.mode & 0o100, ..self },
        }
    }
}

pub async fn listing(blobs: Blobs<'_>, digest: &str, modes: Modes) -> Result<Listing> {
    let add = move |listing: &mut Listing, path, mut entry: Entry, _: Option<&[u8]>| {
        if let Content::HardLink(first) = &entry.content {
            entry = listing.get(first).cloned().unwrap_or(entry);
        }
        listing.insert(path, entry.counting(modes));
    };
    fold(blobs, digest, Listing::new(), add).await
}

/// The paths that two archives do not hold alike.
pub async fn differences(blobs: Blobs<'_>, digests: [&str; 2], modes: Modes) -> Result<BTreeSet<PathBuf>> {
    if digests[0] == digests[1] {
        return Ok(BTreeSet::new());
    }
    let old = listing(blobs, digests[0], modes).await?;
    let new = listing(blobs, digests[1], modes).await?;
    Ok(old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path)).cloned().collect())
}

/// A digest of the names, modes and contents in an archive, or in the part of it that is selected.
pub async fn content_digest(blobs: Blobs<'_>, digest: &str, selection: Option<Selection>) -> Result<String> {
    // A hard link that is selected may lead to a file that is not.
    let mut passed_over = HashMap::new();
    let add = move |hasher: &mut Hasher, path: PathBuf, entry: Entry, _: Option<&[u8]>| {
        if selection.as_ref().is_some_and(|selection| !selection.takes(&path)) {
            passed_over.insert(path, entry.content);
            return;
        }
        let first = if let Content::HardLink(first) = &entry.content { passed_over.get(first) } else { None };
        let line = format!("{path:?} {:o} {:?}", entry.mode, first.unwrap_or(&entry.content));
        hasher.update(digest_of(line.as_bytes()).digest.as_bytes());
    };
    Ok(fold(blobs, digest, Hasher::default(), add).await?.finish().digest)
}
