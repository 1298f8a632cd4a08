//! The types of values, and the errors for an operation on the wrong one. Nothing is converted unless a filter asks.

use std::fmt;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State, Value};

use super::budget::{charge_bytes, charge_items, room};
use crate::json::{Number, Spelled, to_text};
use crate::{Failure, code};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Type {
    Null,
    Boolean,
    Number,
    Text,
    List,
    Map,
    /// A key or index that does not exist.
    Missing,
    Function,
}

impl Type {
    pub fn of(value: &Value) -> Self {
        match value.kind() {
            ValueKind::None => Self::Null,
            ValueKind::Bool => Self::Boolean,
            ValueKind::Number => Self::Number,
            ValueKind::String => Self::Text,
            ValueKind::Seq | ValueKind::Iterable => Self::List,
            ValueKind::Map => Self::Map,
            ValueKind::Undefined => Self::Missing,
            _ if Spelled::of(value).is_some() => Self::Number,
            _ => Self::Function,
        }
    }

    /// How a value of this type becomes one of the type that is wanted.
    pub fn way_to(self, wanted: Self) -> &'static str {
        match (self, wanted) {
            (Self::Null, _) => "replace it, as in `x if x != null else ...`",
            (Self::Text, Self::Boolean) => "compare it, or read `true` and `false` with `| bool`",
            (Self::List | Self::Map, Self::Boolean) => "compare its `| length`",
            (_, Self::Boolean) => "compare it",
            (Self::Text, Self::Number) => "convert it with `| int` or `| float`",
            (Self::Boolean, Self::Number) => "convert it with `| int`",
            (Self::Text, Self::List | Self::Map) => "read it with `| fromjson`, `| split` or `| lines`",
            (Self::Map, Self::List) => "take its `| items`, or its keys with `| list`",
            (_, Self::Text) => "convert it with `| string`",
            (Self::List | Self::Map, _) => "pick one of its items",
            (_, Self::List) => "put it in `[ ]`",
            _ => "check which value is meant",
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::Text => "a string",
            Self::List => "a list",
            Self::Map => "a map",
            Self::Missing => "nothing",
            Self::Function => "a function",
        })
    }
}

pub fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

pub fn of_failure(failure: Failure) -> Error {
    if failure.code == code::TOO_LARGE { ErrorKind::OutOfFuel.into() } else { refusal(failure.message) }
}

/// `what` is an operator or a filter, and `wanted` has the likeliest type first.
pub fn wrong_type(what: &str, wanted: &[Type], found: Type) -> Error {
    if found == Type::Missing {
        return ErrorKind::UndefinedError.into();
    }
    let names: Vec<String> = wanted.iter().map(Type::to_string).collect();
    let way_out = found.way_to(wanted.first().copied().unwrap_or(Type::Null));
    refusal(format!("`{what}` needs {}, and got {found}; {way_out}", names.join(" or ")))
}

/// For two values that do not go together.
pub fn mismatch(what: &str, left: Type, right: Type) -> Error {
    let way_out = match (left.min(right), left.max(right)) {
        (_, Type::Missing) => return ErrorKind::UndefinedError.into(),
        (Type::Number, Type::Text) => "convert one with `| int`, `| float` or `| string`",
        (Type::Null, other) => Type::Null.way_to(other),
        (other, Type::Text) | (Type::Text, other) if other != Type::Text => Type::Text.way_to(other),
        (Type::Boolean, Type::Number) => "convert the boolean with `| int`",
        _ => "pick the items that are meant",
    };
    refusal(format!("`{what}` cannot take {left} and {right}; {way_out}"))
}

pub fn expect(what: &str, wanted: &[Type], value: &Value) -> Result<Type> {
    let found = Type::of(value);
    if wanted.contains(&found) { Ok(found) } else { Err(wrong_type(what, wanted, found)) }
}

pub fn boolean(what: &str, value: &Value) -> Result<bool> {
    expect(what, &[Type::Boolean], value).map(|_| value.is_true())
}

pub fn number(what: &str, value: &Value) -> Result<Number> {
    expect(what, &[Type::Number], value)?;
    Number::of(value).ok_or_else(|| {
        let start: String = value.to_string().chars().take(60).collect();
        refusal(format!("`{what}` would round {start}; `| float` rounds it, and `| string` keeps its digits"))
    })
}

pub fn whole(what: &str, value: &Value) -> Result<i128> {
    match number(what, value)? {
        Number::Whole(whole) => Ok(whole),
        Number::Float(float) if float.fract() == 0.0 && float.abs() < Number::EXACT_FLOAT_MAX => Ok(float as i128),
        Number::Float(_) => {
            Err(refusal(format!("`{what}` needs a whole number, and got {value}; use `//` to divide, or `| int`")))
        }
    }
}

pub fn text<'a>(what: &str, value: &'a Value) -> Result<&'a str> {
    value.as_str().ok_or_else(|| wrong_type(what, &[Type::Text], Type::of(value)))
}

/// Any value but null, as it is written in a text.
pub fn spelled_out(state: &State, value: &Value) -> Result<String> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let text = to_text(value, room(state)).map_err(of_failure)?;
    charge_bytes(state, text.len()).map(|()| text)
}

/// The items of a list, or the keys of a map if `wanted` allows one.
pub fn items(state: &State, what: &str, wanted: &[Type], value: &Value) -> Result<Vec<Value>> {
    expect(what, wanted, value)?;
    let count = value.len().unwrap_or(0);
    charge_items(state, count)?;
    let mut items = Vec::with_capacity(count);
    for item in value.try_iter()? {
        if items.len() >= count {
            state.consume_fuel(1)?;
        }
        items.push(item);
    }
    Ok(items)
}
