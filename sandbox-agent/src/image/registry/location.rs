//! Where a registry or one of its mirrors answers.

use std::net::IpAddr;

use reqwest::Url;

use crate::{Error, Result};

pub const MIRRORS_VARIABLE: &str = "DROVEWAY_REGISTRY_MIRRORS";
pub const HUB: &str = "docker.io";
const HUB_HOST: &str = "registry-1.docker.io";

#[derive(Debug)]
pub struct Location {
    /// `HOST[:PORT]`, under which its login and its certificates are kept.
    pub name: String,
    /// For a mirror, the name of the registry that it stands in for.
    pub mirrored: Option<String>,
    scheme: Option<&'static str>,
    /// Goes before the name of each repository. It is empty, or ends with a slash.
    prefix: String,
}

impl Location {
    pub fn of_registry(host: &str) -> Self {
        Self { name: name_of(host), mirrored: None, scheme: None, prefix: String::new() }
    }

    pub fn repository(&self, repository: &str) -> String {
        format!("{}{repository}", self.prefix)
    }

    /// A registry on loopback is taken to speak plain HTTP, unless it was given certificates.
    pub fn api(&self, has_certificates: bool) -> Result<Url> {
        let usual = if is_loopback(&self.name) && !has_certificates { "http" } else { "https" };
        let host = if self.name == HUB { HUB_HOST } else { &self.name };
        let url = format!("{}://{host}/v2/", self.scheme.unwrap_or(usual));
        url.parse().map_err(|cause| Error::Invalid(format!("{host:?} is not the address of a registry: {cause}")))
    }
}

fn name_of(host: &str) -> String {
    if matches!(host, "index.docker.io" | HUB_HOST) { HUB } else { host }.to_owned()
}

/// Takes `HOST[:PORT]`. A URL's authority will not do, as it may begin with a user's name.
pub fn is_loopback(registry: &str) -> bool {
    let host = match registry.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => registry.split(':').next(),
    };
    host.is_some_and(|host| host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()))
}

pub fn parse_mirrors(list: &str) -> Result<Vec<Location>> {
    let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    // The entry is not quoted, as a common fault is a password in it.
    let malformed = |index: usize| {
        Error::Invalid(format!(
            "entry {} of {MIRRORS_VARIABLE} is not of the form [REGISTRY=][http[s]://]HOST[:PORT][/PREFIX]",
            index + 1
        ))
    };
    entries.enumerate().map(|(index, entry)| parse_mirror(entry).ok_or_else(|| malformed(index))).collect()
}

/// Without a registry it mirrors Docker Hub, as Docker's `registry-mirrors` do.
fn parse_mirror(entry: &str) -> Option<Location> {
    let (registry, address) = entry.split_once('=').unwrap_or((HUB, entry));
    let (scheme, address) = match address.split_once("://") {
        Some(("http", rest)) => (Some("http"), rest),
        Some(("https", rest)) => (Some("https"), rest),
        Some(_) => return None,
        None => (None, address),
    };
    let (host, path) = address.split_once('/').unwrap_or((address, ""));
    let is_made_of = |text: &str, signs: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c));
    let is_host = |text: &str| is_made_of(text, ".-_:[]") && Url::parse(&format!("https://{text}")).is_ok();
    let prefix = path.split('/').filter(|step| !step.is_empty()).map(|step| format!("{step}/")).collect();
    let mirror = Location { name: name_of(host), mirrored: Some(name_of(registry)), scheme, prefix };
    (is_host(registry) && is_host(host) && is_made_of(path, ".-_/")).then_some(mirror)
}

#[cfg(test)]
mod tests {
    use super::{Location, is_loopback, parse_mirrors};

    #[test]
    fn only_loopback_registries_go_without_tls() {
        assert!(["localhost:5000", "127.0.0.1:5000", "127.8.0.1", "[::1]:5000"].into_iter().all(is_loopback));
        assert!(!["localhost.example.com", "127.0.0.1.example.com:5000", "10.0.0.1"].into_iter().any(is_loopback));
    }

    #[test]
    fn docker_hub_has_one_name_and_one_address() {
        for host in ["docker.io", "index.docker.io", "registry-1.docker.io"] {
            let hub = Location::of_registry(host);
            assert_eq!(hub.name, "docker.io");
            assert_eq!(hub.api(false).unwrap().as_str(), "https://registry-1.docker.io/v2/");
        }
    }

    #[test]
    fn a_mirror_may_name_its_registry_scheme_and_prefix() {
        let mirrors = parse_mirrors("https://one.test/, ghcr.io=http://two.test:81/cache/ghcr,").unwrap();
        let spelled = |mirror: &Location| {
            format!("{} {}{}", mirror.mirrored.as_ref().unwrap(), mirror.api(false).unwrap(), mirror.repository("a"))
        };
        assert_eq!(spelled(&mirrors[0]), "docker.io https://one.test/v2/a");
        assert_eq!(spelled(&mirrors[1]), "ghcr.io http://two.test:81/v2/cache/ghcr/a");
        for entry in ["ftp://one.test", "ghcr.io=", "=one.test", "me:secret@one.test", "one.test:port", "a.test b.test"]
        {
            let refusal = parse_mirrors(&format!("one.test,{entry}")).unwrap_err().to_string();
            assert!(refusal.starts_with("entry 2 of DROVEWAY_REGISTRY_MIRRORS"), "{refusal}");
        }
    }
}
