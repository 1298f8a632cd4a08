use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;

use super::{DEPTH_MAX, names_in, open_entry};

/// Removes a file or a tree, whatever its modes and depth. A missing one is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    remove_entry(CWD, path.as_os_str())
}

pub(super) fn remove_entry(parent: BorrowedFd, name: &OsStr) -> io::Result<()> {
    let Some(top) = unlink_or_open(parent, name)? else { return Ok(()) };
    while empty(&top, &top, 0)? {}
    Ok(rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

fn unlink_or_open(parent: BorrowedFd, name: &OsStr) -> io::Result<Option<OwnedFd>> {
    match rustix::fs::unlinkat(parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(None),
        Err(Errno::ISDIR) => open_entry(parent, name, OFlags::DIRECTORY).map(Some),
        Err(error) => Err(error.into()),
    }
}

/// Folders that lie too deep move up to `top` for another pass. Returns whether any did.
fn empty(top: &OwnedFd, folder: &OwnedFd, depth: usize) -> io::Result<bool> {
    let mut moved = false;
    for name in names_in(folder)? {
        let Some(child) = unlink_or_open(folder.as_fd(), &name)? else { continue };
        if depth < DEPTH_MAX {
            moved |= empty(top, &child, depth + 1)?;
            rustix::fs::unlinkat(folder, &name, AtFlags::REMOVEDIR)?;
        } else {
            let unique = OsString::from(format!(".deep-{}", rustix::fs::fstat(&child)?.st_ino));
            rustix::fs::renameat(folder, &name, top, &unique)?;
            moved = true;
        }
    }
    Ok(moved)
}
