//! Imports tar archives of images, plain or compressed.

use std::fs::File;
use std::path::Path;

use super::compression::{Compression, UNPACKED_BYTES_MAX, decompress};
use super::manifest::Platform;
use super::store::{Image, ImageStore};
use crate::error::Context;
use crate::files::{remove_tree, unpack_bundle};
use crate::{Error, Result};

impl ImageStore {
    /// Takes an OCI archive or one from `docker save`. `wanted` may be left out when it holds one image.
    pub fn import_archive(&self, archive: &Path, wanted: Option<&str>, platform: &Platform) -> Result<Image> {
        let what = archive.display().to_string();
        let file = File::open(archive).map_err(|cause| Error::NotFound(format!("cannot open {what}: {cause}")))?;
        let metadata = file.metadata().at("read", archive)?;
        let (compression, content) = decompress(file, &what)?;
        // A plain tar holds no more than its own size, which a pipe does not tell.
        let is_size_known = compression == Compression::None && metadata.is_file();
        let limit = if is_size_known { metadata.len() } else { UNPACKED_BYTES_MAX };
        let folder = self.scratch_dir()?.keep();
        let unpacked = unpack_bundle(content, &folder, &what, limit);
        let imported = unpacked.and_then(|()| self.import_folder(&folder, &what, wanted, platform));
        // A `TempDir` could not remove read-only folders. What stays is left to `prune`.
        let _ = remove_tree(&folder);
        imported
    }
}
