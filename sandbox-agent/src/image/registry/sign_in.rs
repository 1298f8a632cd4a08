//! Answers a registry's challenge with a password, or with a token from its token service.

use docker_credential::DockerCredential;
use http_auth::{ChallengeParser, ChallengeRef};
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Url};
use serde::Deserialize;

use super::failure::{Failure, read_json};
use super::location::is_loopback;
use super::redirect::{Reach, follow};

pub enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String> },
}

/// What each further request shows.
#[derive(Clone)]
pub enum Pass {
    Password(String, String),
    Token(String),
}

impl Challenge {
    /// Prefers a token, which needs no login for a public image.
    pub fn find(headers: &HeaderMap) -> Option<Self> {
        let texts = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let offered: Vec<ChallengeRef> = texts.flat_map(ChallengeParser::new).flatten().collect();
        let with_scheme = |scheme| offered.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme));
        let Some(bearer) = with_scheme("Bearer") else { return with_scheme("Basic").map(|_| Self::Basic) };
        let parameter = |name| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        Some(Self::Bearer { realm: parameter("realm")?, service: parameter("service") })
    }

    /// Gives nothing if the challenge takes a password and there is none.
    pub async fn answer(
        self,
        client: &Client,
        registry: &Url,
        repository: &str,
        login: Option<&DockerCredential>,
    ) -> Result<Option<Pass>, Failure> {
        let (realm, service) = match (self, login) {
            (Self::Bearer { realm, service }, _) => (realm, service),
            (Self::Basic, Some(DockerCredential::UsernamePassword(user, password))) => {
                return Ok(Some(Pass::Password(user.clone(), password.clone())));
            }
            (Self::Basic, _) => return Ok(None),
        };
        let realm = Url::parse(&realm)
            .map_err(|cause| Failure::Protocol(format!("its token service {realm:?} is not a URL: {cause}")))?;
        if is_exposed(registry, &realm) && login.is_some() {
            return Err(Failure::Protocol(format!("its token service {realm} would get the login without TLS")));
        }
        let scope = format!("repository:{repository}:pull");
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let request = match login {
            None => client.get(realm).query(&fields),
            Some(DockerCredential::UsernamePassword(user, password)) => {
                client.get(realm).query(&fields).basic_auth(user, Some(password))
            }
            // An identity token is a refresh token of OAuth 2.
            Some(DockerCredential::IdentityToken(token)) => {
                fields.extend([("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "droveway")]);
                client.post(realm).form(&fields)
            }
        };
        Ok(Some(Pass::Token(fetch_token(request).await?)))
    }
}

impl Pass {
    pub fn add_to(self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::Password(user, password) => request.basic_auth(user, Some(password)),
            Self::Token(token) => request.bearer_auth(token),
        }
    }
}

/// Whether a login that the registry takes over TLS would cross the network without it.
fn is_exposed(registry: &Url, realm: &Url) -> bool {
    let is_local = realm.host_str().is_some_and(is_loopback);
    registry.scheme() == "https" && realm.scheme() != "https" && !is_local
}

async fn fetch_token(request: RequestBuilder) -> Result<String, Failure> {
    #[derive(Default, Deserialize)]
    struct Granted {
        token: Option<String>,
        access_token: Option<String>,
    }
    let response = follow(request, Reach::SameOrigin).await?;
    if !response.status().is_success() {
        // OAuth 2 answers an expired refresh token with 400.
        let is_rejected = matches!(response.status().as_u16(), 400..=405);
        let failure = Failure::of_response(response).await;
        return Err(if is_rejected { Failure::LoginRejected(Box::new(failure)) } else { failure });
    }
    let granted: Granted = serde_json::from_slice(&read_json(response).await?).unwrap_or_default();
    let token = [granted.token, granted.access_token].into_iter().flatten().find(|token| !token.is_empty());
    token.ok_or_else(|| Failure::Protocol("the answer of its token service holds no token".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::is_exposed;

    #[test]
    fn only_its_host_makes_a_realm_loopback() {
        let registry = "https://registry.example/v2/".parse().unwrap();
        for (realm, exposed) in [
            ("http://localhost:x@other.example/", true),
            ("http://127.0.0.1:80@other.example/", true),
            ("http://other.example/", true),
            ("https://other.example/", false),
            ("http://localhost:5000/", false),
            ("http://user:x@127.0.0.1/", false),
            ("http://[::1]:5000/", false),
        ] {
            assert_eq!(is_exposed(&registry, &realm.parse().unwrap()), exposed, "{realm}");
        }
    }
}
