//! OpenAI's chat completions, and the servers that follow them more or less.

use droveway_workflow::conversation::data::Image;
use droveway_workflow::conversation::{Event, text};
use serde_json::{Value, json};

use super::dialect::{Adjustment, Dialect, without_nulls};
use super::stream::{Draft, tell_piece};
use super::{Call, Fault, Offer, Request, Tell, schema};
use crate::history::{Item, Round};

/// What Gemini takes for a call that it has not signed itself.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";
const CUT_OFF: [&str; 4] = ["length", "model_length", "content_filter", "sensitive"];
const BROKEN: [&str; 5] =
    ["error", "abort", "insufficient_system_resource", "network_error", "malformed_function_call"];

pub fn body(dialect: &Dialect, request: Request) -> Value {
    let mut messages = Vec::new();
    if !request.system.is_empty() {
        messages.push(json!({"role": "system", "content": request.system}));
    }
    let mut earlier_calls = 0;
    for item in request.items {
        match item {
            Item::User(text) => add_user(&mut messages, dialect, text, &[]),
            Item::UserWithImages(text, images) => add_user(&mut messages, dialect, text, images),
            Item::Round(round) => {
                let ids = dialect.call_ids(round, earlier_calls);
                earlier_calls += ids.len();
                messages.extend(assistant(dialect, round, &ids));
                add_results(&mut messages, dialect, round, &ids);
            }
        }
    }
    let has_tools = !request.tools.is_empty();
    let limit = if dialect.needs_max_completion_tokens() { "max_completion_tokens" } else { "max_tokens" };
    let format = |schema| json!({"type": "json_schema", "json_schema": schema::for_openai(schema)});
    without_nulls(json!({
        "model": dialect.model,
        "messages": messages,
        "stream": true,
        "stream_options": (!dialect.has(Adjustment::NoStreamOptions)).then(|| json!({"include_usage": true})),
        "tools": has_tools.then(|| request.tools.iter().map(tool).collect::<Vec<_>>()),
        "tool_choice": has_tools.then_some("auto"),
        "response_format": request.schema.map(format),
        "reasoning_effort": request.effort.map(super::openai_effort),
        "temperature": request.temperature,
        limit: request.max_tokens,
    }))
}

fn tool(Offer { name, description, schema }: &Offer) -> Value {
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
}

fn add_user(messages: &mut Vec<Value>, dialect: &Dialect, text: &str, images: &[Image]) {
    let follows_a_result = messages.last().is_some_and(|last| last["role"] == "tool");
    if follows_a_result && dialect.needs_a_reply_after_results() {
        messages.push(json!({"role": "assistant", "content": "I have the results."}));
    }
    let (text, images) = dialect.content(text, images);
    let image = |image: &Image| json!({"type": "image_url", "image_url": {"url": image.data_url()}});
    let content = match images {
        [] => json!(text),
        _ => std::iter::once(json!({"type": "text", "text": text})).chain(images.iter().map(image)).collect(),
    };
    messages.push(json!({"role": "user", "content": content}));
}

fn assistant(dialect: &Dialect, round: &Round, ids: &[String]) -> Option<Value> {
    let is_own = dialect.is_author_of(&round.reply);
    let mut calls = Vec::new();
    for ((call, _), id) in round.answered().zip(ids) {
        // Some servers refuse a history that holds arguments which they cannot parse.
        let arguments = call.parsed().unwrap_or(json!({})).to_string();
        let function = json!({"name": call.name, "arguments": arguments});
        let extra = call.extra.as_ref().filter(|_| is_own);
        calls.push(without_nulls(json!({"id": id, "type": "function", "function": function, "extra_content": extra})));
    }
    let is_unsigned = calls.iter().all(|call| call["extra_content"].is_null());
    if let Some(first) = calls.first_mut().filter(|_| is_unsigned && dialect.needs_signatures()) {
        first["extra_content"] = json!({"google": {"thought_signature": NO_SIGNATURE}});
    }
    if calls.is_empty() && round.reply.text.is_empty() {
        return None;
    }
    let own_reasoning = round.reply.parts.first().filter(|_| is_own).map(|part| text(part, "reasoning_content"));
    let reasoning = own_reasoning.or(dialect.needs_reasoning().then_some(" "));
    Some(without_nulls(json!({
        "role": "assistant",
        "content": round.reply.text,
        "reasoning_content": reasoning.filter(|_| !dialect.has(Adjustment::NoReasoning)),
        "tool_calls": Some(calls).filter(|calls| !calls.is_empty()),
    })))
}

fn add_results(messages: &mut Vec<Value>, dialect: &Dialect, round: &Round, ids: &[String]) {
    let mut all_images = Vec::new();
    for ((_, result), id) in round.answered().zip(ids) {
        let (content, images) = dialect.content(&result.content, &result.images);
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": content}));
        all_images.extend_from_slice(images);
    }
    // Only a user's message may hold images here.
    if !all_images.is_empty() {
        add_user(messages, dialect, "[The images that those tools returned.]", &all_images);
    }
}

pub fn take(draft: &mut Draft, chunk: &Value, tell: Tell) -> Result<(), Fault> {
    let choice = &chunk["choices"][0];
    let reply = &mut draft.reply;
    let delta = &choice["delta"];
    reply.input_tokens = chunk["usage"]["prompt_tokens"].as_u64().unwrap_or(reply.input_tokens);
    reply.output_tokens = chunk["usage"]["completion_tokens"].as_u64().unwrap_or(reply.output_tokens);
    tell_piece(Event::ThinkingDelta, delta["reasoning_content"].as_str().unwrap_or(text(delta, "reasoning")), tell);
    if let Some(piece) = delta["reasoning_content"].as_str() {
        reply.parts.resize(1, Value::Null);
        super::stream::append(&mut reply.parts[0]["reasoning_content"], piece);
    }
    // Mistral's reasoning models send a list of parts.
    let listed = delta["content"].as_array().into_iter().flatten().map(|part| text(part, "text"));
    for piece in listed.chain([text(delta, "content"), text(delta, "refusal")]) {
        tell_piece(Event::TextDelta, piece, tell);
        reply.text += piece;
    }
    if !text(delta, "refusal").is_empty() {
        reply.cut_off = Some("refusal".to_owned());
    }
    let reason = text(choice, "finish_reason").to_lowercase();
    if BROKEN.iter().any(|broken| reason.ends_with(broken)) {
        return Err(Fault::passing(format!("the provider broke the reply off ({reason})")));
    }
    draft.is_whole |= !reason.is_empty();
    if CUT_OFF.contains(&reason.as_str()) {
        reply.cut_off = Some(reason);
    }
    delta["tool_calls"].as_array().into_iter().flatten().for_each(|piece| take_piece_of_a_call(draft, piece));
    Ok(())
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
    if !piece["extra_content"].is_null() {
        call.extra = Some(piece["extra_content"].clone());
    }
}
