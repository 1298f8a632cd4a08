//! Anthropic's messages.

use droveway_workflow::agent::Effort;
use droveway_workflow::conversation::data::Image;
use droveway_workflow::conversation::{Event, text};
use ring::digest::{Context, SHA256};
use serde_json::{Value, json};

use super::dialect::{Adjustment, Dialect, without_nulls};
use super::stream::{Body, Draft, append, tell_piece};
use super::{Call, Offer, Reply, Request, Tell, schema};
use crate::history::{Item, Round};

/// The API has no default.
const MAX_TOKENS: u64 = 16_000;

/// The messages so far. A thinking block is valid only after just what came before it when it was made.
struct Turns {
    turns: Vec<(&'static str, Vec<Value>)>,
    /// Of the system prompt, the tools and these.
    digest: Context,
}

impl Turns {
    fn after(system: &str, tools: &[Value]) -> Self {
        let mut digest = Context::new(&SHA256);
        digest.update(json!([system, tools]).to_string().as_bytes());
        Self { turns: Vec::new(), digest }
    }

    fn prefix(&self) -> String {
        hex::encode(self.digest.clone().finish())
    }

    fn add(&mut self, role: &'static str, blocks: Vec<Value>) {
        for block in blocks.into_iter().filter(|block| !is_blank(block)) {
            self.digest.update(format!("{role} {block}").as_bytes());
            match self.turns.last_mut() {
                Some((last, blocks)) if *last == role => blocks.push(block),
                _ => self.turns.push((role, vec![block])),
            }
        }
    }

    fn add_round(&mut self, dialect: &Dialect, round: &Round) {
        let reply = &round.reply;
        let ids = dialect.call_ids(round, 0);
        let mut calls = round.answered().zip(&ids).map(|((call, _), id)| {
            json!({"type": "tool_use", "id": id, "name": call.name, "input": call.parsed().unwrap_or(json!({}))})
        });
        let may_replay = dialect.is_author_of(reply) && round.is_whole() && reply.prefix == self.prefix();
        let blocks = if may_replay && !reply.parts.is_empty() {
            let filled = |part: &Value| if part["type"] == "tool_use" { calls.next() } else { Some(part.clone()) };
            reply.parts.iter().filter_map(filled).collect()
        } else {
            std::iter::once(json!({"type": "text", "text": reply.text})).chain(calls).collect()
        };
        self.add("assistant", blocks);
        let results = round.answered().zip(&ids).map(|((_, result), id)| {
            let content = match content(dialect, &result.content, &result.images) {
                mut blocks if blocks.len() == 1 => blocks[0]["text"].take(),
                blocks => blocks.into(),
            };
            json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": !result.ok})
        });
        self.add("user", results.collect());
    }
}

fn is_blank(block: &Value) -> bool {
    block["text"].as_str().is_some_and(|text| text.trim().is_empty())
}

fn is_thinking(block: &Value) -> bool {
    text(block, "type").ends_with("thinking")
}

fn content(dialect: &Dialect, text: &str, images: &[Image]) -> Vec<Value> {
    let (text, images) = dialect.content(text, images);
    let image = |Image { media_type, base64 }: &Image| json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": base64}});
    std::iter::once(json!({"type": "text", "text": text})).chain(images.iter().map(image)).collect()
}

fn tool(Offer { name, description, schema }: &Offer) -> Value {
    json!({"name": name, "description": description, "input_schema": schema})
}

pub fn body(dialect: &Dialect, request: Request) -> Body {
    let tools: Vec<_> = request.tools.iter().map(tool).collect();
    let mut turns = Turns::after(request.system, &tools);
    for item in request.items {
        match item {
            Item::User(text) => turns.add("user", content(dialect, text, &[])),
            Item::UserWithImages(text, images) => turns.add("user", content(dialect, text, images)),
            Item::Round(round) => turns.add_round(dialect, round),
        }
    }
    let prefix = turns.prefix();
    let mut turns = turns.turns;
    let mut system = Some(json!({"type": "text", "text": request.system})).filter(|block| !is_blank(block));
    // Writing to the cache costs more than a plain call, so it pays only if another call follows.
    if request.is_conversation {
        let last = turns.last_mut().and_then(|(_, blocks)| blocks.last_mut()).filter(|block| !is_thinking(block));
        for block in system.iter_mut().chain(last) {
            block["cache_control"] = json!({"type": "ephemeral"});
        }
    }
    let (thinking, effort) = match request.effort {
        None => (None, None),
        Some(Effort::Off) if dialect.has(Adjustment::LeastThinking) => (None, Some(Effort::Low)),
        Some(Effort::Off) => (Some("disabled"), None),
        effort => (Some("adaptive"), effort),
    };
    let schema = request.schema.filter(|_| !dialect.has(Adjustment::NoFormat)).and_then(schema::for_anthropic);
    let format = schema.map(|schema| json!({"type": "json_schema", "schema": schema}));
    let output = without_nulls(json!({"effort": effort, "format": format}));
    let json = without_nulls(json!({
        "model": dialect.model,
        "max_tokens": request.max_tokens.unwrap_or(MAX_TOKENS),
        "stream": true,
        "system": system.map(|block| [block]),
        "messages": turns.into_iter().map(|(role, content)| json!({"role": role, "content": content})).collect::<Value>(),
        "tools": Some(tools).filter(|tools| !tools.is_empty()),
        "thinking": thinking.map(|kind| json!({"type": kind})),
        "output_config": Some(output).filter(|output| *output != json!({})),
        "temperature": request.temperature,
    }));
    Body { json, prefix }
}

fn take_usage(reply: &mut Reply, usage: &Value) {
    let input = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]
        .map(|key| usage[key].as_u64().unwrap_or(0));
    reply.input_tokens = reply.input_tokens.max(input.into_iter().fold(0, u64::saturating_add));
    reply.output_tokens = reply.output_tokens.max(usage["output_tokens"].as_u64().unwrap_or(0));
}

pub fn take(draft: &mut Draft, event: &Value, tell: Tell) {
    let reply = &mut draft.reply;
    let delta = &event["delta"];
    take_usage(reply, &event["message"]["usage"]);
    take_usage(reply, &event["usage"]);
    if let Some(block) = event.get("content_block").filter(|block| block.is_object()) {
        reply.parts.push(block.clone());
        if block["type"] == "tool_use" {
            draft.indices.push(event["index"].as_u64());
            reply.calls.push(Call {
                id: text(block, "id").into(),
                name: text(block, "name").into(),
                ..Call::default()
            });
        }
    }
    match text(delta, "type") {
        "input_json_delta" => {
            if let Some(at) = draft.indices.iter().position(|index| *index == event["index"].as_u64()) {
                reply.calls[at].arguments += text(delta, "partial_json");
            }
        }
        kind @ ("text_delta" | "thinking_delta" | "signature_delta") => {
            tell_piece(Event::TextDelta, text(delta, "text"), tell);
            tell_piece(Event::ThinkingDelta, text(delta, "thinking"), tell);
            reply.text += text(delta, "text");
            let key = kind.trim_end_matches("_delta");
            if let Some(block) = reply.parts.last_mut() {
                append(&mut block[key], text(delta, key));
            }
        }
        _ => {}
    }
    let reason = text(delta, "stop_reason");
    if ["max_tokens", "refusal", "model_context_window_exceeded"].contains(&reason) {
        reply.cut_off = Some(reason.to_owned());
    }
    draft.has_ended = event["type"] == "message_stop";
    draft.is_whole |= !reason.is_empty();
    // Without thinking, the text and the calls say it all. A reply may not end with thinking.
    let is_plain = !reply.parts.iter().any(is_thinking)
        || reply.parts.iter().rfind(|part| !is_blank(part)).is_some_and(is_thinking);
    if !reason.is_empty() && is_plain {
        reply.parts.clear();
    }
}
