//! The keys that `defaults` and a node both take.

use std::sync::Arc;
use std::time::Duration;

use super::Problem;
use super::document::{Item, Tree};
use super::reader::{Read, Reader, count, entries, integer, one_or_many, only_keys_like, optional, required};
use super::templates::Templates;
use crate::definition::{Retry, Variable};
use crate::network::{BadRule, Rule};
use crate::task::{Capture, Resources};
use crate::{Workflow, code};

const RETRIED_CODES: [&str; 15] = [
    code::EXIT,
    code::TIMEOUT,
    code::HTTP,
    code::NETWORK,
    code::OUT_OF_MEMORY,
    code::OUT_OF_DISK,
    code::OUTPUT,
    code::START,
    code::IMAGE,
    code::INTERNAL,
    code::AIRALOGY,
    code::SCRIPT,
    code::MODEL,
    code::MCP,
    code::AGENT,
];

#[derive(Clone)]
pub struct Settings {
    pub image: String,
    pub user: Option<String>,
    pub workdir: Option<Arc<Variable>>,
    pub env: Vec<Arc<Variable>>,
    pub secrets: Vec<String>,
    pub network: Option<Vec<Rule>>,
    pub capture: Option<Capture>,
    pub resources: Resources,
    pub retry: Retry,
    pub timeout: Option<Duration>,
    pub queue: String,
    pub priority: i32,
}

impl Settings {
    pub fn usual(priority: i32) -> Self {
        let image = "base".to_owned();
        let queue = "default".to_owned();
        Self {
            image,
            user: None,
            workdir: None,
            env: Vec::new(),
            secrets: Vec::new(),
            network: None,
            capture: None,
            resources: Resources::default(),
            retry: Retry::default(),
            timeout: None,
            queue,
            priority,
        }
    }

    /// These settings, changed by the keys of `item`. `env` and `resources` change key by key.
    pub fn under<'a>(&self, item: &'a Item, templates: &mut Templates<'a, '_>, are_defaults: bool) -> Read<Self> {
        let reader = templates.reader;
        let mut env = self.env.clone();
        for entry in optional(item, "env", entries)?.unwrap_or_default() {
            if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
                return Err(Problem::new(&entry.key_span, format!("{:?} cannot be the name of a variable", entry.key)));
            }
            env.push(variable(&entry.key, &entry.value, templates, are_defaults)?);
        }
        let workdir = optional(item, "workdir", |item| variable("", item, templates, are_defaults))?;
        let captures = [("text", Capture::Text), ("json", Capture::Json), ("lines", Capture::Lines)];
        Ok(Self {
            image: optional(item, "image", |item| reader.fixed(item))?.unwrap_or(&self.image).to_owned(),
            user: optional(item, "user", |item| user(item, reader))?.or_else(|| self.user.clone()),
            workdir: workdir.or_else(|| self.workdir.clone()),
            env,
            secrets: optional(item, "secrets", |item| {
                one_or_many(item).iter().map(|name| secret_name(name, reader)).collect()
            })?
            .unwrap_or_else(|| self.secrets.clone()),
            network: optional(item, "network", |item| network(item, reader))?.or_else(|| self.network.clone()),
            capture: optional(item, "capture", |item| reader.choice(item, &captures))?.or(self.capture),
            resources: optional(item, "resources", |item| resources(item, reader, self.resources))?
                .unwrap_or(self.resources),
            retry: optional(item, "retry", |item| retry(item, reader))?.unwrap_or_else(|| self.retry.clone()),
            timeout: optional(item, "timeout", |item| reader.period(item))?.or(self.timeout),
            queue: optional(item, "queue", |item| reader.name(item))?.unwrap_or(&self.queue).to_owned(),
            priority: optional(item, "priority", integer)?.unwrap_or(self.priority),
        })
    }
}

fn variable<'a>(
    name: &str,
    item: &'a Item,
    templates: &mut Templates<'a, '_>,
    is_a_default: bool,
) -> Read<Arc<Variable>> {
    if is_a_default {
        templates.uses.inputs.clear();
    }
    let value = templates.text_or_null(item)?;
    let inputs_depth = templates.uses.inputs.first().copied().filter(|_| is_a_default);
    Ok(Arc::new(Variable { name: name.to_owned(), value, inputs_depth }))
}

fn user<'a>(item: &'a Item, reader: Reader<'a>) -> Read<String> {
    let text = reader.fixed(item)?;
    let parts: Vec<&str> = text.split(':').collect();
    if parts.len() > 2 || parts.iter().any(|part| part.is_empty() || part.contains(char::is_whitespace)) {
        return Err(Problem::new(&item.span, format!("{text:?} cannot be a user"))
            .help("write USER or USER:GROUP, each a name or a number"));
    }
    Ok(text.to_owned())
}

pub fn secret_name<'a>(item: &'a Item, reader: Reader<'a>) -> Read<String> {
    let name = Some(reader.fixed(item)?).filter(|name| Workflow::is_secret_name(name)).ok_or_else(|| {
        Problem::new(&item.span, "this cannot be the name of a secret")
            .help("use up to 128 ASCII letters, digits and `_`")
    })?;
    Ok(name.to_owned())
}

fn network<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Vec<Rule>> {
    let allow = required(only_keys_like(item, &["allow"], r#"{allow: ["*.example.com:443"]}"#)?, "allow")?;
    let rule = |item: &'a Item| {
        reader.fixed(item)?.parse().map_err(|cause: BadRule| Problem::new(&item.span, cause.to_string()))
    };
    one_or_many(allow).iter().map(rule).collect()
}

fn resources<'a>(item: &'a Item, reader: Reader<'a>, outer: Resources) -> Read<Resources> {
    only_keys_like(item, &["memory", "cpu", "pids", "disk"], "{memory: 2GiB, cpu: 0.5}")?;
    Ok(Resources {
        memory_bytes: optional(item, "memory", |item| reader.bytes(item))?.or(outer.memory_bytes),
        cpu_millis: optional(item, "cpu", |item| reader.cpu_millis(item))?.or(outer.cpu_millis),
        pids: optional(item, "pids", count)?.or(outer.pids),
        disk_bytes: optional(item, "disk", |item| reader.bytes(item))?.or(outer.disk_bytes),
    })
}

fn retry<'a>(item: &'a Item, reader: Reader<'a>) -> Read<Retry> {
    only_keys_like(item, &["attempts", "backoff", "max_backoff", "on"], "{attempts: 3, backoff: 1s}")?;
    let usual = Retry::default();
    let duration = |key| optional(item, key, |item| reader.duration(item));
    let backoff = duration("backoff")?.unwrap_or(usual.backoff);
    let cause = |item: &'a Item| match item.tree {
        Tree::Number(_) => count(item).map(|exit_code| exit_code.to_string()),
        _ => reader.choice(item, &RETRIED_CODES.map(|code| (code, code))).map(str::to_owned),
    };
    Ok(Retry {
        attempts: optional(item, "attempts", count)?
            .map_or(usual.attempts, |count| count.try_into().unwrap_or(u32::MAX)),
        backoff,
        max_backoff: duration("max_backoff")?.unwrap_or(usual.max_backoff.max(backoff)),
        on: optional(item, "on", |item| one_or_many(item).iter().map(cause).collect())?,
    })
}
