//! The `model` node.

use droveway_runtime_api::Host;
use droveway_workflow::agent::{Model, Role};
use droveway_workflow::conversation::Event;
use droveway_workflow::{Failure, code, json};
use serde_json::Value;

use crate::history::{Item, Round};
use crate::model::{Models, Reply, Request};
use crate::{Result, misconfigured, read_images, violation};

pub async fn run(node: Model, host: &dyn Host) -> Result<Value> {
    let validator = node
        .schema
        .as_ref()
        .map(|schema| jsonschema::options().should_validate_formats(true).build(schema))
        .transpose();
    let validator = validator.map_err(|cause| misconfigured(format!("`schema` is not a JSON Schema: {cause}")))?;
    let mut system = Vec::from_iter(node.system);
    let mut items = Vec::from_iter(node.prompt.map(Item::User));
    for message in node.messages {
        match message.role {
            Role::System => system.push(message.content),
            Role::User => items.push(Item::User(message.content)),
            Role::Assistant => items.push(Item::Round(Round::of(Reply { text: message.content, ..Reply::default() }))),
        }
    }
    if items.is_empty() {
        return Err(misconfigured("`model` has neither a prompt nor a message"));
    }
    let images = read_images(host, &node.images).await?;
    match items.iter_mut().rfind(|item| matches!(item, Item::User(_))) {
        _ if images.is_empty() => {}
        Some(last) => *last = Item::message(last.said().unwrap_or_default().to_owned(), images),
        None => return Err(misconfigured("`images` needs a prompt, or a message of the user")),
    }
    system.extend(
        node.schema.iter().map(|schema| format!("Reply with nothing but JSON that fits this schema: {schema}")),
    );
    let request = Request {
        system: &system.join("\n\n"),
        items: &items,
        tools: &[],
        schema: node.schema.as_ref().filter(|_| node.constrain != Some(false)),
        effort: node.effort,
        max_tokens: node.max_tokens,
        temperature: node.temperature,
        is_conversation: false,
    };
    let tell = |event: Event| {
        if !event.name().is_delta() {
            host.note(&format!("{}: {}", event.stored_name(), event.stored_data()));
        }
    };
    let reply = Models::find(host, node.model.as_deref(), &node.fallback).await?.call(request, &tell).await?;
    host.note(&format!("{} tokens in, {} out", reply.input_tokens, reply.output_tokens));
    // In the log and not in the message, which travels in events.
    let refuse = |what: String| {
        host.note(&format!("the reply was:\n{}", reply.text));
        Failure::new(code::MODEL, format!("the reply {what}"))
    };
    match (&reply.cut_off, validator) {
        (Some(reason), _) => Err(refuse(format!("was cut off ({reason})"))),
        _ if !reply.calls.is_empty() => Err(refuse("calls a tool, and none was offered".to_owned())),
        (None, None) => Ok(reply.text.as_str().into()),
        (None, Some(validator)) => {
            let value =
                serde_json::from_str(unfenced(&reply.text)).map_err(|cause| refuse(format!("is not JSON: {cause}")))?;
            json::check_digits(unfenced(&reply.text))
                .map_err(|lost| refuse(format!("cannot be kept exactly: {lost}")))?;
            violation(&validator, &value)
                .map_or(Ok(value), |what| Err(refuse(format!("does not fit the schema: {what}"))))
        }
    }
}

fn unfenced(text: &str) -> &str {
    let inside = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.trim_start_matches(|c: char| c.is_ascii_alphabetic()))
}
