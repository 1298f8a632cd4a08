//! The files of a staged run's `aether` folder and its result, folded from its events.

use std::collections::BTreeMap;

use droveway_workflow::conversation::{EventName, text};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Records {
    run: Value,
    /// Of each stage.
    turns: Vec<Vec<Value>>,
}

impl Records {
    pub fn apply(&mut self, event: &Value, run_dir: &str) {
        let index = event["stageIndex"].as_u64().unwrap_or(0) as usize;
        let time = &event["timestamp"];
        let kind = EventName::of(text(event, "type"));
        if kind == EventName::WorkflowStarted {
            self.run = json!({"workflowName": event["workflowName"], "runId": event["runId"], "stageCount": event["stageCount"], "stages": [], "startedAt": time});
            self.turns.clear();
        } else if kind == EventName::WorkflowFinished && self.run.is_object() {
            self.run["finishedAt"] = time.clone();
            self.run["ok"] = event["ok"].clone();
        }
        let Some(stages) = self.run.get_mut("stages").and_then(Value::as_array_mut) else { return };
        if kind == EventName::StageStarted {
            let folder = format!("{run_dir}/workspace/stages/{index}");
            stages.push(json!({"stageIndex": index, "stageId": event["stageId"], "turnCount": 0, "workspaceDir": folder, "outputPreview": ""}));
            self.turns.push(Vec::new());
        }
        let (Some(stage), Some(turns)) = (stages.get_mut(index), self.turns.get_mut(index)) else { return };
        match (kind, turns.last_mut()) {
            (EventName::StageFinished, _) => {
                (stage["outputPreview"], stage["ok"]) = (event["outputPreview"].clone(), event["ok"].clone())
            }
            (EventName::StageTurnStarted, _) => turns
                .push(json!({"turnIndex": event["turnIndex"], "startedAt": time, "assistantText": "", "tools": []})),
            (EventName::StageTurnCompleted, Some(turn)) => {
                (turn["assistantText"], turn["finishedAt"]) = (event["assistantText"].clone(), time.clone())
            }
            (EventName::ToolStarted | EventName::ToolFinished, Some(turn)) => {
                let Some(tools) = turn["tools"].as_array_mut() else { return };
                if tools.last().is_none_or(|tool| tool["toolCallIndex"] != event["toolCallIndex"]) {
                    tools.push(json!({"toolCallIndex": event["toolCallIndex"], "toolName": event["toolName"], "argsPreview": "", "resultPreview": "", "isError": false}));
                }
                for (key, tool) in ["argsPreview", "resultPreview", "isError"].map(|key| (key, tools.len() - 1)) {
                    tools[tool][key] = event.get(key).unwrap_or(&tools[tool][key]).clone();
                }
            }
            _ => {}
        }
        stage["turnCount"] = json!(turns.len());
    }

    /// By their paths in the run's folder: the summary, and the turns of the last so many stages.
    pub fn files(&self, stages: usize) -> BTreeMap<String, String> {
        let turns = self
            .turns
            .iter()
            .enumerate()
            .rev()
            .take(stages)
            .map(|(index, turns)| (format!("aether/stages/{index}/turns.json"), json!(turns)));
        let run = self.run.is_object().then(|| ("aether/run.json".to_owned(), self.run.clone()));
        turns.chain(run).map(|(path, value)| (path, format!("{value:#}\n"))).collect()
    }
}
