//! A node's definition as text, by which two versions of it are compared. The text is never stored.

use crate::Node;
use crate::definition::{Action, Kind, Program};
use crate::expression::Template;

/// An agent that has failed for one of these goes on with its conversation when it is raised.
const AGENT_LIMITS: [&str; 5] = ["budget", "max_calls", "approval_timeout", "fallback", "max_subagents"];

impl Node {
    /// What decides the result of each of its items and rounds. Limits, retries and scheduling do not.
    pub fn work(&self) -> String {
        let kind = match &self.kind {
            Kind::Program(program) => work_of(program),
            Kind::Http(http) => format!("{http:?}"),
            Kind::Echo(value) => format!("echo {value:?}"),
            Kind::Value(value) => format!("value {value:?}"),
            Kind::Sleep(time) => format!("sleep {time:?}"),
            Kind::Approval { payload, .. } => format!("approval {payload:?}"),
            Kind::Graph(nested) => {
                let inputs = nested.inputs.iter().flat_map(|inputs| &inputs.0);
                let defaults: Vec<_> = inputs.map(|(name, input)| (name, &input.default)).collect();
                format!("graph {:?} {defaults:?}", nested.with)
            }
        };
        let version = self.cache.as_ref().and_then(|cache| cache.key.as_ref());
        format!("{kind} {:?} {version:?} {} {}", self.files, self.map.is_some(), self.repeat.is_some())
    }

    /// What decides whether and how often it runs.
    pub fn control(&self) -> String {
        let map = self.map.as_ref().map(|map| (&map.over, map.tolerate));
        format!("{:?} {:?} {:?} {map:?} {:?}", self.join, self.when, self.assert, self.repeat)
    }

    /// Whether it may hand a task the path of a file.
    pub fn hands_on_values(&self) -> bool {
        matches!(self.kind, Kind::Value(_) | Kind::Echo(_) | Kind::Graph(_))
    }

    /// Whether its task may read any file of /src, whatever its definition names.
    pub fn roams_its_source(&self) -> bool {
        let Kind::Program(program) = &self.kind else { return false };
        matches!(program.action, Action::Agentic { .. } | Action::Script { project: Some(_), .. })
    }
}

fn work_of(program: &Program) -> String {
    let Program { action, image, with, env, secrets, volumes, .. } = program;
    let with = match (action, with) {
        (Action::Agentic { .. }, Template::Map(entries)) => {
            let is_limit = |key: &minijinja::Value| key.as_str().is_some_and(|key| AGENT_LIMITS.contains(&key));
            format!("{:?}", entries.iter().filter(|(key, _)| !is_limit(key)).collect::<Vec<_>>())
        }
        _ => format!("{with:?}"),
    };
    format!("{action:?} {image:?} {with} {env:?} {secrets:?} {volumes:?}")
}
