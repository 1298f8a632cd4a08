//! The filters that change a value's type.

use minijinja::{State, Value};

use crate::expression::arguments::Arguments;
use crate::expression::budget::{charge_bytes, room};
use crate::expression::types::{Result, Type, expect, items, number, of_failure, refusal, spelled_out, text, whole};
use crate::json::{self, Number};

/// How much more room a parsed value can take than its JSON.
const PARSED_FACTOR: usize = 16;

fn unreadable(filter: &str, value: &Value, wanted: &str) -> minijinja::Error {
    let shown = match value.as_str() {
        Some(text) => format!("the string {:?}", &text[..text.floor_char_boundary(60)]),
        None if Type::of(value) == Type::Number => format!("the number {:.60}", value.to_string()),
        None => Type::of(value).to_string(),
    };
    refusal(format!("`{filter}` cannot read {shown}; it takes {wanted}"))
}

pub fn bool(value: &Value) -> Result<Value> {
    let read = match (Type::of(value), Number::of(value)) {
        (Type::Boolean, _) => Some(value.is_true()),
        (Type::Text, _) => text("bool", value)?.trim().to_ascii_lowercase().parse().ok(),
        (_, Some(Number::Whole(whole @ (0 | 1)))) => Some(whole == 1),
        _ => None,
    };
    read.map(Value::from).ok_or_else(|| unreadable("bool", value, "`true` or `false`, so compare anything else"))
}

pub fn int(value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let fallback = arguments.next("default");
    let base = arguments.next("base").map_or(Ok(10), |base| whole("int", &base))?;
    let base = u32::try_from(base).ok().filter(|base| (2..=36).contains(base));
    let base = base.ok_or_else(|| refusal("the base of `int` is from 2 to 36"))?;
    // A float that is larger has lost the digits that it would show.
    let truncated = |float: f64| (float.abs() < Number::EXACT_FLOAT_MAX).then_some(float as i128);
    let read = match (Type::of(value), Number::of(value)) {
        (Type::Boolean, _) => Some(value.is_true().into()),
        (_, Some(Number::Whole(whole))) => Some(whole),
        (_, Some(Number::Float(float))) => truncated(float),
        (Type::Text | Type::Number, None) => {
            let written = value.to_string();
            let decimal = || written.trim().parse().ok().filter(|_| base == 10).and_then(truncated);
            parse_whole(written.trim(), base).or_else(decimal)
        }
        _ => None,
    };
    // The fallback is for what is no number, and not for one that is too long.
    let is_too_long = base == 10 && value.to_string().trim().parse::<f64>().is_ok_and(f64::is_finite);
    let read = read.map(|whole| Number::Whole(whole).into()).or(fallback.filter(|_| !is_too_long));
    read.ok_or_else(|| unreadable("int", value, "a number whose digits it can keep, and `int(0)` gives a fallback"))
}

fn parse_whole(text: &str, base: u32) -> Option<i128> {
    let prefix = match base {
        2 => "0b",
        8 => "0o",
        16 => "0x",
        _ => "",
    };
    i128::from_str_radix(text.to_ascii_lowercase().trim_start_matches(prefix), base).ok()
}

pub fn float(value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let fallback = arguments.next("default");
    let read = match Type::of(value) {
        Type::Boolean => Some(f64::from(value.is_true())),
        Type::Text | Type::Number => value.to_string().trim().parse().ok().filter(|float: &f64| float.is_finite()),
        _ => None,
    };
    let read = read.map(Value::from).or(fallback);
    read.ok_or_else(|| unreadable("float", value, "a number, and `float(0)` gives a fallback"))
}

pub fn string(state: &State, value: &Value) -> Result<Value> {
    spelled_out(state, value).map(Value::from)
}

pub fn tojson(state: &State, value: &Value) -> Result<Value> {
    let json = json::to_json(value, "the value", room(state)).map_err(of_failure)?;
    charge_bytes(state, json.len()).map(|()| json.into())
}

pub fn fromjson(state: &State, value: &Value) -> Result<Value> {
    let json = text("fromjson", value)?;
    charge_bytes(state, json.len() * PARSED_FACTOR)?;
    json::parse(json).map_err(|cause| refusal(format!("`fromjson` got no JSON: {cause}")))
}

/// `%s` spells a value out as a text would, and every other conversion takes a number.
pub fn format(state: &mut State, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let pattern = text("format", value)?;
    let without_signs = pattern.replace("%%", "");
    let mut converted = Vec::new();
    let mut by_name = Vec::new();
    let table = arguments.positional.pop_front_if(|_| without_signs.contains("%("));
    for specification in without_signs.split('%').skip(1) {
        let named = specification.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let argument = match (named, &table) {
            (Some((name, _)), Some(table)) => crate::expression::operators::index(table, &name.into())?,
            (Some((name, _)), None) => arguments.named(name).unwrap_or_default(),
            (None, _) => arguments.required("format", "value")?,
        };
        let argument = match named.map_or(specification, |(_, rest)| rest).chars().find(char::is_ascii_alphabetic) {
            Some('s') => spelled_out(state, &argument)?.into(),
            Some('d' | 'i' | 'o' | 'x' | 'X') => Number::Whole(whole("format", &argument)?).into(),
            _ => match number("format", &argument)? {
                Number::Whole(whole) if whole.unsigned_abs() > Number::EXACT_FLOAT_MAX as u128 => {
                    return Err(refusal(format!("`format` would round {whole}; `%d` keeps its digits")));
                }
                number => Value::from(number),
            },
        };
        match named {
            Some((name, _)) => by_name.push((name, argument)),
            None => converted.push(argument),
        }
    }
    converted.extend((!by_name.is_empty()).then(|| Value::from_pairs(by_name)));
    converted.insert(0, value.clone());
    state.apply_filter("format", &converted)
}

/// The values that one name has in a query or a form: none for null, and one for each item of a list.
pub fn query_values(name: &str, value: &Value) -> Result<Vec<Value>, String> {
    let values: Vec<Value> = match Type::of(value) {
        Type::List => value.try_iter().into_iter().flatten().collect(),
        _ => vec![value.clone()],
    };
    match values.iter().map(Type::of).find(|kind| *kind > Type::Text) {
        Some(kind) => {
            Err(format!("`{name}` holds {kind}, which a query or a form cannot; `| tojson` makes it a string"))
        }
        None => Ok(values.into_iter().filter(|value| !value.is_none()).collect()),
    }
}

pub fn urlencode(state: &mut State, value: &Value) -> Result<Value> {
    if expect("urlencode", &[Type::Text, Type::Number, Type::Map], value)? != Type::Map {
        return state.apply_filter("urlencode", &[spelled_out(state, value)?.into()]);
    }
    let mut pairs = Vec::new();
    for name in items(state, "urlencode", &[Type::Map], value)? {
        let values = query_values(&name.to_string(), &value.get_item(&name)?).map_err(refusal)?;
        for one in values {
            let pair = Value::from_pairs([(spelled_out(state, &name)?, spelled_out(state, &one)?)]);
            pairs.push(state.apply_filter("urlencode", &[pair])?.to_string());
        }
    }
    Ok(pairs.join("&").into())
}
