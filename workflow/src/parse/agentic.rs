//! `model`, `mcp`, `agent` and `stages` nodes. What holds no expression is checked here, and the rest by the worker.

use serde_json::json;

use super::Problem;
use super::document::Item;
use super::reader::{Read, Reader, entries, only_keys_like, optional, required};
use super::settings::secret_name;
use crate::agent::Family;
use crate::expression::OPEN;

pub const FAMILIES: [Family; 4] = [Family::Model, Family::Mcp, Family::Agent, Family::Stages];

/// Returns whether it has a container, and the secrets that its MCP servers name.
pub fn check<'a>(family: Family, item: &'a Item, reader: Reader<'a>) -> Read<(bool, Vec<String>)> {
    let example = match family {
        Family::Model | Family::Agent => "{prompt: Say hello}",
        Family::Mcp => "{server: {url: https://example.com/mcp}, tool: search}",
        Family::Stages => "{path: research.workflow.yaml}",
    };
    for entry in entries(only_keys_like(item, family.keys(), example)?)? {
        let value = reader.json(&entry.value)?;
        if !value.to_string().contains(OPEN) {
            let checked = family.check(json!({&entry.key: value}));
            checked.map_err(|cause| Problem::new(&entry.value.span, format!("`{}`: {cause}", entry.key)))?;
        }
    }
    let mut servers: Vec<&Item> = Vec::new();
    let has_container = match family {
        Family::Model if item.get("prompt").is_some() == item.get("messages").is_some() => {
            return Err(Problem::new(&item.span, "`model` needs one of `prompt` and `messages`"));
        }
        Family::Model => false,
        Family::Mcp => {
            servers.push(required(item, "server")?);
            servers[0].get("run").is_some()
        }
        Family::Stages => required(item, "path").map(|_| true)?,
        Family::Agent => true,
    };
    servers.extend(optional(item, "mcp", entries)?.unwrap_or_default().iter().map(|entry| &entry.value));
    let tables = servers.into_iter().flat_map(|server| ["headers", "env"].map(|key| server.get(key))).flatten();
    let named =
        tables.flat_map(|table| entries(table).unwrap_or_default()).filter_map(|entry| entry.value.get("secret"));
    Ok((has_container, named.map(|name| secret_name(name, reader)).collect::<Read<_>>()?))
}
