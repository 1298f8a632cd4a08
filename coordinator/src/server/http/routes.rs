use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use super::call::{Api, Reply};
use super::{assets, hooks, overview, run, streams};
use crate::server::credentials::credentials_in;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// What needs no token.
pub fn pages(service: Api) -> Router {
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .fallback_service(get(assets::file))
        .with_state(service)
}

pub fn api(service: Api) -> Router {
    Router::new()
        .route("/hooks/{name}", post(hooks::submit))
        .route("/api/me", get(overview::me))
        .route("/api/runs", get(overview::runs))
        .route("/api/approvals", get(overview::approvals))
        .route("/api/sessions", get(overview::sessions))
        .route("/api/schedules", get(overview::schedules))
        .route("/api/cluster", get(overview::cluster))
        .route("/api/runs/{id}", get(run::show))
        .route("/api/runs/{id}/cancel", post(run::cancel))
        .route("/api/runs/{id}/resume", post(run::resume))
        .route("/api/runs/{id}/decide", post(run::decide))
        .route("/api/runs/{id}/log", get(streams::log))
        .route("/api/runs/{id}/conversation", get(streams::conversation))
        .route("/api/blobs/{digest}", get(streams::blob))
        .route("/api/events", get(streams::events))
        .with_state(service)
}

pub async fn guarded(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn readiness(State(service): State<Api>) -> (StatusCode, &'static str) {
    match (service.has_nats(), service.has_store()) {
        (true, true) => (StatusCode::OK, "ok\n"),
        (false, _) => (StatusCode::SERVICE_UNAVAILABLE, "NATS is not connected\n"),
        (_, false) => (StatusCode::SERVICE_UNAVAILABLE, "the database does not confirm commits\n"),
    }
}

/// A token adds the figures that name namespaces.
async fn metrics(State(service): State<Api>, headers: HeaderMap) -> Reply<impl IntoResponse> {
    let mut text = service.metrics();
    // The route is open, so other credentials, such as a proxy's own, are no reason to refuse.
    let named = service.authenticate(credentials_in(&headers)).and_then(|caller| service.metrics_by_namespace(&caller));
    text.extend(named.ok());
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
