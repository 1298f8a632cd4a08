//! The layer in front of both servers of a coordinator that is one of several. It lets a call through, or forwards it once.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use droveway_proto::MEMBER_KEY;
use tokio::time::Instant;

use super::credentials::credentials_in;
use super::forwarding::{Failure, Forwarder, KeptBody, VOUCHER_KEY};
use super::refusal::Refusal;
use super::scopes;
use crate::access::Caller;
use crate::service::{Routing, Scope};
use crate::{Error, Result};

/// How long a call is held while its namespace has no owner that answers. An eviction takes a third of it.
const HOLD_MAX: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(40);
/// Marks the answer to a forwarded call that was not acted on.
const NOT_MINE_KEY: HeaderName = HeaderName::from_static("droveway-not-mine");

pub struct Router {
    routing: Routing,
    forwarder: Forwarder,
}

struct Call {
    request: Parts,
    scope: Scope,
    caller: Caller,
    token_hash: String,
    deadline: Instant,
}

impl Call {
    async fn answer_here(mut self, body: Body, next: Next) -> Response {
        self.request.extensions.insert(self.caller);
        next.run(Request::from_parts(self.request, body)).await
    }
}

pub async fn route(State(router): State<Arc<Router>>, request: Request, next: Next) -> Response {
    let (request, body) = request.into_parts();
    let Some(scope) = scopes::scope_of(&request) else { return next.run(Request::from_parts(request, body)).await };
    let is_grpc = scopes::is_grpc(&request);
    let is_forwarded = request.headers.contains_key(VOUCHER_KEY);
    let answered = match router.admit(request, scope).await {
        Ok(call) if is_forwarded => router.answer_a_peer(call, body, next).await,
        Ok(call) => router.answer_a_client(call, body, next).await,
        Err(error) => Err(error),
    };
    let mut response = answered.unwrap_or_else(|error| {
        let may_go_elsewhere = matches!(error, Error::NotOwner(_) | Error::DatabaseAway(_) | Error::Stopping);
        let mut response =
            if is_grpc { tonic::Status::from(error).into_http() } else { Refusal::from(error).into_response() };
        if is_forwarded && may_go_elsewhere {
            response.headers_mut().insert(NOT_MINE_KEY, HeaderValue::from_static("1"));
        }
        response
    });
    response.headers_mut().insert(MEMBER_KEY, router.routing.0.epoch.into());
    response
}

impl Router {
    pub fn new(routing: Routing) -> Arc<Self> {
        Arc::new(Self { forwarder: Forwarder::new(routing.clone()), routing })
    }

    async fn admit(&self, request: Parts, scope: Scope) -> Result<Call> {
        let deadline = Instant::now() + HOLD_MAX;
        let credentials = credentials_in(&request.headers);
        let voucher = request.headers.get(VOUCHER_KEY);
        let token_hash = match voucher {
            // It may be meant for the coordinator that had this address before.
            Some(voucher) => {
                voucher.to_str().ok().and_then(|it| self.routing.vouched_for(it)).ok_or(Error::Stopping)?.to_owned()
            }
            None => credentials.token_hash()?,
        };
        self.routing.wait_until_current(voucher.is_none() && !scopes::is_a_probe(&request)).await?;
        let caller = self.routing.authenticate(&token_hash, credentials).await?;
        Ok(Call { request, scope, caller, token_hash, deadline })
    }

    async fn answer_a_peer(&self, call: Call, body: Body, next: Next) -> Result<Response> {
        let is_here =
            async || Ok::<_, Error>(self.routing.place(&call.caller, call.scope, call.deadline).await?.is_none());
        // The peer's view may be the newer one.
        if !is_here().await? {
            self.routing.0.refresh().await?;
            if !is_here().await? {
                return Err(Error::NotOwner(call.caller.namespace.to_string()));
            }
        }
        Ok(call.answer_here(body, next).await)
    }

    async fn answer_a_client(&self, call: Call, body: Body, next: Next) -> Result<Response> {
        let place = async || self.routing.place(&call.caller, call.scope, call.deadline).await;
        let Some(mut peer) = place().await? else { return Ok(call.answer_here(body, next).await) };
        let mut body = match scopes::has_a_stream_for_a_body(&call.request) {
            true => KeptBody::Streaming(Some(body)),
            false => KeptBody::read(body).await?,
        };
        loop {
            let may_be_repeated =
                match self.forwarder.forward(&peer, &call.token_hash, &call.request, body.take()).await {
                    Ok(response) if !response.headers().contains_key(NOT_MINE_KEY) => return Ok(response),
                    Ok(_) | Err(Failure::NotSent) => true,
                    Err(Failure::Unanswered) => scopes::only_reads(&call.request),
                };
            if !may_be_repeated || !body.can_be_sent_again() || Instant::now() >= call.deadline {
                return Err(Error::PeerAway(peer.address));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            match place().await? {
                Some(next_peer) => peer = next_peer,
                None => return Ok(call.answer_here(body.take(), next).await),
            }
        }
    }
}
