//! A run as seen from one of its nodes. Its cost does not grow with the run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use droveway_proto::v1::{Artifact, Node, RunSummary, Status, Value};
use droveway_workflow::{Outline, path};

use super::context::{OwnRun, Service};
use crate::access::{Caller, Right};
use crate::content::workflows::Compiled;
use crate::digest::short_digest;
use crate::history::Attempt;
use crate::history::index::{Part, RunIndex, Step};
use crate::history::layout::{Layout, can_be_drawn, lay_out};
use crate::run_id::RunId;
use crate::{Error, Result, now_ms};

/// A node, and the wanted part of each list.
pub struct Focus {
    pub path: String,
    /// It narrows the steps of a level that is a list.
    pub status: Option<Status>,
    pub steps: Range<usize>,
    pub attention: Range<usize>,
    pub attempts: Range<usize>,
    pub artifacts: Range<usize>,
}

pub struct Shown {
    pub node: Node,
    /// 0 if it has not begun.
    pub queued_at_ms: u64,
    pub changed_at_ms: u64,
    pub has_items: bool,
}

/// What is inside the focus, or else beside it.
pub enum Level {
    /// `layout` differs for graphs that may be drawn differently.
    Graph {
        layout: String,
        ids: Vec<String>,
        steps: Vec<Shown>,
    },
    List {
        counts: BTreeMap<Status, usize>,
        steps: Part<Shown>,
    },
}

pub struct Detail {
    pub summary: RunSummary,
    pub inputs: Option<Value>,
    pub warnings: Vec<String>,
    /// With its output and any payload.
    pub focus: Shown,
    pub traits: Vec<&'static str>,
    /// For an agent. It grows whenever its conversation begins anew.
    pub conversation: Option<u32>,
    pub changes: u64,
    /// Newest first.
    pub attempts: Part<Attempt>,
    pub last_attempt: Option<u32>,
    pub attention: Part<Shown>,
    pub artifacts: Part<Artifact>,
    pub level_path: String,
    pub level: Level,
}

fn shape_at<'a>(outline: &'a [Outline], path: &str) -> Option<&'a Outline> {
    let mut ids = path::node_ids(path);
    let top = ids.next().and_then(|id| outline.iter().find(|node| node.id == id))?;
    ids.try_fold(top, |holder, id| holder.nodes.iter().find(|node| node.id == id))
}

/// Empty unless the work at this path is a graph.
fn graph_at<'a>(outline: &'a [Outline], path: &str) -> &'a [Outline] {
    if path.is_empty() { outline } else { shape_at(outline, path).map_or(&[], |holder| &holder.nodes) }
}

/// The digest itself would lead a token that may only read to the workflow's source.
fn layout_name(workflow: &Compiled, path: &str) -> String {
    short_digest(format!("{} {}", workflow.digest, path::without_indices(path)).as_bytes())
}

/// Whether the path names a map or a loop as a whole, and not one of its items.
fn repeats(outline: &[Outline], path: &str) -> bool {
    let traits = shape_at(outline, path).map_or(&[][..], |shape| &shape.traits);
    path::index_of(path).is_none() && traits.iter().any(|name| ["map", "matrix", "loop"].contains(name))
}

/// The focus if it has work inside, or else the nearest above it that has.
fn level_around<'a>(index: &RunIndex, outline: &[Outline], focus: &'a str) -> &'a str {
    let mut at = focus;
    while index.item_count(at) == 0 && (graph_at(outline, at).is_empty() || repeats(outline, at)) && !at.is_empty() {
        at = path::parent(at);
    }
    at
}

impl Service {
    pub async fn detail(&self, caller: &Caller, id: &str, focus: Focus) -> Result<Detail> {
        let OwnRun { id, .. } = self.own_run(caller, Right::Read, id).await?;
        let header = self.storage().header(&id).await?;
        let workflow = self.shared.workflows.load(&header.namespace, &header.workflow).await?;
        let outline = self.viewed.outline(&workflow).await?;
        let summary = self.storage().summary(&id).await?;
        // After the summary, so that a run that has ended shows no work under way.
        let index = self.viewed.index_of(&self.shared.store, &id).await?;
        let path = focus.path.as_str();
        let shape = shape_at(&outline, path);
        let is_of_the_graph = shape.is_some() && path::index_of(path).is_none();
        if !(path.is_empty() || is_of_the_graph || index.has(path)) {
            return Err(Error::NotFound(format!("the run has no node `{path}`")));
        }
        let mut own = index.step(path);
        let mut attempts = std::mem::take(&mut own.attempts);
        attempts.reverse();

        let artifacts = {
            let (total, all) = index.artifacts.of(path);
            Part { total, items: all.skip(focus.artifacts.start).take(focus.artifacts.len()).cloned().collect() }
        };
        let is_an_agent = workflow.workflow.has_agent_at(path) && !repeats(&outline, path);
        // A sub-agent is no node, and begins anew with its parent.
        let agent = if shape.is_some() { path } else { path::parent(path) };
        let level_path = level_around(&index, &outline, path);
        Ok(Detail {
            summary,
            inputs: header.inputs.filter(|_| path.is_empty()),
            warnings: index.warnings.after(workflow.warnings.iter().cloned().chain(header.warnings).collect()),
            traits: shape.map(|shape| shape.traits.clone()).unwrap_or_default(),
            conversation: is_an_agent.then(|| index.step(agent).generation),
            changes: index.sequence,
            last_attempt: attempts.first().map(|attempt| attempt.number),
            attempts: Part::of(attempts.into_iter(), focus.attempts.clone()),
            attention: index.attention(focus.attention.clone()).map(|step| self.shown(&id, step)),
            artifacts,
            level: self.level(&id, &index, (&workflow, &outline), level_path, &focus),
            level_path: level_path.to_owned(),
            focus: self.shown_whole(&id, own).await?,
        })
    }

    fn level(
        &self,
        run: &RunId,
        index: &RunIndex,
        (workflow, outline): (&Compiled, &[Outline]),
        at: &str,
        focus: &Focus,
    ) -> Level {
        let show = |step| self.shown(run, step);
        if index.item_count(at) > 0 {
            let steps = index.items(at, focus.status, focus.steps.clone()).map(show);
            return Level::List { counts: index.item_counts(at), steps };
        }
        let nodes = graph_at(outline, at);
        let paths = nodes.iter().map(|node| path::of_node(at, &node.id));
        if can_be_drawn(nodes) {
            let ids = nodes.iter().map(|node| node.id.clone()).collect();
            let steps = paths.map(|path| show(index.step(&path))).collect();
            return Level::Graph { layout: layout_name(workflow, at), ids, steps };
        }
        let mut counts = BTreeMap::new();
        let mut listed = Vec::new();
        for path in paths {
            let status = index.status_at(&path);
            *counts.entry(status).or_default() += 1;
            listed.extend(focus.status.is_none_or(|wanted| wanted == status).then_some(path));
        }
        let steps = Part::of(listed.into_iter(), focus.steps.clone()).map(|path| show(index.step(&path)));
        Level::List { counts, steps }
    }

    /// Of the graph at this path, with its name.
    pub async fn layout(&self, caller: &Caller, id: &str, path: &str) -> Result<(String, Arc<Layout>)> {
        let OwnRun { id, .. } = self.own_run(caller, Right::Read, id).await?;
        let header = self.storage().header(&id).await?;
        let workflow = self.shared.workflows.load(&header.namespace, &header.workflow).await?;
        let outline = self.viewed.outline(&workflow).await?;
        if !can_be_drawn(graph_at(&outline, path)) {
            return Err(Error::NotFound(format!("the run has no graph at `{path}` that can be drawn")));
        }
        let name = layout_name(&workflow, path);
        let path = path.to_owned();
        let make = async {
            Result::<_>::Ok((64 << 10, tokio::task::spawn_blocking(move || lay_out(graph_at(&outline, &path))).await?))
        };
        let layout = self.viewed.layouts.get(&name, make).await?;
        Ok((name, layout))
    }

    pub(super) fn shown(&self, run: &RunId, step: Step) -> Shown {
        let reason = self.reason_of(run, &step.view);
        let Step { view, queued_at_ms, changed_at_ms, has_items, .. } = step;
        Shown { node: view.into_node(reason, now_ms()), queued_at_ms, changed_at_ms, has_items }
    }

    /// With its output and any payload, which only the store has.
    pub(super) async fn shown_whole(&self, run: &RunId, step: Step) -> Result<Shown> {
        if !step.has_values {
            return Ok(self.shown(run, step));
        }
        let latest = self.storage().changes(run, step.sequence..=step.sequence).await?.items.pop();
        let mut shown = self.shown(run, step);
        if let Some((_, change)) = latest.filter(|_| shown.node.status() != Status::Pending) {
            shown.node.output = change.output;
            shown.node.approval = change.approval;
        }
        Ok(shown)
    }
}
