//! Hands spans to an OTLP receiver, over HTTP or gRPC.

use std::error::Error as _;
use std::time::Duration;

use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic_prost::ProstCodec;

use super::otlp::{Otlp, Protocol};
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);
const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

pub struct Receiver {
    link: Link,
    headers: HeaderMap,
}

enum Link {
    Http { client: reqwest::Client, url: reqwest::Url, is_json: bool },
    Grpc(Grpc<Channel>),
}

/// None holds the receiver's own words, which may quote the credentials that it refuses.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("it answered with the HTTP status {0}")]
    Http(reqwest::StatusCode),
    #[error("it answered with the gRPC status {0:?}")]
    Grpc(tonic::Code),
    #[error("it did not answer: {0}")]
    Unanswered(String),
    #[error("the spans cannot be written as JSON: {0}")]
    Json(#[from] serde_json::Error),
}

impl Receiver {
    /// It connects when there is something to send.
    pub fn new(otlp: &Otlp) -> Result<Self> {
        let link = if otlp.protocol == Protocol::Grpc { grpc_link(otlp) } else { http_link(otlp) };
        Ok(Self { link: link?, headers: otlp.headers.clone() })
    }

    pub async fn send(&mut self, data: TracesData) -> Result<(), SendError> {
        let headers = self.headers.clone();
        match &mut self.link {
            Link::Http { client, url, is_json } => post(client.post(url.clone()), headers, data, *is_json).await,
            Link::Grpc(client) => {
                tokio::time::timeout(TIMEOUT, call(client, headers, data)).await.map_err(|late| unanswered(&late))?
            }
        }
    }
}

fn cannot_set_up(cause: impl std::error::Error) -> Error {
    Error::Invalid(format!("cannot set up the OTLP client: {}", first_cause(&cause)))
}

fn unanswered(cause: &dyn std::error::Error) -> SendError {
    SendError::Unanswered(first_cause(cause))
}

/// The errors around it say little more than "transport error".
fn first_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), first_cause)
}

fn http_link(otlp: &Otlp) -> Result<Link> {
    // A redirect would take a header such as x-api-key along to another host.
    let redirects = if otlp.headers.is_empty() { Policy::default() } else { Policy::none() };
    let client = reqwest::Client::builder().timeout(TIMEOUT).redirect(redirects).build().map_err(cannot_set_up)?;
    Ok(Link::Http { client, url: otlp.url.clone(), is_json: otlp.protocol == Protocol::HttpJson })
}

fn grpc_link(otlp: &Otlp) -> Result<Link> {
    let origin = otlp.url.origin().ascii_serialization();
    let mut endpoint = Endpoint::from_shared(origin).map_err(cannot_set_up)?.connect_timeout(TIMEOUT);
    if otlp.url.scheme() == "https" {
        endpoint = endpoint.tls_config(ClientTlsConfig::new().with_native_roots()).map_err(cannot_set_up)?;
    }
    Ok(Link::Grpc(Grpc::new(endpoint.connect_lazy())))
}

async fn post(
    request: reqwest::RequestBuilder,
    mut headers: HeaderMap,
    data: TracesData,
    is_json: bool,
) -> Result<(), SendError> {
    let (content_type, body) = match is_json {
        true => ("application/json", serde_json::to_vec(&data)?),
        false => ("application/x-protobuf", data.encode_to_vec()),
    };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    let answer = request.headers(headers).body(body).send().await;
    let status = answer.map_err(|error| unanswered(&error.without_url()))?.status();
    if status.is_success() { Ok(()) } else { Err(SendError::Http(status)) }
}

async fn call(client: &mut Grpc<Channel>, headers: HeaderMap, data: TracesData) -> Result<(), SendError> {
    let mut request = tonic::Request::new(data);
    *request.metadata_mut() = MetadataMap::from_headers(headers);
    client.ready().await.map_err(|error| unanswered(&error))?;
    let codec = ProstCodec::<TracesData, ()>::default();
    let answer = client.unary(request, PathAndQuery::from_static(GRPC_METHOD), codec).await;
    // Only a status that was made on this side has a source.
    answer.map(drop).map_err(|status| status.source().map_or(SendError::Grpc(status.code()), unanswered))
}

#[cfg(test)]
mod tests {
    use tonic::transport::server::{Server, TcpIncoming};

    use super::*;

    struct Accepting;

    impl tonic::server::UnaryService<TracesData> for Accepting {
        type Response = ();
        type Future = std::future::Ready<Result<tonic::Response<()>, tonic::Status>>;

        fn call(&mut self, _: tonic::Request<TracesData>) -> Self::Future {
            std::future::ready(Ok(tonic::Response::new(())))
        }
    }

    #[tokio::test]
    async fn a_grpc_receiver_that_comes_late_gets_the_later_spans() {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap()).parse().unwrap();
        let otlp = Otlp { url, protocol: Protocol::Grpc, headers: HeaderMap::new(), service: String::new() };
        let mut receiver = Receiver::new(&otlp).unwrap();
        let refused = receiver.send(TracesData::default()).await.unwrap_err().to_string();
        assert!(refused.starts_with("it did not answer: Connection refused"), "{refused}");

        let accept = async |request: axum::extract::Request| {
            tonic::server::Grpc::new(ProstCodec::<(), TracesData>::default()).unary(Accepting, request).await
        };
        let router = axum::Router::new().route(GRPC_METHOD, axum::routing::post(accept));
        let connections = TcpIncoming::from(socket.listen(1).unwrap());
        tokio::spawn(Server::builder().add_routes(router.into()).serve_with_incoming(connections));
        receiver.send(TracesData::default()).await.unwrap();
    }
}
