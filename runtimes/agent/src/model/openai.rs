//! OpenAI's chat completions, and the servers that follow them more or less.

use droveway_workflow::agent::Effort;
use droveway_workflow::conversation::{Event, text};
use serde_json::{Value, json};

use super::stream::{Draft, tell_piece};
use super::{Call, Provider, Request, Tell};
use crate::history::Item;

pub fn body(provider: &Provider, request: Request) -> Value {
    let mut messages =
        Vec::from_iter((!request.system.is_empty()).then(|| json!({"role": "system", "content": request.system})));
    for item in request.items {
        match item {
            Item::User(text) => messages.push(json!({"role": "user", "content": text})),
            Item::Round(round) => {
                let call = |(call, _): (&Call, _)| {
                    // Some servers refuse a history that holds arguments which they cannot parse.
                    let arguments = call.parsed().unwrap_or(json!({})).to_string();
                    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
                };
                match (round.answered().map(call).collect::<Vec<_>>(), round.reply.text.as_str()) {
                    (calls, "") if calls.is_empty() => {}
                    (calls, text) if calls.is_empty() => messages.push(json!({"role": "assistant", "content": text})),
                    (calls, text) => messages.push(json!({"role": "assistant", "content": text, "tool_calls": calls})),
                }
                messages.extend(
                    round.answered().map(
                        |(call, result)| json!({"role": "tool", "tool_call_id": call.id, "content": result.content}),
                    ),
                );
            }
        }
    }
    let tool = |offer: &super::Offer| json!({"type": "function", "function": {"name": offer.name, "description": offer.description, "parameters": offer.schema}});
    let effort = request.effort.map(|effort| match effort {
        Effort::Off => "none",
        Effort::Low => "low",
        Effort::High | Effort::Max => "high",
    });
    let has_tools = !request.tools.is_empty();
    // OpenAI's own newer models refuse the older name, which is the only one that others know.
    let limit = if provider.url.host_str() == Some("api.openai.com") { "max_completion_tokens" } else { "max_tokens" };
    without_nulls(json!({
        "model": provider.model,
        "messages": messages,
        "stream": true,
        "stream_options": {"include_usage": true},
        "tools": has_tools.then(|| request.tools.iter().map(tool).collect::<Vec<_>>()),
        "tool_choice": has_tools.then_some("auto"),
        "response_format": request.schema.map(|schema| json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}})),
        "reasoning_effort": effort,
        "temperature": request.temperature,
        limit: request.max_tokens,
    }))
}

pub fn without_nulls(mut body: Value) -> Value {
    body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    body
}

pub fn take(draft: &mut Draft, chunk: &Value, tell: Tell) {
    let choice = &chunk["choices"][0];
    let reply = &mut draft.reply;
    let delta = &choice["delta"];
    reply.input_tokens = chunk["usage"]["prompt_tokens"].as_u64().unwrap_or(reply.input_tokens);
    reply.output_tokens = chunk["usage"]["completion_tokens"].as_u64().unwrap_or(reply.output_tokens);
    tell_piece(Event::ThinkingDelta, delta["reasoning_content"].as_str().unwrap_or(text(delta, "reasoning")), tell);
    tell_piece(Event::TextDelta, text(delta, "content"), tell);
    reply.text += text(delta, "content");
    if let reason @ ("length" | "content_filter") = text(choice, "finish_reason") {
        reply.cut_off = Some(reason.to_owned());
    }
    draft.is_whole |= !text(choice, "finish_reason").is_empty();
    delta["tool_calls"].as_array().into_iter().flatten().for_each(|piece| take_piece_of_a_call(draft, piece));
}

/// Some servers give no index, or 0 to every call; some repeat the id and the name in each piece.
fn take_piece_of_a_call(draft: &mut Draft, piece: &Value) {
    let index = piece["index"].as_u64();
    let id = text(piece, "id");
    let name = text(&piece["function"], "name");
    let calls = &mut draft.reply.calls;
    let arguments = match &piece["function"]["arguments"] {
        whole @ Value::Object(_) => whole.to_string(),
        piece => piece.as_str().unwrap_or_default().to_owned(),
    };
    let candidates = || (0..calls.len()).rev().filter(|at| index.is_none() || draft.indices[*at] == index);
    let known = candidates().find(|at| !id.is_empty() && calls[*at].id == id).or(candidates().next());
    let begins_another = |call: &Call| {
        let is_complete = || !arguments.is_empty() && !call.arguments.is_empty() && call.parsed().is_ok();
        !name.is_empty()
            && !call.name.is_empty()
            && (name != call.name || (!id.is_empty() && id != call.id) || is_complete())
    };
    let call = match known.filter(|at| !begins_another(&calls[*at])) {
        Some(at) => &mut calls[at],
        None => {
            draft.indices.push(index);
            calls.push_mut(Call { id: id.to_owned(), ..Call::default() })
        }
    };
    if call.name.is_empty() {
        call.name = name.to_owned();
    }
    call.arguments += &arguments;
}
