//! The HTTP server.

use axum::Router;
use axum::routing::get;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::{Listener, Result};

/// Never returns if there is no listener.
pub async fn serve(listener: Option<Listener>) -> Result<()> {
    let Some(listener) = listener else { return std::future::pending().await };
    // The coordinator stops when it cannot write, so an answer means that it can.
    let routes = Router::new().route("/healthz", get(|| async { "ok\n" }));
    listener.serve(Server::builder().accept_http1(true).add_routes(Routes::from(routes))).await
}
