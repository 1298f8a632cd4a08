//! Images, fetched from the coordinator by digest and kept unpacked.

use std::sync::Arc;

use droveway_proto::Client;
use droveway_sandbox::{Digest, Image, ImageStore, Rootfs};
use droveway_workflow::{Failure, code};
use quick_cache::sync::Cache;
use tokio::sync::RwLock;

use crate::content::download;
use crate::failures::{of_sandbox, off_runtime};

/// How much of the disk unused images may keep.
#[derive(Clone, Copy)]
pub enum ImageCache {
    /// For a store that has names, and that other processes use too.
    Unbounded,
    QuarterOfTheDisk,
    Bytes(u64),
}

pub struct Images {
    store: ImageStore,
    /// By digest: those that have been unpacked. They may have been evicted since.
    known: Cache<String, Image>,
    limit: Option<u64>,
    /// Shared by those that add to the store, and held alone to evict.
    adding: Arc<RwLock<()>>,
}

impl Images {
    pub fn open(store: ImageStore, cache: ImageCache) -> droveway_sandbox::Result<Self> {
        let limit = match cache {
            ImageCache::Unbounded => None,
            ImageCache::QuarterOfTheDisk => Some(store.disk_bytes()? / 4),
            ImageCache::Bytes(limit) => Some(limit),
        };
        Ok(Self { store, known: Cache::new(256), limit, adding: Default::default() })
    }

    /// It may unpack to `bytes_max`.
    pub async fn get(&self, client: &Client, manifest: &str, bytes_max: u64) -> Result<Rootfs, Failure> {
        loop {
            let mut fetched = None;
            let fetch = async {
                let (image, rootfs) = self.fetch(client, manifest, bytes_max).await?;
                fetched = Some(rootfs);
                Ok::<_, Failure>(image)
            };
            let image = self.known.get_or_insert_async(manifest, fetch).await;
            if fetched.is_some() || image.is_err() {
                self.evict().await;
            }
            let image = image?;
            match fetched.or_else(|| self.store.unpacked(&image)) {
                Some(rootfs) => return Ok(rootfs),
                None => drop(self.known.remove(manifest)),
            }
        }
    }

    async fn fetch(&self, client: &Client, manifest: &str, bytes_max: u64) -> Result<(Image, Rootfs), Failure> {
        // It goes with the work on other threads, which outlasts an attempt that is given up.
        let adding = Arc::new(self.adding.clone().read_owned().await);
        let unsound = of_sandbox(code::IMAGE);
        let manifest: Digest = manifest.parse().map_err(&unsound)?;
        while let Some(digest) = self.store.missing(&manifest).map_err(&unsound)?.pop() {
            let file = self.store.scratch_file().map_err(&unsound)?;
            download(client, &digest.to_string(), file.as_file()).await?;
            let store = self.store.clone();
            let adding = adding.clone();
            let add = move || {
                let _adding = adding;
                store.add_file(file, Some(&digest)).map_err(of_sandbox(code::IMAGE))
            };
            off_runtime(add).await?;
        }
        let store = self.store.clone();
        off_runtime(move || {
            let _adding = adding;
            let image = store.image(&manifest).map_err(&unsound)?;
            let rootfs = store.unpack(&image, bytes_max).map_err(unsound)?;
            Ok((image, rootfs))
        })
        .await
    }

    /// It does nothing while an image is being fetched, since that one's end calls it again.
    pub async fn evict(&self) {
        let Some(limit) = self.limit else { return };
        let Ok(alone) = self.adding.clone().try_write_owned() else { return };
        let store = self.store.clone();
        let evict = move || {
            let _alone = alone;
            match store.evict(limit) {
                Ok(evicted) if evicted.unpacked > 0 => {
                    tracing::info!(images = evicted.unpacked, "evicted unused images")
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "cannot evict unused images"),
            }
        };
        let _ = tokio::task::spawn_blocking(evict).await;
    }
}
