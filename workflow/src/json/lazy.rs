//! A large JSON value whose lists stay text until an expression looks at their items.
//!
//! Parsed, small records take about thirty times their text. A list is parsed in pieces, and keeps each piece that it has
//! parsed. So reading all of it costs what parsing it whole would, and its length costs next to nothing.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{check_syntax, parse};

/// How many times its text a parsed value may take.
pub const PARSED_FACTOR: u64 = 30;
const PIECE_BYTES: usize = 8 << 10;

type Parsed<T> = Result<T, serde_json::Error>;

struct Text {
    json: String,
    /// A value up to this size is parsed whole.
    piece_bytes: usize,
    parsed_bytes: AtomicU64,
}

impl Text {
    fn place_of(&self, part: &RawValue) -> Range<usize> {
        let start = part.get().as_ptr().addr() - self.json.as_ptr().addr();
        start..start + part.get().len()
    }

    fn parse(&self, json: &str) -> Parsed<Value> {
        self.parsed_bytes.fetch_add(json.len() as u64, Ordering::Relaxed);
        parse(json)
    }

    fn value_at(self: &Arc<Self>, place: Range<usize>) -> Parsed<Value> {
        let json = self.json[place].trim_ascii();
        if json.len() <= self.piece_bytes || !json.starts_with(['[', '{']) {
            return self.parse(json);
        }
        serde_json::Deserializer::from_str(json).deserialize_any(TopLevel(self))
    }
}

pub struct Document {
    text: Arc<Text>,
    value: Value,
}

impl Document {
    pub fn read(json: String) -> Parsed<Self> {
        Self::in_pieces_of(PIECE_BYTES, json)
    }

    fn in_pieces_of(piece_bytes: usize, json: String) -> Parsed<Self> {
        // A piece has no way to fail when it is parsed, so all that could is found now.
        check_syntax(&json)?;
        let text = Arc::new(Text { json, piece_bytes, parsed_bytes: AtomicU64::new(0) });
        Ok(Self { value: text.value_at(0..text.json.len())?, text })
    }

    pub(crate) fn value(&self) -> Value {
        self.value.clone()
    }

    /// An estimate, which grows as expressions look into it.
    pub fn memory_bytes(&self) -> u64 {
        self.text.json.len() as u64 + PARSED_FACTOR * self.text.parsed_bytes.load(Ordering::Relaxed)
    }
}

/// Reads one level of a list or a map.
struct TopLevel<'a>(&'a Arc<Text>);

impl<'de> Visitor<'de> for TopLevel<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = List { text: Arc::clone(self.0), pieces: Vec::new(), len: 0 };
        while let Some(item) = items.next_element()? {
            list.push(self.0.place_of(item));
        }
        Ok(Value::from_object(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.parsed_bytes.fetch_add(key.len() as u64, Ordering::Relaxed);
            let value = self.0.value_at(self.0.place_of(value)).map_err(serde::de::Error::custom)?;
            entries.push((Value::from(key), value));
        }
        Ok(Value::from_pairs(entries))
    }
}

/// Some neighbouring items, or one large one.
struct Piece {
    first: usize,
    place: Range<usize>,
    /// As a list.
    items: OnceLock<Option<Value>>,
}

struct List {
    text: Arc<Text>,
    pieces: Vec<Piece>,
    len: usize,
}

impl List {
    fn push(&mut self, item: Range<usize>) {
        match self.pieces.last_mut() {
            Some(last) if item.end - last.place.start <= self.text.piece_bytes => last.place.end = item.end,
            _ => self.pieces.push(Piece { first: self.len, place: item, items: OnceLock::new() }),
        }
        self.len += 1;
    }

    fn items_of(&self, place: Range<usize>) -> Parsed<Value> {
        if place.len() > self.text.piece_bytes {
            return Ok(vec![self.text.value_at(place)?].into());
        }
        self.text.parse(&format!("[{}]", &self.text.json[place]))
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let index = key.as_usize().filter(|index| *index < self.len)?;
        let piece = &self.pieces[self.pieces.partition_point(|piece| piece.first <= index) - 1];
        let items = piece.items.get_or_init(|| self.items_of(piece.place.clone()).ok());
        items.as_ref()?.get_item_by_index(index - piece.first).ok()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.len)
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a list of {} items", self.len)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::json::to_json;

    fn any_json(rng: &mut Rng, depth: u32) -> String {
        let scalars = ["1.10", "-0", "7", "1e3", "123456789012345678901", "null", "true", r#""é\",]""#, r#""""#];
        let space = rng.choice(["", " ", "\r\n"]).unwrap();
        let parts = 0..rng.u32(..6);
        match rng.u32(..if depth == 0 { 1 } else { 4 }) {
            0 => format!("{space}{}", rng.choice(scalars).unwrap()),
            1 => {
                let entry = |_| format!(r#""k\u0041{}"{space}:{}"#, rng.u32(..4), any_json(rng, depth - 1));
                format!("{{{}}}{space}", parts.map(entry).collect::<Vec<_>>().join(","))
            }
            _ => format!("{space}[{}{space}]", parts.map(|_| any_json(rng, depth - 1)).collect::<Vec<_>>().join(",")),
        }
    }

    #[test]
    fn it_is_the_value_that_parsing_it_whole_gives() {
        for seed in 0..500 {
            let mut rng = Rng::with_seed(seed);
            let json = any_json(&mut rng, 4);
            let lazy = Document::in_pieces_of(rng.usize(..60), json.clone()).unwrap().value();
            let whole = parse(&json).unwrap();
            assert_eq!(to_json(&lazy, "", u64::MAX), to_json(&whole, "", u64::MAX), "{json}");
            assert_eq!((lazy.kind(), lazy.len(), lazy.to_string()), (whole.kind(), whole.len(), whole.to_string()));
        }
    }

    #[test]
    fn what_parsing_refuses_is_refused_at_once() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        for wrong in ["[1, 2,]", "[1] 2", r#"[1, "\ud800"]"#, "[1, 1e999]", &deep] {
            assert!(parse(wrong).is_err() && Document::in_pieces_of(0, wrong.to_owned()).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_length_parses_nothing_and_an_item_one_piece() {
        let json = format!(r#"{{"rows":[{}]}}"#, vec![r#"{"id":1,"name":"a"}"#; 100_000].join(","));
        let text_bytes = json.len() as u64;
        let document = Document::read(json).unwrap();
        let rows = document.value().get_attr("rows").unwrap();
        assert_eq!(rows.len(), Some(100_000));
        assert!(document.memory_bytes() < text_bytes + 1000);
        assert_eq!(rows.get_item_by_index(99_999).unwrap().get_attr("id").unwrap(), Value::from(1));
        assert!(document.memory_bytes() < text_bytes + 2 * PARSED_FACTOR * PIECE_BYTES as u64);
    }
}
