use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, OFlags, Stat};
use tar::{EntryType, Header};

use super::links::{destination, link_stays_inside, relative_target};
use super::{DEPTH_MAX, names_in, open_readable, open_to_read};
use crate::error::Context;
use crate::{Bind, Error, IdMap, Owner, Result};

/// 1980-01-02: the same files make the same layer, and ZIP cannot store an earlier date.
const FIXED_MTIME: u64 = 315_619_200;
/// What an entry costs besides its content, so that a million empty files count too.
pub(super) const ENTRY_BYTES: u64 = 512;
pub(super) const KEPT_MODE: u32 = 0o1777;
const SET_ID: u32 = 0o6000;
/// A file may hold so much more of the disk than its size, and still stand for its copy.
const SLACK_BYTES: i64 = 1 << 20;

/// Where the files of a bundle come from.
#[derive(Default)]
pub struct Origin {
    /// The absolute path by which their own links know the folder.
    pub root: PathBuf,
    /// The folder's path in the archive.
    pub name: PathBuf,
    /// A link into one of these is packed as what it leads to. One that lies within another comes after it.
    pub mounts: Vec<Bind>,
}

/// What an archive could not take as it was.
#[derive(Debug, PartialEq)]
pub struct Omission {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, PartialEq)]
pub enum Cause {
    SpecialFile,
    LinkLeadsOut,
    /// The file itself is there.
    SetIdBit,
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = match self.cause {
            Cause::SpecialFile => "is not kept: it is a special file",
            Cause::LinkLeadsOut => "is not kept: it is a link that leads out of its folder",
            Cause::SetIdBit => "is kept without its set-user-id and set-group-id bits",
        };
        write!(f, "{} {what}", self.path.display())
    }
}

/// Writes a tar archive.
pub struct Packer<W: Write> {
    archive: tar::Builder<W>,
    what: &'static str,
    /// `None` for a layer.
    origin: Option<Origin>,
    size: u64,
    limit: u64,
    /// Where each file with several names was first packed, by its device and inode.
    linked: HashMap<(u64, u64), PathBuf>,
    is_behind_a_link: bool,
    omissions: Vec<Omission>,
    /// Of the first entry, on the host.
    owner: Option<Owner>,
    /// The tree has something that the archive has otherwise, or not at all.
    has_more_than_the_archive: bool,
}

impl<W: Write> Packer<W> {
    /// For an image: reproducible, and with every link as it is. `what` names the archive when it grows past `limit` bytes.
    pub fn layer(output: W, what: &'static str, limit: u64) -> Self {
        Self {
            archive: tar::Builder::new(output),
            what,
            origin: None,
            size: 0,
            limit,
            linked: HashMap::new(),
            is_behind_a_link: false,
            omissions: Vec::new(),
            owner: None,
            has_more_than_the_archive: false,
        }
    }

    /// For users' files: with their modes and times, and with no link that leads out.
    pub fn bundle(output: W, what: &'static str, origin: Origin, limit: u64) -> Self {
        Self { origin: Some(origin), ..Self::layer(output, what, limit) }
    }

    /// Adds everything beneath `folder`, restoring the owner's right to read where it is missing.
    pub fn add_tree(&mut self, folder: impl AsFd) -> Result<()> {
        self.add_children(&folder.as_fd().try_clone_to_owned().doing("open a folder")?, Path::new(""))
    }

    /// Adds the one entry at `source`, without what a folder holds.
    pub fn add_path(&mut self, source: &Path, path: &Path) -> Result<()> {
        let found = rustix::fs::statat(CWD, source, AtFlags::SYMLINK_NOFOLLOW).at("read", source)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Symlink => self.add_link(path, &source.read_link().at("read", source)?, &found),
            FileType::Directory => self.add_folder(path, &found),
            FileType::RegularFile => self.add_file(path, File::open(source).at("read", source)?, &found),
            _ => self.omit(path, Cause::SpecialFile),
        }
    }

    /// After [`Packer::add_tree`]: the owner in a container for whom unpacking the archive would give that very tree.
    pub fn owner_if_exact(&self) -> Option<Owner> {
        let is_exact = !self.has_more_than_the_archive && self.omissions.is_empty();
        self.owner.filter(|_| is_exact).map(|owner| IdMap::of_this_process().in_container(owner))
    }

    fn compare_with_the_archive(&mut self, found: &Stat, opened: Option<&OwnedFd>) {
        let owner = Owner { uid: found.st_uid, gid: found.st_gid };
        let has_attributes = |opened| rustix::fs::flistxattr(opened, &mut [0_u8; 1]) != Ok(0);
        self.has_more_than_the_archive |= *self.owner.get_or_insert(owner) != owner
            || found.st_mode & SET_ID != 0
            || found.st_blocks.saturating_mul(512) > found.st_size.saturating_add(SLACK_BYTES)
            || opened.is_some_and(has_attributes);
    }

    pub fn finish(self) -> Result<Vec<Omission>> {
        self.archive.into_inner().and_then(|mut output| output.flush()).doing("write an archive")?;
        Ok(self.omissions)
    }

    fn omit(&mut self, path: &Path, cause: Cause) -> Result<()> {
        self.omissions.push(Omission { path: path.to_owned(), cause });
        self.count(0)
    }

    fn add_children(&mut self, folder: &OwnedFd, prefix: &Path) -> Result<()> {
        if prefix.components().count() > DEPTH_MAX {
            return Err(Error::Invalid(format!("{} nests folders more than {DEPTH_MAX} deep", self.what)));
        }
        let mut names = names_in(folder).at("list", prefix)?;
        names.sort();
        for name in names {
            let path = prefix.join(&name);
            match self.mounted_at(&path) {
                Some(source) => self.add_entry(CWD, source.as_os_str(), &path)?,
                None => self.add_entry(folder, &name, &path)?,
            }
        }
        Ok(())
    }

    /// What the task has seen at this path of a mount, if that is another mount.
    fn mounted_at(&self, path: &Path) -> Option<PathBuf> {
        let Origin { root, name, mounts } = self.origin.as_ref().filter(|_| self.is_behind_a_link)?;
        let seen_at = root.join(path.strip_prefix(name).ok()?);
        mounts.iter().find(|mount| mount.target == seen_at).map(|mount| mount.source.clone())
    }

    fn add_entry(&mut self, folder: impl AsFd, name: &OsStr, path: &Path) -> Result<()> {
        let found = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).at("read", path)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => {
                self.add_folder(path, &found)?;
                let opened = open_to_read(folder, name, OFlags::DIRECTORY).at("open", path)?;
                self.compare_with_the_archive(&found, Some(&opened));
                self.add_children(&opened, path)
            }
            FileType::RegularFile => {
                let open = if found.st_mode & 0o400 == 0 { open_to_read } else { open_readable };
                let opened = open(folder.as_fd(), name, OFlags::empty()).at("open", path)?;
                self.compare_with_the_archive(&found, Some(&opened));
                self.add_file(path, opened.into(), &found)
            }
            FileType::Symlink => {
                self.compare_with_the_archive(&found, None);
                let target = rustix::fs::readlinkat(folder, name, Vec::new()).at("read", path)?;
                self.add_link(path, Path::new(OsStr::from_bytes(target.as_bytes())), &found)
            }
            _ => self.omit(path, Cause::SpecialFile),
        }
    }

    fn add_folder(&mut self, path: &Path, found: &Stat) -> Result<()> {
        let mut header = self.header(EntryType::Directory, found, 0)?;
        self.archive.append_data(&mut header, path, io::empty()).at("pack", path)
    }

    fn add_file(&mut self, path: &Path, file: File, found: &Stat) -> Result<()> {
        // The files of /in are links to a worker's cache, which says nothing of how they were made.
        if self.origin.is_some() && found.st_nlink > 1 && !self.is_behind_a_link {
            let first = self.linked.entry((found.st_dev, found.st_ino)).or_insert_with(|| path.to_owned()).clone();
            if first != path {
                let mut header = self.header(EntryType::Link, found, 0)?;
                return self.archive.append_link(&mut header, path, first).at("pack", path);
            }
        }
        if self.origin.is_some() && found.st_mode & SET_ID != 0 {
            self.omissions.push(Omission { path: path.to_owned(), cause: Cause::SetIdBit });
        }
        let mut content = file.take(found.st_size as u64);
        let mut header = self.header(EntryType::Regular, found, content.limit())?;
        self.archive.append_data(&mut header, path, &mut content).at("pack", path)?;
        match content.limit() {
            0 => Ok(()),
            _ => Err(Error::Invalid(format!("{} changed while it was read", path.display()))),
        }
    }

    fn add_link(&mut self, path: &Path, target: &Path, found: &Stat) -> Result<()> {
        let mut target = target.to_owned();
        if let Some(Origin { root, name, .. }) = &self.origin
            && let own = path.strip_prefix(name).unwrap_or(path)
            && !link_stays_inside(own, &target)
        {
            self.has_more_than_the_archive = true;
            let destination = destination(&root.join(own), &target);
            match destination.strip_prefix(root) {
                Ok(inside) => target = relative_target(own, inside),
                Err(_) => return self.add_what_it_leads_to(path, &destination),
            }
        }
        let mut header = self.header(EntryType::Symlink, found, 0)?;
        self.archive.append_link(&mut header, path, target).at("pack", path)
    }

    fn add_what_it_leads_to(&mut self, path: &Path, destination: &Path) -> Result<()> {
        let mounts = self.origin.as_ref().map(|origin| origin.mounts.clone()).unwrap_or_default();
        let on_this_host = |mount: &Bind| {
            let source = mount.source.join(destination.strip_prefix(&mount.target).ok()?).canonicalize().ok()?;
            let seen_at = mount.target.join(source.strip_prefix(&mount.source).ok()?);
            Some((source, seen_at))
        };
        // A folder may hold a link to the one above it, so only the first link leads to folders.
        let found =
            mounts.iter().rev().find_map(on_this_host).filter(|(source, _)| !self.is_behind_a_link || source.is_file());
        let Some((source, root)) = found else { return self.omit(path, Cause::LinkLeadsOut) };
        let outer = self.origin.replace(Origin { root, name: path.to_owned(), mounts });
        let was_behind_a_link = std::mem::replace(&mut self.is_behind_a_link, true);
        let added = self.add_entry(CWD, source.as_os_str(), path);
        self.origin = outer;
        self.is_behind_a_link = was_behind_a_link;
        added
    }

    fn count(&mut self, size: u64) -> Result<()> {
        self.size = self.size.saturating_add(size).saturating_add(ENTRY_BYTES);
        if self.size > self.limit {
            return Err(Error::TooLarge { what: self.what.to_owned(), size: self.size, limit: self.limit });
        }
        Ok(())
    }

    /// A time that the header cannot hold is written ahead of it.
    fn header(&mut self, kind: EntryType, found: &Stat, size: u64) -> Result<Header> {
        self.count(size)?;
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        if self.origin.is_none() {
            let is_plain = kind == EntryType::Regular && found.st_mode & 0o100 == 0;
            header.set_mode(if kind == EntryType::Symlink {
                0o777
            } else if is_plain {
                0o644
            } else {
                0o755
            });
            header.set_mtime(FIXED_MTIME);
            return Ok(header);
        }
        header.set_mode(found.st_mode & KEPT_MODE);
        header.set_mtime(found.st_mtime.max(0) as u64);
        if found.st_mtime_nsec != 0 || found.st_mtime < 0 {
            let nanoseconds = i128::from(found.st_mtime) * 1_000_000_000 + i128::from(found.st_mtime_nsec);
            let sign = if nanoseconds < 0 { "-" } else { "" };
            let size = nanoseconds.abs();
            let time = format!("{sign}{}.{:09}", size / 1_000_000_000, size % 1_000_000_000);
            self.archive.append_pax_extensions([("mtime", time.as_bytes())]).doing("write an archive")?;
        }
        Ok(header)
    }
}
