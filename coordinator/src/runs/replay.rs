//! Works out what a task of a run was given. The run stays as it is.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use droveway_proto::v1::Task;
use droveway_workflow::machine::{Effect, Event, Run, leads_to, reopened_down_to};

use super::context::Runs;
use super::evaluate::evaluate;
use crate::convert::{to_record, to_start};
use crate::run_id::RunId;
use crate::store::Change;
use crate::{Error, Result, now_ms};

impl Runs {
    pub async fn task_at(&self, run: &RunId, path: &str) -> Result<Task> {
        let storage = self.shared.store.read();
        let header = storage.header(run).await?;
        let workflow = self.shared.workflows.load(&header.namespace, &header.workflow).await?;
        let (mut latest, _) = storage.latest(run).await?;
        // `finally` sees why its graph was stopping, and the record of the graph's end no longer says.
        let mut stoppings = HashMap::new();
        let note_stopping = |_, change: Change| {
            if leads_to(path, &change.path) && !change.status().has_ended() {
                stoppings.insert(change.path, change.stopping);
            }
        };
        storage.visit_changes(run, 0, note_stopping).await?;
        for change in &mut latest {
            change.stopping = stoppings.remove(&change.path).unwrap_or(change.stopping);
        }
        let is_a_map = latest.iter().any(|change| change.path == path && change.items.is_some());
        let records = reopened_down_to(path, latest.into_iter().map(to_record).collect());
        let records = records.ok_or_else(|| Error::NotFound(format!("the run {run} has begun no work at `{path}`")))?;
        let secrets = Arc::new(header.secrets.clone());
        let mounts = self.mounts_of(&header).await?;
        let now = now_ms();
        let (mut machine, effects) = Run::start(&workflow.workflow, to_start(run, header, mounts), records, now);
        let mut effects = VecDeque::from(effects);
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Dispatch(assignment) if *assignment.attempt.path == *path => {
                    return Ok(workflow.task_of(run.as_str(), &assignment));
                }
                Effect::Evaluate(evaluation) if leads_to(path, evaluation.path()) => {
                    let (evaluated, _) = evaluate(self, run, &workflow, &secrets, evaluation).await?;
                    effects.extend(machine.apply(Event::Evaluated(evaluated), now));
                }
                Effect::Acquire { .. } => effects.extend(machine.apply(Event::Permitted, now)),
                _ => {}
            }
        }
        Err(Error::Invalid(match is_a_map {
            true => format!("`{path}` is a map; name one of its items, such as '{path}[0]'"),
            false => {
                format!("`{path}` has no task: it is a loop or a graph, needs no worker, or failed before it had one")
            }
        }))
    }
}
