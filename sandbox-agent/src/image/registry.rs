//! Pulls from registries that speak the OCI distribution protocol.

use std::net::IpAddr;
use std::time::Duration;

use docker_credential::DockerCredential;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use tokio::io::AsyncWriteExt;

use super::manifest::{Descriptor, Document, INDEX_DEPTH_MAX, MANIFEST_TYPES, Platform, choose, nested_too_deep};
use super::store::{Image, ImageStore};
use crate::error::{Context, off_runtime, with_causes};
use crate::{Digest, Error, Result};

impl ImageStore {
    /// Credentials come from Docker's `config.json`. A registry on loopback is reached over plain HTTP.
    pub async fn pull(&self, reference: &str, platform: &Platform) -> Result<Image> {
        let mut wanted: Reference = reference
            .parse()
            .map_err(|cause| Error::Invalid(format!("{reference:?} is not an image reference: {cause}")))?;
        let explain = |error| explain(reference, &error);
        // Fails only when a provider is installed already. ring lacks post-quantum key exchange, and needs no CMake.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::try_from(ClientConfig {
            protocol: if is_loopback(wanted.registry()) { ClientProtocol::Http } else { ClientProtocol::Https },
            connect_timeout: Some(Duration::from_secs(10)),
            read_timeout: Some(Duration::from_secs(60)),
            ..ClientConfig::default()
        })
        .map_err(explain)?;
        let auth = credentials(&wanted);

        for _ in 0..INDEX_DEPTH_MAX {
            let (bytes, _) = client.pull_manifest_raw(&wanted, &auth, &MANIFEST_TYPES).await.map_err(explain)?;
            let expected: Option<Digest> = wanted.digest().map(str::parse).transpose()?;
            let digest = self.add(&bytes[..], expected.as_ref())?;
            let document = Document::parse(&bytes, reference)?;
            if let Some(entries) = &document.manifests {
                wanted = wanted.clone_with_digest(choose(entries, platform)?.digest.to_string());
                continue;
            }
            for blob in document.blobs().filter(|blob| !self.has(&blob.digest)) {
                self.pull_blob(&client, &wanted, blob).await?;
            }
            return self.image(&digest);
        }
        Err(nested_too_deep())
    }

    async fn pull_blob(&self, client: &Client, image: &Reference, blob: &Descriptor) -> Result<()> {
        let file = self.scratch_file()?;
        let mut output = tokio::fs::File::from_std(file.reopen().at("open", file.path())?);
        match client.pull_blob(image, blob.digest.to_string().as_str(), &mut output).await {
            // `add_file` checks the digest too, and names it.
            Ok(()) | Err(OciDistributionError::DigestError(_)) => {}
            Err(error) => return Err(explain(&image.whole(), &error)),
        }
        output.flush().await.at("write", file.path())?;
        let store = self.clone();
        let digest = blob.digest.clone();
        off_runtime(move || store.add_file(file, Some(&digest)).map(drop)).await
    }
}

fn is_loopback(registry: &str) -> bool {
    let host = match registry.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => registry.split(':').next(),
    };
    host.is_some_and(|host| host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()))
}

fn credentials(image: &Reference) -> RegistryAuth {
    match docker_credential::get_credential(image.resolve_registry()) {
        Ok(DockerCredential::UsernamePassword(user, password)) => RegistryAuth::Basic(user, password),
        _ => RegistryAuth::Anonymous,
    }
}

fn explain(reference: &str, error: &OciDistributionError) -> Error {
    use OciDistributionError as Failed;
    let unknown = |code: &OciErrorCode| matches!(code, OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown);
    match error {
        Failed::RegistryError { envelope, .. } if envelope.errors.iter().any(|error| unknown(&error.code)) => {
            Error::NotFound(format!("the registry has no image {reference}; check its name and tag"))
        }
        Failed::UnauthorizedError { .. } | Failed::AuthenticationFailure(_) => Error::NotFound(format!(
            "the registry refused access to {reference}; check its name, or sign in with `docker login`"
        )),
        _ => Error::Unavailable(format!("cannot pull {reference}: {}", with_causes(error))),
    }
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_loopback_registries_go_without_tls() {
        assert!(["localhost:5000", "127.0.0.1:5000", "127.8.0.1", "[::1]:5000"].into_iter().all(is_loopback));
        assert!(!["localhost.example.com", "127.0.0.1.example.com:5000", "10.0.0.1"].into_iter().any(is_loopback));
    }
}
