//! The system prompt.

use std::collections::BTreeMap;

use droveway_workflow::agent::{Agent, Mode};
use droveway_workflow::{code, stages};
use serde_json::{Value, json};

use super::{Run, mode};
use crate::built_in::BuiltIn;
use crate::journal::Journal;
use crate::{Result, mcp, misconfigured};

const USUAL: &str = include_str!("system_prompt.txt");
const PLANNING: &str = "Before you change anything, have a plan approved with submit_plan.";

/// The node's own, or else the usual one.
pub fn instruction(node: &Agent, journal: &Journal, model: &str) -> Result<String> {
    let Some(own) = &node.instruction else { return Ok(USUAL.trim_end().to_owned()) };
    let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
    let variables = [
        ("owner", journal.owner.split('@').next().unwrap_or_default().to_owned()),
        ("session", journal.host.names().0.to_owned()),
        ("mode", word(json!(mode(node, journal)))),
        ("model", model.to_owned()),
        ("effort", word(json!(node.effort))),
    ];
    let variables: BTreeMap<_, _> = variables.map(|(name, value)| (name.to_owned(), value)).into();
    stages::render(own, &variables).map_err(|cause| misconfigured(format!("`instruction`: {cause}")))
}

impl Run<'_> {
    pub(super) async fn system_prompt(&mut self, model: &str) -> Result<String> {
        let mut parts = vec![instruction(self.node, &self.journal, model)?];
        if mode(self.node, &self.journal) == Mode::Plan {
            parts.push(PLANNING.to_owned());
        }
        parts.extend(mcp::instructions(self.connections));
        let agents_md = self.agents_md().await?;
        if !agents_md.is_empty() {
            parts.push(format!("The workspace's AGENTS.md says:\n{agents_md}"));
        }
        parts.retain(|part| !part.is_empty());
        Ok(parts.join("\n\n"))
    }

    /// It is read once for a turn, or again after a wait, so that the provider's cache of the prompt stays valid.
    async fn agents_md(&mut self) -> Result<String> {
        let history = &self.journal.history;
        if let Some((_, text)) = self.agents_md.as_ref().filter(|(turn, _)| *turn == history.turns) {
            return Ok(text.clone());
        }
        let mut text = String::new();
        if self.node.workspace.is_some() || !history.layers.is_empty() {
            let tool_client = self.workspace.tool_client(&history.layers).await?;
            let read = tool_client.must(BuiltIn::ReadAgentsMd, json!({}), code::CONFIG).await?;
            text = self.journal.host.mask().text(read.as_str().unwrap_or_default());
        }
        self.agents_md = Some((history.turns, text.clone()));
        Ok(text)
    }
}
