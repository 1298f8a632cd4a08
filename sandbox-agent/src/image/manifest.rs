//! The parts of the OCI image format (and Docker's schema 2) that running an image needs.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use super::platform::Platform;
use crate::{Digest, Error, Result};

/// Registries are asked to accept manifests up to this size, and configurations are smaller.
pub const DOCUMENT_BYTES_MAX: u64 = 4 << 20;
pub const INDEX_DEPTH_MAX: usize = 4;

pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const MANIFEST_TYPES: [&str; 4] = [
    OCI_MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing)]
    pub platform: Option<Platform>,
    #[serde(skip_serializing)]
    pub annotations: Option<HashMap<String, String>>,
}

impl Descriptor {
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        Self { media_type: media_type.to_owned(), digest, size, platform: None, annotations: None }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }
}

/// A manifest or an index.
#[derive(Deserialize)]
pub struct Document {
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

impl Document {
    pub fn parse(bytes: &[u8], what: impl fmt::Display) -> Result<Self> {
        serde_json::from_slice(bytes)
            .map_err(|cause| Error::Invalid(format!("{what} is not an OCI manifest or index: {cause}")))
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(self.layers.iter().flatten())
    }
}

/// The build that suits the platform best, and of equally good ones the first.
pub fn choose(entries: &[Descriptor], platform: &Platform) -> Result<Descriptor> {
    let ranked = entries.iter().filter_map(|entry| Some((platform.rank(entry.platform.as_ref()?)?, entry)));
    let best = ranked.min_by_key(|(rank, _)| Reverse(*rank)).map(|(_, entry)| entry);
    best.or_else(|| entries.iter().find(|entry| entry.platform.is_none())).cloned().ok_or_else(|| {
        let offered: Vec<_> = entries.iter().filter_map(|entry| Some(entry.platform.as_ref()?.to_string())).collect();
        Error::NotFound(format!("the image has no build for {platform}; it has [{}]", offered.join(", ")))
    })
}

pub fn nested_too_deep() -> Error {
    Error::Invalid(format!("the image nests indexes more than {INDEX_DEPTH_MAX} deep"))
}

#[derive(Deserialize)]
pub struct Configuration {
    #[serde(flatten)]
    pub platform: Platform,
    pub config: Option<ProcessDefaults>,
}

/// What an image says of its process. Builders write `null` or an empty text for what is not set.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ProcessDefaults {
    pub env: Option<Vec<String>>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
}
