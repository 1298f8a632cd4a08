//! What the environment says about pulling.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use super::location::{Location, MIRRORS_VARIABLE, parse_mirrors};
use crate::Result;

pub struct Settings {
    pub mirrors: Vec<Location>,
    /// Docker's `config.json`.
    pub logins: Option<PathBuf>,
    /// The `certs.d` folders, the user's own first.
    pub certificate_folders: Vec<PathBuf>,
    /// How long a registry may send nothing.
    pub silence_max: Duration,
    /// Before the first retry. It doubles with each further one.
    pub first_pause: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let path = |variable| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
        let in_home = |name| path("HOME").map(|home| home.join(name));
        let docker = path("DOCKER_CONFIG").or_else(|| in_home(".docker"));
        let config = path("XDG_CONFIG_HOME").or_else(|| in_home(".config"));
        let tools = [
            config.as_ref().map(|config| config.join("containers")),
            config.as_ref().map(|config| config.join("docker")),
            docker.clone(),
            Some("/etc/containers".into()),
            Some("/etc/docker".into()),
        ];
        Ok(Self {
            mirrors: parse_mirrors(&env::var_os(MIRRORS_VARIABLE).unwrap_or_default().to_string_lossy())?,
            logins: docker.map(|folder| folder.join("config.json")),
            certificate_folders: tools.into_iter().flatten().map(|folder| folder.join("certs.d")).collect(),
            silence_max: Duration::from_secs(60),
            first_pause: Duration::from_millis(500),
        })
    }
}
