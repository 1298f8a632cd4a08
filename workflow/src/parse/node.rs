//! One node: its kind, and the keys around it.

use std::path::{Component, Path};

use super::document::{Entry, Item};
use super::graph::Setting;
use super::keys::OF_A_NODE;
use super::reader::{Read, Reader, check_name, entries, flag, only_keys, optional};
use super::templates::Templates;
use super::{Parser, Problem, cache, control};
use crate::definition::{Join, Node, Placement};
use crate::expression::Template;
use crate::kinds::{KINDS, Place, Row, Source};

/// Droveway's own folders in a container.
const RESERVED_FOLDERS: [&str; 6] = ["src", "in", "out", "droveway", "proc", "dev"];

impl<'a> Parser<'a, '_, '_> {
    pub(super) fn node(
        &mut self,
        entry: &'a Entry,
        needs: Vec<usize>,
        around: &Setting<'a>,
        mut templates: Templates<'a, '_>,
    ) -> Read<Node> {
        let reader = self.reader;
        let item = &entry.value;
        let templates = &mut templates;
        let (row, body) = kind_of(entry)?;

        // In the order of evaluation, since `map` and `loop` each add names for what follows them.
        let when = optional(item, "when", |item| templates.condition(item))?;
        let map = control::map(item, templates)?;
        let repeat = optional(item, "loop", |item| control::repeat(item, templates))?;
        let own_locals = templates.locals[around.locals.len()..].to_vec();
        let assert = optional(item, "assert", |item| control::assert(item, templates, &own_locals))?;
        let settings = around.defaults.under(item, templates, false)?;
        let volumes = optional(item, "volumes", |item| volumes(item, reader))?.unwrap_or_default();
        let mut volume_names: Vec<String> = volumes.iter().map(|(name, _)| name.clone()).collect();
        volume_names.sort();

        let read_graph =
            &mut |templates: &mut Templates<'a, '_>| self.nested(body, item.get("with"), around, templates);
        let kind = (row.read)(Source { body, node: item, settings: &settings, volumes, templates, read_graph })?;
        // The default is for one attempt of a task, which says nothing of a whole graph.
        let has_tasks = row.place > Place::Coordinator;
        let timeout = settings.timeout.filter(|_| has_tasks || item.get("timeout").is_some());
        if has_tasks {
            timeout.iter().for_each(|timeout| timeout.add_to(&mut templates.uses));
            settings.queue.add_to(&mut templates.uses);
            settings.retry.add_to(&mut templates.uses);
        }
        let joins = [("all", Join::All), ("any", Join::Any), ("always", Join::Always)];
        Ok(Node {
            id: entry.key.as_str().into(),
            needs,
            is_final: templates.is_final,
            cache: optional(item, "cache", |own| cache::read(own, item, templates))?,
            join: optional(item, "join", |item| reader.choice(item, &joins))?.unwrap_or(Join::All),
            when,
            assert,
            map,
            repeat,
            files: optional(item, "files", |item| files(item, templates))?,
            allow_failure: optional(item, "allow_failure", flag)?.unwrap_or(false),
            retry: settings.retry,
            timeout,
            has_tasks,
            queue: settings.queue,
            kind_name: row.name,
            kind,
            concurrency: optional(item, "concurrency", |item| control::concurrency(item, templates))?,
            rate: optional(item, "rate", |item| control::rate(item, templates))?,
            placement: Placement {
                priority: settings.priority,
                volumes: volume_names,
                at_most_once: optional(item, "at_most_once", flag)?.unwrap_or(false),
            },
            uses: std::mem::take(&mut templates.uses),
        })
    }
}

/// Returns the value under the kind's name too.
fn kind_of(node: &Entry) -> Read<(&'static Row, &Item)> {
    let known: Vec<&str> = KINDS.iter().map(|row| row.name).chain(OF_A_NODE.iter().map(|key| key.name)).collect();
    let keys = entries(only_keys(&node.value, &known)?)?;
    let names = |rows: &mut dyn Iterator<Item = &Row>| rows.map(|row| row.name).collect::<Vec<_>>().join(", ");
    let mut kinds = keys.iter().filter_map(|entry| Some((KINDS.iter().find(|row| row.name == entry.key)?, entry)));
    let Some((row, first)) = kinds.next() else {
        return Err(Problem::new(&node.key_span, format!("the node `{}` does nothing", node.key))
            .help(format!("give it one of: {}", names(&mut KINDS.iter()))));
    };
    if let Some((other, second)) = kinds.next() {
        let message = format!("a node has one kind, and this one has both `{}` and `{}`", row.name, other.name);
        return Err(Problem::new(&second.key_span, message));
    }
    for entry in keys {
        if let Some(key) = OF_A_NODE.iter().find(|key| key.name == entry.key && !key.applies_to(row)) {
            let kinds = names(&mut KINDS.iter().filter(|row| key.applies_to(row)));
            return Err(Problem::new(&entry.key_span, format!("`{}` does not apply to `{}`", key.name, row.name))
                .help(format!("it applies to: {kinds}")));
        }
    }
    Ok((row, &first.value))
}

fn files<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Vec<(String, Template)>> {
    let read = |entry: &'a Entry| {
        if matches!(entry.key.as_str(), "" | "." | "..") || entry.key.contains(['/', '\0']) {
            return Err(Problem::new(&entry.key_span, format!("{:?} cannot be a name under /in", entry.key)));
        }
        // Any other first step may be a file of the run, or come from the graph around.
        let first = templates.reader.written(&entry.value)?.split('/').next().unwrap_or_default();
        if templates.nodes.get_index_of(first).is_some_and(|index| !templates.needs.contains(&index)) {
            return Err(Problem::new(
                &entry.value.span,
                format!("this node takes files of `{first}` but does not need it"),
            )
            .help(format!("add `{first}` to its `needs`")));
        }
        Ok((entry.key.clone(), templates.text(&entry.value)?))
    };
    entries(item)?.iter().map(read).collect()
}

fn volumes<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Vec<(String, String)>> {
    let read = |entry: &'a Entry| {
        check_name(&entry.key, &entry.key_span)?;
        let target = reader.fixed(&entry.value)?;
        let steps: Vec<_> = Path::new(target).components().collect();
        let is_free = |name: &std::ffi::OsStr| !RESERVED_FOLDERS.iter().any(|reserved| name == *reserved);
        match steps[..] {
            [Component::RootDir, Component::Normal(top), ..]
                if is_free(top) && !steps.contains(&Component::ParentDir) && !target.contains('\0') =>
            {
                Ok((entry.key.clone(), target.to_owned()))
            }
            _ => Err(Problem::new(&entry.value.span, format!("a volume cannot be mounted at {target:?}"))
                .help(format!("use an absolute path outside /{}", RESERVED_FOLDERS.join(", /")))),
        }
    };
    entries(item)?.iter().map(read).collect()
}
