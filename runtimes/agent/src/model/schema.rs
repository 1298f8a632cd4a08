//! The schema of a reply, in the subset that a provider can hold its model to. The reply is checked against the whole.

use serde_json::{Map, Value, json};

const NOTES: [&str; 4] = ["title", "description", "$schema", "default"];
const STRUCTURE: [&str; 8] =
    ["type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"];
const BOUNDS: [&str; 8] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems", "pattern"];
const OTHER_BOUNDS: [&str; 4] = ["minLength", "maxLength", "format", "uniqueItems"];

#[derive(Clone, Copy, PartialEq)]
enum Subset {
    OpenAi,
    Anthropic,
}

/// With `strict` where the schema allows it. Without that, OpenAI takes a schema as a hint.
pub fn for_openai(schema: &Value) -> Value {
    match closed(schema, Subset::OpenAi).filter(|closed| closed["type"] == "object") {
        Some(closed) => json!({"name": "reply", "schema": closed, "strict": true}),
        None => json!({"name": "reply", "schema": schema, "strict": false}),
    }
}

pub fn for_anthropic(schema: &Value) -> Option<Value> {
    closed(schema, Subset::Anthropic)
}

/// The schema with every object closed to further keys. `None` if it needs more than the subset has.
fn closed(schema: &Value, subset: Subset) -> Option<Value> {
    let mut kept = Map::new();
    for (key, value) in schema.as_object()? {
        let value = match key.as_str() {
            "properties" => {
                let each = |(name, inner): (&String, _)| Some((name.clone(), closed(inner, subset)?));
                value.as_object()?.iter().map(each).collect::<Option<_>>()?
            }
            "anyOf" => value.as_array()?.iter().map(|inner| closed(inner, subset)).collect::<Option<_>>()?,
            "items" => closed(value, subset)?,
            "additionalProperties" if *value != false => return None,
            key if key == "description" || STRUCTURE.contains(&key) => value.clone(),
            key if NOTES.contains(&key) => continue,
            key if subset == Subset::OpenAi && BOUNDS.contains(&key) => value.clone(),
            key if subset == Subset::Anthropic && (BOUNDS.contains(&key) || OTHER_BOUNDS.contains(&key)) => continue,
            _ => return None,
        };
        kept.insert(key.clone(), value);
    }
    let kinds = match &schema["type"] {
        Value::Null if kept.contains_key("anyOf") => return Some(kept.into()),
        Value::Null => return None,
        Value::Array(kinds) => kinds.as_slice(),
        kind => std::slice::from_ref(kind),
    };
    if kinds.contains(&json!("array")) && !kept.contains_key("items") {
        return None;
    }
    if kinds.contains(&json!("object")) {
        let names = schema["properties"].as_object()?;
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let describes_all = required.iter().all(|name| name.as_str().is_some_and(|name| names.contains_key(name)));
        // To require an optional key would make the model invent a value for it.
        if !describes_all || (subset == Subset::OpenAi && required.len() < names.len()) {
            return None;
        }
        kept.insert("additionalProperties".to_owned(), json!(false));
    }
    Some(kept.into())
}

#[test]
fn a_schema_is_closed_only_where_that_keeps_its_meaning() {
    let object = |inner: Value| json!({"type": "object", "properties": {"a": inner}, "required": ["a"]});
    let bounded = object(json!({"type": "array", "items": object(json!({"type": "integer", "minimum": 1}))}));
    let strict = for_openai(&bounded);
    let inner = &strict["schema"]["properties"]["a"]["items"];
    assert_eq!(json!([strict["strict"], inner["additionalProperties"]]), json!([true, false]));
    assert_eq!(inner["properties"]["a"]["minimum"], 1);
    assert!(!for_anthropic(&bounded).unwrap().to_string().contains("minimum"));

    let optional = json!({"type": "object", "properties": {"a": {"type": "string"}}});
    assert_eq!(for_openai(&optional), json!({"name": "reply", "schema": optional, "strict": false}));
    assert_eq!(for_anthropic(&optional).unwrap()["additionalProperties"], false);
    for open in [json!({"type": "object"}), json!({}), json!({"$ref": "#"}), json!({"type": "array"})].map(object) {
        assert_eq!((for_anthropic(&open), &for_openai(&open)["strict"]), (None, &json!(false)), "{open}");
    }
}
