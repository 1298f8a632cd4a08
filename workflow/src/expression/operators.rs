//! Arithmetic, indexing and slicing.

use minijinja::value::ValueKind;
use minijinja::{State, Value};

use super::budget::{charge_bytes, charge_items, charge_whole};
use super::filters::Group;
use super::types::{Result, Type, expect, items, mismatch, number, refusal, text, whole, wrong_type};
use crate::json::Number;

#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

impl Arithmetic {
    fn sign(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::FloorDivide => "//",
            Self::Remainder => "%",
            Self::Power => "**",
        }
    }

    pub fn apply(self, state: &State, left: &Value, right: &Value) -> Result<Value> {
        let sign = self.sign();
        match (self, Type::of(left), Type::of(right)) {
            (_, Type::Number, Type::Number) => self.compute(number(sign, left)?, number(sign, right)?).map(Value::from),
            (Self::Add, Type::Text, Type::Text) => {
                let parts = [text(sign, left)?, text(sign, right)?];
                charge_bytes(state, parts[0].len() + parts[1].len())?;
                Ok(parts.concat().into())
            }
            (Self::Add, Type::List, Type::List) => {
                let mut both = items(state, sign, &[Type::List], left)?;
                both.extend(items(state, sign, &[Type::List], right)?);
                charge_whole(state, both.into())
            }
            (Self::Multiply, Type::Text | Type::List, Type::Number) => repeat(state, left, right),
            (Self::Multiply, Type::Number, Type::Text | Type::List) => repeat(state, right, left),
            (_, left, right) if left == right => Err(wrong_type(sign, &[Type::Number], left)),
            (_, left, right) => Err(mismatch(sign, left, right)),
        }
    }

    pub fn compute(self, left: Number, right: Number) -> Result<Number> {
        let divides = matches!(self, Self::Divide | Self::FloorDivide | Self::Remainder);
        if divides && right.compare(Number::Whole(0)).is_eq() {
            return Err(refusal(format!("`{}` cannot divide by zero", self.sign())));
        }
        let result = match (left, right) {
            (Number::Whole(left), Number::Whole(right))
                if self != Self::Divide && (self != Self::Power || right >= 0) =>
            {
                self.of_wholes(left, right).map(Number::Whole)
            }
            _ => {
                let float = self.of_floats(self.as_float(left)?, self.as_float(right)?);
                float.is_finite().then_some(Number::Float(float))
            }
        };
        result.ok_or_else(|| refusal(format!("the result of `{}` is too large, or is no number", self.sign())))
    }

    /// Division rounds down, and a remainder has the sign of the divisor, as in Jinja.
    fn of_wholes(self, left: i128, right: i128) -> Option<i128> {
        let rounds_down = || left.checked_rem(right).map(|rest| rest != 0 && (rest < 0) != (right < 0));
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide | Self::FloorDivide => Some(left.checked_div(right)? - i128::from(rounds_down()?)),
            Self::Remainder => Some(left.checked_rem(right)? + if rounds_down()? { right } else { 0 }),
            Self::Power => left.checked_pow(right.try_into().ok()?),
        }
    }

    fn of_floats(self, left: f64, right: f64) -> f64 {
        let remainder = || match left % right {
            rest if rest != 0.0 && (rest < 0.0) != (right < 0.0) => rest + right,
            rest => rest,
        };
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::FloorDivide => ((left - remainder()) / right).round(),
            Self::Remainder => remainder(),
            Self::Power => left.powf(right),
        }
    }

    fn as_float(self, number: Number) -> Result<f64> {
        match number {
            Number::Float(float) => Ok(float),
            Number::Whole(whole) if whole.unsigned_abs() <= Number::EXACT_FLOAT_MAX as u128 => Ok(whole as f64),
            Number::Whole(whole) => Err(refusal(format!(
                "`{}` would round {whole}; `//` keeps whole numbers whole, and `| float` rounds",
                self.sign()
            ))),
        }
    }
}

fn repeat(state: &State, value: &Value, times: &Value) -> Result<Value> {
    // What a program printed is a string, and twice "21" is not meant to be "2121".
    if value.as_str().is_some_and(|text| text.trim().parse::<f64>().is_ok()) {
        return Err(mismatch("*", Type::Text, Type::Number));
    }
    let times = usize::try_from(whole("*", times)?.max(0)).unwrap_or(usize::MAX);
    if let Some(text) = value.as_str() {
        charge_bytes(state, text.len().saturating_mul(times))?;
        return Ok(text.repeat(times).into());
    }
    let once = items(state, "*", &[Type::List], value)?;
    let count = once.len().saturating_mul(times);
    charge_items(state, count)?;
    charge_whole(state, once.iter().cycle().take(count).cloned().collect())
}

/// Undefined if the map lacks it. A key of another type than the map's own is an error.
pub fn entry(map: &Value, key: &Value, what: &str) -> Result<Value> {
    let own = map.try_iter()?.next().map_or(Type::of(key), |first| Type::of(&first));
    if expect(what, &[Type::Text, Type::Number, Type::Boolean], key)? != own {
        return Err(refusal(format!(
            "the keys of this map are each {own}, and `{what}` got {}; {}",
            Type::of(key),
            Type::of(key).way_to(own)
        )));
    }
    map.get_item(&Number::of(key).map_or_else(|| key.clone(), Value::from))
}

/// Undefined if there is none, as for any key of null.
pub fn index(value: &Value, key: &Value) -> Result<Value> {
    match (Type::of(value), Type::of(key)) {
        (Type::Map, _) => entry(value, key, "[ ]"),
        (Type::Null, Type::Text | Type::Number) => Ok(Value::UNDEFINED),
        (Type::List | Type::Text, Type::Number) => match i64::try_from(whole("[ ]", key)?) {
            Ok(position) => value.get_item(&position.into()),
            Err(_) => Ok(Value::UNDEFINED),
        },
        (Type::List, Type::Text) if value.downcast_object_ref::<Group>().is_some() => value.get_item(key),
        (Type::List, found) => Err(wrong_type("LIST[ ]", &[Type::Number], found)),
        (found, Type::Text) => Err(wrong_type(&format!(".{:.60}", text("[ ]", key)?), &[Type::Map], found)),
        (found, _) => Err(wrong_type("[ ]", &[Type::List, Type::Map], found)),
    }
}

/// An `attribute` of a filter: keys and positions with dots between them.
pub fn attribute(value: &Value, path: &Value) -> Result<Value> {
    let Some(path) = path.as_str() else { return index(value, path) };
    let mut found = value.clone();
    for step in path.split('.') {
        found = match (Type::of(&found), step.parse::<i64>()) {
            (Type::Missing, _) => break,
            (Type::List, Ok(position)) => index(&found, &position.into())?,
            _ => index(&found, &step.into())?,
        };
    }
    Ok(found)
}

/// `bounds` are the start, the stop and the step, each null if it is left out.
pub fn slice(state: &State, value: &Value, bounds: &[Value; 3]) -> Result<Value> {
    let bound = |bound: &Value| (!bound.is_none()).then(|| whole("[:]", bound)).transpose();
    let start = bound(&bounds[0])?;
    let stop = bound(&bounds[1])?;
    let step = bound(&bounds[2])?.unwrap_or(1);
    if step == 0 {
        return Err(refusal("the step of a slice is not 0"));
    }
    if let Some(text) = value.as_str() {
        charge_bytes(state, text.len() * size_of::<char>())?;
        let characters: Vec<char> = text.chars().collect();
        return Ok(positions(characters.len(), start, stop, step).map(|at| characters[at]).collect::<String>().into());
    }
    expect("[:]", &[Type::List, Type::Text], value)?;
    let list = match value.kind() {
        ValueKind::Seq => value.clone(),
        _ => items(state, "[:]", &[Type::List], value)?.into(),
    };
    let taken = positions(list.len().unwrap_or(0), start, stop, step).map(|at| list.get_item_by_index(at));
    let taken = taken.collect::<Result<Vec<_>>>()?;
    charge_items(state, taken.len()).map(|()| taken.into())
}

fn positions(length: usize, start: Option<i128>, stop: Option<i128>, step: i128) -> impl Iterator<Item = usize> {
    let length = length as i128;
    let (lowest, highest) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let place = |bound: i128| (if bound < 0 { bound + length } else { bound }).clamp(lowest, highest);
    let start = start.map_or(if step > 0 { lowest } else { highest }, place);
    let stop = stop.map_or(if step > 0 { highest } else { lowest }, place);
    std::iter::successors(Some(start), move |at| at.checked_add(step))
        .take_while(move |at| if step > 0 { *at < stop } else { *at > stop })
        .map(|at| at as usize)
}
