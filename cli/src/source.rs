//! Packs a workflow's folder, which tasks see as /src.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use droveway_sandbox::files::{Links, Packer};
use ignore::WalkBuilder;
use tempfile::NamedTempFile;

use crate::output::tell;
use crate::{Error, Result};

const NEVER: [&str; 2] = [".git", ".env"];

/// `home` is left out too, as it holds tokens.
pub fn pack(folder: &Path, home: PathBuf, limit: u64) -> Result<NamedTempFile> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::input(format!(
            "cannot pack {} for /src: {cause}. List what tasks do not need in .drovewayignore",
            folder.display()
        ))
    };
    let folder = folder.canonicalize().map_err(|cause| unreadable(&cause))?;
    let archive = NamedTempFile::new_in(&home)
        .map_err(|cause| Error::unavailable(format!("cannot write in {}: {cause}", home.display())))?;
    let home = home.canonicalize().unwrap_or(home);
    // Inside a repository the rules of its upper folders hold, as they do for git. Outside one, they are nobody's.
    let in_repository = folder.ancestors().any(|ancestor| ancestor.join(".git").exists());
    let mut walk = WalkBuilder::new(&folder);
    walk.standard_filters(false).git_ignore(true).parents(in_repository).require_git(in_repository);
    walk.add_custom_ignore_filename(".drovewayignore").sort_by_file_name(Ord::cmp);
    walk.filter_entry(move |entry| !NEVER.iter().any(|never| entry.file_name() == *never) && entry.path() != home);

    let mut packer = Packer::new(BufWriter::new(archive.as_file()), "the folder", Links::Inside, limit);
    for entry in walk.build().skip(1) {
        let entry = entry.map_err(|cause| unreadable(&cause))?;
        packer
            .add_path(entry.path(), entry.path().strip_prefix(&folder).unwrap_or(entry.path()))
            .map_err(|cause| unreadable(&cause))?;
    }
    for path in packer.finish()?.iter().take(5) {
        tell!("note: {} is not in /src: it is a special file, or a link that leads out of the folder", path.display());
    }
    Ok(archive)
}
