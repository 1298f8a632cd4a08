//! The JSON Schema of an input.

use super::Problem;
use super::document::Item;
use super::reader::{Read, Reader, only_keys_like};
use crate::inputs::Input;

/// JSON Schema ignores a word it does not know, which would turn a misspelt rule into no rule.
#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "type", "default", "description", "enum", "const", "title", "examples", "deprecated", "format", "pattern", "minLength", "maxLength",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "items", "prefixItems", "contains", "minContains",
    "maxContains", "minItems", "maxItems", "uniqueItems", "unevaluatedItems", "properties", "patternProperties", "additionalProperties",
    "propertyNames", "required", "dependentRequired", "dependentSchemas", "minProperties", "maxProperties", "unevaluatedProperties",
    "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentEncoding", "contentMediaType", "contentSchema", "readOnly", "writeOnly",
    "$schema", "$id", "$ref", "$defs", "$anchor", "$dynamicRef", "$dynamicAnchor", "$comment",
];
const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];

pub fn input<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Input> {
    only_keys_like(item, KEYWORDS, "{type: string, default: hello}")?;
    let schema = reader.json(item)?;
    if let (Some(written), true) = (item.get("type"), schema["type"].is_string()) {
        reader.choice(written, &TYPES.map(|name| (name, ())))?;
    }
    let validator = jsonschema::options().should_validate_formats(true).build(&schema).map_err(|error| {
        let keyword = error.instance_path().as_str().split('/').nth(1).and_then(|keyword| item.get(keyword));
        Problem::new(&keyword.unwrap_or(item).span, format!("this is not a valid JSON Schema: {error}"))
    })?;
    for key in ["default", "enum", "const"] {
        item.get(key).map(|value| reader.check_spelling(value, &schema)).transpose()?;
    }
    let input = Input { validator, default: schema.get("default").cloned(), schema };
    match (item.get("default"), input.default.as_ref().and_then(|default| input.objection(default))) {
        (Some(default), Some(cause)) if !reader.is_stored => {
            Err(Problem::new(&default.span, format!("the default does not fit its input: {cause}")))
        }
        _ => Ok(input),
    }
}
