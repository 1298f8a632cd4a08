use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use tar::{EntryType, Header};

use super::{DEPTH_MAX, kind_of, names_in, open_entry};
use crate::error::Context;
use crate::{Error, Result};

/// 1980-01-02: the same files make the same archive, and ZIP cannot store an earlier date.
const FIXED_MTIME: u64 = 315_619_200;
/// What an entry costs besides its content, so that a million empty files count too.
pub(super) const ENTRY_BYTES: u64 = 512;

/// Which symbolic links an archive keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    All,
    Inside,
}

/// Whether a link at `path` (relative to a tree's root) can lead only to places in that tree.
///
/// `..` may only lead the target: after a step through another link it could climb anywhere.
pub fn link_stays_inside(path: &Path, target: &Path) -> bool {
    let steps = || target.components().filter(|step| *step != Component::CurDir);
    let climbs = steps().take_while(|step| *step == Component::ParentDir).count();
    climbs < path.components().count() && steps().skip(climbs).all(|step| matches!(step, Component::Normal(_)))
}

/// Writes a reproducible tar archive.
pub struct Packer<W: Write> {
    archive: tar::Builder<W>,
    what: &'static str,
    links: Links,
    size: u64,
    limit: u64,
    left_out: Vec<PathBuf>,
}

impl<W: Write> Packer<W> {
    /// `what` names the archive when it grows past `limit` bytes.
    pub fn new(output: W, what: &'static str, links: Links, limit: u64) -> Self {
        Self { archive: tar::Builder::new(output), what, links, size: 0, limit, left_out: Vec::new() }
    }

    /// Adds everything beneath `folder`, restoring the owner's right to read where it is missing.
    pub fn add_tree(&mut self, folder: impl AsFd) -> Result<()> {
        self.add_children(&folder.as_fd().try_clone_to_owned().doing("open a folder")?, Path::new(""))
    }

    /// Adds the one entry at `source`, without what a folder holds.
    pub fn add_path(&mut self, source: &Path, path: &Path) -> Result<()> {
        let kind = source.symlink_metadata().at("read", source)?.file_type();
        if kind.is_symlink() {
            self.add_link(path, &source.read_link().at("read", source)?)
        } else if kind.is_dir() {
            self.add_folder(path)
        } else if kind.is_file() {
            self.add_file(path, File::open(source).at("read", source)?)
        } else {
            self.left_out.push(path.to_owned());
            Ok(())
        }
    }

    /// Ends the archive. Returns the entries left out: devices, pipes, sockets and links that lead outside.
    pub fn finish(self) -> Result<Vec<PathBuf>> {
        self.archive.into_inner().and_then(|mut output| output.flush()).doing("write an archive")?;
        Ok(self.left_out)
    }

    fn add_children(&mut self, folder: &OwnedFd, prefix: &Path) -> Result<()> {
        if prefix.components().count() > DEPTH_MAX {
            return Err(Error::Invalid(format!("{} nests folders more than {DEPTH_MAX} deep", self.what)));
        }
        let mut names = names_in(folder).at("list", prefix)?;
        names.sort();
        for name in names {
            let path = prefix.join(&name);
            match kind_of(folder, &name).at("read", &path)? {
                FileType::Directory => {
                    self.add_folder(&path)?;
                    self.add_children(&open_entry(folder, &name, OFlags::DIRECTORY).at("open", &path)?, &path)?;
                }
                FileType::RegularFile => {
                    self.add_file(&path, open_entry(folder, &name, OFlags::empty()).at("open", &path)?.into())?;
                }
                FileType::Symlink => {
                    let target = rustix::fs::readlinkat(folder, &name, Vec::new()).at("read", &path)?;
                    self.add_link(&path, Path::new(OsStr::from_bytes(target.as_bytes())))?;
                }
                _ => self.left_out.push(path),
            }
        }
        Ok(())
    }

    fn add_folder(&mut self, path: &Path) -> Result<()> {
        let mut header = self.header(EntryType::Directory, 0o755, 0)?;
        self.archive.append_data(&mut header, path, io::empty()).at("pack", path)
    }

    fn add_file(&mut self, path: &Path, file: File) -> Result<()> {
        let metadata = file.metadata().at("read", path)?;
        let mode = if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
        let mut header = self.header(EntryType::Regular, mode, metadata.len())?;
        let mut content = file.take(metadata.len());
        self.archive.append_data(&mut header, path, &mut content).at("pack", path)?;
        match content.limit() {
            0 => Ok(()),
            _ => Err(Error::Invalid(format!("{} changed while it was read", path.display()))),
        }
    }

    fn add_link(&mut self, path: &Path, target: &Path) -> Result<()> {
        if self.links == Links::Inside && !link_stays_inside(path, target) {
            self.left_out.push(path.to_owned());
            return Ok(());
        }
        let mut header = self.header(EntryType::Symlink, 0o777, 0)?;
        self.archive.append_link(&mut header, path, target).at("pack", path)
    }

    fn header(&mut self, kind: EntryType, mode: u32, size: u64) -> Result<Header> {
        self.size = self.size.saturating_add(size).saturating_add(ENTRY_BYTES);
        if self.size > self.limit {
            return Err(Error::TooLarge { what: self.what.to_owned(), size: self.size, limit: self.limit });
        }
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(FIXED_MTIME);
        Ok(header)
    }
}
