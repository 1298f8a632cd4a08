//! MiniJinja's own filters, with the types that each may be given.

use minijinja::{ErrorKind, State, Value};

use crate::expression::arguments::Arguments;
use crate::expression::types::{Result, Type, expect, number, whole};
use crate::json::Number;

#[derive(Clone, Copy)]
enum Takes {
    OneOf(&'static [Type]),
    Whole,
    Anything,
}

const TEXT: Takes = Takes::OneOf(&[Type::Text]);
const FLAG: Takes = Takes::OneOf(&[Type::Boolean]);
const LIST: Takes = Takes::OneOf(&[Type::List]);

struct Signature {
    value: &'static [Type],
    arguments: &'static [(&'static str, Takes)],
}

fn signature(name: &str) -> Option<Signature> {
    let (value, arguments): (&[Type], &[(&str, Takes)]) = match name {
        "safe" | "escape" | "e" | "lower" | "upper" | "title" | "capitalize" | "lines" => (&[Type::Text], &[]),
        "trim" => (&[Type::Text], &[("chars", TEXT)]),
        "replace" => (&[Type::Text], &[("old", TEXT), ("new", TEXT), ("count", Takes::Whole)]),
        "split" => (&[Type::Text], &[("sep", Takes::OneOf(&[Type::Text, Type::Null])), ("maxsplit", Takes::Whole)]),
        "indent" => (&[Type::Text], &[("width", Takes::Whole), ("first", FLAG), ("blank", FLAG)]),
        "abs" => (&[Type::Number], &[]),
        "round" => (&[Type::Number], &[("precision", Takes::Whole), ("method", TEXT)]),
        "length" | "count" => (&[Type::List, Type::Map, Type::Text], &[]),
        "first" => (&[Type::List, Type::Map, Type::Text], &[]),
        "last" | "reverse" => (&[Type::List, Type::Text], &[]),
        "list" => (&[Type::List, Type::Map], &[]),
        "items" => (&[Type::Map], &[]),
        "batch" => (&[Type::List], &[("linecount", Takes::Whole), ("fill_with", Takes::Anything)]),
        "slice" => (&[Type::List], &[("slices", Takes::Whole), ("fill_with", Takes::Anything)]),
        "zip" => (&[Type::List], &[]),
        "chain" => (&[Type::List, Type::Map], &[]),
        _ => return None,
    };
    Some(Signature { value, arguments })
}

pub fn apply(state: &mut State, name: &str, value: &Value, arguments: &mut Arguments) -> Result<Value> {
    let signature = signature(name).ok_or_else(|| minijinja::Error::new(ErrorKind::UnknownFilter, name.to_owned()))?;
    let kind = expect(name, signature.value, value)?;
    // `zip` and `chain` take any number more like their value. Others refuse an argument too many by themselves.
    let more = match (name, kind) {
        ("zip" | "chain", Type::List) => LIST,
        ("chain", _) => Takes::OneOf(&[Type::Map]),
        _ => Takes::Anything,
    };
    for (position, argument) in arguments.positional.iter_mut().enumerate() {
        check(name, signature.arguments.get(position).map_or(more, |(_, takes)| *takes), argument)?;
    }
    for (own, argument) in &mut arguments.named {
        let declared = signature.arguments.iter().find(|(declared, _)| declared == own);
        check(name, declared.map_or(more, |(_, takes)| *takes), argument)?;
    }
    // `round` is asked to drop digits, so a long fraction loses none that were wanted.
    let nearest = || value.to_string().parse().ok().filter(|float: &f64| float.abs() < Number::EXACT_FLOAT_MAX);
    let value = match kind {
        Type::Number
            if name == "round"
                && Number::of(value).is_none()
                && let Some(float) = nearest() =>
        {
            float.into()
        }
        Type::Number => number(name, value)?.into(),
        _ => value.clone(),
    };
    state.apply_filter(name, &arguments.take_all(Some(&value)))
}

fn check(filter: &str, takes: Takes, argument: &mut Value) -> Result<()> {
    match takes {
        Takes::OneOf(types) => drop(expect(filter, types, argument)?),
        Takes::Whole => *argument = Number::Whole(whole(filter, argument)?).into(),
        Takes::Anything => {}
    }
    Ok(())
}
