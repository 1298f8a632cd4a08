//! The tests that follow `is`, and that `select` and its like name.

use minijinja::machinery::ast::CompareOpKind;
use minijinja::{State, Value};

use super::arguments::Arguments;
use super::compare::{compare, equal};
use super::types::{Result, Type, refusal, text, whole};
use crate::json::Number;

pub fn holds(state: &mut State, name: &str, value: &Value, mut arguments: Arguments) -> Result<bool> {
    let holds = match name {
        "number" => Type::of(value) == Type::Number,
        "integer" | "int" => matches!(Number::of(value), Some(Number::Whole(_))),
        "float" => matches!(Number::of(value), Some(Number::Float(_))),
        "true" | "false" => !value.is_undefined() && equal(state, name, value, &(name == "true").into())?,
        "odd" => whole(name, value)? % 2 != 0,
        "even" => whole(name, value)? % 2 == 0,
        "divisibleby" => {
            let divisor = whole(name, &arguments.required(name, "number")?)?;
            whole(name, value)?.checked_rem(divisor).ok_or_else(|| refusal("`divisibleby` cannot divide by zero"))? == 0
        }
        "startingwith" => text(name, value)?.starts_with(text(name, &arguments.required(name, "text")?)?),
        "endingwith" => text(name, value)?.ends_with(text(name, &arguments.required(name, "text")?)?),
        "lower" | "upper" => text(name, value).and_then(|_| state.perform_test(name, std::slice::from_ref(value)))?,
        _ => match comparison(name) {
            Some(operator) => compare(state, &operator, value, &arguments.required(name, "other")?)?,
            // The rest ask for a value's type.
            None => state.perform_test(name, &arguments.take_all(Some(value)))?,
        },
    };
    arguments.check_used(name).map(|()| holds)
}

fn comparison(name: &str) -> Option<CompareOpKind> {
    Some(match name {
        "eq" | "equalto" | "==" | "sameas" => CompareOpKind::Eq,
        "ne" | "!=" => CompareOpKind::Ne,
        "lt" | "lessthan" | "<" => CompareOpKind::Lt,
        "le" | "<=" => CompareOpKind::Lte,
        "gt" | "greaterthan" | ">" => CompareOpKind::Gt,
        "ge" | ">=" => CompareOpKind::Gte,
        "in" => CompareOpKind::In,
        _ => return None,
    })
}
