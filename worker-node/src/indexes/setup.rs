//! What tells pip and apt in a container where to look. None of it becomes part of the layer.

use url::Url;

use super::{Indexes, is_on_loopback, proxy_from_inside};

/// This host's own paths appear beneath `FOLDER/host`.
pub const FOLDER: &str = "/droveway/build";
const AUTHORITY_VARIABLES: [&str; 6] =
    ["PIP_CERT", "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"];

#[derive(Default)]
pub struct Setup {
    pub env: Vec<(String, String)>,
    pub unset: Vec<String>,
    /// By their paths.
    pub files: Vec<(String, Vec<u8>)>,
    /// Lines for the shell, ahead of the steps.
    pub script: String,
}

fn from_inside(url: &Url) -> String {
    if url.scheme() == "file" { format!("file://{FOLDER}/host{}", url.path()) } else { url.to_string() }
}

impl Setup {
    /// `authorities` are in PEM.
    pub fn new(indexes: &Indexes, authorities: Vec<u8>) -> Self {
        let mut setup = Self::default();
        let mut apt_options = Vec::new();
        if !authorities.is_empty() {
            let path = setup.add_file("authorities.pem", authorities);
            AUTHORITY_VARIABLES.iter().for_each(|name| setup.set(name, &path));
            apt_options.push(("Acquire::https::CaInfo", path));
        }
        // Only the container's proxy leads to the worker's loopback.
        if indexes.urls().any(|url| is_on_loopback(&url)) {
            setup.unset = ["NO_PROXY", "no_proxy"].map(String::from).into();
        }
        setup.add_pip(indexes);
        setup.add_apt(indexes, apt_options);
        setup
    }

    fn set(&mut self, name: &str, value: &str) {
        self.env.extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
    }

    /// Returns its path.
    fn add_file(&mut self, name: &str, content: impl Into<Vec<u8>>) -> String {
        let path = format!("{FOLDER}/{name}");
        self.files.push((path.clone(), content.into()));
        path
    }

    fn add_pip(&mut self, indexes: &Indexes) {
        let list = |urls: &[Url]| urls.iter().map(from_inside).collect::<Vec<_>>().join(" ");
        self.set("PIP_INDEX_URL", &list(indexes.pip_index.as_slice()));
        self.set("PIP_EXTRA_INDEX_URL", &list(&indexes.pip_extra_indexes));
        self.set("PIP_FIND_LINKS", &list(&indexes.pip_links));
        self.set("PIP_NO_INDEX", if indexes.has_no_pip_index { "1" } else { "" });
        // pip passes over an index without TLS unless it is told to trust it.
        let plain = indexes.pip_urls().filter(|url| url.scheme() == "http");
        let plain = plain.filter_map(|url| Some(format!("{}{}", url.host_str()?, port_suffix(url))));
        self.set("PIP_TRUSTED_HOST", &plain.chain(indexes.pip_trusted_hosts.clone()).collect::<Vec<_>>().join(" "));
        if let Some(proxy) = indexes.pip_proxy.as_ref().filter(|_| !indexes.pip_urls().any(is_on_loopback)) {
            self.set("PIP_PROXY", proxy_from_inside(proxy).as_str());
        }
        for name in ["PIP_BREAK_SYSTEM_PACKAGES", "PIP_NO_CACHE_DIR", "PIP_DISABLE_PIP_VERSION_CHECK", "PIP_NO_INPUT"] {
            self.set(name, "1");
        }
        self.set("PIP_ROOT_USER_ACTION", "ignore");
    }

    fn add_apt(&mut self, indexes: &Indexes, mut options: Vec<(&str, String)>) {
        let folders = format!("{FOLDER}/lists/partial {FOLDER}/cache/archives/partial {FOLDER}/sources");
        self.script += &format!("! command -v mkdir > /dev/null || mkdir -p {folders}\n");
        options.push(("Dir::State::lists", format!("{FOLDER}/lists")));
        options.push(("Dir::Cache", format!("{FOLDER}/cache")));
        options.push(("APT::Sandbox::User", "root".to_owned()));
        if let Some(proxy) = indexes.apt_proxy.as_ref().map(proxy_from_inside) {
            options.extend(["Acquire::http::Proxy", "Acquire::https::Proxy"].map(|name| (name, proxy.to_string())));
        }
        if !indexes.apt_sources.is_empty() {
            self.add_file("sources/own.list", indexes.apt_sources.join("\n") + "\n");
        } else if let Some(mirror) = &indexes.debian_mirror {
            self.set("DEBIAN_MIRROR", &mirror.as_str().replace('&', "\\&").replace('#', "%23"));
            self.script += &format!(
                r#"for list in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
    [ ! -f "$list" ] || sed -E "s#http://deb.debian.org/debian( |\$)#$DEBIAN_MIRROR #" "$list" > "{FOLDER}/sources/${{list##*/}}"
done
"#
            );
        }
        if !indexes.apt_sources.is_empty() || indexes.debian_mirror.is_some() {
            options.push(("Dir::Etc::sourcelist", "/dev/null".to_owned()));
            options.push(("Dir::Etc::sourceparts", format!("{FOLDER}/sources")));
        }
        let lines: String = options.iter().map(|(name, value)| format!("{name} \"{value}\";\n")).collect();
        let path = self.add_file("apt.conf", lines);
        self.set("APT_CONFIG", &path);
        self.set("DEBIAN_FRONTEND", "noninteractive");
    }
}

fn port_suffix(url: &Url) -> String {
    url.port().map(|port| format!(":{port}")).unwrap_or_default()
}
