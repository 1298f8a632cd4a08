//! Flattens an image's layers into the folder that containers are laid over.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::manifest::{Descriptor, Platform};
use super::store::{Image, ImageStore};
use crate::digest::Hashing;
use crate::error::Context;
use crate::files::{Ownership, Unpacker};
use crate::{Error, IdMap, Result};

/// An unpacked image has a folder with these two: its files, and their size in bytes.
const FILES: &str = "root";
pub(super) const SIZE: &str = "size";

/// An unpacked image, and what it says of its process. It is not evicted while a clone of this is kept.
#[derive(Clone, Debug, Default)]
pub struct Rootfs {
    pub path: PathBuf,
    pub env: Vec<(String, String)>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    _shared_lock: Option<Arc<File>>,
}

impl Rootfs {
    pub(crate) fn of_folder(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }
}

impl ImageStore {
    /// The name begins with the image's digest, up to a dash.
    pub(super) fn unpacked_path(&self, image: &Image) -> PathBuf {
        self.unpacked_dir().join(format!("{}-{}", image.digest.hex(), IdMap::of_this_process().name()))
    }

    /// `None` if the image is not unpacked, or is being evicted. It does not block.
    pub fn unpacked(&self, image: &Image) -> Option<Rootfs> {
        let folder = self.unpacked_path(image);
        let lock = File::open(&folder).ok()?;
        lock.try_lock_shared().ok()?;
        // Eviction takes those first that were used longest ago. It may have taken this one before the lock.
        let _ = lock.set_modified(SystemTime::now());
        let path = Some(folder.join(FILES)).filter(|path| path.exists())?;
        let process = image.process.clone();
        let pairs = process.env.iter().flatten().filter_map(|entry| entry.split_once('='));
        Some(Rootfs {
            path,
            env: pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            user: process.user.filter(|user| !user.is_empty()),
            workdir: process.working_dir.filter(|folder| !folder.is_empty()),
            entrypoint: process.entrypoint.filter(|words| *words != [""]).unwrap_or_default(),
            cmd: process.cmd.unwrap_or_default(),
            _shared_lock: Some(Arc::new(lock)),
        })
    }

    /// Unpacks the image unless that was done before. It may take up to `limit` bytes.
    pub fn unpack(&self, image: &Image, limit: u64) -> Result<Rootfs> {
        let host = Platform::host();
        if !image.platform.runs_here() {
            return Err(Error::Invalid(format!("the image is built for {}, and this host is {host}", image.platform)));
        }
        let _lock = self.lock(image.digest.hex())?;
        let folder = self.unpacked_path(image);
        if !folder.exists() {
            let scratch = self.scratch_dir()?;
            self.unpack_into(scratch.path(), image, limit)?;
            fs::rename(scratch.keep(), &folder).at("create", &folder)?;
        }
        self.unpacked(image).ok_or_else(|| Error::Unavailable(format!("{} cannot be used", folder.display())))
    }

    fn unpack_into(&self, folder: &Path, image: &Image, limit: u64) -> Result<()> {
        let files = folder.join(FILES);
        fs::create_dir(&files).at("create", &files)?;
        let mut unpacker = Unpacker::new(&files, "the image", limit, Ownership::AsInTheArchive)?;
        apply_layers(self, image, &mut unpacker)?;
        fs::write(folder.join(SIZE), unpacker.finish()?.to_string()).at("write in", folder)?;
        for folder in [folder, &files] {
            fs::set_permissions(folder, Permissions::from_mode(0o755)).at("open up", folder)?;
        }
        // After a power cut the name must not stand for files that were never written.
        rustix::fs::syncfs(File::open(folder).at("open", folder)?).at("sync", folder)
    }
}

fn apply_layers(store: &ImageStore, image: &Image, unpacker: &mut Unpacker) -> Result<()> {
    for layer in &image.layers {
        let path = store.blob_path(&layer.digest);
        let mut stored = Hashing::new(File::open(&path).at("open", &path)?);
        let applied = decompress(layer, &mut stored).and_then(|content| unpacker.apply_layer(content));
        if stored.finish().at("read", &path)? != layer.digest {
            // With the blob gone, the next build, import or pull brings a sound one.
            fs::remove_file(&path).at("remove", &path)?;
            return Err(Error::Invalid(format!(
                "the stored layer {} was corrupt and has been removed; build, import or pull the image again",
                layer.digest
            )));
        }
        applied.map_err(|error| match error {
            Error::Invalid(cause) => {
                Error::Invalid(format!("the layer {} is corrupt: {cause}; build the image again", layer.digest))
            }
            other => other,
        })?;
    }
    Ok(())
}

fn decompress<'a>(layer: &Descriptor, stored: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    match layer.media_type.rsplit(['.', '+']).next() {
        Some("tar") => Ok(Box::new(stored)),
        Some("gzip") => Ok(Box::new(flate2::read::MultiGzDecoder::new(stored))),
        Some("zstd") => Ok(Box::new(zstd::Decoder::new(stored).doing("start zstd")?)),
        _ => Err(Error::Invalid(format!("its type {:?} is none of tar, tar+gzip and tar+zstd", layer.media_type))),
    }
}
