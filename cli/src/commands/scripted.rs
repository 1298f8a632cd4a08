//! `scripted-model`: an OpenAI-compatible server whose replies come from a file.

use std::convert::Infallible;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::args::ScriptedArgs;
use crate::output::print;
use crate::submission::read_text;
use crate::{Error, Result};

const PIECE_CHARS: usize = 16;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Reply {
    /// It answers only a request for this model, and only one whose last message holds this.
    model: Option<String>,
    when: String,
    times: Option<u64>,
    delay_ms: u64,
    thinking: String,
    text: Value,
    calls: Vec<Call>,
    usage: Option<[u64; 2]>,
    finish: Option<String>,
    /// Refuse with this status, and `text` as the message.
    status: Option<u16>,
    /// Break the stream off after the text.
    cut: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    id: Option<String>,
    name: String,
    #[serde(default)]
    arguments: Value,
}

struct Script {
    replies: Vec<Reply>,
    record: Option<File>,
    calls: u64,
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, str::to_owned)
}

fn pieces(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    chars.chunks(PIECE_CHARS).map(String::from_iter).collect()
}

impl Script {
    fn next(&mut self, request: &Value) -> std::io::Result<(Reply, u64)> {
        self.record.as_mut().map(|file| file.write_all(format!("{request}\n").as_bytes())).transpose()?;
        let last = request["messages"]
            .as_array()
            .and_then(|messages| messages.last())
            .map(|message| as_text(&message["content"]));
        let fits = |reply: &&mut Reply| {
            reply.times != Some(0)
                && reply.model.as_ref().is_none_or(|model| request["model"] == *model)
                && last.as_deref().unwrap_or_default().contains(&reply.when)
        };
        self.calls += 1;
        let Some(reply) = self.replies.iter_mut().find(fits) else {
            return Ok((Reply { text: json!("The script has no more replies."), ..Reply::default() }, self.calls));
        };
        reply.times = Some(reply.times.unwrap_or(1) - 1);
        Ok((reply.clone(), self.calls))
    }
}

async fn complete(State(script): State<Arc<Mutex<Script>>>, Json(request): Json<Value>) -> Response {
    let next = script.lock().unwrap_or_else(PoisonError::into_inner).next(&request);
    let (reply, number) = match next {
        Ok(next) => next,
        Err(cause) => {
            return (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot record the request: {cause}")).into_response();
        }
    };
    tokio::time::sleep(Duration::from_millis(reply.delay_ms)).await;
    if let Some(status) = reply.status.and_then(|status| StatusCode::from_u16(status).ok()) {
        return (status, [("retry-after", "0")], Json(json!({"error": {"message": reply.text}}))).into_response();
    }
    let mut deltas: Vec<_> =
        pieces(&reply.thinking).into_iter().map(|piece| json!({"reasoning_content": piece})).collect();
    deltas.extend(pieces(&as_text(&reply.text)).into_iter().map(|piece| json!({"content": piece})));
    for (index, Call { id, name, arguments }) in reply.calls.iter().enumerate() {
        let id = id.clone().unwrap_or_else(|| format!("call_{number}_{index}"));
        deltas.push(json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}]}));
        deltas.extend(
            pieces(&as_text(arguments))
                .into_iter()
                .map(|piece| json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})),
        );
    }
    let mut events: Vec<_> =
        deltas.into_iter().map(|delta| json!({"choices": [{"index": 0, "delta": delta}]}).to_string()).collect();
    if !reply.cut {
        let finish = reply.finish.as_deref().unwrap_or(if reply.calls.is_empty() { "stop" } else { "tool_calls" });
        let usage = reply.usage.map(|[input, output]| json!({"prompt_tokens": input, "completion_tokens": output}));
        events.extend([
            json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}).to_string(),
            "[DONE]".to_owned(),
        ]);
    }
    let body = Body::from_stream(stream::iter(events).map(|event| Ok::<_, Infallible>(format!("data: {event}\n\n"))));
    ([("content-type", "text/event-stream")], body).into_response()
}

pub async fn serve(args: ScriptedArgs) -> Result<()> {
    let replies = serde_saphyr::from_str(&read_text(&args.file, u64::MAX)?);
    let replies =
        replies.map_err(|cause| Error::input(format!("{} is not a list of replies: {cause}", args.file.display())))?;
    let open = |path: &std::path::PathBuf| {
        File::options()
            .create(true)
            .append(true)
            .open(path)
            .map_err(|cause| Error::input(format!("cannot write {}: {cause}", path.display())))
    };
    let script =
        Arc::new(Mutex::new(Script { replies, record: args.record.as_ref().map(open).transpose()?, calls: 0 }));
    let listener = tokio::net::TcpListener::bind(args.listen).await;
    let listener =
        listener.map_err(|cause| Error::unavailable(format!("cannot listen on {}: {cause}", args.listen)))?;
    let url = format!("http://{}/v1", listener.local_addr().map_err(Error::unavailable)?);
    let routes = Router::new()
        .route("/v1/chat/completions", axum::routing::post(complete))
        .layer(DefaultBodyLimit::max(256 << 20));
    let serving = axum::serve(listener, routes.with_state(script));
    let Some((program, arguments)) = args.command.split_first() else {
        print(format!("export OPENAI_BASE_URL={url} OPENAI_MODEL=scripted OPENAI_KIND=chat"))?;
        print(format!("export AETHER_LLM_BASE_URL={url} AETHER_LLM_MODEL=scripted AETHER_LLM_API_KEY=scripted"))?;
        return serving.await.map_err(Error::unavailable);
    };
    let mut command = tokio::process::Command::new(program);
    // A real key has no business here.
    command.args(arguments).envs(["OPENAI_BASE_URL", "AETHER_LLM_BASE_URL"].map(|name| (name, &url)));
    command.envs(
        ["OPENAI_MODEL", "OPENAI_API_KEY", "AETHER_LLM_MODEL", "AETHER_LLM_API_KEY"].map(|name| (name, "scripted")),
    );
    command.env("OPENAI_KIND", "chat");
    tokio::select! {
        served = serving => served.map_err(Error::unavailable),
        status = command.status() => match status.map_err(|cause| Error::input(format!("cannot start {program}: {cause}")))?.code() {
            Some(0) => Ok(()),
            code => std::process::exit(code.unwrap_or(1)),
        },
    }
}
