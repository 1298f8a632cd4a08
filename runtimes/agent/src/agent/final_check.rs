//! The command that must succeed before a turn may end.

use droveway_runtime_api::Draft;
use droveway_workflow::agent::{Check, Confinement, NameOr};
use droveway_workflow::conversation::data::CheckResult;
use droveway_workflow::conversation::{Event, text};
use serde_json::json;

use super::{Run, error};
use crate::Result;
use crate::built_in::BuiltIn;
use crate::workspace::Access;

const RETRIES: u32 = 2;
const TIMEOUT_MS: u64 = 600_000;

impl Run<'_> {
    /// The check that the last reply has yet to pass. A sub-agent's work is checked with its parent's.
    pub(super) fn pending_check(&self) -> Option<Check> {
        let history = &self.journal.history;
        match self.node.check.as_ref().filter(|_| !history.is_checked && history.assignment.is_none())? {
            NameOr::Name(run) => Some(Check { run: run.clone(), retries: None }),
            NameOr::Whole(check) => Some(check.clone()),
        }
    }

    pub(super) async fn run_check(&mut self, Check { run: command, retries }: Check) -> Result<()> {
        let history = &self.journal.history;
        let failed_before = history.failed_checks;
        let access = if self.node.sandbox.mode == Confinement::ReadOnly { Access::ReadOnly } else { Access::Full };
        let tool_client = self.workspace.tool_client_with(access, &history.layers).await?;
        let arguments = json!({"command": command, "timeout_ms": TIMEOUT_MS, ".must_end": true});
        let (mut ok, mut output) = match tool_client.call(BuiltIn::RunCommand, arguments).await {
            Ok(ran) => (ran["exit_code"] == 0, format!("{}{}", text(&ran, "output"), text(&ran, "note"))),
            Err(cause) => (false, cause),
        };
        let mut drafts = Vec::new();
        match self.workspace.checkpoint().await? {
            Ok(saved) => drafts.extend(saved),
            Err(path) => {
                ok = false;
                output += &format!("\n{path} is protected, so all that the check changed was undone");
            }
        }
        let gives_up = !ok && failed_before >= retries.unwrap_or(RETRIES);
        let end = gives_up.then(|| error("CHECK_FAILED", format!("the final check still fails: {command}")));
        let told = Event::Check(CheckResult { command, ok, output });
        drafts.extend([told].into_iter().chain(end).map(Draft::from));
        self.journal.exchange(drafts, false).await
    }
}
