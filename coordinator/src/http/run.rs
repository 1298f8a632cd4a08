//! One run in the dashboard, and what can be done to it.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use droveway_proto::v1::runs_server::Runs;
use droveway_proto::v1::{CancelRequest, DecideRequest, Node, ResumeRequest, Status};
use droveway_workflow::Outline;
use serde_json::{Value, json};

use super::call::{Answer, Call};
use super::json;
use crate::access::Right;
use crate::api::Api;
use crate::run_id::RunId;
use crate::runs::level::{Level, Step, parent};
use crate::runs::{artifacts, view};
use crate::store::Store;
use crate::{Core, Error, now_ms};

const PAGE: usize = 50;
/// A larger graph is shown as a map is: in counts and pages.
const DRAWN_MAX: usize = 200;
const ATTENTION_MAX: usize = 4;
const ATTEMPTS_MAX: usize = 100;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Focus {
    path: String,
    status: String,
    page: usize,
}

pub async fn show(State(api): State<Api>, call: Call, Path(id): Path<String>, Query(focus): Query<Focus>) -> Answer {
    let (core, id, path) = (&api.core, api.own_run(&call.allowed(Right::Read)?, &id)?, focus.path.clone());
    let (run, own) = (view::run(core, &id).await?, id.clone());
    let read = move |store: &Store| {
        let mut levels = [Level::new(&path), Level::new(parent(&path))];
        for change in store.changes(&own, 0) {
            let (_, change) = change?;
            levels.iter_mut().for_each(|level| level.add(&change));
        }
        Ok((store.header(&own)?, levels, artifacts::artifacts(store, &own)?))
    };
    let (header, [mut inner, outer], artifacts) = core.store.read(read).await?;
    core.store.settle().await?;
    // A run whose workflow has been lost still shows what it did.
    let workflow = core.workflows.load(&header.namespace, &header.workflow).await;
    let (outline, path) = (workflow.map(|found| found.workflow.outline()).unwrap_or_default(), focus.path.as_str());
    let shape = shape_at(&outline, path);
    if !path.is_empty() && shape.is_none() && inner.own.queued_at_ms == 0 {
        return Err(Error::NotFound(format!("the run has no node `{path}`")).into());
    }

    let mut own = explained(core, &id, path, std::mem::take(&mut inner.own));
    if let (Some(summary), "") = (&run.summary, path) {
        (own["status"], own["reason"]) = (summary.status().name().into(), run.reason.as_str().into());
    }
    let attempts = inner.attempts[inner.attempts.len().saturating_sub(ATTEMPTS_MAX)..].iter().map(|attempt| {
        json!({
            "number": attempt.number, "worker": attempt.worker, "error": json::failure(&attempt.error),
            "started": attempt.started_at_ms, "ended": attempt.ended_at_ms,
        })
    });
    let attempts: Vec<_> = attempts.collect();
    let needs_attention = |node: &&Node| {
        let has_failed = node.status() == Status::Failed && node.items.is_none();
        node.path != path && (has_failed || !node.reason.is_empty())
    };
    let attention = run.nodes.iter().chain(&run.nested).filter(needs_attention).take(ATTENTION_MAX);
    let folder = artifacts::artifact_folder(path) + "/";
    let artifacts = artifacts.iter().filter(|one| path.is_empty() || format!("{}/", one.folder).starts_with(&folder));
    let (at, level) = if inner.inside.is_empty() { (parent(path), outer) } else { (path, inner) };
    Ok(Json(json!({
        "now": now_ms(),
        "summary": run.summary.as_ref().map(json::summary),
        "inputs": json::value(&header.inputs.filter(|_| path.is_empty())),
        "attention": attention.map(|node| json::step(&Node { output: None, ..node.clone() })).collect::<Vec<_>>(),
        "warnings": run.warnings,
        "focus": own,
        "traits": shape.map_or(&[][..], |shape| &shape.traits),
        "attempts": attempts,
        "level": drawn(core, &id, &outline, (at, level), &focus),
        "artifacts": artifacts.take(PAGE).map(|one| json!({"folder": one.folder, "digest": one.digest})).collect::<Vec<_>>(),
    })))
}

fn shape_at<'a>(outline: &'a [Outline], path: &str) -> Option<&'a Outline> {
    let mut ids = path.split('.').map(|part| part.split('[').next().unwrap_or_default());
    let top = ids.next().and_then(|id| outline.iter().find(|node| node.id == id))?;
    ids.try_fold(top, |holder, id| holder.nodes.iter().find(|node| node.id == id))
}

fn explained(core: &Core, run: &RunId, path: &str, Step { shown: (mut node, wake_at), queued_at_ms }: Step) -> Value {
    node.path = path.to_owned();
    node.status = node.status.max(Status::Pending.into());
    node.reason = view::reason(core, run, &node, wake_at);
    let mut step = json::step(&node);
    step["queued"] = queued_at_ms.into();
    step
}

/// A graph whole, or one page of items.
fn drawn(core: &Core, run: &RunId, outline: &[Outline], (at, level): (&str, Level), focus: &Focus) -> Value {
    let Level { mut inside, own, .. } = level;
    let shapes = if at.is_empty() { outline } else { shape_at(outline, at).map_or(&[][..], |holder| &holder.nodes) };
    if (1..=DRAWN_MAX).contains(&shapes.len()) && !inside.keys().any(|path| path.ends_with(']')) {
        let paths = shapes.iter().map(|shape| format!("{at}.{}", shape.id).trim_start_matches('.').to_owned());
        let steps = paths.map(|path| explained(core, run, &path, inside.remove(&path).unwrap_or_default()));
        let shapes = shapes
            .iter()
            .map(|one| json!({"id": one.id, "traits": one.traits, "needs": one.needs, "final": one.is_final}));
        let (steps, shapes): (Vec<_>, Vec<_>) = steps.zip(shapes).unzip();
        return json!({"path": at, "shapes": shapes, "steps": steps, "counts": {}, "more": false});
    }
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    inside.values().for_each(|step| *counts.entry(step.shown.0.status().name()).or_default() += 1);
    if let unseen @ 1.. = own.shown.0.items.unwrap_or(0).saturating_sub(inside.len() as u64) {
        *counts.entry(Status::Pending.name()).or_default() += unseen;
    }
    let mut listed: Vec<_> = inside.into_iter().collect();
    listed.retain(|(_, step)| focus.status.is_empty() || step.shown.0.status().name() == focus.status);
    // Shorter first puts items in the order of their numbers.
    listed.sort_unstable_by(|(one, _), (other, _)| (one.len(), one).cmp(&(other.len(), other)));
    let mut rest = listed.into_iter().skip(focus.page.saturating_mul(PAGE));
    let steps: Vec<_> = rest.by_ref().take(PAGE).map(|(path, step)| explained(core, run, &path, step)).collect();
    json!({"path": at, "shapes": [], "steps": steps, "counts": counts, "more": rest.next().is_some()})
}

pub async fn cancel(State(api): State<Api>, call: Call, Path(id): Path<String>) -> Answer<()> {
    Ok(api.cancel(call.of(CancelRequest { id, force: false })).await.map(drop)?)
}

pub async fn resume(State(api): State<Api>, call: Call, Path(id): Path<String>) -> Answer<()> {
    Ok(api.resume(call.of(ResumeRequest { id, ..Default::default() })).await.map(drop)?)
}

#[derive(serde::Deserialize)]
pub struct Decision {
    path: String,
    approve: bool,
    digest: String,
    comment: String,
}

pub async fn decide(
    State(api): State<Api>,
    call: Call,
    Path(id): Path<String>,
    Json(body): Json<Decision>,
) -> Answer<()> {
    let Decision { path, approve, digest, comment } = body;
    Ok(api.decide(call.of(DecideRequest { id, path, approve, digest, comment })).await.map(drop)?)
}
