//! YAML or JSON text as a tree that remembers where each value was written.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Number;
use serde_saphyr::{Location, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::Problem;

/// Enough for the largest graph with every node spelled out at length.
const VALUES_MAX: usize = 2_000_000;

pub struct Item {
    pub span: Range<usize>,
    pub tree: Tree,
}

pub enum Tree {
    Null,
    Bool(bool),
    /// `None` if JSON has no such number.
    Number(Option<Number>),
    Text(String),
    List(Vec<Item>),
    Map(Vec<Entry>),
}

pub struct Entry {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Item,
}

impl Item {
    pub fn type_name(&self) -> &'static str {
        match self.tree {
            Tree::Null => "nothing",
            Tree::Bool(_) => "a boolean",
            Tree::Number(_) => "a number",
            Tree::Text(_) => "text",
            Tree::List(_) => "a list",
            Tree::Map(_) => "a map",
        }
    }

    pub fn get(&self, key: &str) -> Option<&Item> {
        match &self.tree {
            Tree::Map(entries) => entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value),
            _ => None,
        }
    }
}

pub fn read(source: &str) -> Result<Item, Problem> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: VALUES_MAX,
            max_events: 2 * VALUES_MAX,
            // Three levels for each nested graph, and room for values.
            max_depth: 100,
            max_merge_keys: VALUES_MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(source, options).map_err(|error| {
        let mut message = error.render_with_formatter(&UserMessageFormatter);
        message.truncate(message.rfind(" at line ").unwrap_or(message.len()));
        if ["RecordedAnchorEvents", "total_replayed_events", "ScalarBytes"].iter().any(|name| message.contains(name)) {
            message = "the file's aliases expand past the limit of 1,000,000 values or 64 MiB".to_owned();
        }
        let start = error.location().map_or(0, |at| offset_of(source, at));
        let line = source[start..].lines().next().unwrap_or_default();
        let line = &source[source[..start].rfind('\n').map_or(0, |newline| newline + 1)..start + line.len()];
        let help = line
            .contains(crate::expression::OPEN)
            .then(|| "quote an expression that stands inside [ ] or { }, or that holds `: `".to_owned());
        Problem { message, span: start..start, help }
    })
}

/// Syntax errors carry a line and a column, but not always an offset.
fn offset_of(source: &str, at: Location) -> usize {
    let line_start: usize =
        source.split_inclusive('\n').take((at.line() as usize).saturating_sub(1)).map(str::len).sum();
    let column = source[line_start..].char_indices().nth((at.column() as usize).saturating_sub(1));
    column.map_or(source.len(), |(offset, _)| line_start + offset)
}

fn span_of(location: Location) -> Range<usize> {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    start..start + location.span().byte_len().unwrap_or(0) as usize
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Tree>::deserialize(deserializer)?;
        Ok(Self { span: span_of(spanned.defined), tree: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_none<E>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree, E> {
        Ok(Tree::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Tree, E> {
        Ok(Tree::Number(Some(value.into())))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree, E> {
        Ok(Tree::Number(Some(value.into())))
    }

    fn visit_i128<E>(self, value: i128) -> Result<Tree, E> {
        Ok(Tree::Number(Number::from_i128(value)))
    }

    fn visit_u128<E>(self, value: u128) -> Result<Tree, E> {
        Ok(Tree::Number(Number::from_u128(value)))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Tree, E> {
        Ok(Tree::Number(Number::from_f64(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Tree, E> {
        Ok(Tree::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            entries.push(Entry { key: key.value, key_span: span_of(key.defined), value: map.next_value()? });
        }
        Ok(Tree::Map(entries))
    }
}
