//! The error object of a script that failed.

use droveway_workflow::{Failure, code};
use serde::{Deserialize, Serialize};

const PARSE: &str = "JavaScript parse error";
const RUNTIME: &str = "JavaScript runtime error";
const DETAIL_BYTES_MAX: usize = 4000;
/// Of a longer line, only the part around the column is shown.
const SOURCE_CHARS_MAX: usize = 1000;
const QUOTES: [(char, &str); 6] = [
    ('"', "QUOTATION MARK"),
    ('\'', "APOSTROPHE"),
    ('“', "LEFT DOUBLE QUOTATION MARK"),
    ('”', "RIGHT DOUBLE QUOTATION MARK"),
    ('‘', "LEFT SINGLE QUOTATION MARK"),
    ('’', "RIGHT SINGLE QUOTATION MARK"),
];
/// The first whose words a message holds is added to it.
const ADVICE: [(&[&str], &str); 5] = [
    (&["Cannot find module"], "There is no npm here: write the script with these."),
    (&["fetch is not", "XMLHttpRequest is not"], "A script has no network. Read a file of the project instead."),
    (&["import", "export"], "Put `import` and `export` at the top level, or use `require`."),
    (&["WinAnsi cannot encode"], "The standard fonts have only Latin letters; embed a font file with `embedFont`."),
    (
        &["is not defined", "not a function", "not a constructor", "of undefined", "of null"],
        "Check the spelling on that line. The globals are ExcelJS, docx, PptxGenJS, PDFLib, fs, path, Buffer and doc_*.",
    ),
];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub error: String,
    pub detail: String,
    /// As a node's error has it.
    pub code: String,
    #[serde(flatten)]
    pub place: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script_path: Option<String>,
    pub hint: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Place {
    pub line: usize,
    /// In characters.
    pub column: usize,
    pub source: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quote_diagnostics: Vec<Quote>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Quote {
    column: usize,
    char: char,
    code_point: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl Report {
    pub fn new(is_syntax: bool, message: &str, place: Option<Place>) -> Self {
        let mut detail = message[..message.floor_char_boundary(DETAIL_BYTES_MAX)].to_owned();
        let applies = |word: &&str| detail.contains(word) && (is_syntax || !word.ends_with("port"));
        if let Some((_, advice)) = ADVICE.iter().find(|(words, _)| words.iter().any(applies)) {
            detail = format!("{detail}\n{advice}");
        }
        Self {
            error: if is_syntax { PARSE } else { RUNTIME }.to_owned(),
            detail,
            code: code::SCRIPT.to_owned(),
            place,
            script_path: None,
            hint: "Patch the script where it fails, with fs_patch if you have it, and run it again.".to_owned(),
        }
    }

    /// For a script that was stopped from outside.
    pub fn of_limit(failure: &Failure) -> Self {
        let detail = if failure.code == code::TIMEOUT { "script timeout" } else { &failure.message };
        Self { code: failure.code.clone(), ..Self::new(false, detail, None) }
    }

    pub fn summary(&self) -> String {
        match &self.place {
            Some(Place { line, column, source, .. }) => {
                format!("line {line}, column {column}: {}\n{line} | {source}", self.detail)
            }
            None => self.detail.clone(),
        }
    }
}

impl Place {
    pub fn at(script: &str, offset: usize) -> Self {
        let before = &script[..script.floor_char_boundary(offset.min(script.trim_end().len()))];
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let column = before[start..].chars().count() + 1;
        let line = script[start..].lines().next().unwrap_or_default();
        let skipped =
            if line.chars().count() > SOURCE_CHARS_MAX { column.saturating_sub(SOURCE_CHARS_MAX / 2) } else { 0 };
        let shown = || line.chars().zip(1..).skip(skipped).take(SOURCE_CHARS_MAX);
        let quote = |(char, column): (char, usize)| {
            let (_, name) = QUOTES.iter().find(|(quote, _)| *quote == char)?;
            let note = (!char.is_ascii()).then(|| "a curly quote neither opens nor closes a string".to_owned());
            Some(Quote { column, char, code_point: format!("U+{:04X}", char as u32), name: (*name).to_owned(), note })
        };
        Self {
            line: before.matches('\n').count() + 1,
            column,
            source: shown().map(|(char, _)| char).collect(),
            quote_diagnostics: shown().filter_map(quote).collect(),
        }
    }
}
