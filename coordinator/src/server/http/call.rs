//! Lets an HTTP request in, and turns a refusal into JSON.

use std::sync::Arc;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tonic::{Code, Status};

use crate::Error;
use crate::access::Caller;
use crate::server::credentials::credentials_in;
use crate::service::Service;

pub type Api = Arc<Service>;

pub struct Call(pub Caller);

impl FromRequestParts<Api> for Call {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Api) -> Reply<Self> {
        Ok(Self(service.authenticate(credentials_in(&parts.headers))?))
    }
}

pub type Reply<T> = Result<T, Refusal>;

pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl From<Error> for Refusal {
    /// It goes by the error's gRPC code, so that both servers sort errors alike.
    fn from(error: Error) -> Self {
        let sorted = Status::from(error);
        let status = match sorted.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::AlreadyExists => StatusCode::CONFLICT,
            Code::Unavailable | Code::Aborted => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, message: sorted.message().to_owned() }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut headers = HeaderMap::new();
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        (self.status, headers, Json(json!({"error": self.message}))).into_response()
    }
}
