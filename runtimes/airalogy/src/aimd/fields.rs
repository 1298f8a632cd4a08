//! Reads the fields of one mapping of a definition.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::Refused;

pub type Read<T> = Result<T, Refused>;

macro_rules! refuse {
    ($($message:tt)*) => { Err(crate::Refused(format!($($message)*))) };
}
pub(super) use refuse;

pub fn is_id(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub fn mapping<'a>(value: &'a Value, place: &str) -> Read<&'a Map<String, Value>> {
    value.as_object().map_or_else(|| refuse!("{place} must be a mapping/object"), Ok)
}

fn text(value: Option<&Value>, place: &str) -> Read<String> {
    match value.and_then(Value::as_str).map(str::trim) {
        Some(text) if !text.is_empty() => Ok(text.to_owned()),
        _ => refuse!("{place} must be a non-empty string"),
    }
}

fn id(value: Option<&Value>, place: &str) -> Read<String> {
    match text(value, place)? {
        id if is_id(&id) => Ok(id),
        _ => refuse!("{place} must start with a letter and contain only letters, digits, and underscores"),
    }
}

pub struct Fields<'a> {
    pub map: &'a Map<String, Value>,
    /// Such as `nodes[0]`.
    pub place: String,
}

impl<'a> Fields<'a> {
    pub fn of(value: &'a Value, place: String) -> Read<Self> {
        Ok(Self { map: mapping(value, &place)?, place })
    }

    fn at(&self, key: &str) -> String {
        format!("{}.{key}", self.place)
    }

    /// Null counts as absent.
    pub fn given(&self, key: &str) -> Option<&'a Value> {
        self.map.get(key).filter(|value| !value.is_null())
    }

    pub fn id(&self) -> Read<String> {
        id(self.map.get("id"), &self.at("id"))
    }

    pub fn required(&self, key: &str) -> Read<String> {
        text(self.map.get(key), &self.at(key))
    }

    /// Those of the optional strings that are neither null nor blank.
    pub fn texts(&self, keys: &[&'static str]) -> Read<IndexMap<&'static str, String>> {
        let read = |key: &&'static str| match self.map.get(*key)? {
            Value::Null => None,
            Value::String(text) => (!text.trim().is_empty()).then(|| Ok((*key, text.trim().to_owned()))),
            _ => Some(refuse!("{} must be a string", self.at(key))),
        };
        keys.iter().filter_map(read).collect()
    }

    /// An optional mapping whose keys are ids.
    pub fn by_id(&self, key: &str) -> Read<Option<Self>> {
        let Some(value) = self.given(key) else { return Ok(None) };
        let inner = Self::of(value, self.at(key))?;
        match inner.map.keys().find(|key| !is_id(key)) {
            Some(key) => refuse!("{} must use an identifier key", inner.at(key)),
            None => Ok(Some(inner)),
        }
    }

    /// One node or several.
    pub fn node_list(&self, key: &str) -> Read<Vec<String>> {
        let place = self.at(key);
        let items = match self.map.get(key) {
            Some(Value::Array(items)) if !items.is_empty() => items,
            Some(Value::Array(_)) => return refuse!("{place} must be a non-empty string or list"),
            one => return Ok(vec![id(one, &place)?]),
        };
        let ids = items.iter().enumerate().map(|(index, item)| id(Some(item), &format!("{place}[{index}]")));
        let ids = ids.collect::<Read<Vec<_>>>()?;
        let mut seen = HashSet::new();
        match ids.iter().find(|id| !seen.insert(*id)) {
            Some(twice) => refuse!("{place} contains duplicate node id: {twice}"),
            None => Ok(ids),
        }
    }
}
