//! Decides which results of a run that has ended still hold, and makes the rest pending again.
//!
//! Some of that is known only as the run goes on: a node that follows a failure keeps its result in its pending record,
//! beside a digest of its needs' results, and is done at once if they end as they did before.

mod changes;

use std::collections::BTreeMap;

pub use self::changes::Content;
use self::changes::{ContentOf, GraphChanges, NodeChanges};
use super::record::digest_of_needs;
use super::{Record, Status};
use crate::definition::Graph;
use crate::path::{self, is_inside};
use crate::{Node, Workflow};

/// As `needs_before`, it equals no digest.
const ALWAYS_DIFFERENT: u64 = 0;

pub struct Resumption<'a> {
    pub workflow: &'a Workflow,
    /// The one that the records were made under.
    pub before: &'a Workflow,
    pub content_of: ContentOf<'a>,
    /// The paths that are to run again on request.
    pub from: &'a [String],
}

pub struct Reset {
    /// In the order of their paths.
    pub records: Vec<Record>,
    /// Some work begins anew, so what its attempts have saved must not be taken up.
    pub has_work_anew: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ResumeRefusal {
    #[error("the run has no work at `{0}` to run again")]
    NoSuchWork(String),
    #[error("`{0}` has changed, but it has run and is `at_most_once`; to run it again, add --from '{0}'")]
    AtMostOnce(String),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Fate {
    Keep,
    /// It keeps its result if its needs end as before.
    Hold,
    /// It is pending, and what has succeeded inside it may stay.
    Reopen,
    /// It runs again in full, and so does what follows it.
    Redo,
}

struct Planner<'a> {
    resumption: &'a Resumption<'a>,
    records: BTreeMap<&'a str, &'a Record>,
    reset: BTreeMap<&'a str, Record>,
    has_work_anew: bool,
}

type Planned<T> = Result<T, ResumeRefusal>;

impl Resumption<'_> {
    /// `records` has the latest of each path.
    pub fn reset(&self, records: &[Record]) -> Planned<Reset> {
        let graph = &self.workflow.graph;
        let mut changes = GraphChanges::between(Some(&self.before.graph), graph, self.content_of);
        changes.mark_approvals(graph, false);
        let records: BTreeMap<_, _> = records.iter().map(|record| (&*record.path, record)).collect();
        let is_unknown = |path: &&String| !records.contains_key(path.as_str()) || graph.node_at(path).is_none();
        if let Some(path) = self.from.iter().find(is_unknown) {
            return Err(ResumeRefusal::NoSuchWork(path.clone()));
        }
        let mut planner = Planner { resumption: self, records, reset: BTreeMap::new(), has_work_anew: false };
        planner.graph(graph, &changes, "")?;
        planner.reopen_the_rest();
        Ok(Reset { records: planner.reset.into_values().collect(), has_work_anew: planner.has_work_anew })
    }
}

impl<'a> Planner<'a> {
    /// Returns whether anything in it is redone.
    fn graph(&mut self, graph: &Graph, changes: &GraphChanges, prefix: &str) -> Planned<bool> {
        let mut is_reset = vec![false; graph.nodes.len()];
        let mut forces_followers = vec![false; graph.nodes.len()];
        for &index in &changes.order {
            let node = &*graph.nodes[index];
            let own = &changes.nodes[index];
            let path = format!("{prefix}{}", node.id);
            let is_forced = node.is_final || node.needs.iter().any(|need| forces_followers[*need]);
            let mut has_spent_work = false;
            let fate = match self.own_fate(&path, own) {
                _ if node.is_final => Fate::Redo,
                fate if own.does_other_work && fate != Fate::Redo && self.is_part_done_once(&path, node) => {
                    has_spent_work = true;
                    if fate == Fate::Keep { Fate::Hold } else { fate }
                }
                _ if own.does_other_work || (is_forced && !node.has_at_most_once()) => Fate::Redo,
                Fate::Keep if node.needs.iter().any(|need| is_reset[*need]) => Fate::Hold,
                fate => fate,
            };
            let need = |need: &usize| {
                let id = graph.nodes[*need].id();
                Some((id, *self.records.get(format!("{prefix}{id}").as_str())?))
            };
            let needs_before = digest_of_needs(node, node.needs.iter().filter_map(need));
            let has_redone = self.carry_out(fate, &path, (node, own), Some(needs_before))?;
            if has_spent_work {
                self.warn_of_spent_work(&path);
            }
            is_reset[index] = fate != Fate::Keep;
            forces_followers[index] = has_redone || is_forced;
            self.has_work_anew |= has_redone && !node.is_final;
        }
        Ok(forces_followers.contains(&true))
    }

    /// Whether it is an `at_most_once` task of an unfinished map or loop. Its other items could not be corrected if that
    /// meant repeating those that are done.
    fn is_part_done_once(&self, path: &str, node: &Node) -> bool {
        let has_succeeded = |path: &str| self.records.get(path).is_some_and(|record| record.output.is_some());
        let is_in_an_open_map = path::maps_above(path).any(|map| !has_succeeded(map));
        let has_done_items = self.beneath(path, '[').any(|(_, item)| item.output.is_some());
        node.is_at_most_once() && if has_succeeded(path) { is_in_an_open_map } else { has_done_items }
    }

    /// Of the work at or beneath `path` that keeps its result.
    fn warn_of_spent_work(&mut self, path: &str) {
        let own = self.records.get_key_value(path).map(|(path, record)| (*path, *record));
        let items = self.beneath(path, '[').filter(|_| own.is_some_and(|(_, record)| record.output.is_none()));
        for (path, record) in own.into_iter().chain(items).collect::<Vec<_>>() {
            if record.output.is_some() && !self.resumption.from.iter().any(|from| from == path) {
                let held = self.reset.entry(path).or_insert(Record { status: Status::Pending, ..record.clone() });
                held.warnings =
                    vec!["it is `at_most_once`, so it keeps its result from before the correction".to_owned()];
            }
        }
    }

    /// Whatever its needs do.
    fn own_fate(&self, path: &str, changes: &NodeChanges) -> Fate {
        let from = self.resumption.from;
        let has_succeeded = self.records.get(path).is_some_and(|record| record.output.is_some());
        if from.iter().any(|requested| requested == path) {
            Fate::Redo
        } else if !has_succeeded
            || changes.must_reopen
            || changes.must_ask_again
            || from.iter().any(|requested| is_inside(requested, path))
        {
            Fate::Reopen
        } else {
            Fate::Keep
        }
    }

    /// Returns whether it, or anything inside it, is redone.
    fn carry_out(
        &mut self,
        fate: Fate,
        path: &str,
        (node, changes): (&Node, &NodeChanges),
        needs_before: Option<u64>,
    ) -> Planned<bool> {
        let Some((&path, &record)) = self.records.get_key_value(path) else { return Ok(fate == Fate::Redo) };
        // One that an earlier resume never reached still rests on what its needs gave before that.
        let needs_before = record.needs_before.or(needs_before);
        match fate {
            Fate::Keep => {}
            Fate::Hold => {
                drop(self.reset.insert(path, Record { status: Status::Pending, needs_before, ..record.clone() }))
            }
            Fate::Reopen => {
                self.reset.insert(path, Record { needs_before, ..record.pending_again(Some(node)) });
                return self.inside(path, node, changes);
            }
            Fate::Redo => self.redo(path, record, node.is_final)?,
        }
        Ok(fate == Fate::Redo)
    }

    /// The items or rounds of work that is reopened, or the nodes of its graph.
    fn inside(&mut self, path: &'a str, node: &Node, changes: &NodeChanges) -> Planned<bool> {
        let is_direct = |inner: &&str| path::parent(inner) == path;
        let items: Vec<&str> = self.beneath(path, '[').map(|(inner, _)| inner).filter(is_direct).collect();
        let mut has_redone = false;
        for item in items {
            let fate = match self.own_fate(item, changes) {
                // What has changed is the list, or a condition, and not the work of an item that is still in it.
                Fate::Reopen if self.holds_as_it_is(item, node, changes) => Fate::Keep,
                fate => fate,
            };
            has_redone |= self.carry_out(fate, item, (node, changes), None)?;
        }
        if let (Some(graph), Some(inside)) = (node.nested_graph(), &changes.inside)
            && self.beneath(path, '.').next().is_some()
        {
            has_redone |= self.graph(graph, inside, &format!("{path}."))?;
        }
        Ok(has_redone)
    }

    fn holds_as_it_is(&self, item: &str, node: &Node, changes: &NodeChanges) -> bool {
        let is_single_piece = node.nested_graph().is_none() && self.beneath(item, '[').next().is_none();
        is_single_piece && self.own_fate(item, &NodeChanges::default()) == Fate::Keep && !changes.must_ask_again
    }

    fn beneath(&self, path: &str, opening: char) -> impl Iterator<Item = (&'a str, &'a Record)> {
        let prefix = format!("{path}{opening}");
        let from = (std::ops::Bound::Included(prefix.as_str()), std::ops::Bound::Unbounded);
        let later = self.records.range::<str, _>(from).map(|(inner, record)| (*inner, *record));
        later.take_while(move |(inner, _)| inner.starts_with(&prefix))
    }

    /// The nodes of `finally` are for one ending of the run, so `at_most_once` holds anew for the next.
    fn redo(&mut self, path: &'a str, record: &'a Record, is_final: bool) -> Planned<()> {
        let all: Vec<_> =
            [(path, record)].into_iter().chain(self.beneath(path, '[')).chain(self.beneath(path, '.')).collect();
        for (inner, record) in all {
            let is_requested = self.resumption.from.iter().any(|from| from == inner || is_inside(inner, from));
            let pending = record.pending_again(self.resumption.workflow.graph.node_at(inner));
            if pending.is_spent && !is_requested && !is_final {
                return Err(ResumeRefusal::AtMostOnce(inner.to_owned()));
            }
            let needs_before = (inner == path).then_some(ALWAYS_DIFFERENT);
            let anew = Record { needs_before, is_spent: false, skips_cache: is_requested, child: None, ..pending };
            self.reset.insert(inner, anew);
        }
        Ok(())
    }

    /// The run itself, sub-agents, and nodes that the workflow no longer has. A failure inside work that has succeeded,
    /// such as a tolerated item, stays.
    fn reopen_the_rest(&mut self) {
        let stands = |path: &str| {
            self.reset.get(path).or(self.records.get(path).copied()).is_some_and(|record| record.output.is_some())
        };
        let is_in_work_that_stands = |path: &str| path::ancestors(path).any(stands);
        let is_open = |path: &str, record: &Record| {
            record.status != Status::Pending && (path.is_empty() || !(stands(path) || is_in_work_that_stands(path)))
        };
        let rest: Vec<_> = self
            .records
            .iter()
            .filter(|(path, record)| !self.reset.contains_key(*path) && is_open(path, record))
            .map(|(path, record)| (*path, record.pending_again(None)))
            .collect();
        self.reset.extend(rest);
    }
}
