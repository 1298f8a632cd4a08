//! OpenAI's Responses API. Nothing is stored with the provider, so its reasoning travels with the history, encrypted.

use droveway_workflow::conversation::data::Image;
use droveway_workflow::conversation::{Event, text};
use serde_json::{Value, json};

use super::dialect::{Adjustment, Dialect, without_nulls};
use super::stream::{Draft, tell_piece};
use super::{Call, Fault, Offer, Request, Tell, schema};
use crate::history::{Item, Round};

pub fn body(dialect: &Dialect, request: Request) -> Value {
    let user = |text, images| json!({"role": "user", "content": content(dialect, text, images)});
    let mut input = Vec::new();
    for item in request.items {
        match item {
            Item::User(text) => input.push(user(text, &[])),
            Item::UserWithImages(text, images) => input.push(user(text, images)),
            Item::Round(round) => {
                let ids = dialect.call_ids(round, 0);
                input.extend(output_items(dialect, round, &ids));
                for ((_, result), id) in round.answered().zip(ids) {
                    let output = content(dialect, &result.content, &result.images);
                    input.push(json!({"type": "function_call_output", "call_id": id, "output": output}));
                }
            }
        }
    }
    let format = |schema| {
        let mut format = schema::for_openai(schema);
        format["type"] = json!("json_schema");
        json!({"format": format})
    };
    let wants_reasoning = request.is_conversation && !dialect.has(Adjustment::NoEncryptedReasoning);
    without_nulls(json!({
        "model": dialect.model,
        "instructions": Some(request.system).filter(|system| !system.is_empty()),
        "input": input,
        "stream": true,
        "store": false,
        "include": wants_reasoning.then_some(["reasoning.encrypted_content"]),
        "tools": (!request.tools.is_empty()).then(|| request.tools.iter().map(tool).collect::<Vec<_>>()),
        "text": request.schema.map(format),
        "reasoning": request.effort.map(|effort| json!({"effort": super::openai_effort(effort)})),
        "temperature": request.temperature,
        "max_output_tokens": request.max_tokens,
    }))
}

/// Here a tool is strict unless it says otherwise, and its optional arguments would then be required.
fn tool(Offer { name, description, schema }: &Offer) -> Value {
    json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false})
}

fn content(dialect: &Dialect, text: &str, images: &[Image]) -> Value {
    let image = |image: &Image| json!({"type": "input_image", "image_url": image.data_url()});
    match dialect.content(text, images) {
        (text, []) => json!(text),
        (text, images) => {
            std::iter::once(json!({"type": "input_text", "text": text})).chain(images.iter().map(image)).collect()
        }
    }
}

/// An item that has an id needs the reasoning that came before it, so a reply goes back whole, or with no ids.
fn output_items(dialect: &Dialect, round: &Round, ids: &[String]) -> Vec<Value> {
    let reply = &round.reply;
    let may_replay = dialect.is_author_of(reply) && !dialect.has(Adjustment::NoEncryptedReasoning);
    if may_replay && round.is_whole() && !reply.parts.is_empty() {
        let mut items = reply.parts.clone();
        for (item, id) in items.iter_mut().filter(|item| item["type"] == "function_call").zip(ids) {
            item["call_id"] = json!(id);
        }
        return items;
    }
    let message = (!reply.text.is_empty()).then(|| json!({"role": "assistant", "content": reply.text}));
    let calls = round.answered().zip(ids).map(|((call, _), id)| {
        let arguments = call.parsed().unwrap_or(json!({})).to_string();
        json!({"type": "function_call", "call_id": id, "name": call.name, "arguments": arguments})
    });
    message.into_iter().chain(calls).collect()
}

pub fn take(draft: &mut Draft, event: &Value, tell: Tell) -> Result<(), Fault> {
    let reply = &mut draft.reply;
    let response = &event["response"];
    match text(event, "type") {
        kind @ ("response.output_text.delta" | "response.refusal.delta") => {
            tell_piece(Event::TextDelta, text(event, "delta"), tell);
            reply.text += text(event, "delta");
            if kind.contains("refusal") {
                reply.cut_off = Some("refusal".to_owned());
            }
        }
        "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
            tell_piece(Event::ThinkingDelta, text(event, "delta"), tell)
        }
        "response.output_item.done" => {
            let item = &event["item"];
            if item["type"] == "function_call" {
                let [id, name, arguments] = ["call_id", "name", "arguments"].map(|key| text(item, key).to_owned());
                reply.calls.push(Call { id, name, arguments, ..Call::default() });
            }
            reply.parts.push(item.clone());
        }
        kind @ ("response.completed" | "response.incomplete") => {
            reply.input_tokens = response["usage"]["input_tokens"].as_u64().unwrap_or(0);
            reply.output_tokens = response["usage"]["output_tokens"].as_u64().unwrap_or(0);
            if kind == "response.incomplete" {
                reply.cut_off = Some(response["incomplete_details"]["reason"].as_str().unwrap_or("incomplete").into());
            }
            if !can_be_replayed(&reply.parts) {
                reply.parts.clear();
            }
            draft.is_whole = true;
            draft.has_ended = true;
        }
        "response.failed" => return Err(Fault::of_event(&json!({"error": response["error"]}))),
        "error" => return Err(Fault::of_event(&json!({"error": event}))),
        _ => {}
    }
    Ok(())
}

/// Reasoning is refused without its encrypted form, or without an item after it.
fn can_be_replayed(items: &[Value]) -> bool {
    let is_reasoning = |item: &Value| item["type"] == "reasoning";
    items.iter().filter(|item| is_reasoning(item)).all(|item| item["encrypted_content"].is_string())
        && items.iter().any(is_reasoning)
        && !items.last().is_some_and(is_reasoning)
}
