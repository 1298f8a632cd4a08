//! Packages and bridged files on their way in and out.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use ignore::WalkBuilder;
use tar::{Builder, HeaderMode};
use tempfile::NamedTempFile;

use crate::Error;

/// Each source goes in under its name. Links are followed.
pub fn pack(entries: Vec<(PathBuf, PathBuf)>) -> io::Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    let mut archive = Builder::new(BufWriter::new(file.as_file()));
    archive.mode(HeaderMode::Complete);
    archive.sparse(false);
    for (source, name) in entries {
        let named = |cause: io::Error| io::Error::new(cause.kind(), format!("{}: {cause}", source.display()));
        archive.append_path_with_name(&source, name).map_err(named)?;
    }
    archive.into_inner()?.flush()?;
    Ok(file)
}

/// Each source with its name; and the names of the links and special files that cannot go along.
type Entries = (Vec<(PathBuf, PathBuf)>, Vec<PathBuf>);

/// All that the folder holds, but for `.git`, what `.drovewayignore` lists, and links that lead out. A `.env` is kept
/// only beside a `protocol.aimd`.
pub fn package_entries(folder: &Path, limit: u64) -> Result<Entries, Error> {
    let root = folder.canonicalize()?;
    let mut entries = Vec::new();
    let mut size = 0;
    let mut walk = WalkBuilder::new(&root);
    let inside = root.clone();
    walk.standard_filters(false).add_custom_ignore_filename(".drovewayignore").follow_links(true);
    let (leading_out, omitted) = mpsc::channel();
    let special = leading_out.clone();
    walk.sort_by_file_name(Ord::cmp).filter_entry(move |entry| {
        let name = entry.file_name();
        let path = entry.path();
        if name == ".git" || (name == ".env" && !path.with_file_name("protocol.aimd").is_file()) {
            return false;
        }
        let stays = !entry.path_is_symlink() || path.canonicalize().is_ok_and(|target| target.starts_with(&inside));
        if !stays {
            let _ = leading_out.send(path.to_owned());
        }
        stays
    });
    let unreadable = |cause: ignore::Error| Error::Invalid(format!("cannot pack {}: {cause}", folder.display()));
    for entry in walk.build().skip(1) {
        let entry = match entry {
            Err(cause) if cause.io_error().is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound) => continue,
            entry => entry.map_err(unreadable)?,
        };
        let found = entry.metadata().map_err(unreadable)?;
        size += found.len();
        if size > limit {
            return Err(Error::Invalid(format!(
                "{} holds at least {size} bytes; the limit is {limit} bytes. List what calls do not need in .drovewayignore",
                folder.display()
            )));
        }
        if let (Ok(name), true) = (entry.path().strip_prefix(&root), found.is_dir() || found.is_file()) {
            entries.push((entry.path().to_owned(), name.to_owned()));
        } else {
            let _ = special.send(entry.into_path());
        }
    }
    Ok((entries, omitted.try_iter().filter_map(|path| Some(path.strip_prefix(&root).ok()?.to_owned())).collect()))
}

/// Takes the regular files at the archive's top that are `wanted`, so no name can lead out of the folder.
pub fn unpack(archive: File, folder: &Path, wanted: impl Fn(&Path) -> bool) -> io::Result<()> {
    for entry in tar::Archive::new(io::BufReader::new(archive)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if entry.header().entry_type().is_file() && path.file_name() == Some(path.as_os_str()) && wanted(&path) {
            entry.set_preserve_mtime(false);
            entry.unpack(folder.join(path))?;
        }
    }
    Ok(())
}
