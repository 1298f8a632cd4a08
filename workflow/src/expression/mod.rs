//! `${{ ... }}` expressions, and the values that hold them.

mod arguments;
mod budget;
mod compare;
mod filters;
mod interpreter;
mod mentions;
mod operators;
mod predicates;
mod types;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value};

pub(crate) use budget::Budget;
pub(crate) use filters::query_values;
pub(crate) use mentions::{Mention, mentions};
pub(crate) use types::Type;

use self::budget::{FUEL_BYTES, HEAVY_BYTES, LIGHT_BYTES};
use self::interpreter::Interpreter;
use crate::json::{self, to_json, to_text};
use crate::{Failure, code};

pub(crate) const OPEN: &str = "${{";
/// No more could be paid for.
const RANGE_MAX: u64 = 8_000_000;
/// Bounds how many expressions one step can have, whatever they build.
const EXPRESSION_BYTES: u64 = 16 << 10;
/// A message is cut at its end, where the cause is.
const QUOTED_BYTES_MAX: usize = 300;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| environment(LIGHT_BYTES));
static HEAVY_ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| environment(HEAVY_BYTES));

fn environment(bytes: u64) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(bytes / FUEL_BYTES));
    environment.add_function("range", range);
    environment.remove_global("debug");
    environment.add_global("null", ());
    environment
}

/// The stock function stops at 100,000 items, a tenth of what a map may have.
fn range(first: i64, end: Option<i64>, step: Option<i64>) -> Result<Value, minijinja::Error> {
    let (first, end) = end.map_or((0, i128::from(first)), |end| (i128::from(first), i128::from(end)));
    let step = i128::from(step.unwrap_or(1));
    let refusal = |cause| minijinja::Error::new(ErrorKind::InvalidOperation, cause);
    let count =
        (end - first + step - step.signum()).checked_div(step).ok_or_else(|| refusal("a step is not 0".to_owned()))?;
    if count > RANGE_MAX.into() {
        return Err(refusal(format!("the range has {count} items; the limit is {RANGE_MAX}")));
    }
    Ok(Value::make_iterable(move || (0..count.max(0) as usize).map(move |index| (first + index as i128 * step) as i64)))
}

pub(crate) fn is_global(name: &str) -> bool {
    ENVIRONMENT.globals().any(|(global, _)| global == name)
}

pub(crate) fn is_filter(name: &str) -> bool {
    filters::OWN.contains(&name) || minijinja::tests::is_filter(&ENVIRONMENT.empty_state(), name)
}

pub(crate) fn is_test(name: &str) -> bool {
    minijinja::tests::is_test(&ENVIRONMENT.empty_state(), name)
}

/// Which of the values that may be large are read.
#[derive(Clone, Default)]
pub(crate) struct Uses {
    /// By the depth of their graph: `defaults.env` reads the inputs of the file that it stands in.
    pub inputs: BTreeSet<usize>,
    /// Such as `item` and `state`.
    pub locals: BTreeSet<&'static str>,
    /// Nodes whose status or error is read.
    pub nodes: BTreeSet<usize>,
    /// Nodes whose output is read too.
    pub outputs: BTreeSet<usize>,
}

#[derive(Debug)]
pub(crate) struct Expression {
    /// It is parsed for each use: that takes microseconds, and its tree is many times as large.
    source: String,
    /// It only picks a part of a value that exists, and so builds nothing.
    is_lookup: bool,
    /// Any value but null is spelled out as text.
    gives_text: bool,
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, String> {
        minijinja::machinery::parse_expr(source).map_err(|error| describe(&error))?;
        Ok(Self { source: source.to_owned(), is_lookup: mentions::is_lookup(source), gives_text: false })
    }

    pub fn make_text(&mut self) {
        self.gives_text = true;
    }

    fn evaluate(&self, context: &Value, budget: &Budget) -> Result<Value, Failure> {
        let is_out_of_fuel = |error: &minijinja::Error| error.kind() == ErrorKind::OutOfFuel;
        let run = |environment: &'static Environment| {
            let tree = minijinja::machinery::parse_expr(&self.source)?;
            Interpreter { state: environment.empty_state(), context, source: &self.source }.evaluate(&tree)
        };
        let mut result = run(&ENVIRONMENT);
        if budget.is_heavy && result.as_ref().is_err_and(is_out_of_fuel) {
            budget.spend(LIGHT_BYTES)?;
            result = run(&HEAVY_ENVIRONMENT);
        }
        let (code, cause) = match result {
            Ok(value) if value.is_undefined() => (code::EXPRESSION, UNDEFINED.to_owned()),
            Ok(value) if self.is_lookup => return Ok(value),
            Ok(value) => return budget.spend(EXPRESSION_BYTES).and_then(|()| budget.spend_on(&value)).map(|()| value),
            Err(error) if is_out_of_fuel(&error) => (
                code::TOO_LARGE,
                format!("it builds or visits more than the limit of {HEAVY_BYTES} bytes; do this in a task"),
            ),
            Err(error) => (code::EXPRESSION, describe(&error)),
        };
        Err(self.failure(code, &cause))
    }

    fn failure(&self, code: &str, cause: &str) -> Failure {
        let (start, rest) = self.source.split_at(self.source.floor_char_boundary(QUOTED_BYTES_MAX));
        Failure::new(code, format!("in `{start}{}`: {cause}", if rest.is_empty() { "" } else { "…" }))
    }
}

const UNDEFINED: &str = "a key or index does not exist (`| default(...)` gives a fallback)";

fn describe(error: &minijinja::Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::UndefinedError, None) => UNDEFINED.to_owned(),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Piece<'a> {
    Text(&'a str),
    Expression(&'a str),
}

/// Splits text at its expressions. `None` if one is not closed.
pub(crate) fn split(mut text: &str) -> Option<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once(OPEN) {
        let end = closing_braces(rest)?;
        pieces.extend([Piece::Text(before), Piece::Expression(rest[..end].trim())]);
        text = &rest[end + 2..];
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| *piece != Piece::Text(""));
    Some(pieces)
}

/// Finds the `}}` that is neither in a string nor the end of an inner map.
fn closing_braces(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    let mut quote = None;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(open), _) if byte == open => quote = None,
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'{') => depth += 1,
            (None, b'}') if depth == 0 && text[at..].starts_with("}}") => return Some(at),
            (None, b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// A value in which strings may hold expressions.
#[derive(Debug)]
pub(crate) enum Template {
    Constant(Value),
    /// An expression that is a whole string, and keeps its type.
    Whole(Box<Expression>),
    /// Its parts are joined as text.
    Text(Vec<Template>),
    List(Vec<Template>),
    Map(Vec<(Value, Template)>),
}

impl Template {
    pub fn empty_map() -> Self {
        Self::Map(Vec::new())
    }

    /// Its value, unless it holds an expression.
    pub fn constant(&self) -> Option<Value> {
        let budget = Budget::heavy(crate::Limits::default().value_bytes);
        self.is_constant().then(|| self.evaluate(&().into(), &budget).ok())?
    }

    fn is_constant(&self) -> bool {
        match self {
            Self::Constant(_) => true,
            Self::Whole(_) => false,
            Self::Text(parts) | Self::List(parts) => parts.iter().all(Self::is_constant),
            Self::Map(entries) => entries.iter().all(|(_, value)| value.is_constant()),
        }
    }

    /// For a text that only people read, in which null is spelled out.
    pub fn evaluate_message(&self, context: &Value, budget: &Budget) -> Result<String, Failure> {
        let parts = if let Self::Text(parts) = self { parts } else { std::slice::from_ref(self) };
        join(parts, context, budget, |value, limit| match value.is_none() {
            true => to_json(value, "the text", limit),
            false => to_text(value, limit),
        })
    }

    pub fn evaluate(&self, context: &Value, budget: &Budget) -> Result<Value, Failure> {
        Ok(match self {
            Self::Constant(value) => value.clone(),
            Self::Whole(expression) => match expression.evaluate(context, budget)? {
                value if expression.gives_text && !value.is_none() => to_text(&value, budget.value_bytes)?.into(),
                value => value,
            },
            Self::Text(parts) => join(parts, context, budget, to_text)?.into(),
            Self::List(items) => {
                items.iter().map(|item| item.evaluate(context, budget)).collect::<Result<Vec<_>, _>>()?.into()
            }
            Self::Map(entries) => {
                let evaluated = entries.iter().map(|(key, value)| Ok((key.clone(), value.evaluate(context, budget)?)));
                Value::from_pairs(evaluated.collect::<Result<Vec<_>, Failure>>()?)
            }
        })
    }
}

fn join(
    parts: &[Template],
    context: &Value,
    budget: &Budget,
    write: fn(&Value, u64) -> Result<String, Failure>,
) -> Result<String, Failure> {
    let limit = budget.value_bytes;
    let mut text = String::new();
    for part in parts {
        text += &write(&part.evaluate(context, budget)?, limit).map_err(|failure| match part {
            Template::Whole(expression) => expression.failure(&failure.code, &failure.message),
            _ => failure,
        })?;
        if text.len() as u64 > limit {
            return Err(json::too_large("the text", text.len(), limit));
        }
    }
    budget.spend(text.len() as u64)?;
    Ok(text)
}

#[cfg(test)]
mod tests;
