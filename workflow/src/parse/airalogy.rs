//! `protocol` and `aimd` nodes.

use super::Problem;
use super::document::{Entry, Item};
use super::reader::{Read, entries, flag, only_keys_like, optional, required};
use super::templates::Templates;
use crate::definition::Action;
use crate::expression::Template;

/// Each call, and the keys that it must have.
pub const CALLS: [(&str, &[&str]); 5] = [
    ("parse", &[]),
    ("assign", &["var"]),
    ("validate", &["data"]),
    ("import_records", &["options"]),
    ("migrate", &["data", "manifest"]),
];
const OF_A_PROTOCOL: [&str; 9] =
    ["path", "lenient", "call", "var", "data", "manifest", "options", "file_bridge", "debug"];
const OF_AN_AIMD: [&str; 5] = ["path", "lenient", "records", "transition", "options"];

/// The action, and the arguments that become the task's input.
pub fn read<'a>(is_aimd: bool, item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<(Action, Template)> {
    let reader = templates.reader;
    if is_aimd {
        only_keys_like(item, &OF_AN_AIMD, "{path: workflow.aimd, records: {}}")?;
    } else {
        only_keys_like(item, &OF_A_PROTOCOL, "{path: titration, call: validate, data: {}}")?;
        for key in reader.choice(required(item, "call")?, &CALLS)? {
            required(item, key)?;
        }
    }
    let written = required(item, "path")?;
    let (path, is_absolute) = (templates.text(written)?, reader.written(written)?.starts_with('/'));
    let package = (!is_absolute).then(|| reader.fixed(written)).transpose().map_err(|problem: Problem| {
        problem.help("a package is uploaded with the workflow; only a path under /in can be computed")
    })?;
    let mut argument = |entry: &'a Entry| Ok((entry.key.as_str().into(), templates.value(&entry.value)?));
    let arguments = entries(item)?.iter().filter(|entry| !["path", "lenient"].contains(&&*entry.key));
    let arguments = Template::Map(arguments.map(&mut argument).collect::<Read<_>>()?);
    let lenient = optional(item, "lenient", flag)?.unwrap_or(false);
    Ok((Action::Airalogy { is_aimd, path, package: package.map(str::to_owned), lenient }, arguments))
}
