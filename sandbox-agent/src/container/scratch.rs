//! The writable layer of a container.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::sync::OwnedRwLockReadGuard;

use super::{Owner, give_to};
use crate::error::Context;
use crate::files::remove_tree;
use crate::{Result, Rootfs};

/// It is removed in the background when it is dropped.
pub struct Scratch {
    pub upper: PathBuf,
    /// The overlay's own.
    pub work: PathBuf,
    /// What lies beneath it, which must not be evicted meanwhile.
    pub rootfs: Rootfs,
    alive: Option<OwnedRwLockReadGuard<()>>,
}

impl Scratch {
    pub fn create(path: PathBuf, rootfs: Rootfs, alive: OwnedRwLockReadGuard<()>) -> Result<Self> {
        let scratch = Self { work: path.with_extension("work"), upper: path, rootfs, alive: Some(alive) };
        for folder in [&scratch.upper, &scratch.work] {
            fs::create_dir(folder).and_then(|()| give_to_root(folder, 0o755)).at("create", folder)?;
        }
        Ok(scratch)
    }
}

/// Makes it belong to a container's root, with this mode whatever the umask.
pub fn give_to_root(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    give_to(Owner::default(), path)
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let folders = [&mut self.upper, &mut self.work].map(std::mem::take);
        let alive = self.alive.take();
        // Without a runtime, the next start of the sandbox removes it.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn_blocking(move || {
            for folder in folders {
                if let Err(cause) = remove_tree(&folder) {
                    tracing::warn!(%cause, "cannot remove {}", folder.display());
                }
            }
            drop(alive);
        });
    }
}
