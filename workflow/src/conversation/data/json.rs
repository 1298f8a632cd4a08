//! Reads data without failing, and writes it back without loss.

use std::ops::Deref;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

/// Reads a struct whose fields all have defaults. A field of the wrong type takes its default and spares the others,
/// because the masking of secrets can turn any number into text.
pub fn lenient<T: DeserializeOwned + Default>(data: &Value) -> T {
    let Some(fields) = data.as_object() else { return T::default() };
    T::deserialize(data).unwrap_or_else(|_| {
        let fitting = fields.iter().filter(|(key, value)| T::deserialize(json!({*key: value})).is_ok());
        let fitting: Map<_, _> = fitting.map(|(key, value)| (key.clone(), value.clone())).collect();
        T::deserialize(Value::Object(fitting)).unwrap_or_default()
    })
}

/// The keys of one object, and then those of another.
pub fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

/// A field that some writers leave out and others set to null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Key<T> {
    Present(Option<T>),
    #[default]
    Absent,
}

impl<T> Key<T> {
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Present(value) => value.as_ref(),
            Self::Absent => None,
        }
    }
}

/// Data that is read and then passed on. It is written as it came, with any keys that this version does not know.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verbatim<T> {
    known: T,
    whole: Value,
}

impl<T: Serialize> From<T> for Verbatim<T> {
    fn from(known: T) -> Self {
        Self { whole: json!(known), known }
    }
}

impl<T: DeserializeOwned + Default> Verbatim<T> {
    pub(super) fn read(whole: Value) -> Self {
        Self { known: lenient(&whole), whole }
    }

    pub(super) fn followed_by(&self, more: Value) -> Self {
        Self::read(joined(self.whole.clone(), more))
    }
}

impl<T> Deref for Verbatim<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.known
    }
}

impl<T> Serialize for Verbatim<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.whole.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned + Default> Deserialize<'de> for Verbatim<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::read)
    }
}
