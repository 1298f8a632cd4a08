//! Reads some of the settings in a `.env` file. The lines of other programs cannot be in the way.

use std::collections::BTreeMap;

use crate::{Error, Result};

pub fn read(text: &str, is_wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, String>> {
    let mut settings = BTreeMap::new();
    let mut lines = text.split(['\r', '\n']);
    while let Some(line) = lines.next() {
        let line = line.trim_start();
        let line =
            line.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).map_or(line, str::trim_start);
        let (name, value) = line.split_once(['=', ':', ' ']).unwrap_or((line, ""));
        let value = value.trim_start_matches(['=', ' ', '\t']);
        if is_wanted(name) {
            settings.extend([setting(line, name, value)?]);
        } else if let Some(quote) = open_quote(value).filter(|_| !name.starts_with('#')) {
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
    value.chars().next().filter(|first| "\"'`".contains(*first) && !value[1..].contains(*first))
}

fn setting(line: &str, name: &str, value: &str) -> Result<(String, String)> {
    let refused = |cause: &str| Error::input(format!(".env: the line that sets {name} {cause}"));
    let before_comment = if value.starts_with('"') { value } else { value.split(" #").next().unwrap_or_default() };
    // Readers of such files disagree on all of these.
    let has_inner_quote = !value.starts_with('"') && before_comment.contains(['"', '\'']);
    if !value.starts_with('\'') && (before_comment.contains(['$', '\\', '`']) || has_inner_quote) {
        return Err(refused("holds `$`, a backslash or a quote; write the value itself, in single quotes"));
    }
    dotenvy::from_read_iter(line.as_bytes())
        .next()
        .and_then(Result::ok)
        .ok_or_else(|| refused("cannot be read; quote its value"))
}

#[test]
fn a_value_is_read_as_it_is_written_or_refused() {
    let key = |text| read(text, |name| name == "KEY").map(|mut settings| settings.remove("KEY"));
    let clean = [
        "KEY=a1",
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
    assert_eq!(key("KEY='ab$cd\\e'").unwrap().as_deref(), Some("ab$cd\\e"));
    for text in ["KEY=ab$cd", "KEY=\"${OTHER}\"", "KEY=a\\\\b", "KEY=a'b'c", "KEY=`a`", "KEY: a1", "KEY=\"a\nb\""] {
        assert!(key(text).unwrap_err().to_string().contains("the line that sets KEY"), "{text}");
    }
}
