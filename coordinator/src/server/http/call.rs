//! Lets an HTTP request in.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use crate::access::Caller;
use crate::server::credentials::credentials_in;
use crate::server::refusal::Refusal;
use crate::service::Service;

pub type Api = Arc<Service>;

pub struct Call(pub Caller);

impl FromRequestParts<Api> for Call {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Api) -> Reply<Self> {
        // Of several coordinators, the routing has found the caller already.
        match parts.extensions.remove::<Caller>() {
            Some(caller) => Ok(Self(caller)),
            None => Ok(Self(service.authenticate(credentials_in(&parts.headers))?)),
        }
    }
}

pub type Reply<T> = Result<T, Refusal>;
