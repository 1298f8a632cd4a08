//! An attempt's HTTP request: its secrets, its limits and the file that it saves.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use droveway_runtime_api::{Host, Request, Response};
use droveway_workflow::task::{Header, http_url};
use droveway_workflow::{Failure, code};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tokio::io::AsyncWriteExt;

use super::Attempt;
use crate::egress::{Fetch, read_up_to, unanswered};
use crate::failures::of_disk;
use droveway_workflow::mask::Pending;

/// Enough to show why a server refused.
const REFUSAL_BYTES: usize = 4096;

fn unsendable(what: impl std::fmt::Display) -> Failure {
    Failure::new(code::START, format!("the request cannot be sent: {what}"))
}

fn too_large(size: u64, limit: u64, advice: &str) -> Failure {
    Failure::new(
        code::TOO_LARGE,
        format!("the body of the answer is at least {size} bytes; the limit is {limit} bytes{advice}"),
    )
}

/// The header holds seconds, or a date.
fn retry_after(header: &str) -> Option<Duration> {
    let in_seconds = header.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    in_seconds.or_else(|| {
        let at = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        at.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

impl Attempt {
    pub(super) async fn make_request(&mut self, request: Request) -> Result<Response, Failure> {
        let Request { method, url, headers, body, network, timeout, save } = request;
        let fetch = Fetch {
            method: method.parse().map_err(|_| unsendable(format!("{method:?} is not a method")))?,
            url: http_url(&url).map_err(unsendable)?,
            headers: headers.iter().map(|header| self.header(header)).collect::<Result<HeaderMap, _>>()?,
            body: body.map(Into::into),
        };
        self.note(&format!("{method} {}{}", fetch.url.origin().ascii_serialization(), fetch.url.path()));
        let folder = tempfile::tempdir_in(self.shared.content.folder()).map_err(of_disk)?;
        let guard = self.guard(network.as_deref());
        let timeout = timeout.unwrap_or(Duration::from_millis(self.limits.task_time_ms));
        let exchange = async {
            let mut answer = fetch.send(&guard).await?;
            let body = self.read_body(&mut answer, save.map(|name| folder.path().join(name)).as_deref()).await?;
            let text = |(name, value): (&HeaderName, &HeaderValue)| {
                (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
            };
            Ok(Response {
                status: answer.status().as_u16(),
                headers: answer.headers().iter().map(text).collect(),
                body,
            })
        };
        let response = self.within(timeout, exchange).await?;
        let asked = response.headers.iter().find(|(name, _)| name == "retry-after");
        self.retry_after = asked.and_then(|(_, value)| retry_after(value)).unwrap_or_default();
        self.archive = self.collector().upload(File::open(folder.path()).map_err(of_disk)?.into()).await?;
        Ok(response)
    }

    fn header(&self, Header { name, text, secret }: &Header) -> Result<(HeaderName, HeaderValue), Failure> {
        let hidden = secret.as_deref().map(|name| self.secret(name)).transpose()?;
        let value = HeaderValue::try_from(format!("{text}{}", hidden.unwrap_or_default().trim()));
        let mut value =
            value.map_err(|_| unsendable(format!("the header {name:?} holds a line break or a control character")))?;
        value.set_sensitive(hidden.is_some());
        Ok((name.parse().map_err(|_| unsendable(format!("{name:?} is not the name of a header")))?, value))
    }

    async fn read_body(&self, answer: &mut reqwest::Response, save: Option<&Path>) -> Result<Vec<u8>, Failure> {
        if !answer.status().is_success() {
            let start = read_up_to(answer, REFUSAL_BYTES as u64).await.unwrap_or_default();
            // Masked before it is cut, or the half of a secret would stay.
            let is_whole = start.len() <= REFUSAL_BYTES;
            return Ok(self
                .mask()
                .take(&mut Pending::default(), &start, is_whole)
                .into_iter()
                .take(REFUSAL_BYTES)
                .collect());
        }
        let (limit, advice) = match save {
            Some(_) => (self.limits.artifact_bytes.min(self.limits.task_disk_bytes), ""),
            None => (self.limits.value_bytes, ". `save` keeps it as a file"),
        };
        let fits = |size| if size > limit { Err(too_large(size, limit, advice)) } else { Ok(size) };
        fits(answer.content_length().unwrap_or(0))?;
        let Some(path) = save else {
            return read_up_to(answer, limit).await.and_then(|body| fits(body.len() as u64).map(|_| body));
        };
        let mut file = tokio::fs::File::create(path).await.map_err(of_disk)?;
        let mut size = 0;
        while let Some(chunk) = answer.chunk().await.map_err(unanswered(answer.url()))? {
            size = fits(size + chunk.len() as u64)?;
            file.write_all(&chunk).await.map_err(of_disk)?;
        }
        file.flush().await.map(|()| Vec::new()).map_err(of_disk)
    }
}
