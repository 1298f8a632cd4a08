//! A registry's private authorities and client certificate, from the `certs.d` folders of Docker and Podman.

use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use reqwest::{Certificate, ClientBuilder, Identity};

use crate::error::{Context, with_causes};
use crate::{Error, Result};

#[derive(Default)]
pub struct Certificates {
    authorities: Vec<Certificate>,
    identity: Option<Identity>,
}

impl Certificates {
    /// Takes the authorities of all folders, and the first client certificate.
    pub fn find(folders: &[PathBuf], registry: &str) -> Result<Self> {
        let mut found = Self::default();
        for folder in folders {
            for path in files_in(&folder.join(registry))? {
                match path.extension().and_then(|extension| extension.to_str()) {
                    Some("crt") => found.authorities.extend(read_authorities(&path)?),
                    Some("cert") if found.identity.is_none() => found.identity = Some(read_identity(&path)?),
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.authorities.is_empty() && self.identity.is_none()
    }

    /// The system's authorities stay trusted, as tokens and layers often come from other hosts.
    pub fn add_to(self, client: ClientBuilder) -> ClientBuilder {
        let client = client.tls_certs_merge(self.authorities);
        match self.identity {
            Some(identity) => client.identity(identity),
            None => client,
        }
    }
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        // On many hosts only root may look into /etc/docker.
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied) =>
        {
            return Ok(Vec::new());
        }
        entries => entries.at("read", folder)?,
    };
    let mut paths = entries.map(|entry| Ok(entry.at("read", folder)?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn read_authorities(path: &Path) -> Result<Vec<Certificate>> {
    let pem = fs::read(path).at("read", path)?;
    let authorities = Certificate::from_pem_bundle(&pem).map_err(|cause| unusable(path, with_causes(&cause)))?;
    if authorities.is_empty() {
        return Err(unusable(path, "it holds no certificate in PEM form"));
    }
    Ok(authorities)
}

fn read_identity(path: &Path) -> Result<Identity> {
    let key_path = path.with_extension("key");
    if !key_path.exists() {
        return Err(unusable(path, "a client certificate needs its .key beside it, and an authority must end in .crt"));
    }
    let certificate = fs::read(path).at("read", path)?;
    let key = fs::read(&key_path).at("read", &key_path)?;
    Identity::from_pem(&[certificate, key].join(&b'\n')).map_err(|cause| unusable(path, with_causes(&cause)))
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::Invalid(format!("cannot use {}: {cause}", path.display()))
}
