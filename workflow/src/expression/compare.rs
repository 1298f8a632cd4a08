//! Equality and order. Values of two types are never compared, but that anything may equal null.

use std::cmp::Ordering;
use std::sync::Arc;

use minijinja::machinery::ast::CompareOpKind;
use minijinja::{State, Value};

use super::budget::charge_bytes;
use super::types::{Result, Type, items, mismatch, number, text, wrong_type};
use crate::json::Number;

const DEPTH_MAX: usize = 256;

/// A value in the form in which it is compared.
pub enum Key {
    Null,
    Boolean(bool),
    Number(Number),
    Text(Arc<str>),
    List(Vec<Key>),
    /// Names and values in turn, in the order of the names.
    Map(Vec<Key>),
}

/// How two keys stand, and the types of the first pair of parts that decided it.
pub struct Difference {
    pub order: Ordering,
    types: [Type; 2],
}

impl Key {
    pub fn of(state: &State, what: &str, value: &Value, ignores_case: bool) -> Result<Self> {
        Self::at_depth(state, what, value, ignores_case, 0)
    }

    fn at_depth(state: &State, what: &str, value: &Value, ignores_case: bool, depth: usize) -> Result<Self> {
        if depth > DEPTH_MAX {
            return Err(minijinja::ErrorKind::OutOfFuel.into());
        }
        let part = |part: &Value| Self::at_depth(state, what, part, ignores_case, depth + 1);
        Ok(match Type::of(value) {
            Type::Null => Self::Null,
            Type::Boolean => Self::Boolean(value.is_true()),
            Type::Number => Self::Number(number(what, value)?),
            Type::Text => {
                let own = text(what, value)?;
                charge_bytes(state, own.len())?;
                Self::Text(if ignores_case { own.to_lowercase().into() } else { own.into() })
            }
            Type::List => {
                Self::List(items(state, what, &[Type::List], value)?.iter().map(part).collect::<Result<_>>()?)
            }
            Type::Map => {
                let mut names = items(state, what, &[Type::Map], value)?;
                names.sort();
                let mut parts = Vec::new();
                for name in names {
                    parts.extend([part(&name)?, part(&value.get_item(&name)?)?]);
                }
                Self::Map(parts)
            }
            other => return Err(wrong_type(what, &[Type::Number, Type::Text], other)),
        })
    }

    fn kind(&self) -> Type {
        match self {
            Self::Null => Type::Null,
            Self::Boolean(_) => Type::Boolean,
            Self::Number(_) => Type::Number,
            Self::Text(_) => Type::Text,
            Self::List(_) => Type::List,
            Self::Map(_) => Type::Map,
        }
    }

    /// A total order, so that it can sort. [`Difference`] says whether it means anything.
    pub fn against(&self, other: &Self) -> Difference {
        let types = [self.kind(), other.kind()];
        let order = match (self, other) {
            (Self::Boolean(left), Self::Boolean(right)) => left.cmp(right),
            (Self::Number(left), Self::Number(right)) => left.compare(*right),
            (Self::Text(left), Self::Text(right)) => left.cmp(right),
            (Self::List(left), Self::List(right)) | (Self::Map(left), Self::Map(right)) => {
                let mut parts = left.iter().zip(right).map(|(left, right)| left.against(right));
                match parts.find(|part| part.order.is_ne()) {
                    Some(part) if types[0] == Type::List || part.types[0] != part.types[1] => return part,
                    Some(part) => part.order,
                    None => left.len().cmp(&right.len()),
                }
            }
            _ => types[0].cmp(&types[1]),
        };
        Difference { order, types }
    }
}

impl Difference {
    pub fn is_equal(&self, what: &str) -> Result<bool> {
        match self.types {
            [left, right] if left != right && !self.types.contains(&Type::Null) => Err(mismatch(what, left, right)),
            _ => Ok(self.order.is_eq()),
        }
    }

    pub fn ordering(&self, what: &str) -> Result<Ordering> {
        match self.types {
            [left, right] if left != right || matches!(left, Type::Null | Type::Map) => {
                Err(mismatch(what, left, right))
            }
            _ => Ok(self.order),
        }
    }
}

pub fn compare(state: &State, operator: &CompareOpKind, left: &Value, right: &Value) -> Result<bool> {
    Ok(match operator {
        CompareOpKind::Eq => equal(state, "==", left, right)?,
        CompareOpKind::Ne => !equal(state, "!=", left, right)?,
        CompareOpKind::Lt => order(state, "<", left, right)?.is_lt(),
        CompareOpKind::Lte => order(state, "<=", left, right)?.is_le(),
        CompareOpKind::Gt => order(state, ">", left, right)?.is_gt(),
        CompareOpKind::Gte => order(state, ">=", left, right)?.is_ge(),
        CompareOpKind::In => contains(state, right, left)?,
        CompareOpKind::NotIn => !contains(state, right, left)?,
    })
}

fn difference(state: &State, what: &str, left: &Value, right: &Value) -> Result<Difference> {
    state.consume_fuel(1)?;
    Ok(Key::of(state, what, left, false)?.against(&Key::of(state, what, right, false)?))
}

pub fn equal(state: &State, what: &str, left: &Value, right: &Value) -> Result<bool> {
    // These cost nothing, however large the values are.
    match (Type::of(left), Type::of(right)) {
        (Type::Missing, other) | (other, Type::Missing) => Err(mismatch(what, other, Type::Missing)),
        (Type::Null, other) | (other, Type::Null) => Ok(other == Type::Null),
        (left, right) if left != right => Err(mismatch(what, left, right)),
        (Type::List | Type::Map, _) if left.len().zip(right.len()).is_some_and(|(left, right)| left != right) => {
            Ok(false)
        }
        _ => difference(state, what, left, right)?.is_equal(what),
    }
}

fn order(state: &State, what: &str, left: &Value, right: &Value) -> Result<Ordering> {
    difference(state, what, left, right)?.ordering(what)
}

/// An item of another type is an error only if no item is equal.
fn contains(state: &State, whole: &Value, part: &Value) -> Result<bool> {
    match Type::of(whole) {
        Type::Text => {
            let whole = text("in", whole)?;
            charge_bytes(state, whole.len())?;
            Ok(whole.contains(text("in", part)?))
        }
        Type::Map if part.is_none() => Ok(false),
        Type::Map => Ok(!super::operators::entry(whole, part, "in")?.is_undefined()),
        Type::List if part.is_undefined() => Err(mismatch("in", Type::Missing, Type::List)),
        Type::List => {
            let mut outcome = Ok(false);
            for item in whole.try_iter()? {
                state.consume_fuel(1)?;
                match equal(state, "in", part, &item) {
                    Ok(true) => return Ok(true),
                    Ok(false) => {}
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
            outcome
        }
        other => Err(wrong_type("in", &[Type::List, Type::Map, Type::Text], other)),
    }
}
