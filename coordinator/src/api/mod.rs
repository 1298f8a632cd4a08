//! The gRPC services.

mod blobs;
mod operations;
mod runs;
mod sessions;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::blobs_server::BlobsServer;
use droveway_proto::v1::operations_server::OperationsServer;
use droveway_proto::v1::runs_server::RunsServer;
use droveway_proto::v1::sessions_server::SessionsServer;
use droveway_proto::v1::workers_server::WorkersServer;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use crate::access::{Caller, Right};
use crate::run_id::RunId;
use crate::{Core, Error, Listener, Result};

/// Room for the inputs and the rest of a request, beside the largest workflow.
const REQUEST_BYTES_EXTRA: usize = 8 << 20;

#[derive(Clone)]
pub struct Api {
    pub core: Arc<Core>,
    listed_archives: Arc<blobs::ListedArchives>,
}

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

pub async fn serve(core: Arc<Core>, listener: Listener) -> Result<()> {
    let request_bytes = (core.limits.workflow_bytes as usize).saturating_add(REQUEST_BYTES_EXTRA);
    let api = Api::new(Arc::clone(&core));
    // This runs before a request's body is read.
    let with_token = move |mut request: Request<()>| {
        let caller = core.tokens.admit(request.metadata())?;
        request.extensions_mut().insert(caller);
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
    let server = Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(16 << 20)
        .max_concurrent_streams(None)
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
        .add_service(BlobsServer::with_interceptor(api.clone(), with_token.clone()))
        .add_service(InterceptedService::new(
            SessionsServer::new(api.clone()).max_decoding_message_size(request_bytes),
            with_token.clone(),
        ))
        .add_service(InterceptedService::new(
            WorkersServer::new(api).max_decoding_message_size(request_bytes),
            with_token,
        ));
    listener.serve(server).await
}

/// Every handler begins here, as nothing else tells it the namespace.
fn allowed<T>(request: Request<T>, right: Right) -> Result<(Caller, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let caller = extensions.remove::<Caller>().ok_or_else(|| Status::unauthenticated("the call carries no token"))?;
    caller.check(right).map(|()| (caller, message))
}

impl Api {
    pub fn new(core: Arc<Core>) -> Self {
        Self { core, listed_archives: Arc::default() }
    }

    fn core(&self) -> Arc<Core> {
        Arc::clone(&self.core)
    }

    /// To a caller, a run of another namespace, or a session of another owner, is one that never was.
    pub fn own_run(&self, caller: &Caller, id: &str) -> Result<RunId> {
        let run: RunId = id.parse()?;
        if caller.may_see(&self.core.store.summary(&run)?) { Ok(run) } else { Err(run.unknown()) }
    }
}

/// Goes on when the caller hangs up, which drops a handler wherever it is.
pub async fn to_the_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await?
}

/// A stream of what `produce` sends, which ends with its error if it fails. It is dropped when the caller hangs up, or
/// the token lapses.
pub fn produced<T, F>(
    caller: Caller,
    capacity: usize,
    produce: impl FnOnce(mpsc::Sender<Result<T>>) -> F,
) -> Reply<Items<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(capacity);
    let (producing, lapsed) = (produce(sender.clone()), caller.clone().lapsed());
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            _ = lapsed => {}
            produced = producing => {
                if let Err(error) = produced {
                    let _ = sender.send(Err(error)).await;
                }
            }
        }
    });
    while_valid(caller, ReceiverStream::new(receiver).map_err(Status::from))
}

/// Ends the stream with an error once the caller's token is revoked or expires.
fn while_valid<T: Send + 'static>(
    caller: Caller,
    items: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Reply<Items<T>> {
    let start = Some((Box::pin(caller.lapsed()), items.boxed()));
    let guarded = stream::unfold(start, |open| async {
        let (mut lapsed, mut items) = open?;
        tokio::select! {
            biased;
            status = &mut lapsed => Some((Err(status), None)),
            item = items.next() => Some((item?, Some((lapsed, items)))),
        }
    });
    Ok(Response::new(guarded.boxed()))
}
