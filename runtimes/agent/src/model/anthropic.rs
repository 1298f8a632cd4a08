//! Anthropic's messages.

use droveway_workflow::agent::Effort;
use droveway_workflow::conversation::{Event, text};
use serde_json::{Value, json};

use super::openai::without_nulls;
use super::stream::{Draft, tell_piece};
use super::{Call, Request, Tell};
use crate::history::Item;

/// The API has no default.
const MAX_TOKENS: u64 = 16_000;

pub fn body(model: &str, request: Request) -> Value {
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    let mut add = |role, block: Value| match turns.last_mut() {
        _ if block["text"].as_str().is_some_and(|text| text.trim().is_empty()) => {}
        Some((last, blocks)) if *last == role => blocks.push(block),
        _ => turns.push((role, vec![block])),
    };
    for item in request.items {
        match item {
            Item::User(text) => add("user", json!({"type": "text", "text": text})),
            Item::Round(round) => {
                round
                    .reply
                    .thinking
                    .iter()
                    .filter(|_| round.answered().next().is_some())
                    .for_each(|block| add("assistant", block.clone()));
                add("assistant", json!({"type": "text", "text": round.reply.text}));
                for (call, _) in round.answered() {
                    let input = call.parsed().unwrap_or(json!({}));
                    add("assistant", json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input}));
                }
                for (call, result) in round.answered() {
                    add(
                        "user",
                        json!({"type": "tool_result", "tool_use_id": call.id, "content": result.content, "is_error": !result.ok}),
                    );
                }
            }
        }
    }
    let tools = request
        .tools
        .iter()
        .map(|offer| json!({"name": offer.name, "description": offer.description, "input_schema": offer.schema}));
    let effort = request.effort.filter(|effort| *effort != Effort::Off);
    without_nulls(json!({
        "model": model,
        "max_tokens": request.max_tokens.unwrap_or(MAX_TOKENS),
        "stream": true,
        "system": Some(request.system).filter(|system| !system.is_empty()),
        "messages": turns.into_iter().map(|(role, content)| json!({"role": role, "content": content})).collect::<Vec<_>>(),
        "tools": Some(tools.collect::<Vec<_>>()).filter(|tools| !tools.is_empty()),
        "thinking": effort.map(|_| json!({"type": "adaptive"})),
        "output_config": effort.map(|effort| json!({"effort": effort})),
        "temperature": request.temperature,
    }))
}

pub fn take(draft: &mut Draft, event: &Value, tell: Tell) {
    let reply = &mut draft.reply;
    let block = &event["content_block"];
    let delta = &event["delta"];
    for usage in [&event["message"]["usage"], &event["usage"]] {
        let input = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]
            .map(|key| usage[key].as_u64().unwrap_or(0));
        reply.input_tokens = reply.input_tokens.max(input.into_iter().fold(0, u64::saturating_add));
        reply.output_tokens = reply.output_tokens.max(usage["output_tokens"].as_u64().unwrap_or(0));
    }
    match text(block, "type") {
        "tool_use" => {
            draft.indices.push(event["index"].as_u64());
            reply.calls.push(Call {
                id: text(block, "id").into(),
                name: text(block, "name").into(),
                arguments: String::new(),
            });
        }
        "thinking" | "redacted_thinking" => reply.thinking.push(block.clone()),
        _ => {}
    }
    match (text(delta, "type"), reply.thinking.last_mut()) {
        ("text_delta", _) => {
            tell_piece(Event::TextDelta, text(delta, "text"), tell);
            reply.text += text(delta, "text");
        }
        ("input_json_delta", _) => {
            if let Some(at) = draft.indices.iter().position(|index| *index == event["index"].as_u64()) {
                reply.calls[at].arguments += text(delta, "partial_json");
            }
        }
        (kind @ ("thinking_delta" | "signature_delta"), Some(block)) => {
            let key = kind.trim_end_matches("_delta");
            tell_piece(Event::ThinkingDelta, text(delta, "thinking"), tell);
            match &mut block[key] {
                Value::String(so_far) => *so_far += text(delta, key),
                unset => *unset = delta[key].clone(),
            }
        }
        _ => {}
    }
    if let reason @ ("max_tokens" | "refusal" | "model_context_window_exceeded") = text(delta, "stop_reason") {
        reply.cut_off = Some(reason.to_owned());
    }
    draft.is_whole |= !text(delta, "stop_reason").is_empty();
}
