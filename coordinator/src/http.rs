//! The HTTP server.

use axum::Router;
use axum::routing::get;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::Result;

/// Never returns if there is no listener.
pub async fn serve(listener: Option<tokio::net::TcpListener>) -> Result<()> {
    let Some(listener) = listener else { return std::future::pending().await };
    // The coordinator stops when it cannot write, so an answer means that it can.
    let routes = Router::new().route("/healthz", get(|| async { "ok\n" }));
    Ok(Server::builder()
        .accept_http1(true)
        .add_routes(Routes::from(routes))
        .serve_with_incoming(TcpIncoming::from(listener))
        .await?)
}
