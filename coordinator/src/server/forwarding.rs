//! Passes a call on to a peer as it came, whether it is gRPC or HTTP.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, Version, header};
use axum::response::Response;
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;

use crate::service::{Peer, Routing};
use crate::{Error, Result, lock};

/// It takes the place of the caller's token.
pub const VOUCHER_KEY: &str = "droveway-forwarded";
/// A longer body is passed on as it comes, and so can be sent only once.
const KEPT_BYTES_MAX: usize = 1 << 20;

pub enum KeptBody {
    Whole(Bytes),
    /// `None` once it has been sent.
    Streaming(Option<Body>),
}

impl KeptBody {
    pub async fn read(body: Body) -> Result<Self> {
        let mut chunks = body.into_data_stream();
        let mut start = BytesMut::new();
        while start.len() <= KEPT_BYTES_MAX {
            let Some(chunk) = chunks.next().await else { return Ok(Self::Whole(start.freeze())) };
            start.extend_from_slice(&chunk.map_err(|_| Error::invalid("the request broke off"))?);
        }
        Ok(Self::Streaming(Some(Body::from_stream(stream::iter([Ok(start.freeze())]).chain(chunks)))))
    }

    pub fn can_be_sent_again(&self) -> bool {
        matches!(self, Self::Whole(_))
    }

    pub fn take(&mut self) -> Body {
        match self {
            Self::Whole(bytes) => bytes.clone().into(),
            Self::Streaming(body) => body.take().unwrap_or_default(),
        }
    }
}

pub enum Failure {
    NotSent,
    /// The peer may have acted on it.
    Unanswered,
}

pub struct Forwarder {
    routing: Routing,
    /// By epoch.
    channels: Mutex<HashMap<u64, Channel>>,
}

impl Forwarder {
    pub fn new(routing: Routing) -> Self {
        Self { routing, channels: Mutex::default() }
    }

    pub async fn forward(
        &self,
        peer: &Peer,
        token_hash: &str,
        request: &Parts,
        body: Body,
    ) -> Result<Response, Failure> {
        let mut onward = Request::new(tonic::body::Body::new(body));
        *onward.method_mut() = request.method.clone();
        *onward.uri_mut() = request.uri.clone();
        *onward.version_mut() = Version::HTTP_2;
        let headers = onward.headers_mut();
        headers.clone_from(&request.headers);
        for name in [header::AUTHORIZATION, header::HOST, header::COOKIE, header::EXPECT] {
            headers.remove(name);
        }
        let mut voucher = HeaderValue::try_from(self.routing.vouch(token_hash, peer)).map_err(|_| Failure::NotSent)?;
        voucher.set_sensitive(true);
        headers.insert(VOUCHER_KEY, voucher);

        let sent = async { self.channel(peer)?.oneshot(onward).await };
        let answer = tokio::select! {
            answer = sent => answer,
            () = self.routing.0.until_gone(peer.epoch) => return Err(Failure::Unanswered),
        };
        answer.map(|response| response.map(Body::new)).map_err(|error| {
            let causes = || std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            tracing::debug!(
                peer = peer.address,
                cause = causes().last().map(ToString::to_string),
                "cannot forward a call"
            );
            if causes().any(|cause| cause.is::<tonic::ConnectError>()) { Failure::NotSent } else { Failure::Unanswered }
        })
    }

    fn channel(&self, peer: &Peer) -> Result<Channel, tonic::transport::Error> {
        let mut channels = lock(&self.channels);
        if let Some(channel) = channels.get(&peer.epoch) {
            return Ok(channel.clone());
        }
        let mut endpoint = Endpoint::from_shared(peer.address.clone())?
            .connect_timeout(Duration::from_secs(2))
            // A stream from a peer that has frozen ends about when the peer is evicted.
            .http2_keep_alive_interval(Duration::from_secs(1))
            .keep_alive_timeout(Duration::from_secs(2))
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(64 << 20);
        if peer.address.starts_with("https://") {
            endpoint = endpoint.tls_config(match &self.routing.0.parts.authorities {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            })?;
        }
        let view = self.routing.0.view();
        channels.retain(|epoch, _| view.members.contains_key(epoch));
        Ok(channels.entry(peer.epoch).insert_entry(endpoint.connect_lazy()).get().clone())
    }
}
