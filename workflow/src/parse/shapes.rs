//! The pieces that the JSON Schema of a workflow file is made of.

use serde_json::{Value, json};

pub fn any() -> Value {
    json!({})
}

pub fn text() -> Value {
    json!({"type": "string"})
}

pub fn flag() -> Value {
    json!({"type": "boolean"})
}

pub fn count() -> Value {
    json!({"type": "integer", "minimum": 1})
}

pub fn scalar() -> Value {
    json!({"type": ["string", "number", "boolean", "null"]})
}

pub fn one_or_many() -> Value {
    any_of([scalar(), json!({"type": "array", "items": scalar()})])
}

pub fn expression() -> Value {
    json!({"type": "string", "pattern": r"\$\{\{"})
}

pub fn arguments() -> Value {
    any_of([json!({"type": "array", "items": scalar()}), expression()])
}

pub fn condition() -> Value {
    any_of([flag(), expression()])
}

pub fn code() -> Value {
    json!({"type": ["string", "number", "boolean"], "not": expression()})
}

pub fn duration() -> Value {
    json!({"type": "string", "pattern": r"^\d.*[a-zA-Zµ]$", "examples": ["30s", "10m"]})
}

pub fn any_of(choices: impl IntoIterator<Item = Value>) -> Value {
    json!({"anyOf": choices.into_iter().collect::<Value>()})
}

pub fn map_of(values: Value) -> Value {
    json!({"type": "object", "additionalProperties": values})
}

pub fn object(properties: impl IntoIterator<Item = (&'static str, Value)>, required: &[&str]) -> Value {
    let properties: Value = properties.into_iter().collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
