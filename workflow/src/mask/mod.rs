//! Finds a task's secrets in what it prints and returns. It guards against accidents: a task can always encode them anew.

mod forms;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;

use aho_corasick::AhoCorasick;
use serde_json::Value;

use self::forms::{Form, forms_of};

const MARK: &[u8] = b"***";
/// As much of what stands before a match as can tell whether a word begins there.
const CONTEXT_BYTES: usize = 8;

#[derive(Default)]
pub struct Mask {
    /// Sorted by their texts, each with the name of its secret.
    forms: Vec<(Form, String)>,
    finder: Option<AhoCorasick>,
    names: Vec<String>,
}

/// The end of a stream, as far as it may still turn out to be a secret.
#[derive(Default)]
pub struct Pending {
    bytes: Vec<u8>,
    /// No match that is still to be dealt with starts before this.
    open_from: usize,
    /// All before this has been passed on, as itself or as a mark.
    passed: usize,
}

struct Found<'a> {
    place: Range<usize>,
    form: &'a Form,
    name: &'a str,
}

impl Mask {
    /// `secrets` has their values by name.
    pub fn new(secrets: &BTreeMap<String, String>) -> Result<Self, aho_corasick::BuildError> {
        let named =
            secrets.iter().flat_map(|(name, value)| forms_of(value).into_iter().map(|form| (form, name.clone())));
        let mut forms: Vec<_> = named.collect();
        forms.sort_by(|(one, _), (other, _)| {
            (&one.text, one.is_word, !one.spoils_an_output).cmp(&(&other.text, other.is_word, !other.spoils_an_output))
        });
        forms.dedup_by(|(later, _), (first, _)| later.text == first.text);
        let finder = (!forms.is_empty()).then(|| AhoCorasick::new(forms.iter().map(|(form, _)| &form.text)));
        Ok(Self { finder: finder.transpose()?, forms, names: secrets.keys().cloned().collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.finder.is_none()
    }

    /// Of its secrets.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    fn find<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Found<'a>> {
        let matches = self.finder.iter().flat_map(move |finder| finder.find_overlapping_iter(bytes));
        matches.filter_map(|found| {
            let (form, name) = &self.forms[found.pattern().as_usize()];
            (!form.is_word || is_whole_word(bytes, found.range())).then_some(Found { place: found.range(), form, name })
        })
    }

    /// Whether more bytes could make a secret of these, or unmake one.
    fn is_undecided(&self, tail: &[u8]) -> bool {
        let first_from =
            |text: &[u8]| self.forms.get(self.forms.partition_point(|(form, _)| form.text.as_bytes() < text));
        let may_go_on = first_from(tail).is_some_and(|(form, _)| form.text.as_bytes().starts_with(tail));
        let number = tail.strip_suffix(b".").filter(|digits| digits.last().is_some_and(u8::is_ascii_digit));
        may_go_on
            || number.is_some_and(|number| first_from(number).is_some_and(|(form, _)| form.text.as_bytes() == number))
    }

    /// The secrets that `data` settles, and the stretch of `pending` that is settled with them.
    fn settle<'a>(&'a self, pending: &'a Pending, is_the_end: bool) -> (Vec<Found<'a>>, usize) {
        let Pending { bytes, open_from, .. } = pending;
        let longest = self.finder.as_ref().map_or(0, AhoCorasick::max_pattern_len);
        let mut tails = bytes.len().saturating_sub(longest + 1).max(*open_from)..bytes.len();
        let held_from = tails.find(|start| !is_the_end && self.is_undecided(&bytes[*start..])).unwrap_or(bytes.len());
        let mut found: Vec<_> =
            self.find(bytes).filter(|found| (*open_from..held_from).contains(&found.place.start)).collect();
        found.sort_by_key(|found| found.place.start);
        (found, held_from)
    }

    /// Adds `data` to a stream, and returns all that is safe to pass on, masked.
    pub fn take(&self, pending: &mut Pending, data: &[u8], is_the_end: bool) -> Vec<u8> {
        pending.bytes.extend_from_slice(data);
        let (found, held_from) = self.settle(pending, is_the_end);
        let mut masked = Vec::new();
        let mut passed = pending.passed;
        for Found { place, .. } in found {
            if place.start >= passed {
                masked.extend_from_slice(&pending.bytes[passed..place.start]);
                masked.extend_from_slice(MARK);
            }
            passed = passed.max(place.end);
        }
        masked.extend_from_slice(&pending.bytes[passed.min(held_from)..held_from]);
        pending.move_on(held_from, passed);
        masked
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.take(&mut Pending::default(), text.as_bytes(), true)).into_owned()
    }

    /// For a text that ends with `…` if it has been cut, perhaps in the middle of a secret.
    pub fn shortened(&self, text: &str) -> String {
        let Some(start) = text.strip_suffix('…') else { return self.text(text) };
        String::from_utf8_lossy(&self.take(&mut Pending::default(), start.as_bytes(), false)).into_owned() + "…"
    }

    /// The name of a secret that this JSON holds.
    pub fn secret_in_output(&self, json: &str) -> Option<String> {
        let is_a_keyword = |place: &Range<usize>| {
            ["true", "false", "null"].contains(&&json[place.clone()]) && !json[..place.start].ends_with('"')
        };
        let found = self.find(json.as_bytes()).find(|found| found.form.spoils_an_output && !is_a_keyword(&found.place));
        found.map(|found| found.name.to_owned())
    }

    /// The same for a file.
    pub fn secret_in_file(&self, mut file: impl Read) -> io::Result<Option<String>> {
        let mut pending = Pending::default();
        loop {
            let is_the_end = file.by_ref().take(1 << 20).read_to_end(&mut pending.bytes)? == 0;
            let (found, held_from) = self.settle(&pending, is_the_end);
            match found.iter().find(|found| found.form.spoils_an_output) {
                Some(found) => return Ok(Some(found.name.to_owned())),
                None if is_the_end => return Ok(None),
                None => pending.move_on(held_from, 0),
            }
        }
    }

    /// For what an agent says. `None` if it holds no secret; otherwise it is masked value by value, and so stays JSON.
    pub fn json(&self, json: &str) -> Option<String> {
        self.find(json.as_bytes()).next()?;
        Some(self.value(serde_json::from_str(json).unwrap_or_default()).to_string())
    }

    pub fn value(&self, value: Value) -> Value {
        match value {
            _ if self.is_empty() => value,
            Value::String(text) => self.text(&text).into(),
            Value::Number(_) if self.secret_in_output(&value.to_string()).is_some() => {
                self.text(&value.to_string()).into()
            }
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(entries) => {
                entries.into_iter().map(|(key, value)| (self.text(&key), self.value(value))).collect()
            }
            other => other,
        }
    }
}

impl Pending {
    fn move_on(&mut self, held_from: usize, passed: usize) {
        let dropped = held_from.saturating_sub(CONTEXT_BYTES);
        self.bytes.drain(..dropped);
        self.open_from = held_from - dropped;
        self.passed = passed.max(held_from) - dropped;
    }
}

/// Scripts with no case, such as Chinese, put no space between words.
fn is_in_words(c: char) -> bool {
    c.is_lowercase() || c.is_uppercase() || c.is_ascii_digit() || c == '_'
}

/// Whether the two meet within a word.
fn runs_on(left: &[u8], right: &[u8]) -> bool {
    let last = String::from_utf8_lossy(&left[left.len().saturating_sub(4)..]).chars().next_back();
    let first = String::from_utf8_lossy(&right[..right.len().min(4)]).chars().next();
    last.is_some_and(is_in_words) && first.is_some_and(is_in_words)
}

fn is_whole_word(bytes: &[u8], place: Range<usize>) -> bool {
    let before = &bytes[..place.start];
    let word = &bytes[place.clone()];
    let after = &bytes[place.end..];
    // What an escape stands for is seldom a letter.
    let follows_an_escape = match before {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'\\', b'u', b'0', b'0', b'0'..=b'3', _] => true,
        [.., b'%', b'0'..=b'3', digit] => digit.is_ascii_hexdigit(),
        [.., b'[' | b';', b'0'..=b'9', b'm'] | [.., b'[' | b';', b'0'..=b'9', b'0'..=b'9', b'm'] => true,
        _ => false,
    };
    let is_number = word.iter().all(u8::is_ascii_digit);
    let is_in_a_decimal =
        is_number && (matches!(before, [.., b'0'..=b'9', b'.']) || matches!(after, [b'.', b'0'..=b'9', ..]));
    !is_in_a_decimal && (follows_an_escape || !runs_on(before, word)) && !runs_on(word, after)
}
