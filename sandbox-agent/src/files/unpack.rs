use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use tar::{Archive, Entry, EntryType};

use super::links::link_stays_inside;
use super::pack::{ENTRY_BYTES, KEPT_MODE};
use super::remove::remove_entry;
use super::{DEPTH_MAX, kind_of, names_in};
use crate::error::Context;
use crate::{Error, IdMap, Owner, Result};

pub(super) const WHITEOUT: &[u8] = b".wh.";
pub(super) const OPAQUE: &[u8] = b".wh..wh..opq";
/// The tar reader holds long names and PAX records in memory, so what lies between two contents is bounded.
const HEADERS_BYTES_MAX: u64 = 1 << 20;

/// Unpacks a plain archive of at most `limit` bytes into the existing folder `root`. No link may lead out of it.
pub fn unpack_bundle(archive: impl Read, root: &Path, what: &str, limit: u64) -> Result<()> {
    Unpacker::new(root, what, limit, Ownership::Callers)?.unpack(archive, Format::Bundle)
}

/// The same, and the files belong to this owner in a container.
pub fn unpack_bundle_for(owner: Owner, archive: impl Read, root: &Path, what: &str, limit: u64) -> Result<()> {
    Unpacker::new(root, what, limit, Ownership::Given(owner))?.unpack(archive, Format::Bundle)
}

/// Applies one uncompressed OCI layer to `root`.
pub fn unpack_layer(layer: impl Read, root: &Path, limit: u64) -> Result<()> {
    Unpacker::new(root, "the layer", limit, Ownership::Callers)?.apply_layer(layer)
}

/// Whom the unpacked files belong to.
#[derive(Clone, Copy)]
pub(crate) enum Ownership {
    Callers,
    /// These two are ids in a container.
    Given(Owner),
    AsInTheArchive,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    /// An OCI layer: whiteouts apply, and links resolve as they will inside the container.
    Layer,
    Bundle,
}

/// Unpacks archives into one folder, which nothing in them can leave.
pub(crate) struct Unpacker {
    root: OwnedFd,
    what: String,
    size: u64,
    limit: u64,
    ownership: Ownership,
    /// Folders of an image whose modes would keep their owner from filling them.
    closed_folders: BTreeMap<PathBuf, Mode>,
}

impl Unpacker {
    pub(crate) fn new(root: &Path, what: &str, limit: u64, ownership: Ownership) -> Result<Self> {
        let root = File::open(root).at("open", root)?.into();
        Ok(Self { root, what: what.to_owned(), size: 0, limit, ownership, closed_folders: BTreeMap::new() })
    }

    pub(crate) fn apply_layer(&mut self, layer: impl Read) -> Result<()> {
        self.unpack(layer, Format::Layer)
    }

    /// Call it after the last layer. Returns the size of all that was unpacked.
    pub(crate) fn finish(self) -> Result<u64> {
        // Those within go first.
        for (path, mode) in self.closed_folders.iter().rev() {
            // A later layer may have removed it.
            let Ok(folder) = self.open_folder(path, Format::Layer) else { continue };
            rustix::fs::fchmod(folder, *mode).map_err(|cause| self.failed(path, cause.into()))?;
        }
        Ok(self.size)
    }

    fn unpack(&mut self, input: impl Read, format: Format) -> Result<()> {
        let allowance = Cell::new(HEADERS_BYTES_MAX);
        let mut archive =
            Archive::new(Rationed { input: BufReader::with_capacity(1 << 16, input), allowance: &allowance });
        let what = self.what.clone();
        let damaged = |cause| Error::Invalid(format!("{what} is not a sound tar archive: {cause}"));
        // Whiteouts hide only what lower layers left, wherever they stand in the archive.
        let mut written = HashSet::new();
        // A folder gets its mode and its time once nothing more is put into it.
        let mut folders = Vec::new();
        for entry in archive.entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            self.size = self.size.saturating_add(entry.size()).saturating_add(ENTRY_BYTES);
            if self.size > self.limit {
                return Err(Error::TooLarge { what: format!("{what}, unpacked,"), size: self.size, limit: self.limit });
            }
            allowance.set(entry.size().saturating_add(HEADERS_BYTES_MAX));
            let path = self.confine(&entry.path().map_err(damaged)?, format)?;
            let times = times_of(&mut entry).map_err(damaged)?;
            self.place(&mut entry, &path, &times, format, &mut written).map_err(|cause| self.failed(&path, cause))?;
            if format == Format::Bundle && entry.header().entry_type().is_dir() && path.file_name().is_some() {
                let mode = Mode::from_raw_mode(entry.header().mode().map_err(damaged)? & KEPT_MODE);
                folders.push((path, mode | Mode::RUSR | Mode::XUSR, times));
            }
            io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
            allowance.set(HEADERS_BYTES_MAX);
        }
        for (path, mode, times) in folders {
            // A later entry may have taken its place.
            let Ok(folder) = self.open_folder(&path, format) else { continue };
            let finished = rustix::fs::fchmod(&folder, mode).and_then(|()| rustix::fs::futimens(&folder, &times));
            finished.map_err(|cause| self.failed(&path, cause.into()))?;
        }
        Ok(())
    }

    fn failed(&self, path: &Path, cause: io::Error) -> Error {
        match cause.raw_os_error() {
            Some(libc::ENOSPC | libc::EDQUOT | libc::EIO) => {
                Error::Io { action: format!("unpack {}", self.what), cause }
            }
            _ => Error::Invalid(format!("{}: cannot unpack {path:?}: {cause}", self.what)),
        }
    }

    fn confine(&self, path: &Path, format: Format) -> Result<PathBuf> {
        let refuse = |why| Err(Error::Invalid(format!("{} holds {path:?}, {why}", self.what)));
        let mut confined = PathBuf::new();
        for (depth, step) in path.components().enumerate() {
            match step {
                Component::Normal(_) if depth > DEPTH_MAX + 1 => return refuse("which lies too deep"),
                Component::Normal(name) => confined.push(name),
                Component::CurDir => {}
                // Some image builders (ko, Nix, Bazel) write absolute names, and mean the image's root.
                Component::RootDir if format == Format::Layer => {}
                _ => return refuse("which leads out of its folder"),
            }
        }
        Ok(confined)
    }

    fn place<R: Read>(
        &mut self,
        entry: &mut Entry<R>,
        path: &Path,
        times: &Timestamps,
        format: Format,
        written: &mut HashSet<PathBuf>,
    ) -> io::Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        let folder = self.make_folders(parent, format)?;
        if format == Format::Layer {
            for ancestor in path.ancestors() {
                if !written.insert(ancestor.to_owned()) {
                    break;
                }
            }
            if name.as_bytes() == OPAQUE {
                return self.hide_children(parent, written);
            }
            if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
                return match hidden {
                    b"" | b"." | b".." => Err(io::Error::other("the whiteout names no file")),
                    hidden => self.hide(&folder, &parent.join(OsStr::from_bytes(hidden)), written),
                };
            }
        }

        let owner = self.owner_of(entry);
        let mode = match format {
            Format::Layer => Mode::from_raw_mode(entry.header().mode()? & 0o7777),
            // The worker reads these files itself.
            Format::Bundle => Mode::from_raw_mode(entry.header().mode()? & KEPT_MODE) | Mode::RUSR,
        };
        self.closed_folders.remove(path);
        if kind.is_dir() && format == Format::Layer && !mode.contains(Mode::RWXU) {
            self.closed_folders.insert(path.to_owned(), mode);
        }
        if kind.is_dir() && kind_of(&folder, name) == Ok(FileType::Directory) {
            return set_owner_and_mode(&folder, name, owner, mode | Mode::RWXU);
        }
        remove_entry(folder.as_fd(), name)?;
        match kind {
            EntryType::Directory => return make_folder(&folder, name, owner, mode | Mode::RWXU),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                write_file(&folder, name, entry)?;
                set_owner_and_mode(&folder, name, owner, mode)?;
            }
            EntryType::Symlink => {
                let target = link_target(entry)?;
                if format == Format::Bundle && !link_stays_inside(path, &target) {
                    return Err(io::Error::other("the link leads out of its folder"));
                }
                rustix::fs::symlinkat(target, &folder, name)?;
                set_owner(&folder, name, owner)?;
            }
            EntryType::Link => {
                let target = self.confine(&link_target(entry)?, format).map_err(io::Error::other)?;
                let source = self.open_folder(target.parent().unwrap_or(Path::new("")), format)?;
                let source_name = target.file_name().unwrap_or_default();
                // A symbolic link that was checked at one depth could lead outside from another.
                if format == Format::Bundle && kind_of(&source, source_name)? != FileType::RegularFile {
                    return Err(io::Error::other("the hard link names no regular file"));
                }
                rustix::fs::linkat(&source, source_name, &folder, name, AtFlags::empty())?;
            }
            _ => return Ok(()),
        }
        if kind != EntryType::Link {
            // Python trusts a compiled module only while its source keeps its time, and make goes by nothing else.
            rustix::fs::utimensat(&folder, name, times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    /// As the host knows it. `None` leaves it the caller's.
    fn owner_of<R: Read>(&self, entry: &Entry<R>) -> Option<Owner> {
        // Some builders leave these fields blank.
        let id = |id: io::Result<u64>| id.unwrap_or(0).try_into().unwrap_or(u32::MAX);
        self.on_host(Owner { uid: id(entry.header().uid()), gid: id(entry.header().gid()) })
    }

    fn on_host(&self, in_the_archive: Owner) -> Option<Owner> {
        match self.ownership {
            Ownership::Callers => None,
            Ownership::Given(owner) => IdMap::of_this_process().on_host(owner),
            Ownership::AsInTheArchive => IdMap::of_this_process().on_host(in_the_archive),
        }
    }

    fn hide(&self, folder: &OwnedFd, path: &Path, written: &HashSet<PathBuf>) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        if !written.contains(path) {
            remove_entry(folder.as_fd(), name)
        } else if kind_of(folder, name) == Ok(FileType::Directory) {
            self.hide_children(path, written)
        } else {
            Ok(())
        }
    }

    fn hide_children(&self, path: &Path, written: &HashSet<PathBuf>) -> io::Result<()> {
        let folder = self.open_folder(path, Format::Layer)?;
        names_in(&folder)?.iter().try_for_each(|name| self.hide(&folder, &path.join(name), written))
    }

    fn open_folder(&self, path: &Path, format: Format) -> rustix::io::Result<OwnedFd> {
        let resolve = match format {
            Format::Layer => ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
            Format::Bundle => ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        };
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        loop {
            match rustix::fs::openat2(&self.root, Path::new(".").join(path), flags, Mode::empty(), resolve) {
                // A rename or mount anywhere on the host makes the kernel doubt a `..` in a link.
                Err(Errno::AGAIN) => {}
                opened => return opened,
            }
        }
    }

    fn make_folders(&mut self, path: &Path, format: Format) -> io::Result<OwnedFd> {
        match (self.open_folder(path, format), path.parent(), path.file_name()) {
            (Err(Errno::NOENT), Some(parent), Some(name)) => {
                self.closed_folders.remove(path);
                let parent = self.make_folders(parent, format)?;
                make_folder(&parent, name, self.on_host(Owner::default()), Mode::from_raw_mode(0o755))?;
                Ok(self.open_folder(path, format)?)
            }
            (opened, ..) => Ok(opened?),
        }
    }
}

fn make_folder(parent: &OwnedFd, name: &OsStr, owner: Option<Owner>, mode: Mode) -> io::Result<()> {
    rustix::fs::mkdirat(parent, name, Mode::RWXU)?;
    set_owner_and_mode(parent, name, owner, mode)
}

fn set_owner(parent: &OwnedFd, name: &OsStr, owner: Option<Owner>) -> io::Result<()> {
    let Some(Owner { uid, gid }) = owner else { return Ok(()) };
    Ok(rustix::fs::chownat(
        parent,
        name,
        Some(Uid::from_raw(uid)),
        Some(Gid::from_raw(gid)),
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

/// For what is known to be no link. The mode comes last, as a change of owner clears the set-id bits.
fn set_owner_and_mode(parent: &OwnedFd, name: &OsStr, owner: Option<Owner>, mode: Mode) -> io::Result<()> {
    set_owner(parent, name, owner)?;
    Ok(rustix::fs::chmodat(parent, name, mode, AtFlags::empty())?)
}

fn link_target<R: Read>(entry: &Entry<R>) -> io::Result<PathBuf> {
    Ok(entry.link_name()?.ok_or_else(|| io::Error::other("the link has no target"))?.into_owned())
}

fn write_file<R: Read>(folder: &OwnedFd, name: &OsStr, entry: &mut Entry<R>) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
    if io::copy(entry, &mut file)? != entry.size() {
        return Err(io::Error::other("the archive ends in the middle of it"));
    }
    Ok(())
}

/// To the nanosecond, where the archive has that.
fn times_of<R: Read>(entry: &mut Entry<R>) -> io::Result<Timestamps> {
    let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
    let exact = records.find(|record| record.key() == Ok("mtime")).and_then(|record| parse_time(record.value().ok()?));
    let seconds = entry.header().mtime().ok().and_then(|seconds| seconds.try_into().ok()).unwrap_or(0);
    let time = exact.unwrap_or(Timespec { tv_sec: seconds, tv_nsec: 0 });
    Ok(Timestamps { last_access: time, last_modification: time })
}

fn parse_time(text: &str) -> Option<Timespec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: i128 = format!("{seconds}{fraction:0<9.9}").parse().ok()?;
    let tv_sec = nanoseconds.div_euclid(1_000_000_000).try_into().ok()?;
    Some(Timespec { tv_sec, tv_nsec: nanoseconds.rem_euclid(1_000_000_000) as _ })
}

struct Rationed<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry's headers are larger than 1 MiB"))?);
        Ok(count)
    }
}
