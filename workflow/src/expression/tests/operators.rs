//! What each operator means.

use std::cmp::Ordering;
use std::mem::discriminant;

use serde_json::Value::{Array, Bool, Null, Number, Object, String as Text};
use serde_json::{Value, json};

use super::Form;

pub const FORMS: &[Form] = &[
    ("a + b", |a, b| match (a, b) {
        (Text(a), Text(b)) => Some(json!(format!("{a}{b}"))),
        (Array(a), Array(b)) => Some(json!([&a[..], &b[..]].concat())),
        _ => computed(a, b, |a, b| a + b),
    }),
    ("a - b", |a, b| computed(a, b, |a, b| a - b)),
    ("a * b", |a, b| repeated(a, b).or_else(|| repeated(b, a)).or_else(|| computed(a, b, |a, b| a * b))),
    ("a / b", |a, b| computed(&json!(a.as_f64()?), b, |a, b| a / b)),
    ("a // b", |a, b| computed(a, b, |a, b| (a / b).floor())),
    ("a % b", |a, b| computed(a, b, |a, b| a - b * (a / b).floor())),
    (
        "a ** b",
        |a, b| if b.as_f64()? < 0.0 { computed(&json!(a.as_f64()?), b, f64::powf) } else { computed(a, b, f64::powf) },
    ),
    ("-a", |a, _| computed(&json!(0), a, |a, b| a - b)),
    ("a ~ b", |a, b| Some(json!(spelled(a)? + &spelled(b)?))),
    ("a == b", |a, b| equal(a, b).map(Bool)),
    ("a != b", |a, b| equal(a, b).map(|is| Bool(!is))),
    ("a < b", |a, b| Some(Bool(order(a, b)?.is_lt()))),
    ("a <= b", |a, b| Some(Bool(order(a, b)?.is_le()))),
    ("a > b", |a, b| Some(Bool(order(a, b)?.is_gt()))),
    ("a >= b", |a, b| Some(Bool(order(a, b)?.is_ge()))),
    ("a in b", |a, b| holds(b, a).map(Bool)),
    ("a not in b", |a, b| holds(b, a).map(|is| Bool(!is))),
    ("not a", |a, _| Some(Bool(!a.as_bool()?))),
    ("a and b", |a, b| Some(Bool(a.as_bool()? && b.as_bool()?))),
    ("a or b", |a, b| match a {
        Bool(a) => Some(Bool(*a || b.as_bool()?)),
        Null => Some(b.clone()),
        _ => (b.is_null() || discriminant(a) == discriminant(b)).then(|| if is_empty(a) { b } else { a }.clone()),
    }),
    ("a if b else 1", |a, b| {
        (!b.is_string() && !b.is_number()).then(|| if is_empty(b) { json!(1) } else { a.clone() })
    }),
    ("a[b]", item),
    ("a.a", |a, _| a.as_object()?.get("a").cloned()),
    ("a[b:]", |a, b| sliced(a, b, &Null)),
    ("a[:b]", |a, b| sliced(a, &Null, b)),
    ("a is eq(b)", |a, b| equal(a, b).map(Bool)),
    ("a is lt(b)", |a, b| Some(Bool(order(a, b)?.is_lt()))),
    ("a is odd", |a, _| Some(Bool(a.as_i64()? % 2 != 0))),
    ("a is divisibleby(b)", |a, b| Some(Bool(a.as_i64()?.checked_rem(b.as_i64()?)? == 0))),
    ("a is startingwith(b)", |a, b| Some(Bool(a.as_str()?.starts_with(b.as_str()?)))),
    ("range(a, b)", |a, b| Some((a.as_i64()?..b.as_i64()?).collect())),
];

/// Whole numbers give a whole number.
fn computed(a: &Value, b: &Value, compute: fn(f64, f64) -> f64) -> Option<Value> {
    let result = Some(compute(a.as_f64()?, b.as_f64()?)).filter(|result| result.is_finite())?;
    Some(if a.is_i64() && b.is_i64() { json!(result as i64) } else { json!(result) })
}

fn repeated(value: &Value, times: &Value) -> Option<Value> {
    let times = times.as_i64()?.max(0) as usize;
    match value {
        Text(text) if text.parse::<f64>().is_err() => Some(json!(text.repeat(times))),
        Array(items) => Some(items.iter().cycle().take(items.len() * times).cloned().collect()),
        _ => None,
    }
}

pub fn is_empty(value: &Value) -> bool {
    [Null, json!(false), json!(0), json!("")].contains(value)
}

pub fn spelled(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

pub fn equal(a: &Value, b: &Value) -> Option<bool> {
    match (a, b) {
        (Null, _) | (_, Null) => Some(a == b),
        (Array(left), Array(right)) if left.len() == right.len() => equal(&left[0], &right[0]).map(|_| a == b),
        _ => (discriminant(a) == discriminant(b)).then_some(a == b),
    }
}

fn order(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Bool(a), Bool(b)) => Some(a.cmp(b)),
        (Number(a), Number(b)) => a.as_f64().partial_cmp(&b.as_f64()),
        (Text(a), Text(b)) => Some(a.cmp(b)),
        (Array(a), Array(b)) => match a.iter().zip(b).find(|(a, b)| a != b) {
            Some((a, b)) => order(a, b),
            None => Some(a.len().cmp(&b.len())),
        },
        _ => None,
    }
}

fn holds(whole: &Value, part: &Value) -> Option<bool> {
    match whole {
        Text(whole) => Some(whole.contains(part.as_str()?)),
        Object(_) if part.is_null() => Some(false),
        Object(entries) => Some(entries.contains_key(part.as_str()?)),
        Array(items) => equal(part, &items[0]).map(|_| items.contains(part)),
        _ => None,
    }
}

/// The characters of a text, or the items of a list.
pub fn sequence(value: &Value) -> Option<Vec<Value>> {
    value.as_str().map(|text| text.chars().map(|c| json!(c)).collect()).or_else(|| value.as_array().cloned())
}

/// As a text if `like` is one.
pub fn rejoined(like: &Value, parts: impl Iterator<Item = Value>) -> Value {
    if like.is_string() { json!(parts.filter_map(|part| spelled(&part)).collect::<String>()) } else { parts.collect() }
}

pub fn item(value: &Value, key: &Value) -> Option<Value> {
    if let Object(entries) = value {
        return entries.get(key.as_str()?).cloned();
    }
    let items = sequence(value)?;
    let position = key.as_i64()?;
    items.get(usize::try_from(if position < 0 { position + items.len() as i64 } else { position }).ok()?).cloned()
}

fn sliced(value: &Value, start: &Value, stop: &Value) -> Option<Value> {
    let items = sequence(value)?;
    let length = items.len() as i64;
    let place = |bound: &Value, usual: i64| {
        let bound = if bound.is_null() { usual } else { bound.as_i64()? };
        Some(if bound < 0 { bound + length } else { bound }.max(0) as usize)
    };
    Some(rejoined(value, items.into_iter().take(place(stop, length)?).skip(place(start, 0)?)))
}
