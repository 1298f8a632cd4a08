//! Finds the files that have no name, and that a task's descriptors keep: memfds, and deleted files on its disk.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags};

use super::processes::entries;

/// A task can have millions, and the init has other work. A longer search goes on at the next look.
const DESCRIPTORS_A_LOOK: usize = 4096;
/// The unit of `stx_blocks`.
const BLOCK_BYTES: u64 = 512;

#[derive(Default)]
pub struct DeletedFiles {
    /// Their inodes.
    pub memfds: HashSet<u64>,
    pub memory_bytes: u64,
    on_disk: HashSet<u64>,
    pub disk_bytes: u64,
}

#[derive(Default)]
pub struct Search {
    /// What the last whole search has found.
    pub found: DeletedFiles,
    found_so_far: DeletedFiles,
    rest: Option<Box<dyn Iterator<Item = PathBuf>>>,
}

fn look_at(path: &Path) -> Option<Statx> {
    rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID).ok()
}

impl Search {
    /// `processes` are the folders in /proc with which a new search begins.
    pub fn go_on(&mut self, processes: Vec<PathBuf>) {
        let descriptors = |process: PathBuf| entries(&process.join("fd")).map(|entry| entry.path());
        let mut rest = self.rest.take().unwrap_or_else(|| Box::new(processes.into_iter().flat_map(descriptors)));
        let root_mount = look_at(Path::new("/")).map(|root| root.stx_mnt_id);
        for _ in 0..DESCRIPTORS_A_LOOK {
            let Some(descriptor) = rest.next() else {
                self.found = std::mem::take(&mut self.found_so_far);
                return;
            };
            self.found_so_far.add(&descriptor, root_mount);
        }
        self.rest = Some(rest);
    }
}

impl DeletedFiles {
    fn add(&mut self, descriptor: &Path, root_mount: Option<u64>) {
        let is_a_file = |file: &Statx| FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile;
        let Some(file) = look_at(descriptor).filter(|file| file.stx_nlink == 0 && is_a_file(file)) else { return };
        let bytes = file.stx_blocks * BLOCK_BYTES;
        // Those of a volume are the host's, and those of /dev/shm are counted with that.
        if Some(file.stx_mnt_id) == root_mount {
            self.disk_bytes += if self.on_disk.insert(file.stx_ino) { bytes } else { 0 };
        } else if descriptor.read_link().is_ok_and(|name| name.as_os_str().as_bytes().starts_with(b"/memfd:")) {
            self.memory_bytes += if self.memfds.insert(file.stx_ino) { bytes } else { 0 };
        }
    }
}
