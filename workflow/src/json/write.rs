//! Writes the result of an expression as JSON, stopping at the limit: lazy sequences can be far larger than memory.

use std::io;

use minijinja::Value;
use minijinja::value::ValueKind;
use serde::ser::{Error, Serialize, SerializeMap, SerializeSeq, Serializer};
use serde_json::value::RawValue;

use super::{Spelled, parse};
use crate::{Failure, code};

/// Below serde_json's 128, so that whatever is written here can be read back inside a few more levels.
const DEPTH_MAX: usize = 120;

pub fn too_large(what: &str, size: usize, limit: u64) -> Failure {
    Failure::new(code::TOO_LARGE, format!("{what} is at least {size} bytes; the limit is {limit} bytes"))
}

pub fn to_json(value: &Value, what: &str, limit: u64) -> Result<String, Failure> {
    write(&Strict { value, depth: 0, sorts_keys: false }, what, limit)
}

/// With sorted keys.
pub fn canonical(value: &Value, what: &str, limit: u64) -> Result<String, Failure> {
    write(&Strict { value, depth: 0, sorts_keys: true }, what, limit)
}

/// The same JSON, indented.
pub fn pretty(json: &str) -> Result<String, serde_json::Error> {
    serde_json::to_string_pretty(&Strict { value: &parse(json)?, depth: 0, sorts_keys: false })
}

fn write(value: &Strict, what: &str, limit: u64) -> Result<String, Failure> {
    let mut output = Bounded { bytes: Vec::new(), offered: 0, limit };
    match serde_json::to_writer(&mut output, value) {
        Ok(()) => String::from_utf8(output.bytes).map_err(|cause| Failure::new(code::INTERNAL, cause.to_string())),
        Err(error) if error.is_io() => Err(too_large(what, output.offered, limit)),
        Err(error) => Err(Failure::new(code::EXPRESSION, format!("{what} is not JSON: {error}"))),
    }
}

/// A string as it is, and any other value but null as JSON.
pub fn to_text(value: &Value, limit: u64) -> Result<String, Failure> {
    if value.is_none() {
        let message =
            "null cannot be part of a text; `x if x != null else ''` replaces it, and `| tojson` spells it out";
        return Err(Failure::expression(message));
    }
    value.as_str().map_or_else(|| to_json(value, "the text", limit), |text| Ok(text.to_owned()))
}

struct Bounded {
    bytes: Vec<u8>,
    offered: usize,
    limit: u64,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.offered += bytes.len();
        if self.offered as u64 > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Refuses what minijinja's own serialisation would turn into null without a word.
struct Strict<'a> {
    value: &'a Value,
    depth: usize,
    sorts_keys: bool,
}

impl Serialize for Strict<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value = self.value;
        let depth = self.depth + 1;
        if depth > DEPTH_MAX {
            return Err(S::Error::custom(format!("it nests more than {DEPTH_MAX} deep")));
        }
        if let Some(number) = Spelled::of(value) {
            return serde_json::from_str::<&RawValue>(&number.text).map_err(S::Error::custom)?.serialize(serializer);
        }
        match value.kind() {
            ValueKind::Number if f64::try_from(value.clone()).is_ok_and(|number| !number.is_finite()) => {
                Err(S::Error::custom(format!("it holds the number {value}")))
            }
            ValueKind::None | ValueKind::Bool | ValueKind::Number | ValueKind::String => value.serialize(serializer),
            ValueKind::Seq | ValueKind::Iterable => {
                let mut list = serializer.serialize_seq(None)?;
                for item in value.try_iter().map_err(S::Error::custom)? {
                    list.serialize_element(&Strict { value: &item, depth, ..*self })?;
                }
                list.end()
            }
            ValueKind::Map => {
                let mut map = serializer.serialize_map(None)?;
                let mut keys: Vec<Value> = value.try_iter().map_err(S::Error::custom)?.collect();
                if self.sorts_keys {
                    keys.sort();
                }
                for key in keys {
                    let not_text = || S::Error::custom(format!("the key {key} is not a string; `| string` makes one"));
                    let entry = value.get_item(&key).map_err(S::Error::custom)?;
                    map.serialize_entry(key.as_str().ok_or_else(not_text)?, &Strict { value: &entry, depth, ..*self })?;
                }
                map.end()
            }
            ValueKind::Undefined => Err(S::Error::custom("it holds a key or index that does not exist")),
            _ => Err(S::Error::custom(format!("it holds {value}"))),
        }
    }
}
