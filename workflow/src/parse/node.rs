//! One node: its kind, and the keys around it.

use std::path::{Component, Path};

use super::document::{Entry, Item, Tree};
use super::graph::Setting;
use super::keys::{KINDS, OF_A_NODE};
use super::reader::{Read, Reader, check_name, entries, expected, flag, only_keys, only_keys_like, optional, required};
use super::settings::Settings;
use super::templates::Templates;
use super::{Parser, Problem, agentic, airalogy, cache, control, http};
use crate::agent::Family;
use crate::definition::{Action, Join, Kind, Node, Placement, Program, Source};
use crate::expression::{OPEN, Template};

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
        let (reader, item, templates) = (self.reader, &entry.value, &mut templates);
        let Entry { key: kind, value: body, .. } = kind_of(entry)?;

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

        let kind = match kind.as_str() {
            "echo" => Kind::Echo(templates.value(body)?),
            "http" => Kind::Http(Box::new(http::read(body, &settings, templates)?)),
            "value" => Kind::Value(templates.value(body)?),
            "sleep" if reader.written(body)?.contains(OPEN) => Kind::Sleep(templates.text(body)?),
            "sleep" => Kind::Sleep(reader.duration(body).and_then(|_| templates.text(body))?),
            "approval" => Kind::Approval {
                payload: optional(
                    only_keys_like(body, &["payload", "timeout"], "{payload: {version: 2}, timeout: 1d}")?,
                    "payload",
                    |item| templates.value(item),
                )?
                .unwrap_or(Template::Constant(().into())),
                timeout: optional(body, "timeout", |item| reader.period(item))?,
            },
            "graph" => Kind::Graph(self.nested(body, item.get("with"), around, templates)?),
            kind => Kind::Program(Box::new(program(kind, body, item, &settings, volumes, templates)?)),
        };
        let reserved = if let Kind::Program(program) = &kind { program.resources } else { Default::default() };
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
            // The default is for one attempt of a task, which says nothing of a whole graph.
            timeout: settings.timeout.filter(|_| !matches!(kind, Kind::Graph(_)) || item.get("timeout").is_some()),
            kind,
            concurrency: optional(item, "concurrency", |item| control::concurrency(item, templates))?,
            rate: optional(item, "rate", |item| control::rate(item, templates))?,
            placement: Placement {
                queue: settings.queue,
                priority: settings.priority,
                volumes: volume_names,
                memory_bytes: reserved.memory_bytes.unwrap_or(0),
                cpu_millis: reserved.cpu_millis.unwrap_or(0),
                at_most_once: optional(item, "at_most_once", flag)?.unwrap_or(false),
            },
            uses: std::mem::take(&mut templates.uses),
        })
    }
}

fn kind_of(node: &Entry) -> Read<&Entry> {
    let known: Vec<&str> = OF_A_NODE.iter().map(|key| key.0).collect();
    let keys = entries(only_keys(&node.value, &known)?)?;
    let mut kinds = keys.iter().filter(|entry| KINDS.contains(&entry.key.as_str()));
    let no_kind = || {
        Problem::new(&node.key_span, format!("the node `{}` does nothing", node.key))
            .help(format!("give it one of: {}", KINDS.join(", ")))
    };
    let kind = kinds.next().ok_or_else(no_kind)?;
    if let Some(second) = kinds.next() {
        return Err(Problem::new(
            &second.key_span,
            format!("a node has one kind, and this one has both `{}` and `{}`", kind.key, second.key),
        ));
    }
    for entry in keys {
        if let Some((key, kinds, _)) =
            OF_A_NODE.iter().find(|(key, kinds, _)| *key == entry.key && !kinds.contains(&kind.key.as_str()))
        {
            return Err(Problem::new(&entry.key_span, format!("`{key}` does not apply to `{}`", kind.key))
                .help(format!("it applies to: {}", kinds.join(", "))));
        }
    }
    Ok(kind)
}

fn program<'a>(
    kind: &str,
    body: &'a Item,
    node: &'a Item,
    settings: &Settings,
    volumes: Vec<(String, String)>,
    templates: &mut Templates<'a, '_>,
) -> Read<Program> {
    templates.uses.inputs.extend(settings.env.iter().filter_map(|variable| variable.inputs_depth));
    let own_image = optional(node, "image", |item| templates.reader.fixed(item))?;
    let with = optional(node, "with", |item| templates.value(item))?;
    let family = agentic::FAMILIES.into_iter().find(|family| family.name() == kind);
    let (action, with, image) = match (kind, family) {
        (_, Some(family)) => {
            let (has_container, secrets) = agentic::check(family, body, templates.reader)?;
            let action = Action::Agentic { family, has_container, secrets, is_narrowed: settings.network.is_some() };
            let usual = if family == Family::Stages { "base" } else { settings.image.as_str() };
            (
                action,
                Some(templates.value_with_texts(body, &["prompt", "system", "instruction"])?),
                own_image.unwrap_or(usual),
            )
        }
        ("protocol" | "aimd", _) => {
            let (action, arguments) = airalogy::read(kind == "aimd", body, templates)?;
            (action, Some(arguments), own_image.unwrap_or("airalogy"))
        }
        ("script", _) => (script(body, templates)?, with, own_image.unwrap_or("office")),
        ("shell", _) => {
            let action = Action::Shell { script: shell(body, templates)?, capture: settings.capture };
            (action, with, settings.image.as_str())
        }
        _ => (Action::Run { argv: argv(body, templates)?, capture: settings.capture }, with, settings.image.as_str()),
    };
    // Those of `defaults` are for programs, and a model call has none.
    let secrets = if family == Some(Family::Model) { Vec::new() } else { settings.secrets.clone() };
    Ok(Program {
        action,
        image: image.to_owned(),
        with: with.unwrap_or_else(Template::empty_map),
        env: settings.env.clone(),
        secrets,
        network: settings.network.clone().unwrap_or_default(),
        resources: settings.resources,
        volumes,
    })
}

fn argv<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Template> {
    match &item.tree {
        Tree::List(items) if items.is_empty() => Err(Problem::new(&item.span, "`run` needs a program")),
        Tree::List(items) => Ok(Template::List(items.iter().map(|item| templates.text(item)).collect::<Read<_>>()?)),
        Tree::Text(text) if text.trim_start().starts_with(OPEN) => templates.whole(item, "a list"),
        _ => Err(expected(item, "a list").help("write `run: [program, argument]`, or use `shell` for a command line")),
    }
}

fn code<'a>(kind: &str, item: &'a Item, templates: &Templates<'a, '_>, help: &str) -> Read<&'a str> {
    let code = templates.reader.written(item)?;
    let refusal = format!("`{kind}` cannot hold an expression, because its value would run as code");
    if code.contains(OPEN) { Err(Problem::new(&templates.locate(item, OPEN), refusal).help(help)) } else { Ok(code) }
}

fn shell<'a>(item: &'a Item, templates: &Templates<'a, '_>) -> Read<String> {
    let help = "pass the value in `env` and read it as \"$NAME\", or in `with` and read the file $DROVEWAY_INPUT";
    code("shell", item, templates, help).map(str::to_owned)
}

fn script<'a>(item: &'a Item, templates: &mut Templates<'a, '_>) -> Read<Action> {
    if !matches!(item.tree, Tree::Map(_)) {
        let help = "pass the value in `with` and read it from `input`, or in `env` and read `process.env`";
        return Ok(Action::Script {
            code: Source::Text(code("script", item, templates, help)?.to_owned()),
            project: None,
        });
    }
    let code = Source::Path(templates.text(required(only_keys(item, &["path", "project"])?, "path")?)?);
    Ok(Action::Script { code, project: optional(item, "project", |item| templates.value(item))? })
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
