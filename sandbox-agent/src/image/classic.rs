//! Imports the layout that `docker save` wrote before Docker 25, and that Podman, skopeo and others still write.
//!
//! Its `manifest.json` names files where OCI names digests, so the image's manifest is made here.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::compression::{Compression, UNPACKED_BYTES_MAX, decompress};
use super::manifest::{Descriptor, OCI_MANIFEST, Platform};
use super::selection::{Listed, select};
use super::store::{Image, ImageStore, read_document};
use crate::digest::Hashing;
use crate::error::Context;
use crate::{Digest, Error, Result};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Configuration {
    rootfs: Layers,
}

#[derive(Deserialize)]
struct Layers {
    /// The digests of the uncompressed layers.
    diff_ids: Option<Vec<Digest>>,
}

struct Folder<'a> {
    root: PathBuf,
    what: &'a str,
}

impl ImageStore {
    pub(super) fn import_classic(
        &self,
        folder: &Path,
        what: &str,
        wanted: Option<&str>,
        platform: &Platform,
    ) -> Result<Image> {
        let folder = Folder { root: folder.canonicalize().at("open", folder)?, what };
        let all: Vec<Saved> = folder.parse("manifest.json")?;
        let listed: Vec<_> = all.iter().enumerate().flat_map(listings).collect();
        let saved = &all[select(&listed, what, wanted, platform)?[0]];

        let configuration: Configuration = folder.parse(&saved.config)?;
        let diff_ids = configuration.rootfs.diff_ids.unwrap_or_default();
        let names = saved.layers.as_deref().unwrap_or_default();
        if names.len() != diff_ids.len() {
            let cause = format!("it lists {} layers, and the configuration {}", names.len(), diff_ids.len());
            return Err(folder.unsound("manifest.json", cause));
        }
        let layers = names.iter().zip(&diff_ids).map(|(name, diff_id)| self.copy_saved_layer(&folder, name, diff_id));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let config = self.copy_saved_file(&folder.find(&saved.config)?, "application/vnd.oci.image.config.v1+json")?;
        let manifest = json!({"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config, "layers": layers});
        self.image(&self.add(manifest.to_string().as_bytes(), None)?)
    }

    fn copy_saved_layer(&self, folder: &Folder, name: &str, diff_id: &Digest) -> Result<Descriptor> {
        let path = folder.find(name)?;
        let file = File::open(&path).at("open", &path)?;
        let size = file.metadata().at("read", &path)?.len();
        let (compression, content) = decompress(file, &format!("{name} of {}", folder.what))?;
        // A workflow imports its archives on every run, and nearly always finds their layers here.
        if compression == Compression::None && self.has(diff_id) {
            let stored = self.blob_path(diff_id);
            if stored.metadata().at("read", &stored)?.len() == size {
                return Ok(Descriptor::new(compression.layer_type(), diff_id.clone(), size));
            }
        }
        let mut content = content.take(UNPACKED_BYTES_MAX + 1);
        let digest = Hashing::new(&mut content).finish().map_err(|cause| folder.unsound(name, cause))?;
        if content.limit() == 0 {
            let what = format!("{name} of {}, unpacked,", folder.what);
            return Err(Error::TooLarge { what, size: UNPACKED_BYTES_MAX + 1, limit: UNPACKED_BYTES_MAX });
        }
        if digest != *diff_id {
            return Err(folder.unsound(name, format!("it is corrupt, with the digest {digest} in place of {diff_id}")));
        }
        self.copy_saved_file(&path, compression.layer_type())
    }

    fn copy_saved_file(&self, path: &Path, media_type: &str) -> Result<Descriptor> {
        let file = File::open(path).at("open", path)?;
        let size = file.metadata().at("read", path)?.len();
        Ok(Descriptor::new(media_type, self.add(file, None)?, size))
    }
}

impl Folder<'_> {
    /// Follows links, since a layer that occurs twice is a link into the folder of the first.
    fn find(&self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name).canonicalize().map_err(|cause| self.unsound(name, cause))?;
        if !path.starts_with(&self.root) || !path.is_file() {
            return Err(self.unsound(name, "it is not a file of the archive"));
        }
        Ok(path)
    }

    fn parse<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let bytes = read_document(&self.find(name)?)?;
        serde_json::from_slice(&bytes).map_err(|cause| self.unsound(name, cause))
    }

    fn unsound(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::Invalid(format!("cannot use {name:?} of {}: {cause}; save the image again", self.what))
    }
}

fn listings((position, saved): (usize, &Saved)) -> Vec<Listed<'_>> {
    let listing = |name| Listed { position, content: &saved.config, name, tag: None, platform: None };
    match saved.repo_tags.as_deref().unwrap_or_default() {
        [] => vec![listing(None)],
        names => names.iter().map(|name| listing(Some(name.as_str()))).collect(),
    }
}
