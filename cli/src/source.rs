//! Packs a workflow's folder, which tasks see as /src, and what `--file` names.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use droveway_sandbox::files::{Links, Packer};
use ignore::WalkBuilder;
use tempfile::NamedTempFile;

use crate::output::tell;
use crate::{Error, Result};

pub const NEVER: [&str; 2] = [".git", ".env"];

/// An archive, and the special files and links that lead outside, which it lacks.
type Packed = (NamedTempFile, Vec<PathBuf>);

pub fn pack(folder: &Path, home: PathBuf, limit: u64) -> Result<NamedTempFile> {
    pack_folder(folder, home, limit, true).map(noted)
}

/// For a script, whose documents git may well ignore.
pub fn pack_project(folder: &Path, home: PathBuf, limit: u64) -> Result<Packed> {
    pack_folder(folder, home, limit, false)
}

/// `home` is left out too, as it holds tokens.
fn pack_folder(folder: &Path, home: PathBuf, limit: u64, as_git_does: bool) -> Result<Packed> {
    let walk = folder.canonicalize().map_err(Error::input).and_then(|folder| {
        // Inside a repository the rules of its upper folders hold, as they do for git. Outside one, they are nobody's.
        let in_repository = as_git_does && folder.ancestors().any(|ancestor| ancestor.join(".git").exists());
        let (mut walk, own) = (WalkBuilder::new(&folder), home.canonicalize().ok());
        walk.standard_filters(false)
            .git_ignore(as_git_does)
            .parents(in_repository)
            .require_git(in_repository)
            .add_custom_ignore_filename(".drovewayignore");
        let built: &[&str] = if as_git_does { &[] } else { &["node_modules", "target"] };
        walk.filter_entry(move |entry| {
            !NEVER.iter().chain(built).any(|never| entry.file_name() == *never) && Some(entry.path()) != own.as_deref()
        });
        archive(walk, &folder, Path::new(""), &home, limit)
    });
    walk.map_err(|error| match error {
        Error::Input(cause) => Error::input(format!(
            "cannot pack {} for /src: {cause}. List what tasks do not need in .drovewayignore",
            folder.display()
        )),
        other => other,
    })
}

/// A file or a whole folder, under this name.
pub fn pack_as(name: &str, path: &Path, home: &Path, limit: u64) -> Result<NamedTempFile> {
    if Path::new(name).file_name().is_none_or(|own| own != name) {
        return Err(Error::input("a name under /in has no slash"));
    }
    let path = path.canonicalize().map_err(Error::input)?;
    if !path.is_file() && !path.is_dir() {
        return Err(Error::input("it is neither a file nor a folder"));
    }
    let mut walk = WalkBuilder::new(&path);
    walk.standard_filters(false);
    archive(walk, &path, Path::new(name), home, limit).map(noted)
}

fn archive(mut walk: WalkBuilder, root: &Path, name: &Path, home: &Path, limit: u64) -> Result<Packed> {
    let archive = std::fs::create_dir_all(home).and_then(|()| NamedTempFile::new_in(home));
    let archive =
        archive.map_err(|cause| Error::unavailable(format!("cannot write in {}: {cause}", home.display())))?;
    let mut packer = Packer::new(BufWriter::new(archive.as_file()), "the content", Links::Inside, limit);
    for entry in walk.sort_by_file_name(Ord::cmp).build() {
        let entry = entry.map_err(Error::input)?;
        let inside: PathBuf =
            name.components().chain(entry.path().strip_prefix(root).unwrap_or(entry.path()).components()).collect();
        if !inside.as_os_str().is_empty() && entry.path() != archive.path() {
            packer.add_path(entry.path(), &inside).map_err(Error::input)?;
        }
    }
    let left_out = packer.finish()?;
    Ok((archive, left_out))
}

fn noted((archive, left_out): Packed) -> NamedTempFile {
    for path in left_out.iter().take(5) {
        tell!(
            "note: tasks will not see {}: it is a special file, or a link that leads out of its folder",
            path.display()
        );
    }
    archive
}
