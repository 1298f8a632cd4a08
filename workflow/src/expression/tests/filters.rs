//! What each filter means, for the values that the test makes.

use serde_json::Value::{Array, Bool, Null, Number, Object, String as Text};
use serde_json::{Value, json};

use super::Form;
use super::operators::{equal, is_empty, item, rejoined, sequence, spelled};

pub const FORMS: &[Form] = &[
    ("a | bool", |a, _| match a {
        Number(_) => [json!(0), json!(1)].iter().position(|number| number == a).map(|at| Bool(at == 1)),
        _ => spelled(a)?.to_lowercase().parse().ok().map(Bool),
    }),
    ("a | int", |a, _| Some(json!(number(a)? as i64))),
    ("a | int(b)", |a, b| Some(number(a).map_or(b.clone(), |number| json!(number as i64)))),
    ("a | float", |a, _| Some(json!(number(a)?))),
    ("a | string", |a, _| spelled(a).map(Text)),
    ("a | tojson", |a, _| Some(json!(a.to_string()))),
    ("a | pprint", |a, _| Some(json!(a.to_string()))),
    ("a | fromjson", |a, _| serde_json::from_str(a.as_str()?).ok()),
    ("a | default(b)", |a, _| Some(a.clone())),
    ("a | d(b, true)", |a, b| Some(if is_empty(a) { b } else { a }.clone())),
    ("a | attr(b)", item),
    ("a | abs", |a, _| a.as_i64().map(|whole| json!(whole.abs())).or_else(|| Some(json!(a.as_f64()?.abs())))),
    ("a | round(b)", |a, b| {
        let scale = 10f64.powi(b.as_i64()? as i32);
        let rounded = (a.as_f64()? * scale).round() / scale;
        Some(if a.is_i64() { json!(rounded as i64) } else { json!(rounded) })
    }),
    ("a | date", |a, _| (a == "2026-03-04").then(|| a.clone())),
    ("a | date(b)", |a, b| (a == "2026-03-04" && b.is_string()).then(|| b.clone())),
    ("a | format", |a, _| a.is_string().then(|| a.clone())),
    ("'%d' | format(a)", |a, _| Some(json!(a.as_i64()?.to_string()))),
    ("'%.1f' | format(a)", |a, _| Some(json!(format!("{:.1}", a.as_f64()?)))),
    ("'%s' | format(a)", |a, _| spelled(a).map(Text)),
    ("a | safe", |a, _| text(a, str::to_owned)),
    ("a | escape", |a, _| text(a, str::to_owned)),
    ("a | e", |a, _| text(a, str::to_owned)),
    ("a | lower", |a, _| text(a, str::to_lowercase)),
    ("a | upper", |a, _| text(a, str::to_uppercase)),
    ("a | capitalize", |a, _| text(a, capitalized)),
    ("a | title", |a, _| text(a, capitalized)),
    ("a | lines", |a, _| Some(a.as_str()?.lines().collect())),
    ("a | trim(b)", |a, b| Some(json!(a.as_str()?.trim_matches(&*Vec::from_iter(b.as_str()?.chars()))))),
    ("a | replace(b, '_')", |a, b| Some(json!(a.as_str()?.replace(b.as_str()?, "_")))),
    ("a | replace('a', b)", |a, b| Some(json!(a.as_str()?.replace('a', b.as_str()?)))),
    ("a | split(b)", |a, b| match b {
        Null => Some(a.as_str()?.split_whitespace().collect()),
        _ => Some(a.as_str()?.split(b.as_str()?).collect()),
    }),
    ("a | indent(b)", |a, b| b.as_u64().and_then(|_| text(a, str::to_owned))),
    ("a | urlencode", |a, _| match a {
        Text(_) | Number(_) => Some(json!(spelled(a)?.replace(',', "%2C"))),
        _ => Some(json!(format!("a={}&b={}", a.as_object()?["a"], a["b"]))),
    }),
    ("a | length", |a, _| Some(json!(sequence(a).or_else(|| members(a))?.len()))),
    ("a | count", |a, _| Some(json!(sequence(a).or_else(|| members(a))?.len()))),
    ("a | first", |a, _| sequence(a).or_else(|| members(a))?.first().cloned()),
    ("a | last", |a, _| sequence(a)?.pop()),
    ("a | reverse", |a, _| Some(rejoined(a, sequence(a)?.into_iter().rev()))),
    ("a | list", |a, _| members(a).map(Array)),
    ("a | items", |a, _| pairs(a)),
    ("a | dictsort", |a, _| pairs(a)),
    ("a | join(b)", |a, b| Some(json!(Vec::from_iter(members(a)?.iter().filter_map(spelled)).join(b.as_str()?)))),
    ("a | sum", |a, _| Some(json!(a.as_array()?.iter().map(Value::as_i64).sum::<Option<i64>>()?))),
    ("a | min", |a, _| sorted(a.as_array()?.clone())?.first().cloned()),
    ("a | max", |a, _| sorted(a.as_array()?.iter().rev().cloned().collect())?.pop()),
    ("a | sort", |a, _| sorted(members(a)?).map(Array)),
    ("a | unique", |a, _| {
        let mut seen = std::collections::HashSet::new();
        Some(members(a)?.into_iter().filter(|member| seen.insert(member.to_string().to_lowercase())).collect())
    }),
    ("a | batch(b)", |a, b| Some(a.as_array()?.chunks(positive(b)?).collect())),
    ("a | slice(b)", |a, b| {
        let items = a.as_array()?;
        let count = positive(b)?;
        let start = |slice: usize| slice * (items.len() / count) + slice.min(items.len() % count);
        Some((0..count).map(|slice| &items[start(slice)..start(slice + 1)]).collect())
    }),
    ("a | zip(b)", |a, b| Some(a.as_array()?.iter().zip(b.as_array()?).map(|pair| json!(pair)).collect())),
    ("a | chain(b)", |a, b| match (a, b) {
        (Object(_), Object(_)) => Some(b.clone()),
        _ => Some(json!([&a.as_array()?[..], b.as_array()?].concat())),
    }),
    ("a | select", |_, _| None),
    ("a | select('eq', b)", |a, b| kept(a, |member| equal(member, b))),
    ("a | reject('eq', b)", |a, b| kept(a, |member| equal(member, b).map(|is| !is))),
    ("a | selectattr('a', 'eq', b)", |a, b| kept(a, |member| equal(member.get("a")?, b))),
    ("a | rejectattr('a', 'eq', b)", |a, b| kept(a, |member| equal(member.get("a")?, b).map(|is| !is))),
    ("a | map('upper')", |a, _| members(a)?.iter().map(|member| text(member, str::to_uppercase)).collect()),
    ("a | map(attribute=b)", |a, b| {
        let position = b.as_str().and_then(|text| text.parse::<i64>().ok());
        members(a)?.iter().map(|member| item(member, b).filter(|_| position.is_none())).collect()
    }),
    ("a | groupby('a')", |a, _| {
        let mut groups = std::collections::BTreeMap::<i64, Vec<&Value>>::new();
        for member in a.as_array()? {
            groups.entry(member.get("a")?.as_i64()?).or_default().push(member);
        }
        Some(json!(Vec::from_iter(groups)))
    }),
];

fn number(value: &Value) -> Option<f64> {
    value.as_bool().map(f64::from).or_else(|| spelled(value)?.parse().ok())
}

fn positive(value: &Value) -> Option<usize> {
    value.as_u64().filter(|number| *number > 0).map(|number| number as usize)
}

fn text(value: &Value, change: fn(&str) -> String) -> Option<Value> {
    value.as_str().map(change).map(Text)
}

fn capitalized(text: &str) -> String {
    let (first, rest) = text.split_at(text.len().min(1));
    first.to_uppercase() + &rest.to_lowercase()
}

/// The items of a list, or the keys of a map.
fn members(value: &Value) -> Option<Vec<Value>> {
    value.as_array().cloned().or_else(|| Some(value.as_object()?.keys().map(|key| json!(key)).collect()))
}

fn pairs(map: &Value) -> Option<Value> {
    Some(map.as_object()?.iter().map(|pair| json!(pair)).collect())
}

/// Without regard to case. Maps have no order.
fn sorted(mut items: Vec<Value>) -> Option<Vec<Value>> {
    items.sort_by_key(|item| spelled(item).map(|text| text.to_lowercase()));
    (items.len() == 1 || !items[0].is_object()).then_some(items)
}

fn kept(value: &Value, passes: impl Fn(&Value) -> Option<bool>) -> Option<Value> {
    let judged = members(value)?.into_iter().map(|member| Some(passes(&member)?.then_some(member)));
    Some(judged.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}
