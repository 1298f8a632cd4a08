use axum::http::HeaderMap;
use droveway_proto::NAMESPACE_KEY;

use crate::access::Credentials;

/// Only the `Authorization` header counts. A browser adds it to no request by itself, and lets no other site add it.
pub fn credentials_in(headers: &HeaderMap) -> Credentials<'_> {
    let header = |name: &str| headers.get(name).map(|value| value.as_bytes());
    Credentials {
        authorization: header("authorization"),
        namespace: header(NAMESPACE_KEY),
        traceparent: header("traceparent"),
    }
}
