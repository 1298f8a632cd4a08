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

#[cfg(test)]
mod tests {
    use droveway_runtime_api::Response;
    use droveway_runtime_api::fake::FakeHost;
    use droveway_workflow::code;
    use droveway_workflow::task::Http;

    use super::run;

    fn post() -> Http {
        let url = "https://service.invalid/items".to_owned();
        Http { method: "POST".to_owned(), url, headers: Vec::new(), save: None, network: None, timeout: None }
    }

    fn host_with(status: u16, body: &str) -> FakeHost {
        let headers = vec![("content-type".to_owned(), "application/json".to_owned())];
        let mut host = FakeHost::default();
        host.requests.answers.push_back(Ok(Response { status, headers, body: body.into() }));
        host
    }

    #[tokio::test]
    async fn a_status_other_than_2xx_fails_and_its_body_goes_only_to_the_log() {
        let mut host = host_with(503, "come back later");
        let failure = run(post(), "null".to_owned(), &mut host).await.unwrap_err();
        assert_eq!(failure.code, code::HTTP);
        assert_eq!(failure.exit_code, Some(503));
        assert_eq!(failure.message, "the server answered 503 Service Unavailable");
        assert_eq!(host.notes(), ["the answer begins:\ncome back later"]);
    }

    #[tokio::test]
    async fn json_is_sent_and_read_as_json() {
        let mut host = host_with(201, r#"{"id": 7}"#);
        let output = run(post(), "[1]".to_owned(), &mut host).await.unwrap();
        assert_eq!(output, r#"{"status":201,"headers":{"content-type":"application/json"},"body":{"id":7}}"#);
        let request = &host.requests.asked[0];
        assert_eq!(request.body, Some(b"[1]".to_vec()));
        assert_eq!(request.headers[0].text, "application/json");
    }
}
