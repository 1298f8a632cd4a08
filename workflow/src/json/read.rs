//! Reads JSON into the values of expressions.

use std::fmt;

use minijinja::Value;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Spelled, numbers};

pub fn parse(json: &str) -> Result<Value, serde_json::Error> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let value = Reader { texts: &mut numbers(json) }.deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

/// serde gives only a number's value, so the texts of the numbers are read beside it, in step.
struct Reader<'r, 'json> {
    texts: &'r mut dyn Iterator<Item = &'json str>,
}

impl<'de> DeserializeSeed<'de> for Reader<'_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(().into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        self.texts.next();
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        self.texts.next();
        Ok(value.into())
    }

    fn visit_f64<E>(self, nearest: f64) -> Result<Value, E> {
        Ok(self.texts.next().map_or(nearest.into(), |text| Spelled::read(text, nearest)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(Reader { texts: self.texts })? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key_seed(Reader { texts: self.texts })? {
            entries.push((key, map.next_value_seed(Reader { texts: self.texts })?));
        }
        Ok(Value::from_pairs(entries))
    }
}
