//! One node's keys.

use std::time::Duration;

use indexmap::IndexMap;

use super::Problem;
use super::document::{Entry, Item, Tree};
use super::reader::{Read, Reader, count, entries, expected, only_keys};
use super::templates::Templates;
use crate::definition::{Join, Kind, Map, Node, Program, Retry};
use crate::expression::{OPEN, Template};
use crate::task::{Capture, Resources};

const ANY: &[&str] = &["run", "shell", "echo", "value"];
const ON_A_WORKER: &[&str] = &["run", "shell", "echo"];
const IN_A_CONTAINER: &[&str] = &["run", "shell"];

/// Each key beside the kind, and the kinds that take it.
const KEYS: &[(&str, &[&str])] = &[
    ("description", ANY),
    ("needs", ANY),
    ("join", ANY),
    ("when", ANY),
    ("map", ANY),
    ("parallel", ANY),
    ("retry", ON_A_WORKER),
    ("timeout", ON_A_WORKER),
    ("queue", ON_A_WORKER),
    ("image", IN_A_CONTAINER),
    ("with", IN_A_CONTAINER),
    ("env", IN_A_CONTAINER),
    ("capture", IN_A_CONTAINER),
    ("resources", IN_A_CONTAINER),
];
pub const DEFAULT_KEYS: &[&str] = &["image", "env", "capture", "resources", "retry", "timeout", "queue"];

/// A node's keys over the workflow's defaults.
#[derive(Clone, Copy)]
struct Keys<'a> {
    own: &'a Item,
    defaults: Option<&'a Item>,
    kind: &'a str,
}

impl<'a> Keys<'a> {
    /// The default first, then the node's own.
    fn layers(self, key: &str) -> impl Iterator<Item = &'a Item> {
        let applies = KEYS.iter().any(|(known, kinds)| *known == key && kinds.contains(&self.kind));
        self.defaults.filter(|_| applies).and_then(|defaults| defaults.get(key)).into_iter().chain(self.own.get(key))
    }

    fn read<T>(self, key: &str, read: impl FnOnce(&'a Item) -> Read<T>) -> Read<Option<T>> {
        self.layers(key).last().map(read).transpose()
    }
}

pub fn read<'a>(
    entry: &'a Entry,
    needs: Vec<usize>,
    defaults: Option<&'a Item>,
    mut templates: Templates<'a>,
) -> Read<Node> {
    let reader = templates.reader;
    let kind = kind_of(entry)?;
    let keys = Keys { own: &entry.value, defaults, kind: &kind.key };
    let joins = [("all", Join::All), ("any", Join::Any), ("always", Join::Always)];

    let when = keys.read("when", |item| templates.condition(item))?;
    let parallel = keys.read("parallel", count)?;
    let map = keys.read("map", |item| Ok(Map { items: templates.list(item)?, parallel }))?;
    match (&map, entry.value.get("parallel")) {
        (Some(_), _) => templates.locals.extend(["item", "index"]),
        (None, Some(item)) => return Err(Problem::new(&item.span, "`parallel` needs `map`")),
        (None, None) => {}
    }
    Ok(Node {
        id: entry.key.as_str().into(),
        needs,
        join: keys.read("join", |item| reader.choice(item, &joins))?.unwrap_or(Join::All),
        when,
        map,
        kind: match keys.kind {
            "echo" => Kind::Echo(templates.value(&kind.value)?),
            "value" => Kind::Value(templates.value(&kind.value)?),
            "run" => program(argv(&kind.value, &mut templates)?, keys, &mut templates)?,
            _ => program(shell(&kind.value, &templates)?, keys, &mut templates)?,
        },
        retry: keys.read("retry", |item| retry(item, reader))?.unwrap_or_default(),
        timeout: keys.read("timeout", |item| timeout(item, reader))?,
        queue: keys.read("queue", |item| reader.name(item))?.unwrap_or("default").to_owned(),
        uses: templates.uses,
    })
}

fn kind_of(node: &Entry) -> Read<&Entry> {
    let known: Vec<&str> = ANY.iter().copied().chain(KEYS.iter().map(|key| key.0)).collect();
    let keys = entries(only_keys(&node.value, &known)?)?;
    let mut kinds = keys.iter().filter(|entry| ANY.contains(&entry.key.as_str()));
    let no_kind = || {
        Problem::new(&node.key_span, format!("the node `{}` does nothing", node.key))
            .help(format!("give it one of: {}", ANY.join(", ")))
    };
    let kind = kinds.next().ok_or_else(no_kind)?;
    if let Some(second) = kinds.next() {
        return Err(Problem::new(
            &second.key_span,
            format!("a node has one kind, and this one has both `{}` and `{}`", kind.key, second.key),
        ));
    }
    for entry in keys {
        if let Some((key, kinds)) =
            KEYS.iter().find(|(key, kinds)| *key == entry.key && !kinds.contains(&kind.key.as_str()))
        {
            return Err(Problem::new(&entry.key_span, format!("`{key}` does not apply to `{}`", kind.key))
                .help(format!("it applies to: {}", kinds.join(", "))));
        }
    }
    Ok(kind)
}

fn argv<'a>(item: &'a Item, templates: &mut Templates<'a>) -> Read<Template> {
    match &item.tree {
        Tree::List(items) if items.is_empty() => Err(Problem::new(&item.span, "`run` needs a program")),
        Tree::List(items) => Ok(Template::List(items.iter().map(|item| templates.text(item)).collect::<Read<_>>()?)),
        Tree::Text(text) if text.trim_start().starts_with(OPEN) => templates.whole(item, "a list"),
        _ => Err(expected(item, "a list").help("write `run: [program, argument]`, or use `shell` for a command line")),
    }
}

fn shell<'a>(item: &'a Item, templates: &Templates<'a>) -> Read<Template> {
    let script = templates.reader.written(item)?;
    if script.contains(OPEN) {
        return Err(Problem::new(
            &templates.locate(item, OPEN),
            "`shell` cannot hold an expression, because its value would run as code",
        )
        .help("pass the value in `env` and read it as \"$NAME\", or in `with` and read the file $DROVEWAY_INPUT"));
    }
    Ok(Template::Constant(["/bin/sh", "-ec", script].into_iter().map(minijinja::Value::from).collect()))
}

fn program<'a>(argv: Template, keys: Keys<'a>, templates: &mut Templates<'a>) -> Read<Kind> {
    let reader = templates.reader;
    let mut env = IndexMap::new();
    for layer in keys.layers("env") {
        for entry in entries(layer)? {
            if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
                return Err(Problem::new(&entry.key_span, format!("{:?} cannot be the name of a variable", entry.key)));
            }
            env.insert(entry.key.clone(), &entry.value);
        }
    }
    let mut resources = Resources::default();
    for layer in keys.layers("resources") {
        only_keys(layer, &["memory", "cpu", "pids"])?;
        resources = Resources {
            memory_bytes: layer.get("memory").map(|item| reader.bytes(item)).transpose()?.or(resources.memory_bytes),
            cpu_millis: layer.get("cpu").map(|item| reader.cpu_millis(item)).transpose()?.or(resources.cpu_millis),
            pids: layer.get("pids").map(count).transpose()?.or(resources.pids),
        };
    }
    let captures = [("text", Capture::Text), ("json", Capture::Json), ("lines", Capture::Lines)];
    Ok(Kind::Program(Box::new(Program {
        argv,
        image: keys.read("image", |item| reader.fixed(item))?.unwrap_or("base").to_owned(),
        with: keys.read("with", |item| templates.value(item))?.unwrap_or_else(Template::empty_map),
        env: env.into_iter().map(|(name, item)| Ok((name, templates.text(item)?))).collect::<Read<_>>()?,
        capture: keys.read("capture", |item| reader.choice(item, &captures))?,
        resources,
    })))
}

fn retry<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Retry> {
    only_keys(item, &["attempts", "backoff", "max_backoff"]).map_err(|problem| match problem.help {
        None => problem.help("write `retry: {attempts: 3}`"),
        Some(_) => problem,
    })?;
    let usual = Retry::default();
    let duration = |key| item.get(key).map(|item| reader.duration(item)).transpose();
    let backoff = duration("backoff")?.unwrap_or(usual.backoff);
    Ok(Retry {
        attempts: item
            .get("attempts")
            .map(count)
            .transpose()?
            .map_or(usual.attempts, |count| count.try_into().unwrap_or(u32::MAX)),
        backoff,
        max_backoff: duration("max_backoff")?.unwrap_or(usual.max_backoff.max(backoff)),
    })
}

fn timeout<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Duration> {
    Some(reader.duration(item)?)
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| Problem::new(&item.span, "a timeout must be longer than 0"))
}
