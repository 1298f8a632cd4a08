//! Finds what `docker login` has kept for a registry, in `config.json` or with a credential helper.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use serde_json::Value;

use super::location::HUB;

/// Docker keeps the Hub's login under the URL of its first index. Other tools use a host name.
const HUB_KEYS: [&str; 3] = ["https://index.docker.io/v1/", HUB, "index.docker.io"];
/// How a helper says that it has no login.
const NOT_FOUND: &str = "credentials not found";

/// A broken file or helper only causes a warning, as a public image needs no login.
pub fn find(config: &Path, registry: &str) -> Option<DockerCredential> {
    let found = match fs::read(config) {
        Ok(text) => look_up(&text, registry),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.to_string()),
    };
    found.unwrap_or_else(|cause| {
        tracing::warn!("cannot get the login for {registry} by {}: {cause}", config.display());
        None
    })
}

fn look_up(config: &[u8], registry: &str) -> Result<Option<DockerCredential>, String> {
    let mut config: Value = serde_json::from_slice(config).map_err(|cause| cause.to_string())?;
    drop_empty_texts(&mut config);
    let config = config.to_string();
    first_login(registry, |key| get_credential_from_reader(config.as_bytes(), key))
}

fn first_login(
    registry: &str,
    ask: impl Fn(&str) -> Result<DockerCredential, CredentialRetrievalError>,
) -> Result<Option<DockerCredential>, String> {
    use CredentialRetrievalError::{HelperFailure, NoCredentialConfigured};
    let keys = if registry == HUB { &HUB_KEYS[..] } else { &[registry] };
    for key in keys {
        match ask(key) {
            Ok(DockerCredential::UsernamePassword(user, password)) if user.is_empty() && password.is_empty() => {}
            Ok(login) => return Ok(Some(login)),
            Err(NoCredentialConfigured) => {}
            Err(HelperFailure { stdout, .. }) if stdout.contains(NOT_FOUND) => {}
            Err(HelperFailure { helper, stdout, stderr }) => {
                let said = stdout.lines().chain(stderr.lines()).next().unwrap_or_default();
                return Err(format!("{helper} failed: {said}"));
            }
            Err(error) => return Err(error.to_string()),
        }
    }
    Ok(None)
}

/// To Docker an empty text is a field that is not set, and `docker_credential` would take it for a value.
fn drop_empty_texts(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| *field != "");
        fields.values_mut().for_each(drop_empty_texts);
    }
}

#[cfg(test)]
mod tests {
    use docker_credential::CredentialRetrievalError::HelperFailure;
    use docker_credential::DockerCredential::{IdentityToken, UsernamePassword};
    use serde_json::json;

    use super::{first_login, look_up};

    #[test]
    fn a_helper_is_asked_for_the_hub_by_the_url_of_its_first_index() {
        let helper = |key: &str| match key {
            "https://index.docker.io/v1/" => Ok(IdentityToken("hub".into())),
            _ => Err(HelperFailure {
                helper: "docker-credential-test".into(),
                stdout: "credentials not found in native keychain\n".into(),
                stderr: String::new(),
            }),
        };
        assert_eq!(first_login("docker.io", helper), Ok(Some(IdentityToken("hub".into()))));
        assert_eq!(first_login("mirror.test", helper), Ok(None));
    }

    #[test]
    fn the_hub_is_found_in_the_file_under_each_of_its_names() {
        for key in ["https://index.docker.io/v1/", "docker.io", "registry-1.docker.io"] {
            let config = json!({"credsStore": "", "auths": {key: {"auth": "YTpi", "identitytoken": ""}}}).to_string();
            assert_eq!(look_up(config.as_bytes(), "docker.io"), Ok(Some(UsernamePassword("a".into(), "b".into()))));
            assert_eq!(look_up(config.as_bytes(), "mirror.test"), Ok(None));
        }
    }
}
