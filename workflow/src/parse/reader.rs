//! Reads plain values out of the tree, refusing those of the wrong shape.

use std::time::Duration;

use super::document::{Entry, Item, Tree};
use super::{Problem, suggest};
use crate::InputType;
use crate::expression::OPEN;
use crate::json;
use crate::units::{self, Parse, Unreadable};

pub type Read<T> = Result<T, Problem>;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub source: &'a str,
    /// The workflow of a stored run or schedule, which is read even if it would no longer be accepted.
    pub is_stored: bool,
}

pub fn expected(item: &Item, what: &str) -> Problem {
    Problem::new(&item.span, format!("expected {what}, found {}", item.type_name()))
}

pub fn entries(item: &Item) -> Read<&[Entry]> {
    match &item.tree {
        Tree::Map(entries) => Ok(entries),
        _ => Err(expected(item, "a map")),
    }
}

/// Checks that `item` is a map with no key but those `known`.
pub fn only_keys<'a>(item: &'a Item, known: &[&str]) -> Read<&'a Item> {
    match entries(item)?.iter().find(|entry| !known.contains(&entry.key.as_str())) {
        Some(entry) => Err(Problem::new(&entry.key_span, format!("unknown key `{}`", entry.key))
            .help(suggest(&entry.key, known.iter().copied()))),
        None => Ok(item),
    }
}

/// The same, with an example for when `item` is no map at all.
pub fn only_keys_like<'a>(item: &'a Item, known: &[&str], example: &str) -> Read<&'a Item> {
    entries(item).map_err(|problem| problem.help(format!("write it like {example}")))?;
    only_keys(item, known)
}

pub fn optional<'a, T>(item: &'a Item, key: &str, read: impl FnOnce(&'a Item) -> Read<T>) -> Read<Option<T>> {
    item.get(key).map(read).transpose()
}

pub fn flag(item: &Item) -> Read<bool> {
    if let Tree::Bool(value) = item.tree { Ok(value) } else { Err(expected(item, "true or false")) }
}

pub fn integer(item: &Item) -> Read<i32> {
    let number = if let Tree::Number(Some(number)) = &item.tree { number.as_i64() } else { None };
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| expected(item, "a whole number of at most 9 digits"))
}

pub fn required<'a>(item: &'a Item, key: &str) -> Read<&'a Item> {
    item.get(key).ok_or_else(|| Problem::new(&item.span, format!("the key `{key}` is missing")))
}

/// A list, or one value that stands for a list of itself.
pub fn one_or_many(item: &Item) -> &[Item] {
    match &item.tree {
        Tree::List(items) => items,
        _ => std::slice::from_ref(item),
    }
}

fn placed(Unreadable { message, help }: Unreadable, span: &std::ops::Range<usize>) -> Problem {
    Problem { help, ..Problem::new(span, message) }
}

pub fn check_name(name: &str, span: &std::ops::Range<usize>) -> Read<()> {
    units::name(name).map(drop).map_err(|unreadable| placed(unreadable, span))
}

pub fn count(item: &Item) -> Read<u64> {
    let number = if let Tree::Number(Some(number)) = &item.tree {
        number.as_u64()
    } else {
        return Err(expected(item, "a whole number"));
    };
    number.filter(|number| *number > 0).ok_or_else(|| Problem::new(&item.span, "expected a whole number of 1 or more"))
}

impl<'a> Reader<'a> {
    /// A scalar as it was written, so that `1.10` and `NO` stay what they are.
    pub fn written(self, item: &'a Item) -> Read<&'a str> {
        match (&item.tree, self.source.get(item.span.clone())) {
            (Tree::Text(text), _) => Ok(text),
            (Tree::Bool(_) | Tree::Number(_), Some(text)) => Ok(text),
            (Tree::Null, Some(text @ ("~" | "null" | "Null" | "NULL"))) => Ok(text),
            _ => Err(expected(item, "text")),
        }
    }

    /// Text in a place that is settled before the run starts.
    pub fn fixed(self, item: &'a Item) -> Read<&'a str> {
        match self.written(item)? {
            text if text.contains(OPEN) => Err(Problem::new(&item.span, "this value cannot hold an expression")),
            text => Ok(text),
        }
    }

    pub fn choice<T: Copy>(self, item: &'a Item, choices: &[(&str, T)]) -> Read<T> {
        let word = self.fixed(item)?;
        let unknown = || {
            Problem::new(&item.span, format!("unknown value `{word}`"))
                .help(suggest(word, choices.iter().map(|choice| choice.0)))
        };
        choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(unknown)
    }

    pub fn parsed<T>(self, item: &'a Item, parse: Parse<T>) -> Read<T> {
        parse(self.fixed(item)?).map_err(|unreadable| placed(unreadable, &item.span))
    }

    pub fn duration(self, item: &'a Item) -> Read<Duration> {
        self.parsed(item, units::duration)
    }

    pub fn period(self, item: &'a Item) -> Read<Duration> {
        self.parsed(item, units::period)
    }

    pub fn number(self, item: &'a Item, number: &Option<serde_json::Number>) -> Read<serde_json::Number> {
        let written = self.written(item)?;
        let lost_digits = |number: &serde_json::Number| {
            number.is_f64() && written.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
        };
        let kept = number.clone().filter(|number| !lost_digits(number));
        kept.ok_or_else(|| {
            Problem::new(&item.span, format!("the number {written} does not fit in 64 bits"))
                .help("quote it to keep it as text")
        })
    }

    /// A number for an expression, which keeps the spelling that it has here.
    pub fn spelled_number(self, item: &'a Item, number: &Option<serde_json::Number>) -> Read<minijinja::Value> {
        let number = self.number(item, number)?;
        match json::parse(self.written(item)?) {
            Ok(spelled) => Ok(spelled),
            Err(_) if self.is_stored => Ok(minijinja::value::Serde(number).into()),
            Err(_) => Err(self.respelled(item, &number)),
        }
    }

    /// Inputs do not keep a number's spelling. So it must be the usual one, unless the schema says that it is a number.
    pub fn check_spelling(self, item: &'a Item, schema: &serde_json::Value) -> Read<()> {
        let is_a_number = matches!(InputType::of(schema), InputType::Number | InputType::Integer);
        match &item.tree {
            _ if self.is_stored => Ok(()),
            Tree::Number(Some(number)) => match (self.written(item)?, is_a_number) {
                (written, true) if json::check_digits(written).is_ok() => Ok(()),
                (written, _) if written == number.to_string() => Ok(()),
                _ => Err(self.respelled(item, number)),
            },
            Tree::List(items) => {
                items.iter().try_for_each(|inner| self.check_spelling(inner, schema.get("items").unwrap_or(schema)))
            }
            Tree::Map(entries) => entries.iter().try_for_each(|entry| {
                let own = schema["properties"].get(&entry.key).unwrap_or(&schema["additionalProperties"]);
                self.check_spelling(&entry.value, own)
            }),
            _ => Ok(()),
        }
    }

    fn respelled(self, item: &'a Item, number: &serde_json::Number) -> Problem {
        let written = self.written(item).unwrap_or_default();
        Problem::new(&item.span, format!("{written} would become the number {number}"))
            .help(format!("quote it to keep it as text, or write {number}"))
    }

    /// Whether white space at its ends may be meant. In a YAML block it is only layout.
    pub fn is_quoted(self, item: &Item) -> bool {
        self.source.get(item.span.clone()).is_some_and(|text| text.starts_with(['"', '\'']))
    }

    pub fn json(self, item: &'a Item) -> Read<serde_json::Value> {
        Ok(match &item.tree {
            Tree::Null => ().into(),
            Tree::Bool(value) => (*value).into(),
            Tree::Number(number) => self.number(item, number)?.into(),
            Tree::Text(text) => text.as_str().into(),
            Tree::List(items) => items.iter().map(|item| self.json(item)).collect::<Read<_>>()?,
            Tree::Map(entries) => {
                entries.iter().map(|entry| Ok((entry.key.clone(), self.json(&entry.value)?))).collect::<Read<_>>()?
            }
        })
    }
}
