use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use super::call::{Api, Reply};
use super::{agents, assets, batches, cluster, files, hooks, lists, run, task, workflows};
use crate::server::credentials::credentials_in;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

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
        .route("/api/me", get(lists::me))
        .route("/api/runs", get(lists::runs))
        .route("/api/run-count", get(lists::count))
        .route("/api/approvals", get(lists::approvals))
        .route("/api/runs/{id}", get(run::show))
        .route("/api/runs/{id}/layout", get(run::layout))
        .route("/api/runs/{id}/cancel", post(run::cancel))
        .route("/api/runs/{id}/resume", post(run::resume))
        .route("/api/runs/{id}/decide", post(run::decide))
        .route("/api/runs/{id}/task", get(task::show))
        .route("/api/runs/{id}/log", get(files::log))
        .route("/api/runs/{id}/log/tail", get(files::log_tail))
        .route("/api/blobs/{digest}", get(files::blob))
        .route("/api/blobs/{digest}/folder", get(files::folder))
        .route("/api/blobs/{digest}/file", get(files::file))
        .route("/api/sessions", get(agents::sessions))
        .route("/api/runs/{id}/conversation", get(agents::conversation))
        .route("/api/runs/{id}/conversation/send", post(agents::send))
        .route("/api/runs/{id}/conversation/withdraw", post(agents::withdraw))
        .route("/api/runs/{id}/conversation/stop", post(agents::stop))
        .route("/api/runs/{id}/conversation/answer", post(agents::answer))
        .route("/api/batches", get(batches::list))
        .route("/api/batches/{batch}", get(batches::show))
        .route("/api/batches/{batch}/export", get(batches::export))
        .route("/api/batches/{batch}/resume", post(batches::resume_failed))
        .route("/api/batches/{batch}/cancel", post(batches::cancel))
        .route("/api/workflows", get(workflows::list))
        .route("/api/workflow", get(workflows::show))
        .route("/api/workflow/start", post(workflows::start))
        .route("/api/schedules", get(workflows::schedules))
        .route("/api/schedule/pause", post(workflows::pause))
        .route("/api/schedule/run", post(workflows::run_now))
        .route("/api/schedule/backfill", post(workflows::backfill))
        .route("/api/cluster", get(cluster::show))
        .route("/api/cluster/drain", post(cluster::drain))
        .route("/api/usage", get(cluster::usage))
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
