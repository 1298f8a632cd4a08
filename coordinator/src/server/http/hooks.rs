//! Submits a registered workflow.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use droveway_proto::v1::Value;
use serde::Deserialize;

use super::call::{Api, Call, Reply};
use super::json::Started;
use crate::Error;
use crate::server::refusal::Refusal;

const BODY_BYTES_MAX: usize = 4 << 20;

#[derive(Deserialize)]
pub struct Options {
    /// The one input that gets the whole body, for senders whose format is their own.
    input: Option<String>,
}

pub async fn submit(
    State(service): State<Api>,
    Call(caller): Call,
    Path(name): Path<String>,
    Query(Options { input }): Query<Options>,
    headers: HeaderMap,
    body: Body,
) -> Reply<(StatusCode, Json<Started>)> {
    let key = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
    let run = service.submit_registered(&caller, name, key.unwrap_or_default(), read_inputs(body, input)).await?;
    Ok((StatusCode::ACCEPTED, Json(Started { id: run.to_string() })))
}

async fn read_inputs(body: Body, only_input: Option<String>) -> Reply<Value> {
    let body = axum::body::to_bytes(body, BODY_BYTES_MAX).await.map_err(|_| Refusal {
        status: StatusCode::PAYLOAD_TOO_LARGE,
        message: "the body broke off, or is over the limit of 4 MiB".to_owned(),
    })?;
    let body = str::from_utf8(&body).map_err(|cause| Error::Invalid(format!("the body is not UTF-8: {cause}")))?;
    let body = Some(body.trim_start_matches('\u{feff}').trim()).filter(|body| !body.is_empty()).unwrap_or("{}");
    serde_json::from_str::<serde::de::IgnoredAny>(body)
        .map_err(|cause| Error::Invalid(format!("the body is not JSON: {cause}")))?;
    // The body stays text, so that its numbers are not rounded on the way.
    Ok(Value::json(match only_input {
        Some(name) => format!("{{{}:{body}}}", serde_json::Value::String(name)),
        None => body.to_owned(),
    }))
}
