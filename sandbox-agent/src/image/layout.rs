//! Imports OCI image layouts, which `docker save` also writes since Docker 25.

use std::fs::File;
use std::path::Path;

use super::manifest::{Descriptor, Document, INDEX_DEPTH_MAX, Platform, choose, nested_too_deep};
use super::selection::{Listed, select};
use super::store::{Image, ImageStore, read_document};
use crate::{Digest, Error, Result};

const TAG: &str = "org.opencontainers.image.ref.name";
/// Docker and containerd keep the whole name here, and only what follows its colon in [`TAG`].
const NAME: &str = "io.containerd.image.name";
/// Each marks an attestation or a signature of another entry.
const ATTACHMENT_MARKS: [&str; 2] = ["io.containerd.manifest.subject", "vnd.docker.reference.type"];

impl ImageStore {
    /// `wanted` is a tag or a name, and may be left out when the layout holds one image.
    pub fn import_layout(&self, layout: &Path, wanted: Option<&str>, platform: &Platform) -> Result<Image> {
        self.import_folder(layout, &layout.display().to_string(), wanted, platform)
    }

    /// `what` is the user's name for the folder, or for the archive that it came from.
    pub(super) fn import_folder(
        &self,
        folder: &Path,
        what: &str,
        wanted: Option<&str>,
        platform: &Platform,
    ) -> Result<Image> {
        let entries = images_in_index(folder, what)?;
        if !entries.is_empty() {
            let listed: Vec<_> = entries.iter().enumerate().map(listing).collect();
            let selected = select(&listed, what, wanted, platform)?;
            let builds = selected.into_iter().map(|position| entries[position].clone()).collect();
            return self.copy_image(folder, builds, platform);
        }
        if folder.join("manifest.json").is_file() {
            return self.import_classic(folder, what, wanted, platform);
        }
        Err(Error::NotFound(format!(
            "{what} holds no image: neither an index.json nor a manifest.json lists one; write it with `docker save`, not `docker export`"
        )))
    }

    fn copy_image(&self, layout: &Path, mut builds: Vec<Descriptor>, platform: &Platform) -> Result<Image> {
        for _ in 0..INDEX_DEPTH_MAX {
            let digest = choose(&builds, platform)?.digest;
            self.copy_blob(layout, &digest)?;
            let document = Document::parse(&read_document(&self.blob_path(&digest))?, &digest)?;
            if let Some(inner) = document.manifests {
                builds = inner;
                continue;
            }
            document.blobs().try_for_each(|blob| self.copy_blob(layout, &blob.digest))?;
            return self.image(&digest);
        }
        Err(nested_too_deep())
    }

    fn copy_blob(&self, layout: &Path, digest: &Digest) -> Result<()> {
        if !self.has(digest) {
            let blob = File::open(layout.join("blobs/sha256").join(digest.hex())).map_err(|cause| {
                Error::Invalid(format!("the layout lacks the blob {digest} ({cause}); export the image again"))
            })?;
            self.add(blob, Some(digest))?;
        }
        Ok(())
    }
}

fn images_in_index(folder: &Path, what: &str) -> Result<Vec<Descriptor>> {
    let path = folder.join("index.json");
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let index = Document::parse(&read_document(&path)?, format!("the index.json of {what}"))?;
    let mut entries = index.manifests.unwrap_or_default();
    entries.retain(|entry| ATTACHMENT_MARKS.iter().all(|mark| entry.annotation(mark).is_none()));
    Ok(entries)
}

fn listing((position, entry): (usize, &Descriptor)) -> Listed<'_> {
    Listed {
        position,
        content: entry.digest.hex(),
        name: entry.annotation(NAME).or(entry.annotation(TAG)),
        tag: entry.annotation(TAG),
        platform: entry.platform.as_ref(),
    }
}
