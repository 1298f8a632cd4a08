//! From the text of a file to a checked [`Workflow`].

mod document;
mod graph;
mod node;
mod problem;
mod reader;
mod schemas;
mod templates;

use std::sync::Arc;

use indexmap::IndexMap;

pub(crate) use problem::suggest;
pub use problem::{Invalid, Problem};

use self::document::{Item, Tree};
use self::reader::{Read, Reader, check_name, entries, only_keys};
use crate::{Limits, Workflow};

const PROBLEMS_MAX: usize = 10;
const NAME_CHARS_MAX: usize = 200;
const KEYS: &[&str] = &["name", "description", "inputs", "defaults", "nodes", "outputs", "$schema"];

impl Workflow {
    /// Reads YAML or JSON. `file` is for messages, and names a workflow that has no `name`.
    pub fn parse(text: &str, file: &str, limits: &Limits) -> Result<Self, Invalid> {
        let source = text.strip_prefix('\u{feff}').unwrap_or(text);
        let invalid = |source: &str, problems| Invalid { file: file.to_owned(), source: source.to_owned(), problems };
        if source.len() as u64 > limits.file_bytes {
            let message = format!("the file is {} bytes; the limit is {} bytes", source.len(), limits.file_bytes);
            return Err(invalid("", vec![Problem::new(&(0..0), message)]));
        }
        let root = document::read(source).map_err(|problem| invalid(source, vec![problem]))?;
        let mut parser =
            Parser { reader: Reader { source }, limits: *limits, defaults: root.get("defaults"), problems: Vec::new() };
        let parsed = parser.workflow(&root, file);
        let mut problems = parser.problems;
        match parsed {
            Ok(workflow) if problems.is_empty() => return Ok(workflow),
            Ok(_) => {}
            Err(problem) => problems.push(problem),
        }
        // A fault in `defaults` is found once for each node.
        problems.sort_by_key(|problem| problem.span.start);
        problems.dedup();
        Err(invalid(source, problems))
    }
}

struct Parser<'a> {
    reader: Reader<'a>,
    limits: Limits,
    defaults: Option<&'a Item>,
    problems: Vec<Problem>,
}

impl<'a> Parser<'a> {
    fn workflow(&mut self, root: &'a Item, file: &str) -> Read<Workflow> {
        if !matches!(root.tree, Tree::Map(_)) {
            return Err(reader::expected(root, "a workflow").help("a workflow is a map with the key `nodes`"));
        }
        only_keys(root, KEYS)?;
        self.defaults.map(|defaults| only_keys(defaults, node::DEFAULT_KEYS)).transpose()?;
        let name = match root.get("name") {
            Some(item) => Some(self.reader.fixed(item)?)
                .filter(|name| name.chars().count() <= NAME_CHARS_MAX && !name.contains(char::is_control))
                .ok_or_else(|| {
                    Problem::new(&item.span, format!("a name is one line of at most {NAME_CHARS_MAX} characters"))
                })?,
            None => file.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default(),
        };
        let declared = root.get("inputs").map(entries).transpose()?.unwrap_or_default();
        let mut inputs = IndexMap::new();
        for entry in declared {
            check_name(&entry.key, &entry.key_span)?;
            inputs.insert(entry.key.clone(), schemas::input(&entry.value, self.reader)?);
        }
        let graph = self.graph(root, &declared.iter().map(|entry| entry.key.as_str()).collect())?;
        Ok(Workflow {
            name: name.chars().take(NAME_CHARS_MAX).collect(),
            inputs,
            graph: Arc::new(graph),
            limits: self.limits,
        })
    }
}
