//! Hides a task's secrets in what it prints and returns. It guards against accidents: a task can always encode them anew.

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const MARK: &[u8] = b"***";
/// A shorter piece of a secret would match too much that is none.
const PIECE_BYTES_MIN: usize = 8;
const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Default)]
pub struct Mask {
    /// Sorted.
    forms: Vec<Vec<u8>>,
    finder: Option<AhoCorasick>,
}

fn forms_of(secret: &str) -> Vec<String> {
    let whole = [secret, secret.trim()].map(str::to_owned);
    // In Base64 a text has three forms, by what stands before it. Characters that its neighbours share in are left out.
    let in_base64 = [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD].into_iter().flat_map(|alphabet| {
        (0..3).map(|before: usize| {
            let text = alphabet.encode([&[0, 0][..before], secret.as_bytes()].concat());
            text.get((before * 4).div_ceil(3)..(before + secret.len()) * 4 / 3).unwrap_or_default().to_owned()
        })
    });
    let pieces = secret
        .lines()
        .map(|line| line.trim().to_owned())
        .chain(in_base64)
        .filter(|piece| piece.len() >= PIECE_BYTES_MIN);
    let in_url = utf8_percent_encode(secret, URL_RESERVED).to_string();
    let compact = serde_json::from_str(secret).ok().filter(Value::is_object).map(|object| object.to_string());
    let forms = whole.into_iter().chain([in_url]).chain(compact).chain(pieces).filter(|form| !form.is_empty());
    let in_json = |form: &str| {
        let quoted = Value::from(form).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    forms.flat_map(|form| [in_json(&form), form]).collect()
}

impl Mask {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Result<Self, aho_corasick::BuildError> {
        let mut forms: Vec<_> =
            secrets.into_iter().flat_map(|secret| forms_of(secret)).map(String::into_bytes).collect();
        forms.sort_unstable();
        forms.dedup();
        let finder =
            (!forms.is_empty()).then(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&forms));
        Ok(Self { finder: finder.transpose()?, forms })
    }

    pub fn is_empty(&self) -> bool {
        self.finder.is_none()
    }

    /// Takes from `pending` all that is safe to pass on, masked. An end that may be the start of a secret stays.
    pub fn take(&self, pending: &mut Vec<u8>, is_the_end: bool) -> Vec<u8> {
        let Some(finder) = &self.finder else { return std::mem::take(pending) };
        let starts_a_form = |tail: &[u8]| {
            self.forms
                .get(self.forms.partition_point(|form| &form[..] <= tail))
                .is_some_and(|form| form.starts_with(tail))
        };
        let mut tails = pending.len().saturating_sub(finder.max_pattern_len())..pending.len();
        let held_from = tails.find(|start| !is_the_end && starts_a_form(&pending[*start..])).unwrap_or(pending.len());
        let (mut masked, mut done) = (Vec::new(), 0);
        for found in finder.find_iter(&pending[..]) {
            if found.end() > held_from {
                masked.extend_from_slice(&pending[done..found.start().min(held_from)]);
                pending.drain(..found.start().min(held_from));
                return masked;
            }
            masked.extend_from_slice(&pending[done..found.start()]);
            masked.extend_from_slice(MARK);
            done = found.end();
        }
        masked.extend_from_slice(&pending[done..held_from]);
        pending.drain(..held_from);
        masked
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.take(&mut text.into(), true)).into_owned()
    }

    /// `None` if it holds no secret. Otherwise it is masked value by value, and so stays JSON.
    pub fn json(&self, json: &str) -> Option<String> {
        self.finder.as_ref()?.find(json)?;
        Some(self.value(serde_json::from_str(json).unwrap_or_default()).to_string())
    }

    fn value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Number(number) if self.forms.binary_search(&number.to_string().into_bytes()).is_ok() => {
                self.text(&number.to_string()).into()
            }
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            // A secret that is itself JSON, such as a key file, may have been returned as it is.
            Value::Object(_) if self.forms.binary_search(&value.to_string().into_bytes()).is_ok() => {
                self.text(&value.to_string()).into()
            }
            Value::Object(entries) => {
                entries.into_iter().map(|(key, value)| (self.text(&key), self.value(value))).collect()
            }
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(secrets: &[&str]) -> Mask {
        Mask::new(&secrets.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn a_stream_is_masked_alike_wherever_it_is_cut() {
        let (mask, text) =
            (mask(&["abab-secret", "abab-secret-too", "xyzx"]), "ababab-secret abab-secret-too xyzxyz abab-sec");
        for size in 1..=text.len() {
            let (mut pending, mut passed) = (Vec::new(), Vec::new());
            for piece in text.as_bytes().chunks(size) {
                pending.extend_from_slice(piece);
                passed.extend(mask.take(&mut pending, false));
            }
            assert_eq!(pending, b"abab-sec");
            passed.extend(mask.take(&mut pending, true));
            assert_eq!(String::from_utf8(passed).unwrap(), "ab*** *** ***yz abab-sec", "{size}");
        }
    }

    #[test]
    fn usual_encodings_and_single_lines_are_masked() {
        let secret = "p@ss \"word\"/+1\nthe second line";
        let mask = mask(&[secret]);
        assert_eq!(mask.text("p%40ss%20%22word%22%2F%2B1%0Athe%20second%20line, the second line"), "***, ***");
        assert_eq!(mask.json(r#"["p@ss \"word\"/+1"]"#).unwrap(), r#"["***"]"#);
        for user in ["", "a:", "abc:"] {
            let masked = mask.text(&STANDARD_NO_PAD.encode(format!("{user}{secret}")));
            assert!(masked.contains("***") && masked.len() <= 10, "{masked}");
        }
    }

    #[test]
    fn masked_json_stays_json() {
        let mask = mask(&["a\"b", "1234", "true", "{\n  \"key\": \"value\"\n}"]);
        let json = r#"{"a\"b":["x a\"b",1234,12345,true,{"key":"value"}]}"#;
        assert_eq!(mask.json(json).unwrap(), r#"{"***":["x ***","***",12345,true,"***"]}"#);
        assert_eq!(mask.json("[1]"), None);
    }
}
