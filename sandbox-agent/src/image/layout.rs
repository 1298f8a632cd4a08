//! Imports OCI image layouts, as folders and as tar archives.

use std::fs::File;
use std::path::Path;

use super::manifest::{Descriptor, Document, INDEX_DEPTH_MAX, Platform, choose, nested_too_deep};
use super::store::{Image, ImageStore, read_document};
use crate::error::Context;
use crate::files::unpack_bundle;
use crate::{Digest, Error, Result};

impl ImageStore {
    /// `tag` may be left out when the layout holds one image.
    pub fn import_layout(&self, layout: &Path, tag: Option<&str>, platform: &Platform) -> Result<Image> {
        if !layout.join("index.json").is_file() {
            return Err(Error::NotFound(format!("{} is not an OCI layout: it has no index.json", layout.display())));
        }
        let index = Document::parse(&read_document(&layout.join("index.json"))?, "index.json")?;
        let mut entries = with_tag(index.manifests.unwrap_or_default(), tag)?;
        for _ in 0..INDEX_DEPTH_MAX {
            let digest = choose(&entries, platform)?.digest;
            self.copy_blob(layout, &digest)?;
            let document = Document::parse(&read_document(&self.blob_path(&digest))?, &digest)?;
            if let Some(inner) = document.manifests {
                entries = inner;
                continue;
            }
            document.blobs().try_for_each(|blob| self.copy_blob(layout, &blob.digest))?;
            return self.image(&digest);
        }
        Err(nested_too_deep())
    }

    pub fn import_archive(&self, archive: &Path, tag: Option<&str>, platform: &Platform) -> Result<Image> {
        let what = archive.display().to_string();
        let file = File::open(archive).map_err(|cause| Error::NotFound(format!("cannot open {what}: {cause}")))?;
        let layout = self.scratch_dir()?;
        // A plain tar holds no more than its own size.
        let limit = file.metadata().at("read", archive)?.len();
        unpack_bundle(file, layout.path(), &what, limit)?;
        if !layout.path().join("index.json").is_file() {
            return Err(Error::Invalid(format!(
                "{what} is not an OCI archive: it has no index.json; convert it with `skopeo copy docker-archive:{what} oci-archive:NEW.tar`"
            )));
        }
        self.import_layout(layout.path(), tag, platform)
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

fn with_tag(entries: Vec<Descriptor>, tag: Option<&str>) -> Result<Vec<Descriptor>> {
    let mut tags: Vec<&str> = entries.iter().filter_map(Descriptor::tag).collect();
    tags.sort_unstable();
    tags.dedup();
    let listed = tags.join(", ");
    match tag {
        Some(tag) if tags.contains(&tag) => Ok(entries.into_iter().filter(|entry| entry.tag() == Some(tag)).collect()),
        Some(tag) => Err(Error::NotFound(format!("the layout has no tag {tag:?}; it has [{listed}]"))),
        None if tags.len() > 1 => {
            Err(Error::NotFound(format!("the layout holds several images; add one of its tags as `:TAG`: {listed}")))
        }
        None => Ok(entries),
    }
}
