//! Flattens an image's layers into the folder that containers are laid over.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::manifest::{Descriptor, Platform};
use super::store::{Image, ImageStore};
use crate::container::task_owner;
use crate::digest::Hashing;
use crate::error::Context;
use crate::files::Unpacker;
use crate::{Error, Result};

/// An unpacked image.
#[derive(Clone, Debug)]
pub struct Rootfs {
    pub path: PathBuf,
    /// The image's `Env`.
    pub env: Vec<(String, String)>,
}

impl ImageStore {
    /// Unpacks the image unless that was done before. It may take up to `limit` bytes.
    pub fn unpack(&self, image: &Image, limit: u64) -> Result<Rootfs> {
        let host = Platform::host();
        if image.platform != host {
            return Err(Error::Invalid(format!("the image is built for {}, and this host is {host}", image.platform)));
        }
        let path = self.unpacked_dir().join(image.digest.hex());
        if !path.exists() {
            let _lock = self.lock(image.digest.hex())?;
            if !path.exists() {
                let scratch = self.scratch_dir()?;
                apply_layers(self, image, Unpacker::new(scratch.path(), "the image", limit, task_owner())?)?;
                fs::set_permissions(&scratch, Permissions::from_mode(0o755)).at("open up", scratch.path())?;
                // After a power cut the name must not stand for files that were never written.
                rustix::fs::syncfs(File::open(&scratch).at("open", scratch.path())?).at("sync", scratch.path())?;
                fs::rename(scratch.keep(), &path).at("create", &path)?;
            }
        }
        let pairs = image.process.env.iter().flatten().filter_map(|entry| entry.split_once('='));
        Ok(Rootfs { path, env: pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect() })
    }
}

fn apply_layers(store: &ImageStore, image: &Image, mut unpacker: Unpacker) -> Result<()> {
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
