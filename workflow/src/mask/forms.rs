//! The ways in which a secret is likely to be written by accident.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde_json::Value;

/// A shorter piece of a secret would match too much that is none.
const PIECE_BYTES_MIN: usize = 8;
/// A shorter secret counts only as a whole word.
const WORD_CHARS_MAX: usize = 11;
/// What the usual encoders of URLs leave as it is, beside letters and digits.
const SAFE_IN_URLS: [&str; 5] = ["-_.~", "-_.~/", "-_.!~*'()", "-_.*", "-_."];
const SENSITIVE_NAMES: [&str; 5] = ["key", "secret", "token", "pass", "auth"];

pub struct Form {
    pub text: String,
    pub is_word: bool,
    /// False for the parts of a JSON secret that an output may well hold, such as a project's name.
    pub spoils_an_output: bool,
}

pub fn forms_of(secret: &str) -> Vec<Form> {
    let mut forms = Vec::new();
    let mut add = |piece: &str, spoils_an_output| {
        let is_word = piece.chars().count() <= WORD_CHARS_MAX;
        let texts = encodings(piece).into_iter().filter(|text| !text.is_empty());
        forms.extend(texts.map(|text| Form { text, is_word, spoils_an_output }));
    };
    add(secret, true);
    add(secret.trim(), true);
    match serde_json::from_str(secret) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => {
            add(&json.to_string(), true);
            let fields = fields_of(&json);
            let has_sensitive_fields = fields.iter().any(|(is_sensitive, _)| *is_sensitive);
            for (is_sensitive, text) in fields {
                let pieces = is_sensitive.then_some(text).into_iter().chain(lines_of(text));
                pieces.for_each(|piece| add(piece, is_sensitive || !has_sensitive_fields));
            }
        }
        _ => lines_of(secret).for_each(|line| add(line, true)),
    }
    forms.extend(in_base64(secret).map(|text| Form { text, is_word: false, spoils_an_output: true }));
    forms
}

fn lines_of(text: &str) -> impl Iterator<Item = &str> {
    let is_fixed_in_pem = |line: &str| {
        ["-----BEGIN ", "-----END "].iter().any(|start| line.starts_with(start))
            && line.ends_with("-----")
            && line.matches("-----").count() == 2
    };
    text.lines().map(str::trim).filter(move |line| line.len() >= PIECE_BYTES_MIN && !is_fixed_in_pem(line))
}

/// Each string in it, and whether its name says that it is the secret part.
fn fields_of(json: &Value) -> Vec<(bool, &str)> {
    let mut fields = Vec::new();
    let mut unseen = vec![(false, json)];
    while let Some((is_sensitive, value)) = unseen.pop() {
        match value {
            Value::String(text) => fields.push((is_sensitive, text.as_str())),
            Value::Array(items) => unseen.extend(items.iter().map(|item| (is_sensitive, item))),
            Value::Object(entries) => {
                unseen.extend(entries.iter().map(|(name, entry)| (is_sensitive_name(name), entry)))
            }
            _ => {}
        }
    }
    fields
}

fn is_sensitive_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SENSITIVE_NAMES.iter().any(|word| name.contains(word))
        && !["uri", "url", "type"].iter().any(|end| name.ends_with(end))
}

/// A text has three forms, by what stands before it. Characters that its neighbours share in are left out.
fn in_base64(secret: &str) -> impl Iterator<Item = String> {
    let forms = [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD].into_iter().flat_map(move |alphabet| {
        (0..3).map(move |before: usize| {
            let text = alphabet.encode([&[0, 0][..before], secret.as_bytes()].concat());
            text.get((before * 4).div_ceil(3)..(before + secret.len()) * 4 / 3).unwrap_or_default().to_owned()
        })
    });
    forms.filter(|form| form.len() >= PIECE_BYTES_MIN)
}

fn encodings(text: &str) -> Vec<String> {
    let mut forms = vec![text.to_owned()];
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return forms;
    }
    forms.extend(in_json(text));
    // As JSON within JSON, which is how an output holds a program's own encoding.
    forms.extend(in_json(text).iter().map(|once| json_escaped(once, |_| false, false)));
    forms.extend(in_urls(text));
    let quoted = in_quotes(text);
    forms.extend(quoted.iter().map(|form| json_escaped(form, |_| false, false)));
    forms.extend(quoted);
    forms.sort_unstable();
    forms.dedup();
    forms
}

/// As serde, Python, Go, Java and PHP write it.
fn in_json(text: &str) -> [String; 5] {
    let in_ascii = json_escaped(text, |c| !c.is_ascii(), false);
    [
        json_escaped(text, |_| false, false),
        json_escaped(text, |c| "<>&".contains(c), false),
        json_escaped(text, |c| !c.is_ascii(), true),
        in_ascii.replace('/', "\\/"),
        in_ascii,
    ]
}

fn json_escaped(text: &str, is_escaped: fn(char) -> bool, in_capitals: bool) -> String {
    let quoted = Value::from(text).to_string();
    let mut escaped = String::new();
    for c in quoted[1..quoted.len() - 1].chars() {
        if !is_escaped(c) {
            escaped.push(c);
            continue;
        }
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _ = if in_capitals { write!(escaped, "\\u{unit:04X}") } else { write!(escaped, "\\u{unit:04x}") };
        }
    }
    escaped
}

fn each_byte(text: &str, escape: impl Fn(u8) -> Option<String>) -> String {
    text.bytes().map(|byte| escape(byte).unwrap_or_else(|| char::from(byte).into())).collect()
}

fn in_urls(text: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for safe in SAFE_IN_URLS {
        let is_escaped = |byte: u8| !byte.is_ascii_alphanumeric() && !safe.as_bytes().contains(&byte);
        let upper = each_byte(text, |byte| is_escaped(byte).then(|| format!("%{byte:02X}")));
        let lower = each_byte(text, |byte| is_escaped(byte).then(|| format!("%{byte:02x}")));
        forms.extend([upper.replace("%20", "+"), lower.replace("%20", "+"), upper, lower]);
    }
    forms
}

/// As shells trace it, and as Python and HTML show it.
fn in_quotes(text: &str) -> Vec<String> {
    let backslashed = text.replace('\\', "\\\\").replace('\'', "\\'").replace('\n', "\\n").replace('\t', "\\t");
    let in_html = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    // BusyBox puts each run of apostrophes between double quotes, and leaves out a quote at either end.
    let mut in_busybox = String::new();
    let mut characters = text.chars().peekable();
    while let Some(c) = characters.next() {
        in_busybox.push(c);
        match (c == '\'', characters.peek().map(|next| *next == '\'')) {
            (false, Some(true)) => in_busybox += "'\"",
            (true, Some(false)) => in_busybox += "\"'",
            _ => {}
        }
    }
    vec![
        in_busybox,
        text.replace('\'', "'\\''"),
        text.replace('\'', "'\"'\"'"),
        each_byte(&backslashed, |byte| (!byte.is_ascii()).then(|| format!("\\x{byte:02x}"))),
        each_byte(&backslashed, |byte| (!byte.is_ascii()).then(|| format!("\\{byte:03o}"))),
        backslashed,
        in_html.replace('\'', "&#x27;"),
        in_html.replace('\'', "&#39;"),
    ]
}
