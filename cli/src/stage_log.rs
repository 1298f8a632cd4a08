//! A staged workflow's events, for a person at a terminal.

use std::io::Write;

use droveway_workflow::conversation::{Event, EventName};
use serde::Deserialize;
use serde_json::Value;

use crate::output::{plain, tell};

const AT_NORMAL: [EventName; 6] = [
    EventName::WorkflowStarted,
    EventName::StageStarted,
    EventName::ToolStarted,
    EventName::ToolFinished,
    EventName::StageFinished,
    EventName::WorkflowFinished,
];

/// The fields that the log shows of any event that has them, so that it also shows the events of a later version.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub run_id: Option<String>,
    pub stage_index: Option<usize>,
    stage_id: Option<String>,
    workflow_name: Option<String>,
    ok: Option<bool>,
    is_error: Option<bool>,
    tool_name: Option<String>,
    // These four are printed as JSON.
    stage_count: Option<Value>,
    tools: Option<Value>,
    remote_tools: Option<Value>,
    turn_index: Option<Value>,
    args_preview: Option<String>,
    result_preview: Option<String>,
    error: Option<String>,
}

impl Entry {
    pub fn show(self, event: &Event, level: &str) {
        if level == "quiet" || (level != "verbose" && !AT_NORMAL.contains(&event.name())) {
            return;
        }
        if let Event::AssistantDelta(piece) = event {
            return drop(write!(std::io::stderr(), "{}", plain(&piece.body.delta)));
        }
        let ok = self.ok.or(self.is_error.map(|failed| !failed));
        let labelled = |label: &str, value: Option<Value>| match value? {
            Value::String(text) => Some(text),
            value => Some(format!("{label}={value}")),
        };
        let words = [
            self.stage_id.or(self.workflow_name),
            ok.map(|ok| if ok { "OK" } else { "FAIL" }.to_owned()),
            self.tool_name,
            labelled("stageCount", self.stage_count),
            labelled("tools", self.tools),
            labelled("remoteTools", self.remote_tools),
            labelled("turnIndex", self.turn_index),
            self.args_preview,
            self.result_preview,
            self.error,
        ];
        let words: Vec<_> = words.into_iter().flatten().collect();
        let gap = if matches!(event, Event::AssistantCompleted(_)) { "\n" } else { "" };
        tell!("{gap}[{}] {}", event.stored_name(), plain(&words.join(" ")));
    }
}
