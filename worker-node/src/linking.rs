//! Makes a task's read-only view of an unpacked archive, out of hard links.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use droveway_sandbox::files::link_stays_inside;
use droveway_sandbox::{Owner, give_to};
use droveway_workflow::Selection;

/// One that belongs to this owner in a container, whatever the umask.
pub fn make_folder(path: &Path, owner: Owner) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.symlink_metadata()?.is_dir() => Ok(()),
        made => made
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))
            .and_then(|()| give_to(owner, path)),
    }
}

pub struct View<'a> {
    /// The file or folder that is shown.
    part: &'a Path,
    selection: Option<&'a Selection>,
    owner: Owner,
    is_behind_a_link: bool,
}

impl<'a> View<'a> {
    pub fn of(part: &'a Path, selection: Option<&'a Selection>, owner: Owner) -> Self {
        Self { part, selection, owner, is_behind_a_link: false }
    }

    pub fn show_at(&self, target: &Path) -> io::Result<()> {
        self.add(self.part, target).map(drop)
    }

    /// Returns whether the view has it.
    fn add(&self, source: &Path, target: &Path) -> io::Result<bool> {
        let found = source.symlink_metadata()?;
        let path = source.strip_prefix(self.part).unwrap_or(source);
        let is_taken = source == self.part || self.selection.is_none_or(|selection| selection.takes(path));
        if found.is_dir() {
            make_folder(target, self.owner)?;
            let mut is_kept = is_taken;
            for entry in fs::read_dir(source)? {
                let name = entry?.file_name();
                is_kept |= self.add(&source.join(&name), &target.join(&name))?;
            }
            if !is_kept {
                return fs::remove_dir(target).map(|()| false);
            }
            copy_mode_and_time(&found, target)?;
        } else if is_taken && found.is_symlink() && !link_stays_inside(path, &source.read_link()?) {
            self.add_what_it_leads_to(source, target)?;
        } else if is_taken {
            link_file(source, &found, target, self.owner)?;
        }
        Ok(is_taken || found.is_dir())
    }

    /// For a link to another part of its archive, which the view lacks.
    fn add_what_it_leads_to(&self, link: &Path, target: &Path) -> io::Result<()> {
        // A folder may hold a link to the one above it, so only the first link leads to folders.
        match link.canonicalize().ok().filter(|part| !self.is_behind_a_link || part.is_file()) {
            Some(part) => {
                View { part: &part, selection: None, owner: self.owner, is_behind_a_link: true }.show_at(target)
            }
            None => Ok(()),
        }
    }
}

fn link_file(source: &Path, found: &fs::Metadata, target: &Path, owner: Owner) -> io::Result<()> {
    match fs::hard_link(source, target) {
        // ext4 allows 65,000 links, and that many items of a map may have made the same file.
        Err(error) if error.kind() == io::ErrorKind::TooManyLinks && found.is_file() => {
            fs::copy(source, target)?;
            copy_mode_and_time(found, target)?;
            give_to(owner, target)
        }
        linked => linked,
    }
}

fn copy_mode_and_time(found: &fs::Metadata, target: &Path) -> io::Result<()> {
    let target = File::open(target)?;
    target.set_modified(found.modified()?)?;
    target.set_permissions(found.permissions())
}
