use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::batches_server::BatchesServer;
use droveway_proto::v1::blobs_server::BlobsServer;
use droveway_proto::v1::operations_server::OperationsServer;
use droveway_proto::v1::runs_server::RunsServer;
use droveway_proto::v1::sessions_server::SessionsServer;
use droveway_proto::v1::workers_server::WorkersServer;
use tonic::Request;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;

use super::call::Api;
use crate::access::Caller;
use crate::server::credentials::credentials_in;
use crate::service::Service;
use crate::{Error, Result};

/// Room for the inputs and the rest of a request, beside the largest workflow.
const REQUEST_BYTES_EXTRA: usize = 8 << 20;

pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(16 << 20)
        // A chunk of a blob, which frames of the usual 16 KiB would cut into as many system calls.
        .max_frame_size(512 << 10)
        .max_concurrent_streams(None)
}

pub async fn routes(service: Arc<Service>) -> Result<Routes> {
    let request_bytes = (service.limits().workflow_bytes as usize).saturating_add(REQUEST_BYTES_EXTRA);
    let api = Api(Arc::clone(&service));
    // This runs before a request's body is read.
    let with_token = move |mut request: Request<()>| {
        // Of several coordinators, the routing has done it already.
        if request.extensions().get::<Caller>().is_none() {
            let caller = service.authenticate(credentials_in(request.metadata().as_ref()))?;
            request.extensions_mut().insert(caller);
        }
        Ok(request)
    };
    // Health and reflection need no token: probes have none, and the schema is no secret.
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<RunsServer<Api>>().await;
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(droveway_proto::DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let undescribed = |cause| Error::Io { action: "describe the API".to_owned(), cause: std::io::Error::other(cause) };
    let routes = Routes::default()
        .add_service(InterceptedService::new(
            RunsServer::new(api.clone()).max_decoding_message_size(request_bytes),
            with_token.clone(),
        ))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(undescribed)?)
        .add_service(reflection().build_v1alpha().map_err(undescribed)?)
        .add_service(InterceptedService::new(
            OperationsServer::new(api.clone()).max_decoding_message_size(request_bytes),
            with_token.clone(),
        ))
        .add_service(BatchesServer::with_interceptor(api.clone(), with_token.clone()))
        .add_service(BlobsServer::with_interceptor(api.clone(), with_token.clone()))
        .add_service(InterceptedService::new(
            SessionsServer::new(api.clone()).max_decoding_message_size(request_bytes),
            with_token.clone(),
        ))
        .add_service(InterceptedService::new(
            WorkersServer::new(api).max_decoding_message_size(request_bytes),
            with_token,
        ));
    Ok(routes)
}
