use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{AtFlags, Dir, FileType, OFlags};

use super::{DEPTH_MAX, open_entry};

/// Even an empty file takes an inode, of which a disk has only so many.
const ENTRY_BYTES_MIN: u64 = 4096;

/// The room that a tree takes while a task is changing it, counted until it passes `limit`.
pub(crate) fn disk_use(root: OwnedFd, limit: u64) -> u64 {
    let (mut open, mut linked, mut total): (Vec<Dir>, _, u64) =
        (Dir::new(root).into_iter().collect(), HashSet::new(), 0);
    while let Some(folder) = open.last_mut().filter(|_| total <= limit) {
        let (Some(Ok(entry)), Ok(folder)) = (folder.next(), folder.fd()) else {
            open.pop();
            continue;
        };
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW);
        let Some(found) = found.ok().filter(|_| name != "." && name != "..") else { continue };
        let is_folder = FileType::from_raw_mode(found.st_mode) == FileType::Directory;
        let is_new = is_folder || found.st_nlink < 2 || linked.insert(found.st_ino);
        total += ENTRY_BYTES_MIN.max(if is_new { found.st_blocks as u64 * 512 } else { 0 });
        if is_folder {
            let inner = open_entry(folder, name, OFlags::DIRECTORY).ok().and_then(|inner| Dir::new(inner).ok());
            open.extend(inner);
        }
        // What lies too deep to be counted must not be free.
        if open.len() > 2 * DEPTH_MAX {
            return limit.saturating_add(1);
        }
    }
    total
}
