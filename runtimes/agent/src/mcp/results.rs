//! What a model gets of an MCP server's tools and results.

use droveway_workflow::conversation::data::Image;
use droveway_workflow::conversation::text;
use serde_json::{Map, Value, json};

/// Providers refuse a whole request if one tool has any of these at the top of its schema.
const ALTERNATIVES: [&str; 3] = ["anyOf", "oneOf", "allOf"];
const OTHERS_REFUSED: [&str; 3] = ["not", "enum", "const"];

/// An object with all the properties of its alternatives. The server itself checks what that no longer says.
pub fn offered_schema(given: &Value) -> Value {
    let mut schema = given.as_object().cloned().unwrap_or_default();
    let mut properties = given["properties"].as_object().cloned().unwrap_or_default();
    let mut left_out = Map::new();
    for key in ALTERNATIVES.into_iter().chain(OTHERS_REFUSED) {
        left_out.extend(schema.shift_remove_entry(key));
    }
    let alternatives = ALTERNATIVES.iter().filter_map(|key| given[key].as_array()).flatten();
    for (name, property) in alternatives.filter_map(|inner| inner["properties"].as_object()).flatten() {
        match properties.get_mut(name) {
            Some(known) if known != property => *known = json!({"anyOf": [known.take(), property]}),
            Some(_) => {}
            None => drop(properties.insert(name.clone(), property.clone())),
        }
    }
    if !left_out.is_empty() {
        let description = format!("{} The arguments must also fit {}", text(given, "description"), json!(left_out));
        schema.insert("description".to_owned(), description.trim().into());
        schema.shift_remove("additionalProperties");
    }
    schema.insert("type".to_owned(), json!("object"));
    schema.insert("properties".to_owned(), properties.into());
    schema.into()
}

#[derive(Default)]
pub struct Output {
    pub text: String,
    pub images: Vec<Image>,
}

impl Output {
    pub fn of(result: &Value) -> Self {
        let mut output = Self::default();
        let parts = result["content"].as_array().map_or(&[][..], Vec::as_slice);
        let mut lines: Vec<_> = parts.iter().map(|part| output.take(part)).collect();
        let structured = &result["structuredContent"];
        // Servers are asked to repeat it as text, and not all do.
        let is_repeated =
            lines.iter().any(|line| serde_json::from_str::<Value>(line).is_ok_and(|said| said == *structured));
        if !structured.is_null() && !is_repeated {
            lines.push(structured.to_string());
        }
        Self { text: lines.join("\n"), ..output }
    }

    /// Keeps the part's image, if it is one, and returns its text.
    fn take(&mut self, part: &Value) -> String {
        let resource = &part["resource"];
        let uri = text(resource, "uri");
        match text(part, "type") {
            "text" => text(part, "text").to_owned(),
            "image" => self.take_image("An image", text(part, "data")),
            "resource" if resource["text"].is_string() => format!("[The resource {uri}]\n{}", text(resource, "text")),
            "resource" => self.take_image(&format!("The resource {uri}"), text(resource, "blob")),
            "resource_link" => {
                format!("[A link to {}: {}] {}", text(part, "name"), text(part, "uri"), text(part, "description"))
            }
            kind => format!("[A part of the kind {kind} cannot be shown.]"),
        }
    }

    fn take_image(&mut self, what: &str, base64: &str) -> String {
        match Image::from_base64(base64) {
            Ok(image) => {
                self.images.push(image);
                format!("[{what} is attached.]")
            }
            Err(cause) => format!("[{what} cannot be shown, as it {cause}.]"),
        }
    }
}
