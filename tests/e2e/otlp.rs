//! The variables of OpenTelemetry, against a receiver that speaks all three protocols.

use std::sync::mpsc;

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use droveway_tests::{Cluster, PATIENCE, Place};
use opentelemetry_proto::tonic::common::v1::any_value::Value::StringValue;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;
use serde_json::Value;

use crate::web;

const KEY: &str = "hunter2 key";
const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

struct Received {
    path: String,
    headers: HeaderMap,
    body: Vec<u8>,
}

/// It refuses each request, and quotes its key.
async fn refuse(request: Request, received: mpsc::Sender<Received>) -> Response {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap().to_vec();
    let is_grpc = head.uri.path() == GRPC_METHOD;
    received.send(Received { path: head.uri.path().to_owned(), headers: head.headers, body }).unwrap();
    match is_grpc {
        true => tonic::Status::unauthenticated(KEY).into_http::<axum::body::Body>(),
        false => (StatusCode::UNAUTHORIZED, KEY).into_response(),
    }
}

/// The request with the trace of a run. The coordinator logs `refusal`, and not the key.
fn export(protocol: &str, refusal: &str) -> Received {
    let address = web::address();
    let (sender, received) = mpsc::channel();
    let router = axum::Router::new().fallback(move |request| refuse(request, sender.clone()));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind(&address)).unwrap();
    let server = tonic::transport::Server::builder().accept_http1(true).add_routes(router.into());
    runtime.spawn(server.serve_with_incoming(tonic::transport::server::TcpIncoming::from(listener)));

    let mut place = Place::empty();
    place.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}/general"));
    place.set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("http://{address}/own"));
    place.set("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=hunter2%20key");
    place.set("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
    place.set("OTEL_SERVICE_NAME", "jobs");
    place.set("DROVEWAY_LOG", "trace");
    let mut cluster = Cluster::at(place, "127.0.0.1", &["nats-server"], &[]);
    cluster.submit("{name: traced, nodes: {a: {sleep: 1ms}}}");
    let request = received.recv_timeout(PATIENCE).unwrap();
    assert_eq!(request.headers["x-api-key"], KEY);
    cluster.coordinator.until_it_says(refusal);
    assert!(!cluster.coordinator.whole_output().contains("hunter2"));
    request
}

fn check_protobuf(body: &[u8]) {
    let of_service = TracesData::decode(body).unwrap().resource_spans.remove(0);
    let service = of_service.resource.unwrap().attributes.remove(0);
    assert_eq!(service.value.unwrap().value, Some(StringValue("jobs".to_owned())));
    assert!(of_service.scope_spans[0].spans.iter().any(|span| span.name == "traced"));
}

#[test]
fn traces_go_as_protobuf_over_http() {
    let Received { path, headers, body } = export("http/protobuf", "401 Unauthorized");
    assert_eq!((path.as_str(), headers["content-type"].to_str().unwrap()), ("/own", "application/x-protobuf"));
    check_protobuf(&body);
}

#[test]
fn traces_go_over_grpc() {
    let Received { path, body, .. } = export("grpc", "gRPC status Unauthenticated");
    assert_eq!(path, GRPC_METHOD);
    // A flag and a length come first.
    check_protobuf(&body[5..]);
}

#[test]
fn traces_go_as_json_with_ids_in_hex() {
    let Received { headers, body, .. } = export("http/json", "401 Unauthorized");
    assert_eq!(headers["content-type"], "application/json");
    let of_service = &serde_json::from_slice::<Value>(&body).unwrap()["resourceSpans"][0];
    assert_eq!(of_service["resource"]["attributes"][0]["value"]["stringValue"], "jobs");
    let span = &of_service["scopeSpans"][0]["spans"][0];
    let trace = span["traceId"].as_str().unwrap();
    assert!(trace.len() == 32 && u128::from_str_radix(trace, 16).is_ok(), "{span}");
    assert!(span["kind"].is_number() && span["startTimeUnixNano"].is_string(), "{span}");
}

#[test]
fn an_unknown_protocol_stops_the_start() {
    let cluster = Cluster::at(Place::empty(), "127.0.0.1", &["nats-server"], &[]);
    let receiver = format!("http://{}", web::address());
    let command = ["coordinator", "--listen", "127.0.0.1:0", "--nats", &cluster.nats_url, "--otlp", &receiver];
    let variable = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL";
    cluster.cli_with(&[(variable, "thrift")], "", &command).exits(2, &[variable, "\"thrift\""]);
}
