//! Keeps a worker's own image store within a size, by removing the images that were used longest ago.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use super::rootfs::SIZE;
use super::store::{ImageStore, Pruned};
use crate::Result;
use crate::error::Context;

struct Unpacked {
    /// Its folder, and its blobs.
    paths: Vec<PathBuf>,
    bytes: u64,
    used_at: SystemTime,
    /// Held alone, so that no task takes the image up meanwhile. `None` if one is using it.
    lock: Option<File>,
}

impl ImageStore {
    /// The size of the file system that holds the store.
    pub fn disk_bytes(&self) -> Result<u64> {
        rustix::fs::statvfs(self.root()).map(|disk| disk.f_blocks * disk.f_frsize).at("measure", self.root())
    }

    /// Removes unused images until all together take at most `limit` bytes. Nothing may be added to the store meanwhile.
    /// A store that has names is a user's own, and stays as it is.
    pub fn evict(&self, limit: u64) -> Result<Pruned> {
        if self.names()?.is_empty() { self.alone(|| self.evict_alone(limit)) } else { Ok(Pruned::default()) }
    }

    fn evict_alone(&self, limit: u64) -> Result<Pruned> {
        let folder = self.unpacked_dir();
        let entries = fs::read_dir(&folder).at("list", &folder)?.flatten();
        let mut images: Vec<Unpacked> = entries.filter_map(|entry| self.describe(entry.path())).collect();
        images.sort_by_key(|image| (image.lock.is_some(), Reverse(image.used_at)));
        let mut total: u64 = 0;
        let mut kept = HashSet::new();
        images.retain(|image| {
            total = total.saturating_add(image.bytes);
            let stays = image.lock.is_none() || total <= limit;
            if stays {
                kept.extend(image.paths.iter().cloned());
            }
            !stays
        });
        // Those of a fetch that has failed spare the next one their download.
        let blobs = self.root().join("blobs");
        let mut others: Vec<_> = fs::read_dir(&blobs).at("list", &blobs)?.flatten().collect();
        others.retain(|blob| !kept.contains(&blob.path()));
        let others_bytes: u64 = others.iter().filter_map(|blob| blob.metadata().ok()).map(|blob| blob.len()).sum();
        if total.saturating_add(others_bytes) <= limit {
            kept.extend(others.iter().map(fs::DirEntry::path));
        }
        // Only the locks of those that go are still held.
        self.remove_all_but(&kept)
    }

    /// `None` for one that nothing uses and that is of no use: it is not whole, or has the owners of another id map.
    fn describe(&self, folder: PathBuf) -> Option<Unpacked> {
        let lock = File::open(&folder).ok()?;
        let used_at = lock.metadata().and_then(|folder| folder.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
        let lock = lock.try_lock().is_ok().then_some(lock);
        let hex = folder.file_name()?.to_str()?.split('-').next()?;
        let image = self.image(&format!("sha256:{hex}").parse().ok()?).ok();
        let Some(image) = image.filter(|image| self.unpacked_path(image) == folder) else {
            return lock.is_none().then(|| Unpacked { paths: vec![folder], bytes: 0, used_at, lock });
        };
        let files_bytes: u64 =
            fs::read_to_string(folder.join(SIZE)).ok().and_then(|size| size.parse().ok()).unwrap_or(0);
        let paths = image.blobs().map(|blob| self.blob_path(blob)).chain([folder]).collect();
        Some(Unpacked { paths, bytes: files_bytes.saturating_add(image.size()), used_at, lock })
    }
}
