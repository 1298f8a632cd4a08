//! Chooses which of a folder's files go to tasks.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ignore::{DirEntry, WalkBuilder};

use crate::{Error, Result};

pub const NEVER: [&str; 2] = [".git", ".env"];
const PYTHONS_CACHES: [&str; 4] = ["__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"];
const BUILT: [&str; 2] = ["node_modules", "target"];

pub struct Selection {
    /// Relative to the folder, whose own path is empty.
    pub paths: BTreeSet<PathBuf>,
    /// Why files may be missing.
    pub doubt: Option<String>,
}

impl Selection {
    pub fn of_everything(root: &Path) -> Result<Self> {
        Self::of(WalkBuilder::new(root).standard_filters(false), root)
    }

    pub fn of_project(root: &Path, home: &Path) -> Result<Self> {
        Self::of(&walk(root, home, |entry| !BUILT.iter().any(|name| entry.file_name() == *name)), root)
    }

    pub fn of_python_project(root: &Path, home: &Path) -> Result<Self> {
        let is_an_environment =
            |folder: &Path| ["pyvenv.cfg", "conda-meta"].iter().any(|mark| folder.join(mark).exists());
        Self::of_git(root, home, move |entry| {
            let is_a_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            !is_a_folder
                || !(PYTHONS_CACHES.iter().any(|name| entry.file_name() == *name) || is_an_environment(entry.path()))
        })
    }

    /// What git tracks, or would.
    pub fn as_git_does(root: &Path, home: &Path) -> Result<Self> {
        Self::of_git(root, home, |_| true)
    }

    fn of_git(root: &Path, home: &Path, takes: impl Fn(&DirEntry) -> bool + Send + Sync + 'static) -> Result<Self> {
        // Inside a repository the rules of its upper folders hold, as they do for git. Outside one, they are nobody's.
        let repository = root.ancestors().find(|ancestor| ancestor.join(".git").exists());
        let mut unignored = walk(root, home, takes);
        unignored.git_ignore(true).parents(repository.is_some()).require_git(repository.is_some());
        let mut selection = Self::of(&unignored, root)?;
        let Some(repository) = repository else { return Ok(selection) };
        match tracked(repository, root) {
            Ok(tracked) => {
                let ignored = tracked.iter().filter(|path| !selection.paths.contains(*path));
                let wanted: HashSet<_> =
                    ignored.flat_map(|path| path.ancestors()).map(|path| root.join(path)).collect();
                let mut of_ignored = walk(root, home, move |entry| wanted.contains(entry.path()));
                selection.paths.extend(Self::of(of_ignored.parents(true), root)?.paths);
            }
            Err(cause) => {
                selection.doubt =
                    Some(format!("/src lacks any tracked file that .gitignore matches, as git failed: {cause}"));
            }
        }
        Ok(selection)
    }

    fn of(walk: &WalkBuilder, root: &Path) -> Result<Self> {
        let relative = |entry: DirEntry| entry.path().strip_prefix(root).unwrap_or(entry.path()).to_owned();
        let paths = walk.build().map(|entry| entry.map(relative)).collect::<Result<_, _>>().map_err(Error::input)?;
        Ok(Self { paths, doubt: None })
    }
}

/// It leaves out `home`, which holds tokens, and the files that this command's own output goes to.
fn walk(root: &Path, home: &Path, takes: impl Fn(&DirEntry) -> bool + Send + Sync + 'static) -> WalkBuilder {
    let home = home.canonicalize().ok();
    let outputs = [std::io::stdout().as_fd(), std::io::stderr().as_fd()]
        .map(|output| rustix::fs::fstat(output).ok().map(|file| (file.st_dev, file.st_ino)));
    let mut walk = WalkBuilder::new(root);
    walk.standard_filters(false).add_custom_ignore_filename(".drovewayignore").filter_entry(move |entry| {
        let is_output = entry.metadata().is_ok_and(|file| outputs.contains(&Some((file.dev(), file.ino()))));
        let is_private = NEVER.iter().any(|name| entry.file_name() == *name) || Some(entry.path()) == home.as_deref();
        !is_output && !is_private && takes(entry)
    });
    walk
}

/// The files beneath `root` that git tracks, relative to it.
fn tracked(repository: &Path, root: &Path) -> Result<Vec<PathBuf>, String> {
    let listed = Command::new("git")
        .arg("--git-dir")
        .arg(repository.join(".git"))
        .arg("--work-tree")
        .arg(repository)
        // A repository's own settings could name a program for git to run.
        .args(["-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--recurse-submodules"])
        .current_dir(root)
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| cause.to_string())?;
    if !listed.status.success() {
        return Err(String::from_utf8_lossy(&listed.stderr).trim().to_owned());
    }
    let paths = listed.stdout.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
}
