//! How JavaScript turns JSON values into text, numbers and truth. Conditions and interpolation are defined by it.

use std::cmp::Ordering;

use serde_json::Value;

pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        // Where JavaScript would round a long id, it keeps its digits.
        Value::Number(whole) if !whole.is_f64() => whole.to_string(),
        Value::Number(_) => ryu_js::Buffer::new().format(number(value)).to_owned(),
        Value::Array(items) => items
            .iter()
            .map(|item| if item.is_null() { String::new() } else { text(item) })
            .collect::<Vec<_>>()
            .join(","),
        Value::Object(_) => "[object Object]".to_owned(),
        Value::Null | Value::Bool(_) => value.to_string(),
    }
}

fn number(value: &Value) -> f64 {
    match value {
        Value::Null => 0.0,
        Value::Bool(truth) => u8::from(*truth).into(),
        Value::Number(number) => number.as_f64().unwrap_or(f64::NAN),
        other => number_in(text(other).trim()).unwrap_or(f64::NAN),
    }
}

fn number_in(text: &str) -> Option<f64> {
    let radix = match text.get(..2).map(str::to_ascii_lowercase).as_deref() {
        Some("0x") => 16,
        Some("0o") => 8,
        Some("0b") => 2,
        _ if text.is_empty() => return Some(0.0),
        // Rust also takes `inf` and `nan`, in any case.
        _ if text.contains(['n', 'N']) && text.trim_start_matches(['+', '-']) != "Infinity" => return None,
        _ => return text.parse().ok(),
    };
    u128::from_str_radix(&text[2..], radix).ok().map(|whole| whole as f64)
}

pub fn is_true(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.is_empty(),
        Value::Array(_) | Value::Object(_) => true,
        scalar => number(scalar) != 0.0,
    }
}

/// `===`
pub fn is_same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => number(left) == number(right),
        (Value::Array(_) | Value::Object(_), _) => false,
        _ => left == right,
    }
}

pub fn order(left: &Value, right: &Value) -> Option<Ordering> {
    let becomes_text = |value: &Value| matches!(value, Value::String(_) | Value::Array(_) | Value::Object(_));
    if becomes_text(left) && becomes_text(right) {
        return Some(text(left).encode_utf16().cmp(text(right).encode_utf16()));
    }
    number(left).partial_cmp(&number(right))
}

/// JavaScript has one kind of number, so `2.0` reaches an assigner as `2`.
pub fn with_whole_numbers(value: Value) -> Value {
    match value {
        Value::Number(ref number) if number.is_f64() => text(&value).parse::<i64>().map_or(value, Value::from),
        Value::Array(items) => items.into_iter().map(with_whole_numbers).collect(),
        Value::Object(map) => map.into_iter().map(|(key, item)| (key, with_whole_numbers(item))).collect(),
        other => other,
    }
}
