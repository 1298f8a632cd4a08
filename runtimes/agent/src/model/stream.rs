//! One HTTP call, from its request to the end of its stream.

use std::io;
use std::sync::PoisonError;

use droveway_workflow::conversation::Event;
use droveway_workflow::conversation::data::Delta;
use futures_util::StreamExt;
use serde_json::Value;
use sse_stream::SseStream;

use super::dialect::{Adjustment, Dialect};
use super::provider::Api;
use super::{Class, Fault, Provider, Reply, Request, Tell, anthropic, chat, responses};
use crate::root_cause;

const STREAM_BYTES_MAX: usize = 64 << 20;
const REFUSAL_BYTES_MAX: usize = 64 << 10;

pub struct Body {
    pub json: Value,
    /// For [`Reply::prefix`].
    pub prefix: String,
}

/// A reply as it arrives.
#[derive(Default)]
pub struct Draft {
    pub reply: Reply,
    /// For each call, the index under which its pieces come.
    pub indices: Vec<Option<u64>>,
    /// The provider has said why the reply ends. Only the count of tokens may follow.
    pub is_whole: bool,
    /// Nothing more follows.
    pub has_ended: bool,
}

impl Provider {
    pub(super) async fn call(&self, request: Request<'_>, tell: Tell<'_>) -> Result<Reply, Fault> {
        loop {
            let dialect = self.dialect.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let Body { json, prefix } = self.body(&dialect, request);
            let fault = match self.stream(&json, tell).await {
                Ok(reply) => return Ok(Reply { author: dialect.author, prefix, ..reply }),
                Err(fault) => fault,
            };
            match self.adjusted(&dialect, request, &json, &fault) {
                Some(adjusted) => *self.dialect.lock().unwrap_or_else(PoisonError::into_inner) = adjusted,
                // Some providers repeat the key that they refuse.
                None if self.key.len() >= 8 => {
                    return Err(Fault { message: fault.message.replace(&self.key, "***"), ..fault });
                }
                None => return Err(fault),
            }
        }
    }

    fn body(&self, dialect: &Dialect, request: Request) -> Body {
        let json = match self.api {
            Api::Messages => return anthropic::body(dialect, request),
            Api::Chat => chat::body(dialect, request),
            Api::Responses => responses::body(dialect, request),
        };
        Body { json, prefix: String::new() }
    }

    /// If the provider's refusal names something that can be sent otherwise than it was. Each is tried only once.
    fn adjusted(&self, dialect: &Dialect, request: Request, sent: &Value, fault: &Fault) -> Option<Dialect> {
        if fault.class != Class::Server || fault.is_retried {
            return None;
        }
        // A single answer about an image that was never seen would be a wrong result.
        let is_allowed = |adjustment: &Adjustment| request.is_conversation || *adjustment != Adjustment::NoImages;
        let asked = Adjustment::asked_by(&fault.message).filter(is_allowed);
        asked.map(|adjustment| dialect.with(adjustment)).find(|adjusted| self.body(adjusted, request).json != *sent)
    }

    async fn stream(&self, body: &Value, tell: Tell<'_>) -> Result<Reply, Fault> {
        let post = self.client.post(self.url.clone()).json(body);
        let post = match (self.api, self.key.as_str()) {
            (Api::Messages, key) => post.header("x-api-key", key).header("anthropic-version", "2023-06-01"),
            (_, "") => post,
            (_, key) => post.bearer_auth(key),
        };
        let origin = self.url.origin().ascii_serialization();
        let silent = format!("it was silent for {:?}", self.idle);
        let broken = |cause: &str| Fault::transport(format!("the call to {origin} failed: {cause}"));
        let response = tokio::time::timeout(self.idle, post.send()).await.map_err(|_| broken(&silent))?;
        let response = response.map_err(|error| broken(&root_cause(error)))?;
        let status = response.status();
        let headers = response.headers().clone();
        let mut size = 0;
        let chunks = tokio_stream::StreamExt::timeout(response.bytes_stream(), self.idle).map(|chunk| {
            let chunk = chunk
                .map_err(|_| io::Error::other(silent.clone()))?
                .map_err(|error| io::Error::other(root_cause(error)))?;
            size += chunk.len();
            if size > STREAM_BYTES_MAX { Err(io::Error::other("its reply is over 64 MiB")) } else { Ok(chunk) }
        });
        let mut chunks = std::pin::pin!(chunks);
        if !status.is_success() {
            let mut body = Vec::new();
            while let (true, Some(Ok(chunk))) = (body.len() < REFUSAL_BYTES_MAX, chunks.next().await) {
                body.extend(chunk);
            }
            return Err(Fault::of_answer(status.as_u16(), &headers, &String::from_utf8_lossy(&body)));
        }
        let mut events = SseStream::from_bytes_stream(chunks);
        let mut draft = Draft::default();
        while !draft.has_ended {
            let data = match events.next().await {
                Some(Ok(event)) => event.data.unwrap_or_default(),
                _ if draft.is_whole => return Ok(draft.reply),
                Some(Err(error)) => return Err(broken(&error.to_string())),
                None => return Err(broken("the stream ended before the reply did")),
            };
            let data: Value = match data.trim() {
                "" => continue,
                "[DONE]" if self.api == Api::Chat => return Ok(draft.reply),
                data => {
                    serde_json::from_str(data).map_err(|cause| broken(&format!("an event is not JSON: {cause}")))?
                }
            };
            match self.api {
                _ if !data["error"].is_null() => return Err(Fault::of_event(&data)),
                Api::Messages => anthropic::take(&mut draft, &data, tell),
                Api::Chat => chat::take(&mut draft, &data, tell)?,
                Api::Responses => responses::take(&mut draft, &data, tell)?,
            }
        }
        Ok(draft.reply)
    }
}

/// Adds a piece to a text that may not have begun.
pub fn append(text: &mut Value, piece: &str) {
    match text {
        Value::String(so_far) => *so_far += piece,
        unset => *unset = piece.into(),
    }
}

pub fn tell_piece(kind: fn(Delta) -> Event, text: &str, tell: Tell) {
    if !text.is_empty() {
        tell(kind(Delta { text: text.to_owned() }));
    }
}
