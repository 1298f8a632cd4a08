//! One HTTP call, from its request to the end of its stream.

use std::io;

use droveway_workflow::conversation::Event;
use droveway_workflow::conversation::data::Delta;
use futures_util::StreamExt;
use serde_json::Value;
use sse_stream::SseStream;

use super::{Fault, Provider, Reply, Request, Tell, anthropic, openai};
use crate::root_cause;

const STREAM_BYTES_MAX: usize = 64 << 20;
const REFUSAL_BYTES_MAX: usize = 64 << 10;

/// A reply as it arrives.
#[derive(Default)]
pub struct Draft {
    pub reply: Reply,
    /// For each call, the index under which its pieces come.
    pub indices: Vec<Option<u64>>,
    /// The provider has said why the reply ends. Only the count of tokens may follow.
    pub is_whole: bool,
}

impl Provider {
    pub(super) async fn call(&self, request: Request<'_>, tell: Tell<'_>) -> Result<Reply, Fault> {
        self.stream(request, tell).await.map_err(|fault| match self.key.len() {
            // Some providers repeat the key that they refuse.
            8.. => Fault { message: fault.message.replace(&self.key, "***"), ..fault },
            _ => fault,
        })
    }

    async fn stream(&self, request: Request<'_>, tell: Tell<'_>) -> Result<Reply, Fault> {
        let post = self.client.post(self.url.clone());
        let post = match (self.is_anthropic, self.key.as_str()) {
            (true, key) => post
                .header("x-api-key", key)
                .header("anthropic-version", "2023-06-01")
                .json(&anthropic::body(&self.model, request)),
            (false, "") => post.json(&openai::body(self, request)),
            (false, key) => post.bearer_auth(key).json(&openai::body(self, request)),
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
        loop {
            let data = match events.next().await {
                Some(Ok(event)) => event.data.unwrap_or_default(),
                _ if draft.is_whole => return Ok(draft.reply),
                Some(Err(error)) => return Err(broken(&error.to_string())),
                None => return Err(broken("the stream ended before the reply did")),
            };
            let data: Value = match data.trim() {
                "" => continue,
                "[DONE]" => return Ok(draft.reply),
                data => {
                    serde_json::from_str(data).map_err(|cause| broken(&format!("an event is not JSON: {cause}")))?
                }
            };
            match (data["error"].is_null(), self.is_anthropic) {
                (false, _) => return Err(Fault::of_event(&data)),
                (_, true) if data["type"] == "message_stop" => return Ok(draft.reply),
                (_, true) => anthropic::take(&mut draft, &data, tell),
                (_, false) => openai::take(&mut draft, &data, tell),
            }
        }
    }
}

pub fn tell_piece(kind: fn(Delta) -> Event, text: &str, tell: Tell) {
    if !text.is_empty() {
        tell(kind(Delta { text: text.to_owned() }));
    }
}
