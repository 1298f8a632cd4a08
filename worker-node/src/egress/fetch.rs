//! The worker's own HTTP requests. Each hop has a client that knows only the addresses which the guard has just checked.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use droveway_workflow::task::http_url;
use droveway_workflow::{Failure, code};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Client, ClientBuilder, Method, Response};
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use url::Url;

use super::Guard;

const REDIRECTS_MAX: usize = 5;
const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

/// Reading the system's authorities takes long. A host that has none trusts no server, and can still speak plain HTTP.
static TLS: LazyLock<Result<ClientConfig, rustls::Error>> = LazyLock::new(|| {
    let provider =
        CryptoProvider::get_default().ok_or_else(|| rustls::Error::General("no provider is installed".to_owned()))?;
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let trusting = builder
        .clone()
        .with_platform_verifier()
        .unwrap_or_else(|_| builder.with_root_certificates(RootCertStore::empty()));
    Ok(trusting.with_no_client_auth())
});

fn client(finish: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<Client, Failure> {
    let broken = |cause: &dyn std::fmt::Display| Failure::new(code::INTERNAL, cause.to_string());
    let builder = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .tls_backend_preconfigured(TLS.clone().map_err(|cause| broken(&cause))?)
        .connect_timeout(CONNECT_PATIENCE)
        .user_agent(concat!("droveway/", env!("CARGO_PKG_VERSION")));
    finish(builder).build().map_err(|cause| broken(&cause))
}

/// For the addresses in the worker's own settings. It keeps its connections, and uses the worker's proxy.
pub fn operators_client() -> Result<Client, Failure> {
    static CLIENT: LazyLock<Result<Client, Failure>> = LazyLock::new(|| client(|builder| builder));
    CLIENT.clone()
}

pub async fn guarded_client(url: &Url, guard: &Guard) -> Result<Client, Failure> {
    let (Some(host), Some(port)) = (url.host(), url.port_or_known_default()) else {
        return Err(Failure::new(code::EGRESS, "the URL has no host"));
    };
    let addresses = guard.resolve(&host.to_owned(), port).await?;
    client(|builder| builder.no_proxy().resolve_to_addrs(&host.to_string(), &addresses))
}

pub struct Fetch {
    pub method: Method,
    pub url: Url,
    /// Those that are marked sensitive go to the first origin alone.
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
}

impl Fetch {
    pub async fn send(mut self, guard: &Guard) -> Result<Response, Failure> {
        for hop in 0..=REDIRECTS_MAX {
            let response = self.send_once(guard).await.map_err(|failure| match hop {
                0 => failure,
                _ => Failure::new(&failure.code, format!("after a redirect: {failure}")),
            })?;
            let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let Some(location) = response.headers().get(LOCATION).filter(|_| is_redirect) else { return Ok(response) };
            self.follow(response.status().as_u16(), &String::from_utf8_lossy(location.as_bytes()))?;
        }
        Err(Failure::new(code::EGRESS, format!("the request was redirected more than {REDIRECTS_MAX} times")))
    }

    async fn send_once(&self, guard: &Guard) -> Result<Response, Failure> {
        let client = guarded_client(&self.url, guard).await?;
        let mut request = client.request(self.method.clone(), self.url.clone()).headers(self.headers.clone());
        if let Some(body) = &self.body {
            request = request.body(body.clone());
        }
        request.send().await.map_err(unanswered(&self.url))
    }

    fn follow(&mut self, status: u16, location: &str) -> Result<(), Failure> {
        let next = self.url.join(location).map_err(|cause| cause.to_string()).and_then(|next| http_url(next.as_str()));
        let next =
            next.map_err(|cause| Failure::new(code::EGRESS, format!("a redirect cannot be followed: {cause}")))?;
        // Such a server has not taken the request, and a GET in its place would pass for a success.
        let has_moved = status == 301 || (status == 302 && next != self.url && is_same_page(&next, &self.url));
        if has_moved && self.method == Method::POST {
            let target = format!("{}{}", next.origin().ascii_serialization(), next.path());
            let message =
                format!("the server answered {status}, which would turn the POST into a GET; send it to {target}");
            return Err(Failure::new(code::EGRESS, message));
        }
        if next.origin() != self.url.origin() {
            let kept = self.headers.iter().filter(|(name, value)| {
                !value.is_sensitive() && !["authorization", "cookie", "host"].contains(&name.as_str())
            });
            self.headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        // As browsers do.
        if (status == 303 && self.method != Method::HEAD) || (status < 303 && self.method == Method::POST) {
            self.method = Method::GET;
            self.body = None;
            [CONTENT_TYPE, CONTENT_LENGTH].into_iter().for_each(|name| drop(self.headers.remove(name)));
        }
        self.url = next;
        Ok(())
    }
}

/// But for its scheme, its host or a last slash.
fn is_same_page(one: &Url, other: &Url) -> bool {
    one.path().trim_end_matches('/') == other.path().trim_end_matches('/') && one.query() == other.query()
}

/// The message names the origin alone, as the rest of a URL may be a credential.
pub fn unanswered(url: &Url) -> impl Fn(reqwest::Error) -> Failure + use<> {
    let origin = url.origin().ascii_serialization();
    move |error| {
        let error = error.without_url();
        let root = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source()).last();
        Failure::new(code::NETWORK, format!("the request to {origin} failed: {}", root.unwrap_or(&error)))
    }
}

/// Stops reading as soon as it has more than `limit` bytes.
pub async fn read_up_to(response: &mut Response, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while body.len() as u64 <= limit
        && let Some(chunk) = response.chunk().await.map_err(unanswered(response.url()))?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
