//! Makes an image of another and one more layer.

use serde_json::{Value, json};

use super::manifest::{Descriptor, OCI_MANIFEST};
use super::store::{Image, ImageStore, read_document};
use crate::{Digest, Error, Result};

impl ImageStore {
    /// The layer is a plain tar archive, and need not be in the store. The image's settings stay as they are.
    pub fn with_layer(&self, base: &Image, layer: Digest, size: u64) -> Result<Image> {
        let unusable = || Error::Invalid(format!("the configuration of {} lists no layers", base.digest));
        let config = read_document(&self.blob_path(&base.config.digest))?;
        let mut config: Value = serde_json::from_slice(&config).map_err(|_| unusable())?;
        config.pointer_mut("/rootfs/diff_ids").and_then(Value::as_array_mut).ok_or_else(unusable)?.push(json!(layer));
        if let Some(Value::Array(history)) = config.get_mut("history") {
            history.push(json!({"created_by": "droveway"}));
        }
        let added = Descriptor::new("application/vnd.oci.image.layer.v1.tar", layer, size);
        self.add_image(&config, &base.layers.iter().chain([&added]).collect::<Vec<_>>())
    }

    pub(super) fn add_image(&self, config: &Value, layers: &[&Descriptor]) -> Result<Image> {
        let config = config.to_string();
        let digest = self.add(config.as_bytes(), None)?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": Descriptor::new("application/vnd.oci.image.config.v1+json", digest, config.len() as u64),
            "layers": layers,
        });
        self.image(&self.add(manifest.to_string().as_bytes(), None)?)
    }
}
