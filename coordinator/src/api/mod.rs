//! The gRPC services.

mod blobs;
mod operations;
mod runs;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::blobs_server::BlobsServer;
use droveway_proto::v1::operations_server::OperationsServer;
use droveway_proto::v1::runs_server::RunsServer;
use droveway_proto::v1::workers_server::WorkersServer;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::tokens::{Role, Tokens};
use crate::{Core, Error, Result};

/// Room for the inputs and the rest of a request, beside the largest workflow.
const REQUEST_BYTES_EXTRA: usize = 8 << 20;

pub enum Listener {
    Tcp(tokio::net::TcpListener),
    Unix(tokio::net::UnixListener),
}

#[derive(Clone)]
struct Api(Arc<Core>);

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

pub async fn serve(core: Arc<Core>, tokens: Tokens, listener: Listener) -> Result<()> {
    let only = |roles: &'static [Role]| {
        let tokens = tokens.clone();
        move |mut request: Request<()>| {
            let caller = tokens.admit(&request, roles)?;
            request.extensions_mut().insert(caller);
            Ok(request)
        }
    };
    let request_bytes = (core.limits.workflow_bytes as usize).saturating_add(REQUEST_BYTES_EXTRA);
    let api = Api(core);
    // Health and reflection need no token: probes have none, and the schema is no secret.
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<RunsServer<Api>>().await;
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(droveway_proto::DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let undescribed = |cause| Error::Io { action: "describe the API".to_owned(), cause: std::io::Error::other(cause) };
    let server = Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(16 << 20)
        .max_concurrent_streams(None)
        .add_service(InterceptedService::new(
            RunsServer::new(api.clone()).max_decoding_message_size(request_bytes),
            only(&[Role::Admin]),
        ))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(undescribed)?)
        .add_service(reflection().build_v1alpha().map_err(undescribed)?)
        .add_service(InterceptedService::new(
            OperationsServer::new(api.clone()).max_decoding_message_size(request_bytes),
            only(&[Role::Admin]),
        ))
        .add_service(BlobsServer::with_interceptor(api.clone(), only(&[Role::Admin, Role::Worker])))
        .add_service(WorkersServer::with_interceptor(api, only(&[Role::Worker])));
    Ok(match listener {
        // The builder's own TCP settings do not reach a listener that it is handed.
        Listener::Tcp(listener) => {
            server.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))).await
        }
        Listener::Unix(listener) => server.serve_with_incoming(UnixListenerStream::new(listener)).await,
    }?)
}

/// A stream of what `produce` sends, which ends with its error if it fails. It is dropped when the caller hangs up.
fn produced<T, F>(capacity: usize, produce: impl FnOnce(mpsc::Sender<Result<T>>) -> F) -> Response<Items<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(capacity);
    let producing = produce(sender.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            produced = producing => {
                if let Err(error) = produced {
                    let _ = sender.send(Err(error)).await;
                }
            }
        }
    });
    Response::new(ReceiverStream::new(receiver).map_err(Status::from).boxed())
}
