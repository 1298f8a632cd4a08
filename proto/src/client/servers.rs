//! The way to one coordinator, to one of a list, or through a proxy.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_ok};
use tokio::time::Instant;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, Request, Response, StatusCode, header};
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};
use tower::{BoxError, Service, ServiceExt};

use super::{Error, Result};
use crate::MEMBER_KEY;
use crate::v1::DescribeRequest;
use crate::v1::runs_client::RunsClient;

/// The next address of a list is tried too when one has not answered for so long.
const STAGGER: Duration = Duration::from_millis(100);
const PROBE_PATIENCE: Duration = Duration::from_secs(5);
/// The chosen address is probed again before a call if it has not answered for so long.
const TRUST: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Servers(Arc<Shared>);

struct Shared {
    channels: Vec<Channel>,
    tls: ClientTlsConfig,
    chosen: Mutex<Chosen>,
    /// Calls that find no address chosen share one search.
    choosing: tokio::sync::Mutex<()>,
    /// An answer has shown that the coordinator has no peers.
    is_alone: AtomicBool,
}

#[derive(Default)]
struct Chosen {
    index: usize,
    answered_at: Option<Instant>,
}

pub fn addresses_in(list: &str) -> impl Iterator<Item = &str> {
    let is_a_path = list.starts_with("unix:");
    list.split(move |character| character == ',' && !is_a_path).map(str::trim).filter(|address| !address.is_empty())
}

fn not_an_address(text: &str) -> Error {
    Error::Invalid(format!("{text:?} is not a server's address such as http://127.0.0.1:7420"))
}

/// With other addresses to turn to, a silent one is given up about as soon as its peers evict it.
fn channel_to(address: &str, tls: &ClientTlsConfig, has_others: bool) -> Result<Channel> {
    let has_scheme = address.contains("://") || address.starts_with("unix:");
    let url = if has_scheme { address.to_owned() } else { format!("http://{address}") };
    let endpoint = Endpoint::from_shared(url).map_err(|_| not_an_address(address))?;
    let endpoint = match endpoint.uri().scheme_str() {
        Some("http") => endpoint,
        Some("https") => endpoint.tls_config(tls.clone()).map_err(|cause| {
            Error::Invalid(format!("cannot set up TLS: {}", std::error::Error::source(&cause).unwrap_or(&cause)))
        })?,
        _ => return Err(not_an_address(address)),
    };
    let (interval, timeout) = if has_others { (1, 2) } else { (10, 10) };
    Ok(endpoint
        .connect_timeout(Duration::from_secs(5))
        .http2_keep_alive_interval(Duration::from_secs(interval))
        .keep_alive_timeout(Duration::from_secs(timeout))
        .keep_alive_while_idle(!has_others)
        .initial_stream_window_size(1 << 20)
        .initial_connection_window_size(16 << 20)
        .max_frame_size(512 << 10)
        .connect_lazy())
}

impl Servers {
    pub(super) fn new(list: &str, tls: ClientTlsConfig) -> Result<Self> {
        let count = addresses_in(list).count();
        if count == 0 {
            return Err(not_an_address(list));
        }
        let channels = addresses_in(list).map(|address| channel_to(address, &tls, count > 1)).collect::<Result<_>>()?;
        let is_alone = AtomicBool::new(list.starts_with("unix:"));
        Ok(Self(Arc::new(Shared { channels, tls, chosen: Mutex::default(), choosing: Default::default(), is_alone })))
    }

    pub(super) fn with_same_trust(&self, address: &str) -> Result<Self> {
        Self::new(address, self.0.tls.clone())
    }

    pub(super) fn may_be_a_load_balancer(&self) -> bool {
        self.0.channels.len() == 1 && !self.0.is_alone.load(Ordering::Relaxed)
    }

    /// The next call looks for an address that works.
    pub(super) fn choose_again(&self) {
        self.chosen().answered_at = None;
    }

    fn chosen(&self) -> MutexGuard<'_, Chosen> {
        self.0.chosen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn trusted(&self) -> Option<usize> {
        let chosen = self.chosen();
        let is_trusted = self.0.channels.len() == 1 || chosen.answered_at.is_some_and(|at| at.elapsed() < TRUST);
        is_trusted.then_some(chosen.index)
    }

    /// The first to answer, beginning with the one that was chosen before.
    async fn choose(&self, headers: &HeaderMap) -> Result<usize, Status> {
        if let Some(index) = self.trusted() {
            return Ok(index);
        }
        let search = async {
            let _alone = self.0.choosing.lock().await;
            if let Some(index) = self.trusted() {
                return Ok(index);
            }
            let first = self.chosen().index;
            let probes = (0..self.0.channels.len()).map(|turn| {
                let index = (first + turn) % self.0.channels.len();
                let probe = async move {
                    tokio::time::sleep(STAGGER * turn as u32).await;
                    probe(self.0.channels[index].clone(), headers).await.map(|()| index)
                };
                probe.boxed()
            });
            let (index, _) = select_ok(probes).await?;
            *self.chosen() = Chosen { index, answered_at: Some(Instant::now()) };
            Ok(index)
        };
        tokio::time::timeout(PROBE_PATIENCE, search).await.map_err(|_| Status::unavailable("none of them answers"))?
    }

    async fn send(self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let index = self.choose(&head.headers).await?;
        let response = self.0.channels[index].clone().oneshot(Request::from_parts(head, body)).await?;
        if let Some(refusal) = of_a_proxy(&response) {
            return Ok(refusal.into_http());
        }
        self.0.is_alone.store(!response.headers().contains_key(MEMBER_KEY), Ordering::Relaxed);
        let mut chosen = self.chosen();
        if chosen.index == index && chosen.answered_at.is_some() {
            chosen.answered_at = Some(Instant::now());
        }
        Ok(response)
    }
}

/// A refusal of the token shows a coordinator that works, too.
async fn probe(channel: Channel, headers: &HeaderMap) -> Result<(), Status> {
    let mut request = tonic::Request::new(DescribeRequest {});
    let token = headers.get(header::AUTHORIZATION).map(|token| (header::AUTHORIZATION, token.clone()));
    *request.metadata_mut() = MetadataMap::from_headers(token.into_iter().collect());
    match RunsClient::new(channel).describe(request).await {
        Err(status) if !matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) => Err(status),
        _ => Ok(()),
    }
}

/// A proxy's own errors have a page for a body, which gRPC would take for a broken message.
fn of_a_proxy(response: &Response<Body>) -> Option<Status> {
    let status = response.status();
    let message = format!("a proxy or another server has answered {status}");
    match status {
        _ if status == StatusCode::OK || response.headers().contains_key(Status::GRPC_STATUS) => None,
        StatusCode::PAYLOAD_TOO_LARGE => {
            Some(Status::invalid_argument(format!("{message}; lift its limit, in nginx with `client_max_body_size 0`")))
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Some(Status::permission_denied(message)),
        _ => Some(Status::unavailable(message)),
    }
}

impl Service<Request<Body>> for Servers {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.clone().send(request).boxed()
    }
}
