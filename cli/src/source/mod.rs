//! Packs a workflow's folder, which tasks see as /src, and what `--file` names.

mod selection;

use std::collections::BTreeSet;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use droveway_sandbox::files::{Omission, Origin, Packer};
use tempfile::NamedTempFile;

pub use selection::NEVER;
use selection::Selection;

use crate::{Error, Result};

/// As many as a run keeps.
const WARNINGS_MAX: usize = 100;

pub struct Packed {
    pub archive: NamedTempFile,
    /// What was chosen, relative to the folder.
    pub paths: BTreeSet<PathBuf>,
    /// What of that the archive could not take.
    pub omissions: Vec<Omission>,
    /// Why the choice may lack files.
    doubt: Option<String>,
}

impl Packed {
    /// `folder` is where tasks see the archive.
    pub fn warnings(&self, folder: &str) -> Vec<String> {
        let omissions = self.omissions.iter().take(WARNINGS_MAX).map(|omission| format!("{folder}/{omission}"));
        self.doubt.clone().into_iter().chain(omissions).collect()
    }
}

pub fn pack(folder: &Path, home: &Path, limit: u64) -> Result<Packed> {
    pack_folder(folder, home, limit, Selection::as_git_does)
}

/// A virtual environment is of no use in a container, and compiled modules change with every run.
pub fn pack_python(folder: &Path, home: &Path, limit: u64) -> Result<Packed> {
    pack_folder(folder, home, limit, Selection::of_python_project)
}

/// For a script, whose documents git may well ignore.
pub fn pack_project(folder: &Path, home: &Path, limit: u64) -> Result<Packed> {
    pack_folder(folder, home, limit, Selection::of_project)
}

fn pack_folder(
    folder: &Path,
    home: &Path,
    limit: u64,
    select: fn(&Path, &Path) -> Result<Selection>,
) -> Result<Packed> {
    let packed = folder.canonicalize().map_err(Error::input).and_then(|root| {
        let selection = select(&root, home)?;
        archive(selection, root, "", home, limit)
    });
    packed.map_err(|error| match error {
        Error::Input(cause) => Error::input(format!(
            "cannot pack {} for /src: {cause}. List what tasks do not need in .drovewayignore",
            folder.display()
        )),
        other => other,
    })
}

/// A file at or beneath `path` in the folder that is not among those that were packed.
pub fn first_unsent(folder: &Path, path: &Path, packed: &BTreeSet<PathBuf>) -> Option<PathBuf> {
    let resolved = folder.join(path).canonicalize().ok()?;
    let there = Selection::of_everything(&resolved).ok()?;
    let inside = resolved.strip_prefix(folder).ok()?;
    there.paths.iter().map(|beneath| inside.iter().chain(beneath).collect()).find(|path| !packed.contains(path))
}

/// A file or a whole folder, under this name.
pub fn pack_as(name: &str, path: &Path, home: &Path, limit: u64) -> Result<Packed> {
    if Path::new(name).file_name().is_none_or(|own| own != name) {
        return Err(Error::input("a name under /in has no slash"));
    }
    let root = path.canonicalize().map_err(Error::input)?;
    if !root.is_file() && !root.is_dir() {
        return Err(Error::input("it is neither a file nor a folder"));
    }
    archive(Selection::of_everything(&root)?, root, name, home, limit)
}

fn archive(
    Selection { paths, doubt }: Selection,
    root: PathBuf,
    name: &str,
    home: &Path,
    limit: u64,
) -> Result<Packed> {
    let archive = std::fs::create_dir_all(home).and_then(|()| NamedTempFile::new_in(home));
    let archive =
        archive.map_err(|cause| Error::unavailable(format!("cannot write in {}: {cause}", home.display())))?;
    let origin = Origin { root: root.clone(), name: name.into(), mounts: Vec::new() };
    let mut packer = Packer::bundle(BufWriter::new(archive.as_file()), "the content", origin, limit);
    for path in &paths {
        // `join` would end the path of the root itself in a slash.
        let beneath = |folder: &Path| folder.components().chain(path.components()).collect::<PathBuf>();
        let inside = beneath(Path::new(name));
        if !inside.as_os_str().is_empty() {
            packer.add_path(&beneath(&root), &inside).map_err(Error::input)?;
        }
    }
    let omissions = packer.finish()?;
    Ok(Packed { archive, paths, omissions, doubt })
}
