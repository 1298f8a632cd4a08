//! Lets an HTTP request in by the rules of gRPC, and turns a refusal into JSON.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status};

use crate::Error;
use crate::access::{Caller, Right};
use crate::api::Api;

/// Only the `Authorization` header counts. A browser adds it to no request by itself, and lets no other site add it.
pub struct Call(Caller);

impl FromRequestParts<Api> for Call {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Answer<Self> {
        Ok(Self(api.core.tokens.admit(&MetadataMap::from_headers(parts.headers.clone()))?))
    }
}

impl Call {
    pub fn allowed(self, right: Right) -> Answer<Caller> {
        self.0.check(right)?;
        Ok(self.0)
    }

    /// For a gRPC handler, which checks the right itself.
    pub fn of<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.extensions_mut().insert(self.0.clone());
        request
    }
}

pub type Answer<T = Json<serde_json::Value>> = Result<T, Refusal>;

pub struct Refusal(pub StatusCode, pub String);

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        let code = match status.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::AlreadyExists => StatusCode::CONFLICT,
            Code::Unavailable | Code::Aborted => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(code, status.message().to_owned())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Status::from(error).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED)
            .then(|| (header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer")));
        (self.0, HeaderMap::from_iter(challenge), Json(json!({"error": self.1}))).into_response()
    }
}
