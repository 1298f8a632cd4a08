//! Reads some of the settings in a `.env` file. The lines of other programs cannot be in the way.
//!
//! Nothing is expanded, as in Aether. The Rust crates for this format all take `$` for the start of a variable.

use std::collections::BTreeMap;

use crate::{Error, Result};

const QUOTES: [char; 3] = ['"', '\'', '`'];

pub fn read(text: &str, is_wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, String>> {
    let mut settings = BTreeMap::new();
    let mut lines = text.split(['\r', '\n']);
    while let Some(line) = lines.next() {
        let line = line.trim_start();
        let line =
            line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).map_or(line, str::trim_start);
        let (name, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
        let value = rest.trim_start().strip_prefix(['=', ':']);
        if is_wanted(name) {
            let unreadable =
                || Error::input(format!(".env: the line that sets {name} needs `=` and a value on one line"));
            settings.insert(name.to_owned(), value.and_then(unquoted).ok_or_else(unreadable)?.to_owned());
        } else if let Some(quote) = value.and_then(open_quote).filter(|_| !name.starts_with('#')) {
            let mut rest = lines.clone();
            if rest
                .find(|line| line.contains(quote))
                .is_some_and(|line| line.trim_end().ends_with(quote) && !line.contains(&format!("={quote}")))
            {
                lines = rest;
            }
        }
    }
    Ok(settings)
}

/// The quote that a value starts with, if it goes on in later lines.
fn open_quote(value: &str) -> Option<char> {
    let value = value.trim_start();
    value.chars().next().filter(|first| QUOTES.contains(first) && !value[1..].contains(*first))
}

/// Without its quotes and its comment.
fn unquoted(value: &str) -> Option<&str> {
    let Some(quote) = value.trim_start().chars().next().filter(|first| QUOTES.contains(first)) else {
        let comment = value.find(" #").into_iter().chain(value.find("\t#")).min();
        return Some(value[..comment.unwrap_or(value.len())].trim());
    };
    let (inside, after) = value.trim_start()[1..].split_once(quote)?;
    (after.trim().is_empty() || after.trim().starts_with('#')).then_some(inside)
}

#[test]
fn a_value_is_read_as_it_is_written_or_refused() {
    let key = |text: &str| read(text, |name| name == "KEY").map(|mut settings| settings.remove("KEY"));
    let clean = [
        "KEY=a1",
        "KEY: a1",
        "export \tKEY = \"a1\" # it's mine",
        "KEY=a1 # costs $5",
        "OTHER=\"x\nKEY=no\ny\"\r\nKEY='a1'",
        "KEY=a1\nOTHER=\"x\nKEY=no\ny\"",
        "OTHER=\"never closed\nKEY=\"a1\"",
        "# note 'x\nKEY=a1\n# y'",
    ];
    for text in clean {
        assert_eq!(key(text).unwrap().as_deref(), Some("a1"), "{text}");
    }
    for value in ["ab$cd", "${OTHER}", "a\\\\b", "a#b", "a=b=="] {
        for quote in ["", "'", "\""] {
            assert_eq!(key(&format!("KEY={quote}{value}{quote}")).unwrap().as_deref(), Some(value));
        }
    }
    for text in ["KEY", "KEY=\"a\"b", "KEY=\"a\nb\""] {
        assert!(key(text).unwrap_err().to_string().contains("the line that sets KEY"), "{text}");
    }
}
