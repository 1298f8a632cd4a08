//! One run in the dashboard, and what can be done to it.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use droveway_proto::v1::{CancelRequest, DecideRequest, Node, ResumeRequest, Run, Status};
use droveway_workflow::{Outline, path};
use serde::{Deserialize, Serialize};

use super::call::{Api, Call, Reply};
use super::json::{Failure, Step, Summary, Value};
use crate::history::level::{self, Level};
use crate::run_id::RunId;
use crate::service::{RunDetail, Service};
use crate::{Error, now_ms};

const PAGE: usize = 50;
/// A larger graph is shown as a map is: in counts and pages.
const DRAWN_MAX: usize = 200;
const ATTENTION_MAX: usize = 4;
const ATTEMPTS_MAX: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Focus {
    path: String,
    status: String,
    page: usize,
}

#[derive(Serialize)]
pub struct Page {
    now: u64,
    summary: Summary,
    inputs: Option<Value>,
    /// The other nodes that have failed, or that wait.
    attention: Vec<Step>,
    warnings: Vec<String>,
    focus: Step,
    traits: Vec<&'static str>,
    attempts: Vec<Attempt>,
    level: Drawing,
    artifacts: Vec<Artifact>,
}

#[derive(Serialize)]
struct Attempt {
    number: u32,
    worker: String,
    error: Option<Failure>,
    started: u64,
    ended: u64,
}

impl From<level::Attempt> for Attempt {
    fn from(level::Attempt { number, worker, started_at_ms, ended_at_ms, error }: level::Attempt) -> Self {
        Self { number, worker, error: error.map(Failure::from), started: started_at_ms, ended: ended_at_ms }
    }
}

#[derive(Serialize)]
struct Artifact {
    folder: String,
    digest: String,
}

/// A graph whole, or one page of items.
#[derive(Default, Serialize)]
struct Drawing {
    path: String,
    shapes: Vec<Shape>,
    steps: Vec<Step>,
    /// By status.
    counts: BTreeMap<String, u64>,
    more: bool,
}

#[derive(Serialize)]
struct Shape {
    id: String,
    traits: Vec<&'static str>,
    needs: Vec<usize>,
    r#final: bool,
}

pub async fn show(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Query(focus): Query<Focus>,
) -> Reply<Json<Page>> {
    let path = focus.path.as_str();
    let RunDetail { id, run, inputs, outline, mut inner, outer, artifacts } =
        service.detail(&caller, &id, path).await?;
    let shape = shape_at(&outline, path);
    if !path.is_empty() && shape.is_none() && inner.own.queued_at_ms == 0 {
        return Err(Error::NotFound(format!("the run has no node `{path}`")).into());
    }
    let Run { summary, nodes, nested, reason, warnings, .. } = run;
    let summary = Summary::from(summary.unwrap_or_default());
    let drawer = Drawer { service: &service, run: &id, outline: &outline };

    let mut own = drawer.step(path, std::mem::take(&mut inner.own));
    if path.is_empty() {
        own.status = summary.status.clone();
        own.reason = reason;
    }
    let attempts = inner.attempts.split_off(inner.attempts.len().saturating_sub(ATTEMPTS_MAX));
    let needs_attention = |node: &Node| {
        let has_failed = node.status() == Status::Failed && node.items.is_none();
        node.path != path && (has_failed || !node.reason.is_empty())
    };
    let attention = nodes.into_iter().chain(nested).filter(needs_attention).take(ATTENTION_MAX);
    let folder = path::folder_of(path) + "/";
    let artifacts =
        artifacts.into_iter().filter(|one| path.is_empty() || format!("{}/", one.folder).starts_with(&folder));
    let level = match inner.inside.is_empty() {
        true => drawer.level(path::parent(path), outer, &focus),
        false => drawer.level(path, inner, &focus),
    };
    Ok(Json(Page {
        now: now_ms(),
        summary,
        inputs: Value::of(inputs.filter(|_| path.is_empty())),
        attention: attention.map(|node| Node { output: None, ..node }.into()).collect(),
        warnings,
        focus: own,
        traits: shape.map(|shape| shape.traits.clone()).unwrap_or_default(),
        attempts: attempts.into_iter().map(Attempt::from).collect(),
        level,
        artifacts: artifacts.take(PAGE).map(|one| Artifact { folder: one.folder, digest: one.digest }).collect(),
    }))
}

fn shape_at<'a>(outline: &'a [Outline], path: &str) -> Option<&'a Outline> {
    let mut ids = path::node_ids(path);
    let top = ids.next().and_then(|id| outline.iter().find(|node| node.id == id))?;
    ids.try_fold(top, |holder, id| holder.nodes.iter().find(|node| node.id == id))
}

struct Drawer<'a> {
    service: &'a Service,
    run: &'a RunId,
    outline: &'a [Outline],
}

impl Drawer<'_> {
    fn step(&self, path: &str, level::Step { view, queued_at_ms }: level::Step) -> Step {
        let mut node = view.node;
        node.path = path.to_owned();
        node.status = node.status.max(Status::Pending.into());
        node.reason = self.service.reason(self.run, &node, view.wake_at_ms);
        let mut step = Step::from(node);
        step.queued = queued_at_ms;
        step
    }

    fn level(&self, at: &str, level: Level, focus: &Focus) -> Drawing {
        let shapes = match at {
            "" => self.outline,
            _ => shape_at(self.outline, at).map_or(&[][..], |holder| &holder.nodes),
        };
        let has_items = level.inside.keys().any(|path| path::map_of_item(path).is_some());
        let drawing = match (1..=DRAWN_MAX).contains(&shapes.len()) && !has_items {
            true => self.graph(at, shapes, level),
            false => self.items(level, focus),
        };
        Drawing { path: at.to_owned(), ..drawing }
    }

    fn graph(&self, at: &str, shapes: &[Outline], mut level: Level) -> Drawing {
        let mut drawing = Drawing::default();
        for Outline { id, traits, needs, is_final, .. } in shapes {
            let path = if at.is_empty() { id.clone() } else { format!("{at}.{id}") };
            drawing.steps.push(self.step(&path, level.inside.remove(&path).unwrap_or_default()));
            drawing.shapes.push(Shape {
                id: id.clone(),
                traits: traits.clone(),
                needs: needs.clone(),
                r#final: *is_final,
            });
        }
        drawing
    }

    fn items(&self, Level { inside, own, .. }: Level, focus: &Focus) -> Drawing {
        let mut counts = BTreeMap::<String, u64>::new();
        for step in inside.values() {
            *counts.entry(step.view.node.status().name()).or_default() += 1;
        }
        if let unseen @ 1.. = own.view.node.items.unwrap_or(0).saturating_sub(inside.len() as u64) {
            *counts.entry(Status::Pending.name()).or_default() += unseen;
        }
        let mut listed: Vec<_> = inside.into_iter().collect();
        listed.retain(|(_, step)| focus.status.is_empty() || step.view.node.status().name() == focus.status);
        // Shorter first puts items in the order of their numbers.
        listed.sort_unstable_by(|(one, _), (other, _)| (one.len(), one).cmp(&(other.len(), other)));
        let mut rest = listed.into_iter().skip(focus.page.saturating_mul(PAGE));
        let steps = rest.by_ref().take(PAGE).map(|(path, step)| self.step(&path, step)).collect();
        Drawing { steps, counts, more: rest.next().is_some(), ..Drawing::default() }
    }
}

pub async fn cancel(State(service): State<Api>, Call(caller): Call, Path(id): Path<String>) -> Reply<()> {
    Ok(service.cancel(&caller, CancelRequest { id, force: false }).await?)
}

pub async fn resume(State(service): State<Api>, Call(caller): Call, Path(id): Path<String>) -> Reply<()> {
    service.resume(&caller, ResumeRequest { id, ..Default::default() }).await?;
    Ok(())
}

#[derive(Deserialize)]
pub struct Decision {
    path: String,
    approve: bool,
    digest: String,
    comment: String,
    /// The text of some JSON.
    value: Option<String>,
}

pub async fn decide(
    State(service): State<Api>,
    Call(caller): Call,
    Path(id): Path<String>,
    Json(Decision { path, approve, digest, comment, value }): Json<Decision>,
) -> Reply<()> {
    Ok(service.decide(&caller, DecideRequest { id, path, approve, digest, comment, value }).await?)
}
