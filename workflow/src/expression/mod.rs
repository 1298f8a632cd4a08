//! `${{ ... }}` expressions, and the values that hold them.

mod json;
mod mentions;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use minijinja::value::ValueKind;
use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value};

pub(crate) use json::{to_json, to_text};
pub(crate) use mentions::{Mention, mentions};

use crate::{Failure, code};

pub(crate) const OPEN: &str = "${{";
const FUEL: u64 = 100_000;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.remove_global("debug");
    environment.add_global("null", ());
    // The stock filter escapes for HTML.
    environment.add_filter("tojson", |value: Value| {
        to_json(&value, "the JSON", crate::Limits::default().value_bytes)
            .map_err(|failure| minijinja::Error::new(ErrorKind::InvalidOperation, failure.message))
    });
    environment.add_filter("fromjson", |text: &str| {
        serde_json::from_str::<Value>(text)
            .map_err(|cause| minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string()))
    });
    environment
});

pub(crate) fn is_global(name: &str) -> bool {
    ENVIRONMENT.globals().any(|(global, _)| global == name)
}

/// `kind` is `filter` or `test`.
pub(crate) fn is_builtin(kind: &str, name: &str) -> bool {
    let state = &mut ENVIRONMENT.empty_state();
    if kind == "filter" { minijinja::tests::is_filter(state, name) } else { minijinja::tests::is_test(state, name) }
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

pub(crate) struct Expression {
    source: String,
    compiled: minijinja::Expression<'static, 'static>,
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, String> {
        let compiled = ENVIRONMENT.compile_expression_owned(source.to_owned()).map_err(|error| describe(&error))?;
        Ok(Self { source: source.to_owned(), compiled })
    }

    fn evaluate(&self, context: &Value) -> Result<Value, Failure> {
        let cause = match self.compiled.eval(context.clone()) {
            Ok(value) if !value.is_undefined() => return Ok(value),
            Ok(_) => UNDEFINED.to_owned(),
            Err(error) => describe(&error),
        };
        Err(Failure::new(code::EXPRESSION, format!("in `{}`: {cause}", self.source)))
    }
}

const UNDEFINED: &str = "a key or index does not exist (`| default(...)` gives a fallback)";

fn describe(error: &minijinja::Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::UndefinedError, None) => UNDEFINED.to_owned(),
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
    let (mut depth, mut quote, mut bytes) = (0usize, None, text.bytes().enumerate());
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

    pub fn evaluate(&self, context: &Value, limit: u64) -> Result<Value, Failure> {
        Ok(match self {
            Self::Constant(value) => value.clone(),
            Self::Whole(expression) => expression.evaluate(context)?,
            Self::Text(parts) => {
                let mut text = String::new();
                for part in parts {
                    text += &to_text(&part.evaluate(context, limit)?, limit)?;
                    if text.len() as u64 > limit {
                        return Err(json::too_large("the text", text.len(), limit));
                    }
                }
                text.into()
            }
            Self::List(items) => {
                items.iter().map(|item| item.evaluate(context, limit)).collect::<Result<Vec<_>, _>>()?.into()
            }
            Self::Map(entries) => {
                let evaluated = entries.iter().map(|(key, value)| Ok((key.clone(), value.evaluate(context, limit)?)));
                Value::from_pairs(evaluated.collect::<Result<Vec<_>, Failure>>()?)
            }
        })
    }
}

/// A value's type in the words of JSON.
pub(crate) fn type_name(value: &Value) -> &'static str {
    match value.kind() {
        ValueKind::None => "null",
        ValueKind::Bool => "a boolean",
        ValueKind::Number => "a number",
        ValueKind::String => "a string",
        ValueKind::Seq | ValueKind::Iterable => "a list",
        ValueKind::Map => "a map",
        _ => "no JSON value",
    }
}
