//! Asks this host's pip and apt where they get their packages.

use std::collections::HashMap;
use std::process::Stdio;

use url::Url;

use super::Indexes;

const DEBIANS_OWN: &str = "deb.debian.org";
/// Of pip's settings, in the order in which they go over each other. Its variables come last.
const SECTIONS: [&str; 2] = ["global.", "install."];

/// Nothing, on a host that lacks the program.
async fn output_of(argv: &[&str]) -> String {
    let mut command = tokio::process::Command::new(argv[0]);
    let output = command.args(&argv[1..]).stdin(Stdio::null()).kill_on_drop(true).output().await;
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

/// From lines such as `global.index-url='https://example.com/simple'`.
fn pip_settings(listed: &str, variables: impl Iterator<Item = (String, String)>) -> HashMap<String, String> {
    let in_section = |section| listed.lines().filter_map(move |line| line.strip_prefix(section)?.split_once('='));
    let of_files = SECTIONS.into_iter().flat_map(in_section);
    let of_files = of_files.map(|(key, value)| (key.to_owned(), value.trim_matches(['\'', '"']).replace("\\n", " ")));
    let of_variables = variables
        .filter_map(|(name, value)| Some((name.strip_prefix("PIP_")?.to_lowercase().replace('_', "-"), value)));
    of_files.chain(of_variables).filter(|(_, value)| !value.is_empty()).collect()
}

/// pip also takes a plain path.
fn url_of(text: &str) -> Option<Url> {
    Url::parse(text).ok().or_else(|| Url::from_file_path(std::path::absolute(text).ok()?).ok())
}

fn variable_url(names: [&str; 2]) -> Option<Url> {
    names.iter().find_map(|name| Url::parse(&std::env::var(name).ok()?).ok())
}

pub async fn indexes() -> Indexes {
    let (listed, apt_proxy, mirrors) = tokio::join!(
        output_of(&["python3", "-m", "pip", "config", "list"]),
        output_of(&["apt-config", "dump", "--format", "%v%n", "Acquire::http::Proxy"]),
        output_of(&["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]),
    );
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let pip = pip_settings(&listed, variables);
    let words = |key: &str| pip.get(key).into_iter().flat_map(|value| value.split_whitespace());
    let first_url = |lines: &str| Url::parse(lines.lines().next()?).ok().filter(Url::has_host);
    Indexes {
        pip_index: words("index-url").find_map(url_of),
        pip_extra_indexes: words("extra-index-url").filter_map(url_of).collect(),
        pip_links: words("find-links").filter_map(url_of).collect(),
        has_no_pip_index: words("no-index").any(|word| ["1", "true", "yes", "on"].contains(&&*word.to_lowercase())),
        pip_trusted_hosts: words("trusted-host").map(str::to_owned).collect(),
        authorities: pip.get("cert").map(Into::into),
        apt_sources: Vec::new(),
        debian_mirror: first_url(&mirrors).filter(|mirror| mirror.host_str() != Some(DEBIANS_OWN)),
        pip_proxy: pip.get("proxy").and_then(|proxy| first_url(proxy)).or(variable_url(["https_proxy", "HTTPS_PROXY"])),
        apt_proxy: first_url(&apt_proxy).or(variable_url(["http_proxy", "HTTP_PROXY"])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_goes_over_the_section_install_and_that_over_global() {
        let listed =
            "install.cert='b'\nglobal.cert='a'\nglobal.index-url='a'\nglobal.find-links='\\nx\\ny'\nwheel.proxy='c'";
        let settings = pip_settings(listed, [("PIP_INDEX_URL".to_owned(), "d".to_owned())].into_iter());
        let wanted = [("cert", "b"), ("index-url", "d"), ("find-links", " x y")];
        assert_eq!(settings, wanted.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    }
}
