//! Where symbolic links lead, by their text alone.

use std::path::{Component, Path, PathBuf};

/// Whether a link at `path` (relative to a tree's root) can lead only to places in that tree.
///
/// `..` may only lead the target: after a step through another link it could climb anywhere.
pub fn link_stays_inside(path: &Path, target: &Path) -> bool {
    let steps = || target.components().filter(|step| *step != Component::CurDir);
    let climbs = steps().take_while(|step| *step == Component::ParentDir).count();
    climbs < path.components().count() && steps().skip(climbs).all(|step| matches!(step, Component::Normal(_)))
}

/// The absolute path that a link at the absolute `path` names.
pub(super) fn destination(path: &Path, target: &Path) -> PathBuf {
    let mut destination = PathBuf::new();
    for step in path.with_file_name(target).components() {
        match step {
            Component::ParentDir => drop(destination.pop()),
            step => destination.push(step),
        }
    }
    destination
}

/// The target with which a link at `path` leads to `destination`. Both are relative to one root.
pub(super) fn relative_target(path: &Path, destination: &Path) -> PathBuf {
    let folder = path.parent().unwrap_or(Path::new(""));
    let shared = folder.components().zip(destination.components()).take_while(|(one, other)| one == other).count();
    let climbs = folder.components().skip(shared).map(|_| Component::ParentDir);
    let target: PathBuf = climbs.chain(destination.components().skip(shared)).collect();
    if target.as_os_str().is_empty() { ".".into() } else { target }
}
