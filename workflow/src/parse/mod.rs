//! From the text of a file to a checked [`Workflow`].

mod cache;
mod choices;
mod control;
pub(crate) mod document;
mod graph;
mod keys;
mod nested;
mod node;
mod problem;
pub(crate) mod reader;
mod schedule;
pub(crate) mod schemas;
pub(crate) mod settings;
pub(crate) mod shapes;
pub(crate) mod templates;

use std::sync::Arc;

use indexmap::IndexSet;

pub use keys::json_schema;
pub(crate) use problem::suggest;
pub use problem::{Invalid, Problem};

use self::document::{Entry, Item, Tree};
use self::graph::Setting;
use self::reader::{Read, Reader, check_name, entries, integer, one_or_many, only_keys, optional};
use self::settings::Settings;
use crate::inputs::Inputs;
use crate::{Limits, Workflow};

const PROBLEMS_MAX: usize = 10;
const NAME_CHARS_MAX: usize = 200;

/// Gives the text of a file that a `graph` names, by its path from the workflow's folder; or why it cannot.
pub type ReadFile<'a> = dyn FnMut(&str) -> Result<String, String> + 'a;

impl Workflow {
    /// Reads YAML or JSON. `file` is for messages, and names a workflow that has no `name`.
    pub fn parse(text: &str, file: &str, limits: &Limits, read: &mut ReadFile) -> Result<Self, Invalid> {
        Self::parse_as(false, text, file, limits, read)
    }

    /// The same for the workflow of a stored run or schedule. What was accepted once is not refused under stricter rules.
    pub fn parse_stored(text: &str, file: &str, limits: &Limits, read: &mut ReadFile) -> Result<Self, Invalid> {
        let limits = Limits { file_bytes: u64::MAX, nodes: u64::MAX, depth: u64::MAX, ..*limits };
        Self::parse_as(true, text, file, &limits, read)
    }

    fn parse_as(
        is_stored: bool,
        text: &str,
        file: &str,
        limits: &Limits,
        read: &mut ReadFile,
    ) -> Result<Self, Invalid> {
        let mut shared = Shared {
            is_stored,
            limits: *limits,
            read,
            main_file: file.to_owned(),
            open_files: Vec::new(),
            bytes: 0,
            nodes: 0,
            must_stop: false,
            invalid_file: None,
        };
        let parsed = parse_file(text, file, &mut shared, |parser, root| parser.workflow(root, file));
        shared.invalid_file.map_or(parsed, Err)
    }
}

/// What a workflow and the files that it includes have in common.
struct Shared<'r> {
    is_stored: bool,
    limits: Limits,
    read: &'r mut ReadFile<'r>,
    main_file: String,
    open_files: Vec<String>,
    /// A file counts each time it is included.
    bytes: u64,
    nodes: u64,
    must_stop: bool,
    invalid_file: Option<Invalid>,
}

struct Parser<'a, 's, 'r> {
    reader: Reader<'a>,
    shared: &'s mut Shared<'r>,
    problems: Vec<Problem>,
}

fn parse_file<'r, T>(
    text: &str,
    file: &str,
    shared: &mut Shared<'r>,
    read: impl for<'a> FnOnce(&mut Parser<'a, '_, 'r>, &'a Item) -> Read<T>,
) -> Result<T, Invalid> {
    let source = text.strip_prefix('\u{feff}').unwrap_or(text);
    let invalid = |source: &str, problems| Invalid { file: file.to_owned(), source: source.to_owned(), problems };
    shared.bytes += source.len() as u64;
    if shared.bytes > shared.limits.file_bytes {
        let message =
            format!("the workflow is {} bytes; the limit is {} bytes", shared.bytes, shared.limits.file_bytes);
        return Err(invalid("", vec![Problem::new(&(0..0), message)]));
    }
    let mut root = document::read(source).map_err(|problem| invalid(source, vec![problem]))?;
    let Tree::Map(keys) = &mut root.tree else {
        return Err(invalid(
            source,
            vec![reader::expected(&root, "a workflow").help("a workflow is a map with the key `nodes`")],
        ));
    };
    // As in Compose files, these are places for anchors.
    keys.retain(|entry| !entry.key.starts_with("x-"));
    let mut parser = Parser { reader: Reader { source, is_stored: shared.is_stored }, shared, problems: Vec::new() };
    let parsed = read(&mut parser, &root);
    let mut problems = parser.problems;
    match parsed {
        Ok(parsed) if problems.is_empty() => return Ok(parsed),
        Ok(_) => {}
        Err(problem) => problems.push(problem),
    }
    // A fault in an anchored value is found once for each alias.
    problems.sort_by_key(|problem| problem.span.start);
    problems.dedup();
    Err(invalid(source, problems))
}

impl<'a> Parser<'a, '_, '_> {
    fn workflow(&mut self, root: &'a Item, file: &str) -> Read<Workflow> {
        let reader = self.reader;
        only_keys(root, &[keys::OF_ANY_FILE, keys::OF_A_WORKFLOW].concat())?;
        let stem = file.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default();
        let name = optional(root, "name", |item| self.short_line(item))?.unwrap_or(stem);
        let label = |entry: &'a Entry| Ok((self.label_name(entry)?, self.short_line(&entry.value)?.to_owned()));
        let labels = optional(root, "labels", entries)?.unwrap_or_default().iter().map(label).collect::<Read<_>>()?;
        let priority = optional(root, "priority", integer)?.unwrap_or(0);
        let outermost = Setting {
            inputs: None,
            depth: 0,
            locals: Vec::new(),
            defaults: Settings::usual(priority),
            fail_fast: false,
        };
        let (inputs, setting) = self.file_setting(root, outermost)?;

        let no_nodes = IndexSet::new();
        let mut templates = setting.templates(reader, &no_nodes);
        let concurrency = optional(root, "concurrency", |item| control::concurrency(item, &mut templates))?;
        Ok(Workflow {
            name: name.chars().take(NAME_CHARS_MAX).collect(),
            has_own_name: root.get("name").is_some(),
            labels,
            priority,
            concurrency: concurrency.map(|keyed| Arc::new((keyed, templates.uses))),
            timeout: optional(root, "timeout", |item| reader.period(item))?,
            schedule: optional(root, "schedule", |item| schedule::read(item, reader, &inputs))?,
            inputs,
            graph: Arc::new(self.graph(root, setting)?),
            limits: self.shared.limits,
        })
    }

    /// Reads a file's `inputs`, `images` and `defaults`.
    fn file_setting(&self, root: &'a Item, outer: Setting<'a>) -> Read<(Inputs, Setting<'a>)> {
        let declared = optional(root, "inputs", entries)?.unwrap_or_default();
        let mut inputs = Inputs::default();
        for entry in declared {
            check_name(&entry.key, &entry.key_span)?;
            inputs.0.insert(entry.key.clone(), schemas::input(&entry.value, self.reader)?);
        }
        let mut setting = Setting { inputs: Some(declared.iter().map(|entry| entry.key.as_str()).collect()), ..outer };
        let mut images = setting.defaults.image.listed.to_vec();
        for image in root.get("images").map(one_or_many).unwrap_or_default() {
            images.push(self.reader.fixed(image)?.to_owned());
        }
        setting.defaults.image.listed = images.into();
        if let Some(item) = root.get("defaults") {
            setting.defaults = setting.defaults.under(
                only_keys(item, keys::OF_DEFAULTS)?,
                &mut setting.templates(self.reader, &IndexSet::new()),
                true,
            )?;
        }
        Ok((inputs, setting))
    }

    fn short_line(&self, item: &'a Item) -> Read<&'a str> {
        let line = Some(self.reader.fixed(item)?).filter(|line| is_short_line(line));
        line.ok_or_else(|| {
            Problem::new(&item.span, format!("expected one line of at most {NAME_CHARS_MAX} characters"))
        })
    }

    fn label_name(&self, entry: &Entry) -> Read<String> {
        let name = Some(entry.key.clone()).filter(|name| Workflow::is_label(name, ""));
        name.ok_or_else(|| Problem::new(&entry.key_span, format!("{:?} cannot be the name of a label", entry.key)))
    }
}

fn is_short_line(text: &str) -> bool {
    text.chars().count() <= NAME_CHARS_MAX && !text.contains(char::is_control)
}

impl Workflow {
    pub fn is_secret_name(name: &str) -> bool {
        (1..=128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    }

    /// Whether a queue or a volume can have it.
    pub fn is_name(name: &str) -> bool {
        crate::units::name(name).is_ok()
    }

    /// Whether these can be a label's name and value.
    pub fn is_label(name: &str, value: &str) -> bool {
        !name.is_empty() && !name.contains('=') && is_short_line(name) && is_short_line(value)
    }
}
