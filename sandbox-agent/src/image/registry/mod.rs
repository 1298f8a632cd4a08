//! Pulls from registries that speak the OCI distribution protocol.

mod certificates;
mod credentials;
mod endpoint;
mod failure;
mod location;
mod redirect;
mod settings;
mod sign_in;

use oci_spec::distribution::Reference;

use self::endpoint::Endpoint;
use self::location::Location;
use self::settings::Settings;
use super::manifest::{Descriptor, Document, INDEX_DEPTH_MAX, Platform, choose, nested_too_deep};
use super::store::{Image, ImageStore};
use crate::error::off_runtime;
use crate::{Digest, Error, Result};

impl ImageStore {
    /// Tries the registry's mirrors in their order, and then the registry.
    pub async fn pull(&self, reference: &str, platform: &Platform) -> Result<Image> {
        self.pull_with(&Settings::from_environment()?, reference, platform).await
    }

    async fn pull_with(&self, settings: &Settings, reference: &str, platform: &Platform) -> Result<Image> {
        let wanted: Reference = reference
            .parse()
            .map_err(|cause| Error::Invalid(format!("{reference:?} is not an image reference: {cause}")))?;
        let registry = Location::of_registry(wanted.registry());
        for mirror in settings.mirrors.iter().filter(|mirror| mirror.mirrored.as_ref() == Some(&registry.name)) {
            match self.pull_from(settings, mirror, &wanted, platform).await {
                Ok(image) => return Ok(image),
                Err(error) => tracing::warn!("passing over the mirror {}: {error}", mirror.name),
            }
        }
        self.pull_from(settings, &registry, &wanted, platform).await
    }

    async fn pull_from(
        &self,
        settings: &Settings,
        location: &Location,
        wanted: &Reference,
        platform: &Platform,
    ) -> Result<Image> {
        let endpoint = Endpoint::new(settings, location, wanted)?;
        let mut pinned: Option<Digest> = wanted.digest().map(str::parse).transpose()?;
        for _ in 0..INDEX_DEPTH_MAX {
            let (bytes, stated) = endpoint.manifest(pinned.as_ref()).await?;
            let digest = self.add(&bytes[..], pinned.or(stated).as_ref())?;
            let document = Document::parse(&bytes, wanted)?;
            if let Some(entries) = &document.manifests {
                pinned = Some(choose(entries, platform)?.digest);
                continue;
            }
            for blob in document.blobs().filter(|blob| !self.has(&blob.digest)) {
                self.pull_blob(&endpoint, blob).await?;
            }
            return self.image(&digest);
        }
        Err(nested_too_deep())
    }

    async fn pull_blob(&self, endpoint: &Endpoint<'_>, blob: &Descriptor) -> Result<()> {
        let file = self.scratch_file()?;
        endpoint.blob(blob, file.path()).await?;
        let store = self.clone();
        let digest = blob.digest.clone();
        off_runtime(move || store.add_file(file, Some(&digest)).map(drop)).await
    }
}

#[cfg(test)]
mod tests;
