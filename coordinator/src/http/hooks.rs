//! Submits a registered workflow.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use droveway_proto::v1;
use serde_json::json;

use super::call::{Answer, Call, Refusal};
use crate::Error;
use crate::access::Right;
use crate::api::{Api, to_the_end};
use crate::runs::submit::{self, Template};

const BODY_BYTES_MAX: usize = 4 << 20;

#[derive(serde::Deserialize)]
pub struct Options {
    /// The one input that gets the whole body, for senders whose format is their own.
    input: Option<String>,
}

pub async fn submit(
    State(api): State<Api>,
    call: Call,
    Path(name): Path<String>,
    Query(Options { input }): Query<Options>,
    headers: HeaderMap,
    body: Body,
) -> Answer<(StatusCode, Json<serde_json::Value>)> {
    let (core, caller) = (api.core, call.allowed(Right::Submit)?);
    let workflow = core.schedules.registered(&caller.namespace, &name).await?;
    let body = axum::body::to_bytes(body, BODY_BYTES_MAX).await.map_err(|_| {
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, "the body broke off, or is over the limit of 4 MiB".to_owned())
    })?;
    let body = str::from_utf8(&body).map_err(|cause| Error::Invalid(format!("the body is not UTF-8: {cause}")))?;
    let body = Some(body.trim_start_matches('\u{feff}').trim()).filter(|body| !body.is_empty()).unwrap_or("{}");
    serde_json::from_str::<serde::de::IgnoredAny>(body)
        .map_err(|cause| Error::Invalid(format!("the body is not JSON: {cause}")))?;
    let inputs = input.map_or_else(|| body.to_owned(), |name| format!("{{{}:{body}}}", json!(name)));
    let key = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
    let submission = v1::Submission {
        key: key.unwrap_or_default(),
        labels: [("hook".to_owned(), name)].into(),
        ..Default::default()
    };
    let template = Template::check_for(&core, &caller, workflow, submission).await?;
    let id = to_the_end(submit::one(core, caller, template, Some(v1::Value::json(inputs)))).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"id": id}))))
}
