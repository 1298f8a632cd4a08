//! File trees that may be hostile. Nothing here follows a link out of the folder it was given.

mod fingerprint;
mod links;
mod pack;
mod remove;
mod snapshot;
mod unpack;
mod usage;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};

pub(crate) use fingerprint::fingerprint;
pub use links::link_stays_inside;
pub use pack::{Cause, Omission, Origin, Packer};
pub use remove::remove_tree;
pub use snapshot::write_snapshot;
pub(crate) use unpack::{Ownership, Unpacker};
pub use unpack::{unpack_bundle, unpack_bundle_for, unpack_layer};
pub(crate) use usage::disk_use;

/// Packing recurses and holds a descriptor for each level.
const DEPTH_MAX: usize = 128;

fn kind_of(parent: impl AsFd, name: &OsStr) -> rustix::io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode))
}

/// Opens a file or folder that is no link, restoring its owner's rights if a task took them away.
fn open_entry(parent: impl AsFd, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    open_with(parent, name, flags, if flags.contains(OFlags::DIRECTORY) { Mode::RWXU } else { Mode::RUSR })
}

/// The same, but that a folder stays read-only.
fn open_to_read(parent: impl AsFd, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    open_with(parent, name, flags, if flags.contains(OFlags::DIRECTORY) { Mode::RUSR | Mode::XUSR } else { Mode::RUSR })
}

fn open_with(parent: impl AsFd, name: &OsStr, flags: OFlags, needed: Mode) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let entry = rustix::fs::openat(&parent, name, flags | OFlags::PATH, Mode::empty())?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&entry)?.st_mode);
    if !mode.contains(needed) {
        // Through the descriptor: by now the name could be a link, which chmod would follow.
        rustix::fs::chmod(format!("/proc/self/fd/{}", entry.as_raw_fd()), mode | needed)?;
    }
    open_readable(parent, name, flags)
}

/// For one whose mode is known to let its owner read it.
fn open_readable(parent: impl AsFd, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(parent, name, flags, Mode::empty())?)
}

/// The regular files directly in a folder, opened one at a time. Names that are not UTF-8 are left out.
pub fn files_in(folder: &OwnedFd) -> io::Result<impl Iterator<Item = io::Result<(String, File)>>> {
    let names = names_in(folder)?.into_iter().filter(move |name| kind_of(folder, name) == Ok(FileType::RegularFile));
    Ok(names.filter_map(move |name| {
        let opened = open_entry(folder, &name, OFlags::empty());
        name.into_string().ok().map(|name| Ok((name, opened?.into())))
    }))
}

fn names_in(folder: impl AsFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if name != b"." && name != b".." {
            names.push(OsStr::from_bytes(name).to_owned());
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests;
