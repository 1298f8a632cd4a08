use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;

use rustix::fs::{AtFlags, FileType, OFlags};

use super::{DEPTH_MAX, names_in, open_entry};

/// Keyed, so that a task cannot work out a change that leaves it as it is.
static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// It changes with any name, mode, owner or extended attribute's name in a tree, and whenever a file is written.
pub(crate) fn fingerprint(root: OwnedFd) -> io::Result<u64> {
    let mut hasher = KEYS.build_hasher();
    add(&root, 0, &mut hasher).map(|()| hasher.finish())
}

fn add(folder: &OwnedFd, depth: usize, hasher: &mut impl Hasher) -> io::Result<()> {
    let mut names = names_in(folder)?;
    let mut attributes = [0_u8; 1024];
    names.sort();
    rustix::fs::flistxattr(folder, &mut attributes)?;
    let own = rustix::fs::fstat(folder)?;
    (own.st_mode, own.st_uid, own.st_gid, attributes, &names).hash(hasher);
    for name in names {
        let found = rustix::fs::statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory if depth == DEPTH_MAX => return Err(io::ErrorKind::InvalidFilename.into()),
            FileType::Directory => add(&open_entry(folder, &name, OFlags::DIRECTORY)?, depth + 1, hasher)?,
            _ => (found.st_ino, found.st_size, found.st_ctime, found.st_ctime_nsec).hash(hasher),
        }
    }
    Ok(())
}
