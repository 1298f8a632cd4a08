//! The files of a staged run's `aether` folder and its result, folded from its events.

use std::collections::BTreeMap;

use droveway_workflow::conversation::Event;
use droveway_workflow::conversation::data::StageCall;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Records {
    run: Value,
    /// Of each stage.
    turns: Vec<Vec<Value>>,
}

impl Records {
    pub fn apply(&mut self, event: &Event, run_dir: &str) {
        let Some(stamp) = event.stamp() else { return };
        let index = stamp.stage_index.unwrap_or(0);
        let time = &stamp.timestamp;
        match event {
            Event::WorkflowStarted(started) => {
                self.run = json!({"workflowName": stamp.workflow_name, "runId": stamp.run_id, "stageCount": started.body.stage_count, "stages": [], "startedAt": time});
                self.turns.clear();
            }
            Event::WorkflowFinished(finished) if self.run.is_object() => {
                self.run["finishedAt"] = json!(time);
                self.run["ok"] = json!(finished.body.ok);
            }
            _ => {}
        }
        let Some(stages) = self.run.get_mut("stages").and_then(Value::as_array_mut) else { return };
        if matches!(event, Event::StageStarted(_)) {
            let folder = format!("{run_dir}/workspace/stages/{index}");
            stages.push(json!({"stageIndex": index, "stageId": stamp.stage_id, "turnCount": 0, "workspaceDir": folder, "outputPreview": ""}));
            self.turns.push(Vec::new());
        }
        let (Some(stage), Some(turns)) = (stages.get_mut(index), self.turns.get_mut(index)) else { return };
        match (event, turns.last_mut()) {
            (Event::StageFinished(finished), _) => {
                stage["outputPreview"] = json!(finished.body.output_preview);
                stage["ok"] = json!(finished.body.ok);
            }
            (Event::StageTurnStarted(started), _) => {
                turns.push(
                    json!({"turnIndex": started.body.turn_index, "startedAt": time, "assistantText": "", "tools": []}),
                );
            }
            (Event::StageTurnCompleted(completed), Some(turn)) => {
                turn["assistantText"] = json!(completed.body.assistant_text);
                turn["finishedAt"] = json!(time);
            }
            (Event::ToolStarted(started), Some(turn)) => {
                let Some(tool) = record_of(&started.body.call, turn) else { return };
                tool["argsPreview"] = json!(started.body.args_preview);
            }
            (Event::ToolFinished(finished), Some(turn)) => {
                let Some(tool) = record_of(&finished.body.call, turn) else { return };
                tool["resultPreview"] = json!(finished.body.result_preview);
                tool["isError"] = json!(finished.body.is_error);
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

/// Adds the record if the turn's last is of another call.
fn record_of<'a>(call: &StageCall, turn: &'a mut Value) -> Option<&'a mut Value> {
    let tools = turn["tools"].as_array_mut()?;
    if tools.last().is_none_or(|tool| tool["toolCallIndex"] != json!(call.tool_call_index)) {
        tools.push(json!({"toolCallIndex": call.tool_call_index, "toolName": call.tool_name, "argsPreview": "", "resultPreview": "", "isError": false}));
    }
    tools.last_mut()
}
