//! Where builds get their packages.

mod host;
mod setup;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use url::{Host, Url};

pub use self::setup::{FOLDER, Setup};
use crate::egress::WORKERS_HOST;

const TOKEN_BYTES_MIN: usize = 16;

#[derive(Clone)]
pub enum IndexChoice {
    /// Those that pip and apt use on this host, as they are at each build. Its own user is the only tenant.
    OfThisHost,
    Given(Arc<Indexes>),
}

/// What is not set here is left to the image's own pip and apt.
#[derive(Default)]
pub struct Indexes {
    pub pip_index: Option<Url>,
    pub pip_extra_indexes: Vec<Url>,
    pub pip_links: Vec<Url>,
    pub has_no_pip_index: bool,
    /// Those whose certificates pip does not check.
    pub pip_trusted_hosts: Vec<String>,
    /// In PEM, beside the host's own.
    pub authorities: Option<PathBuf>,
    /// Lines of a `sources.list`, in place of the image's.
    pub apt_sources: Vec<String>,
    /// It stands in for Debian's own archive in the image's sources.
    pub debian_mirror: Option<Url>,
    pub pip_proxy: Option<Url>,
    pub apt_proxy: Option<Url>,
}

impl IndexChoice {
    pub(crate) async fn find(&self) -> Arc<Indexes> {
        match self {
            Self::OfThisHost => Arc::new(host::indexes().await),
            Self::Given(indexes) => Arc::clone(indexes),
        }
    }
}

fn is_on_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// A proxy is connected to directly, and a container's loopback is its own.
fn proxy_from_inside(proxy: &Url) -> Url {
    let mut inside = proxy.clone();
    if is_on_loopback(proxy) {
        let _ = inside.set_host(Some(WORKERS_HOST));
    }
    inside
}

impl Indexes {
    fn pip_urls(&self) -> impl Iterator<Item = &Url> {
        self.pip_index.iter().chain(&self.pip_extra_indexes).chain(&self.pip_links)
    }

    fn urls(&self) -> impl Iterator<Item = Url> {
        let words = self.apt_sources.iter().flat_map(|line| line.split_whitespace());
        let of_apt = words.filter_map(|word| Url::parse(word).ok()).chain(self.debian_mirror.clone());
        let proxies = self.pip_proxy.iter().chain(&self.apt_proxy).map(proxy_from_inside);
        self.pip_urls().cloned().chain(of_apt).chain(proxies)
    }

    pub(crate) fn hosts(&self) -> Vec<(Host, u16)> {
        self.urls().filter_map(|url| Some((url.host()?.to_owned(), url.port_or_known_default()?))).collect()
    }

    /// The folders of this host that pip is to read.
    pub(crate) fn local_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.pip_urls().filter(|url| url.scheme() == "file").filter_map(|url| url.to_file_path().ok())
    }

    /// For a mask. A user's name is a token if it has no password, or if it is long.
    pub(crate) fn credentials(&self) -> BTreeMap<String, String> {
        let mut values = Vec::new();
        for url in self.urls() {
            let is_a_token = |name: &&str| url.password().is_none() || name.len() >= TOKEN_BYTES_MIN;
            for written in url.password().into_iter().chain(Some(url.username()).filter(is_a_token)) {
                values.push(percent_encoding::percent_decode_str(written).decode_utf8_lossy().into_owned());
                values.push(written.to_owned());
            }
        }
        let values = values.into_iter().filter(|value| !value.is_empty());
        values.enumerate().map(|(number, value)| (format!("of a package index ({number})"), value)).collect()
    }
}
