//! JSON Schema takes `12.0` for an integer, and a program that is given that text does not.

use serde_json::Value;

use crate::json::Number;

/// How many references and alternatives are followed from one place. A schema may refer to itself.
const INDIRECTIONS_MAX: usize = 8;

/// Writes as an integer each number that the schema calls one. The error is a number that is too large to be exact.
pub fn normalise(root: &Value, value: &mut Value) -> Result<(), f64> {
    beneath(root, vec![root], value)
}

pub fn is_integer(root: &Value) -> bool {
    only_integers(&with_alternatives(root, vec![root]))
}

pub fn declares_a_number(root: &Value) -> bool {
    with_alternatives(root, vec![root]).iter().any(|schema| has_type(schema, "number") || has_type(schema, "integer"))
}

fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || schema["type"].as_array().is_some_and(|names| names.iter().any(|own| own == name))
}

fn only_integers(schemas: &[&Value]) -> bool {
    let lists_only_integers = |schema: &&Value| {
        let mut numbers =
            schema["enum"].as_array().into_iter().flatten().filter(|choice| choice.is_number()).peekable();
        numbers.peek().is_some() && numbers.all(|choice| !choice.is_f64())
    };
    schemas.iter().any(|schema| has_type(schema, "integer") || lists_only_integers(schema))
        && !schemas.iter().any(|schema| has_type(schema, "number"))
}

fn with_alternatives<'a>(root: &'a Value, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
    let mut done = 0;
    for _ in 0..INDIRECTIONS_MAX {
        for index in std::mem::replace(&mut done, schemas.len())..schemas.len() {
            let schema = schemas[index];
            let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
            let listed = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
            for other in listed.chain(referred) {
                if !schemas.iter().any(|known| std::ptr::eq(*known, other)) {
                    schemas.push(other);
                }
            }
        }
    }
    schemas
}

fn beneath<'a>(root: &'a Value, schemas: Vec<&'a Value>, value: &mut Value) -> Result<(), f64> {
    if schemas.is_empty() || !(value.is_f64() || value.is_array() || value.is_object()) {
        return Ok(());
    }
    let schemas = with_alternatives(root, schemas);
    match value {
        Value::Array(items) => items.iter_mut().enumerate().try_for_each(|(index, item)| {
            let own = |schema: &&'a Value| schema["prefixItems"].get(index).or(schema.get("items"));
            beneath(root, schemas.iter().filter_map(own).collect(), item)
        }),
        Value::Object(entries) => entries.iter_mut().try_for_each(|(name, entry)| {
            let own = |schema: &&'a Value| schema["properties"].get(name).or(schema.get("additionalProperties"));
            beneath(root, schemas.iter().filter_map(own).collect(), entry)
        }),
        _ => match value.as_f64().filter(|float| float.fract() == 0.0 && only_integers(&schemas)) {
            Some(float) if float.abs() >= Number::EXACT_FLOAT_MAX => Err(float),
            Some(float) => {
                *value = (float as i64).into();
                Ok(())
            }
            None => Ok(()),
        },
    }
}
