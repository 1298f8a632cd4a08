//! Follows redirects by hand, as reqwest sends the login again once two hops in a row share a host.

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};

use super::failure::Failure;

const REDIRECTS_MAX: usize = 10;

/// Where a request may be redirected to.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// For manifests and blobs, which often lie on a CDN.
    AnyOrigin,
    /// For token requests, which may hold the login in their body.
    SameOrigin,
}

/// Only the origin that the request is addressed to gets its `Authorization`.
pub async fn follow(request: RequestBuilder, reach: Reach) -> Result<Response, Failure> {
    let (client, request) = request.build_split();
    let mut request = request?;
    let home = request.url().origin();
    let name = home.ascii_serialization();
    for _ in 0..=REDIRECTS_MAX {
        let hop = request.try_clone();
        let mut hop = hop.ok_or_else(|| Failure::Protocol(format!("the request to {name} has a streamed body")))?;
        if hop.url().origin() != home {
            hop.headers_mut().remove(AUTHORIZATION);
        }
        let response = client.execute(hop).await?;
        let Some(next) = target(&response)? else { return Ok(response) };
        if reach == Reach::SameOrigin && next.origin() != home {
            let other = next.origin().ascii_serialization();
            return Err(Failure::Protocol(format!("{name} redirects to {other}, which must not get a token request")));
        }
        // Only 307 and 308 ask for the same method and body again.
        if !matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT) {
            *request.method_mut() = Method::GET;
            *request.body_mut() = None;
            request.headers_mut().remove(CONTENT_TYPE);
        }
        *request.url_mut() = next;
    }
    Err(Failure::Protocol(format!("a request to {name} was redirected more than {REDIRECTS_MAX} times")))
}

/// Where the response redirects to, if it is a redirect.
fn target(response: &Response) -> Result<Option<Url>, Failure> {
    if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
        return Ok(None);
    }
    // The location is not quoted, as it is often signed.
    let sender = response.url().origin().ascii_serialization();
    let unusable = |cause: &str| Failure::Protocol(format!("cannot follow the redirect of {sender}: {cause}"));
    let location = response.headers().get(LOCATION).ok_or_else(|| unusable("it names no location"))?;
    let location = String::from_utf8_lossy(location.as_bytes());
    let next = response.url().join(&location);
    let mut next = next.map_err(|cause| unusable(&format!("its location is not a URL: {cause}")))?;
    if !matches!(next.scheme(), "http" | "https") {
        return Err(unusable("its location is neither HTTP nor HTTPS"));
    }
    if response.url().scheme() == "https" && next.scheme() == "http" {
        return Err(unusable("it leads from HTTPS to plain HTTP"));
    }
    // Errors name a host by its authority, which would show these. An HTTP URL never refuses the change.
    let _ = next.set_username("");
    let _ = next.set_password(None);
    Ok(Some(next))
}
