//! The runtime of `http`.

use droveway_runtime_api::{Host, Request, Response};
use droveway_workflow::task::{Header, Http};
use droveway_workflow::{Failure, code};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::failures::off_runtime;
use crate::program::compact;

#[derive(serde::Serialize)]
struct Output {
    status: u16,
    headers: Map<String, Value>,
    body: Box<RawValue>,
}

/// `body` and the output are JSON.
pub async fn run(http: Http, body: String, host: &mut impl Host) -> Result<String, Failure> {
    let Http { method, url, mut headers, save, network, timeout } = http;
    let (body, usual_type) = match serde_json::from_str::<Option<String>>(&body) {
        Ok(text) => (text, "text/plain; charset=utf-8"),
        Err(_) => (Some(body), "application/json"),
    };
    if body.is_some() && !headers.iter().any(|header| header.name.eq_ignore_ascii_case("content-type")) {
        headers.push(Header { name: "content-type".to_owned(), text: usual_type.to_owned(), secret: None });
    }
    let is_saved = save.is_some();
    let response = host
        .request(Request { method, url, headers, body: body.map(String::into_bytes), network, timeout, save })
        .await?;
    if !(200..300).contains(&response.status) {
        // In the log and not in the message, which travels in events.
        host.note(&format!("the answer begins:\n{}", String::from_utf8_lossy(&response.body)));
        let reason =
            reqwest::StatusCode::from_u16(response.status).map(|status| status.to_string()).unwrap_or_default();
        return Err(Failure {
            exit_code: Some(response.status.into()),
            ..Failure::new(code::HTTP, format!("the server answered {reason}"))
        });
    }
    off_runtime(move || output(response, is_saved)).await
}

fn output(Response { status, headers: listed, body }: Response, is_saved: bool) -> Result<String, Failure> {
    let mut headers = Map::new();
    for (name, value) in listed {
        let joined = headers.get(&name).and_then(Value::as_str).map(|before| format!("{before}, {value}"));
        headers.insert(name, joined.unwrap_or(value).into());
    }
    let kind = headers.get("content-type").and_then(Value::as_str).and_then(|kind| kind.split(';').next());
    let is_json = kind.is_some_and(|kind| kind.trim().to_ascii_lowercase().rsplit(['/', '+']).next() == Some("json"));
    let json = match str::from_utf8(&body) {
        _ if is_saved || (is_json && body.is_empty()) => "null".to_owned(),
        Ok(text) if is_json => compact(text.as_bytes(), "the body of the answer")?,
        Ok(text) => Value::from(text).to_string(),
        Err(cause) => {
            return Err(Failure::new(
                code::OUTPUT,
                format!("the body of the answer is not UTF-8 text ({cause}); keep it as a file with `save`"),
            ));
        }
    };
    RawValue::from_string(json)
        .and_then(|body| serde_json::to_string(&Output { status, headers, body }))
        .map_err(|cause| Failure::new(code::OUTPUT, cause.to_string()))
}
