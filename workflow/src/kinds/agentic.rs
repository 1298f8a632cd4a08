//! `model`, `mcp`, `agent` and `stages` nodes. What holds no expression is checked here, and the rest by the worker.

use serde_json::json;

use super::kind::{Kind, Place, Row, Source};
use super::program::Program;
use crate::agent::Family;
use crate::choice::ImageChoice;
use crate::expression::OPEN;
use crate::expression::Template;
use crate::machine::{Answer, Evaluator};
use crate::parse::Problem;
use crate::parse::document::Item;
use crate::parse::reader::Read;
use crate::parse::reader::{Reader, entries, only_keys_like, optional, required};
use crate::parse::settings::secret_name;
use crate::parse::shapes;
use crate::task::{self, Task};
use crate::{Failure, Node};

pub const AGENT: Row = Row {
    name: "agent",
    meaning: "A model that uses tools in a container; its workspace is /out",
    place: Place::Container,
    keys: &["network"],
    schema: || schema(Family::Agent),
    read: |source| read(Family::Agent, source),
};
pub const STAGES: Row = Row {
    name: "stages",
    meaning: "Runs a staged agent workflow, one task for each stage",
    place: Place::Container,
    keys: &["cache", "network"],
    schema: || schema(Family::Stages),
    read: |source| read(Family::Stages, source),
};
pub const MCP: Row = Row {
    name: "mcp",
    meaning: "Calls one tool of an MCP server",
    place: Place::Container,
    keys: &["cache", "network"],
    schema: || schema(Family::Mcp),
    read: |source| read(Family::Mcp, source),
};
pub const MODEL: Row = Row {
    name: "model",
    meaning: "Makes one model call from a worker",
    place: Place::Worker,
    keys: &["cache", "env", "secrets"],
    schema: || schema(Family::Model),
    read: |source| read(Family::Model, source),
};

/// An agent that has failed for one of these goes on with its conversation when it is raised.
const LIMITS: [&str; 5] = ["budget", "max_calls", "approval_timeout", "fallback", "max_subagents"];

struct Agentic {
    /// Its input is the node's value.
    program: Program,
    family: Family,
    has_container: bool,
    /// Those of MCP servers, which are no variables of the container.
    server_secrets: Vec<String>,
    is_narrowed: bool,
}

fn schema(family: Family) -> serde_json::Value {
    shapes::object(family.keys().iter().map(|key| (*key, shapes::any())), &[])
}

fn read(family: Family, mut source: Source) -> Read<Box<dyn Kind>> {
    let needs_no_program = family == Family::Stages || (family == Family::Model && source.body.get("images").is_some());
    let mut program = Program::read(&mut source, needs_no_program.then_some("base"))?;
    let Source { body, node, templates, settings, .. } = source;
    let (has_container, server_secrets) = check(family, body, templates.reader)?;
    program.with = templates.value_with_texts(body, &["prompt", "system", "instruction"])?;
    if family == Family::Model && node.get("secrets").is_none() {
        // Those of `defaults` are for programs, and a model call has none.
        program.secrets.clear();
    }
    Ok(Box::new(Agentic { program, family, has_container, server_secrets, is_narrowed: settings.network.is_some() }))
}

/// Returns whether it has a container, and the secrets that its MCP servers name.
fn check<'a>(family: Family, item: &'a Item, reader: Reader<'a>) -> Read<(bool, Vec<String>)> {
    let example = match family {
        Family::Model | Family::Agent => "{prompt: Say hello}",
        Family::Mcp => "{server: {url: https://example.com/mcp}, tool: search}",
        Family::Stages => "{path: research.workflow.yaml}",
    };
    for entry in entries(only_keys_like(item, family.keys(), example)?)? {
        let value = reader.json(&entry.value)?;
        if !value.to_string().contains(OPEN) {
            let checked = family.check(json!({&entry.key: value}));
            checked.map_err(|cause| Problem::new(&entry.value.span, format!("`{}`: {cause}", entry.key)))?;
        }
    }
    let mut servers: Vec<&Item> = Vec::new();
    let has_container = match family {
        Family::Model if item.get("prompt").is_some() == item.get("messages").is_some() => {
            return Err(Problem::new(&item.span, "`model` needs one of `prompt` and `messages`"));
        }
        // It starts none, but reads files as a container would, so its cache and a resume must look at them.
        Family::Model => item.get("images").is_some(),
        Family::Mcp => {
            servers.push(required(item, "server")?);
            servers[0].get("run").is_some()
        }
        Family::Stages => required(item, "path").map(|_| true)?,
        Family::Agent => true,
    };
    servers.extend(optional(item, "mcp", entries)?.unwrap_or_default().iter().map(|entry| &entry.value));
    let tables = servers.into_iter().flat_map(|server| ["headers", "env"].map(|key| server.get(key))).flatten();
    let named =
        tables.flat_map(|table| entries(table).unwrap_or_default()).filter_map(|entry| entry.value.get("secret"));
    Ok((has_container, named.map(|name| secret_name(name, reader)).collect::<Read<_>>()?))
}

impl Kind for Agentic {
    fn evaluate(&self, evaluator: &Evaluator, node: &Node) -> Result<Answer, Failure> {
        let Self { family, is_narrowed, .. } = *self;
        self.program
            .evaluate(evaluator, node, |container| Ok(Task::Agentic(task::Agentic { family, is_narrowed, container })))
    }

    fn fingerprint(&self) -> String {
        let is_a_limit = |key: &minijinja::Value| key.as_str().is_some_and(|key| LIMITS.contains(&key));
        let input = match &self.program.with {
            Template::Map(entries) => {
                format!("{:?}", entries.iter().filter(|(key, _)| !is_a_limit(key)).collect::<Vec<_>>())
            }
            whole => format!("{whole:?}"),
        };
        format!("{input} {} {}", self.is_narrowed, self.program.fingerprint_without_input())
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }

    fn image(&self) -> Option<&ImageChoice> {
        self.has_container.then_some(&self.program.image)
    }

    fn secrets(&self) -> Vec<&str> {
        self.program.secrets.iter().chain(&self.server_secrets).map(String::as_str).collect()
    }

    fn roams_its_source(&self) -> bool {
        true
    }

    fn family(&self) -> Option<Family> {
        Some(self.family)
    }
}
