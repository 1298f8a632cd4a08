//! Puts the routes together.

use std::sync::Arc;

use axum::middleware::{from_fn_with_state, map_response};
use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;

use super::listener::Listener;
use super::routing::{Router, route};
use super::{grpc, http};
use crate::Result;
use crate::service::Service;

/// Until `closing` is cancelled, and the calls under way have ended.
pub async fn serve(
    service: Arc<Service>,
    for_grpc: Listener,
    for_http: Option<Listener>,
    closing: CancellationToken,
) -> Result<()> {
    let api = http::api(Arc::clone(&service));
    let mut grpc_routes = grpc::routes(Arc::clone(&service)).await?;
    let mut http_routes = http::pages(Arc::clone(&service)).merge(api.clone());
    if let Some(routing) = service.routing() {
        let layer = from_fn_with_state(Router::new(routing), route);
        // Peers know only this port, and forward HTTP calls to it too.
        grpc_routes = grpc_routes.into_axum_router().merge(api).layer(layer.clone()).into();
        http_routes = http_routes.layer(layer);
    }
    let http_server =
        Server::builder().accept_http1(true).add_routes(Routes::from(http_routes.layer(map_response(http::guarded))));
    let serving_http = OptionFuture::from(for_http.map(|listener| listener.serve(http_server, closing.clone())));
    let serving_grpc = for_grpc.serve(grpc::server().add_routes(grpc_routes), closing);
    tokio::try_join!(serving_grpc, async { serving_http.await.unwrap_or(Ok(())) }).map(drop)
}
