//! The changes in a container's writable layer, as an OCI layer with their owners, modes and removals.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, OFlags, Stat};
use tar::{EntryType, Header};

use super::pack::ENTRY_BYTES;
use super::unpack::{OPAQUE, WHITEOUT};
use super::{DEPTH_MAX, names_in, open_to_read};
use crate::error::Context;
use crate::{Error, IdMap, Owner, Result};

/// The overlay's mark on a folder that hides the one beneath it.
const OPAQUE_ATTRIBUTE: &str = "user.overlay.opaque";

/// `left_out` names entries directly in `root`.
pub fn write_snapshot(root: impl AsFd, left_out: &[&str], output: impl Write, limit: u64) -> Result<()> {
    let archive = tar::Builder::new(output);
    let mut snapshot = Snapshot { archive, linked: HashMap::new(), size: 0, limit };
    snapshot.add_children(root, Path::new(""), left_out)?;
    snapshot.archive.into_inner().and_then(|mut output| output.flush()).doing("write a layer")
}

struct Snapshot<W: Write> {
    archive: tar::Builder<W>,
    /// Where each file with several names was first packed, by its inode.
    linked: HashMap<u64, PathBuf>,
    size: u64,
    limit: u64,
}

impl<W: Write> Snapshot<W> {
    fn add_children(&mut self, folder: impl AsFd, prefix: &Path, left_out: &[&str]) -> Result<()> {
        if prefix.components().count() > DEPTH_MAX {
            return Err(Error::Invalid(format!("the layer nests folders more than {DEPTH_MAX} deep")));
        }
        let mut names = names_in(&folder).at("list", prefix)?;
        names.retain(|name| !left_out.iter().any(|own| name == own));
        names.sort();
        names.iter().try_for_each(|name| self.add_entry(folder.as_fd(), name, &prefix.join(name)))
    }

    fn add_entry(&mut self, folder: std::os::fd::BorrowedFd, name: &OsStr, path: &Path) -> Result<()> {
        let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).at("read", path)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => {
                self.append(EntryType::Directory, &found, path, io::empty().take(0))?;
                let inner = open_to_read(folder, name, OFlags::DIRECTORY).at("open", path)?;
                let mut mark = [0];
                if rustix::fs::fgetxattr(&inner, OPAQUE_ATTRIBUTE, &mut mark[..]).is_ok() && mark == *b"y" {
                    self.add_mark(&found, &path.join(OsStr::from_bytes(OPAQUE)))?;
                }
                self.add_children(inner, path, &[])
            }
            FileType::RegularFile => {
                if let Some(first) = self.linked.get(&found.st_ino).cloned() {
                    return self.add_link(EntryType::Link, &found, path, &first);
                }
                self.linked.extend((found.st_nlink > 1).then(|| (found.st_ino, path.to_owned())));
                let file = File::from(open_to_read(folder, name, OFlags::empty()).at("open", path)?);
                self.append(EntryType::Regular, &found, path, file.take(found.st_size as u64))
            }
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(folder, name, Vec::new()).at("read", path)?;
                self.add_link(EntryType::Symlink, &found, path, Path::new(OsStr::from_bytes(target.as_bytes())))
            }
            // The overlay's mark for a removed file.
            FileType::CharacterDevice if found.st_rdev == 0 => {
                self.add_mark(&found, &path.with_file_name(OsStr::from_bytes(&[WHITEOUT, name.as_bytes()].concat())))
            }
            _ => Ok(()),
        }
    }

    fn add_mark(&mut self, found: &Stat, path: &Path) -> Result<()> {
        self.append(EntryType::Regular, found, path, io::empty().take(0))
    }

    fn add_link(&mut self, kind: EntryType, found: &Stat, path: &Path, target: &Path) -> Result<()> {
        let mut header = self.header(kind, found, 0)?;
        self.archive.append_link(&mut header, path, target).at("pack", path)
    }

    fn append(&mut self, kind: EntryType, found: &Stat, path: &Path, content: io::Take<impl Read>) -> Result<()> {
        let mut header = self.header(kind, found, content.limit())?;
        self.archive.append_data(&mut header, path, content).at("pack", path)
    }

    fn header(&mut self, kind: EntryType, found: &Stat, size: u64) -> Result<Header> {
        self.size = self.size.saturating_add(size).saturating_add(ENTRY_BYTES);
        if self.size > self.limit {
            return Err(Error::TooLarge { what: "the layer".to_owned(), size: self.size, limit: self.limit });
        }
        let owner = IdMap::of_this_process().in_container(Owner { uid: found.st_uid, gid: found.st_gid });
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_uid(owner.uid.into());
        header.set_gid(owner.gid.into());
        header.set_mode(found.st_mode & 0o7777);
        header.set_mtime(found.st_mtime.max(0) as u64);
        Ok(header)
    }
}
