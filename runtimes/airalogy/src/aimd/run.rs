//! One run of a workflow, as a pure machine: it goes on until it needs an assigner's answer.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::definition::{Assigner, Definition, Node, Transition};
use super::positive_integer;
use super::state::{State, Step};

/// Passes times transitions.
const STEPS_MAX: u64 = 100_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    pub workflow_id: Option<String>,
    transition_ids: Option<Vec<String>>,
    max_passes: Value,
    transition_outputs: Option<Map<String, Value>>,
    node_iterations: Option<Map<String, Value>>,
    /// Seconds for each assigner.
    pub timeout: Option<f64>,
}

pub enum Next<'a> {
    /// A transition was executed or skipped.
    Going,
    /// Give its outputs, or its message, to [`AimdRun::answer`].
    Ask {
        assigner: &'a Assigner,
        inputs: Map<String, Value>,
    },
    Done,
}

pub struct AimdRun<'a> {
    definition: &'a Definition,
    assigners: HashMap<&'a str, &'a Assigner>,
    node_indices: HashMap<&'a str, usize>,
    order: Vec<&'a Transition>,
    is_single: bool,
    /// Of all steps, over all passes.
    position: u64,
    end: u64,
    executions: HashMap<&'a str, u64>,
    state: State,
    executed: Vec<Value>,
    skipped: Vec<Value>,
    attempts: Vec<Value>,
    input_steps: Vec<Value>,
    /// Two for each target, without their index.
    own_steps: Vec<[Value; 2]>,
}

impl<'a> AimdRun<'a> {
    /// With `only`, that transition alone, whatever its `max_iterations`.
    pub fn new(
        definition: &'a Definition,
        (records, only, options): (Map<String, Value>, Option<String>, Options),
        limit: u64,
    ) -> Step<Self> {
        let passes = match &options.max_passes {
            passes if passes.is_null() || only.is_some() => 1,
            passes => positive_integer(passes).ok_or("maxPasses must be a positive integer")?,
        };
        let known: HashMap<&str, _> = definition.transitions.iter().map(|one| (one.id.as_str(), one)).collect();
        let find =
            |id: &String| known.get(&**id).copied().ok_or_else(|| format!("workflow transition not found: {id}"));
        let order: Vec<&Transition> = match only.clone().map(|id| vec![id]).or(options.transition_ids) {
            Some(ids) => ids.iter().map(find).collect::<Step<_>>()?,
            None => definition.transitions.iter().collect(),
        };
        let end = passes.saturating_mul(order.len() as u64);
        if end > STEPS_MAX {
            return Err(format!("maxPasses times the transitions is {end} steps; the limit is {STEPS_MAX}"));
        }
        let nodes = || definition.nodes.iter().enumerate();
        Ok(Self {
            definition,
            assigners: definition.assigners.iter().map(|assigner| (assigner.id.as_str(), assigner)).collect(),
            node_indices: nodes().map(|(index, node)| (node.id.as_str(), index)).collect(),
            order,
            is_single: only.is_some(),
            position: 0,
            end,
            executions: HashMap::new(),
            input_steps: nodes().filter_map(|(index, node)| Some(given(index, node, records.get(&node.id)?))).collect(),
            state: State {
                records,
                transition_outputs: options.transition_outputs.unwrap_or_default(),
                node_iterations: options.node_iterations.unwrap_or_default(),
                limit,
                spent: 0.into(),
            },
            executed: Vec::new(),
            skipped: Vec::new(),
            attempts: Vec::new(),
            own_steps: Vec::new(),
        })
    }

    fn current(&self) -> &'a Transition {
        self.order[(self.position % self.order.len() as u64) as usize]
    }

    pub fn advance(&mut self) -> Step<Next<'a>> {
        if self.position == self.end {
            return Ok(Next::Done);
        }
        let transition = self.current();
        let executions = self.executions.get(&*transition.id).copied().unwrap_or(0);
        if !self.is_single && transition.max_iterations.is_some_and(|limit| executions >= limit) {
            return self.skip("max_iterations");
        }
        if !transition.texts.get("when").map_or(Ok(true), |condition| self.state.holds(condition))? {
            return self.skip("when_false");
        }
        let Some(&assigner) = transition.texts.get("run").and_then(|id| self.assigners.get(&**id)) else {
            return self.execute().map(|()| Next::Going);
        };
        if assigner.runtime != "python" {
            return Err(format!("Unsupported workflow assigner runtime: {}", assigner.runtime));
        }
        let resolved = |(name, value): (&String, _)| Ok((name.clone(), self.state.resolve(value, 1)?));
        let spent = self.state.spent.get();
        let inputs = transition.inputs.iter().flatten().map(resolved).collect::<Step<_>>()?;
        // Inputs are not kept.
        self.state.spent.set(spent);
        Ok(Next::Ask { assigner, inputs })
    }

    pub fn answer(&mut self, answer: Step<Value>) -> Step<()> {
        let Transition { id, texts, .. } = self.current();
        let answer = answer.and_then(|outputs| self.state.spend(&outputs, 0).map(|()| outputs));
        let mut attempt = json!({"transition": id, "assigner": texts.get("run"), "runtime": "sandbox"});
        match &answer {
            Ok(outputs) => (attempt["status"], attempt["outputs"]) = (json!("succeeded"), outputs.clone()),
            Err(message) => (attempt["status"], attempt["message"]) = (json!("failed"), json!(message)),
        }
        self.attempts.push(attempt);
        self.state.transition_outputs.insert(id.clone(), answer?);
        self.execute()
    }

    fn skip(&mut self, reason: &str) -> Step<Next<'a>> {
        let skipped = json!({"id": self.current().id, "reason": reason});
        self.state.spend(&skipped, 0)?;
        self.skipped.push(skipped);
        self.position += 1;
        Ok(Next::Going)
    }

    fn execute(&mut self) -> Step<()> {
        let Transition { id, from, to, texts, assign, .. } = self.current();
        let mut written = HashMap::new();
        for (target, fields) in assign.iter().flatten() {
            written.insert(target, self.state.assign(target, fields)?);
        }
        let mut executed = json!({"id": id, "from": from, "to": to});
        texts.get("run").into_iter().for_each(|assigner| executed["run"] = json!(assigner));
        for node in to {
            let count = self.state.iteration(node).saturating_add(1);
            let index = self.node_indices.get(&**node);
            self.state.node_iterations.insert(node.clone(), count.into());
            let chosen = json!({
                "thought": null, "transition_id": id, "from": from, "node_id": node, "protocol_index": index,
                "end_path": false,
            });
            self.state.spend(&chosen, 0)?;
            let filled = json!({
                "thought": null, "transition_id": id, "node_id": node, "protocol_index": index,
                "values": written.remove(node).unwrap_or_default(),
            });
            self.own_steps.push([chosen, filled]);
        }
        self.executed.push(executed);
        *self.executions.entry(id).or_default() += 1;
        self.position += 1;
        Ok(())
    }

    fn steps(&self, input_steps: &[Value]) -> Vec<Value> {
        let step = |step, index, mode, data| json!({"step": step, "path_index": index, "mode": mode, "data": data});
        let given = (1..).zip(input_steps).map(|(index, data)| step("record_protocol", index, "user", data));
        let own = (input_steps.len() + 1..).zip(&self.own_steps).flat_map(|(index, [chosen, filled])| {
            [
                step("add_next_protocol", index, "ai", chosen),
                step("add_initial_values_for_fields_in_next_protocol", index, "ai", filled),
            ]
        });
        given.chain(own).collect()
    }

    /// The result object.
    pub fn finish(self, failure: Option<&str>) -> Value {
        let status = match failure {
            Some(_) => "waiting_for_next_protocol",
            None if self.executed.is_empty() => "completed",
            None => "waiting_for_record",
        };
        let mut result = json!({"success": failure.is_none()});
        failure.into_iter().for_each(|message| result["message"] = message.into());
        result["data"] = json!({
            "workflow": self.definition,
            "records": self.state.records,
            "transition_outputs": self.state.transition_outputs,
            "executed_transitions": self.executed,
            "skipped_transitions": self.skipped,
            "attempts": self.attempts,
            "node_iterations": self.state.node_iterations,
            "path_steps": self.steps(if self.is_single { &[] } else { &self.input_steps }),
            "workflow_data": {
                "protocols_info": self.definition.nodes.iter().enumerate().map(described).collect::<Value>(),
                "path_data": {"path_status": status, "steps": self.steps(&self.input_steps)},
            },
        });
        result
    }
}

/// The step of a record that the run began with.
fn given(index: usize, node: &Node, record: &Value) -> Value {
    let text = |key: &str| record[key].as_str().filter(|text| !text.trim().is_empty());
    let id = text("record_id").or_else(|| text("id"));
    let full_id = text("airalogy_record_id");
    let versions = [&record["record_version"], &record["version"], &record["metadata"]["record_ver"]];
    json!({
        "node_id": node.id,
        "protocol_index": index,
        "record_id": id,
        "record_version": versions.into_iter().find_map(positive_integer),
        "airalogy_record_id": full_id,
        "record_ref_available": id.or(full_id).is_some(),
        "source": "input",
    })
}

fn described((index, Node { id, texts }): (usize, &Node)) -> Value {
    json!({
        "protocol_index": index,
        "protocol_id": texts.get("protocol_id").or(texts.get("protocol")),
        "protocol_version": texts.get("protocol_version"),
        "airalogy_protocol_id": texts.get("protocol_id"),
        "protocol_data": {
            "node_id": id,
            "title": texts.get("title"),
            "description": texts.get("description"),
            "protocol_path": texts.get("protocol"),
            "markdown": null,
            "model": null,
            "assigner": null,
            "field_json_schema": null,
        },
    })
}
