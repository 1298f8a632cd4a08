//! `protocol` and `aimd` nodes.

use super::kind::{Kind, Place, Row, Source};
use super::program::Program;
use crate::expression::Template;
use crate::machine::{Answer, Evaluator};
use crate::parse::Problem;
use crate::parse::reader::Read;
use crate::parse::reader::{entries, flag, only_keys_like, optional, required};
use crate::parse::shapes;
use crate::task::{self, Task};
use crate::{Failure, Node};

/// Each call, and the keys that it must have.
const CALLS: [(&str, &[&str]); 5] = [
    ("parse", &[]),
    ("assign", &["var"]),
    ("validate", &["data"]),
    ("import_records", &["options"]),
    ("migrate", &["data", "manifest"]),
];
const OF_A_PROTOCOL: [&str; 9] =
    ["path", "lenient", "call", "var", "data", "manifest", "options", "file_bridge", "debug"];
const OF_AN_AIMD: [&str; 5] = ["path", "lenient", "records", "transition", "options"];

pub const PROTOCOL: Row = Row {
    name: "protocol",
    meaning: "Makes one call on an Airalogy protocol package, in a container",
    place: Place::Container,
    keys: &["cache", "network"],
    schema: schema_of_protocol,
    read: |source| read(false, source),
};
pub const AIMD: Row = Row {
    name: "aimd",
    meaning: "Runs an AIMD workflow, or one of its transitions",
    schema: schema_of_aimd,
    read: |source| read(true, source),
    ..PROTOCOL
};

struct Airalogy {
    /// Its input has the node's arguments.
    program: Program,
    is_aimd: bool,
    path: Template,
    /// The path, if that is relative to the workflow's folder.
    package: Option<String>,
    lenient: bool,
}

fn schema_of_protocol() -> serde_json::Value {
    let call = ("call", serde_json::json!({"enum": CALLS.map(|(name, _)| name)}));
    let others = [
        call,
        ("path", shapes::text()),
        ("var", shapes::text()),
        ("debug", shapes::condition()),
        ("lenient", shapes::flag()),
    ];
    let values = ["data", "manifest", "options", "file_bridge"].map(|key| (key, shapes::any()));
    shapes::object(others.into_iter().chain(values), &["path", "call"])
}

fn schema_of_aimd() -> serde_json::Value {
    let texts = ["path", "transition"].map(|key| (key, shapes::text()));
    let values = [("records", shapes::any()), ("options", shapes::any()), ("lenient", shapes::flag())];
    shapes::object(texts.into_iter().chain(values), &["path"])
}

fn read(is_aimd: bool, mut source: Source) -> Read<Box<dyn Kind>> {
    let mut program = Program::read(&mut source, Some("airalogy"))?;
    let Source { body: item, templates, .. } = source;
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
    let path = templates.text(written)?;
    let is_absolute = reader.written(written)?.starts_with('/');
    let package = (!is_absolute).then(|| reader.fixed(written)).transpose().map_err(|problem: Problem| {
        problem.help("a package is uploaded with the workflow; only a path under /in can be computed")
    })?;
    let mut arguments = Vec::new();
    for entry in entries(item)?.iter().filter(|entry| !["path", "lenient"].contains(&&*entry.key)) {
        arguments.push((entry.key.as_str().into(), templates.value(&entry.value)?));
    }
    program.with = Template::Map(arguments);
    let lenient = optional(item, "lenient", flag)?.unwrap_or(false);
    Ok(Box::new(Airalogy { program, is_aimd, path, package: package.map(str::to_owned), lenient }))
}

impl Kind for Airalogy {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        self.program.evaluate(evaluator, node, |container| {
            let task = task::Airalogy { path: evaluator.text("path", &self.path)?, lenient: self.lenient, container };
            Ok(if self.is_aimd { Task::Aimd(task) } else { Task::Protocol(task) })
        })
    }

    fn fingerprint(&self) -> String {
        format!("{:?} {} {}", self.path, self.lenient, self.program.fingerprint())
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }

    fn package(&self) -> Option<&str> {
        self.package.as_deref()
    }
}
