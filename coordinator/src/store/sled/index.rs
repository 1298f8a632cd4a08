//! Finds runs by namespace, status, name, label and batch.
//!
//! Each facet, such as one label with one value, has a range of keys that end in the ids of its runs. The active runs
//! have a range already.

use droveway_proto::v1::{RunSummary, Status};

use super::keys;
use super::tree::Tree;
use crate::Result;
use crate::run_id::RunId;
use crate::store::facets::{self, Facet};
use crate::store::storage::RunFilter;

/// The start of the keys of one facet.
type Prefix = Vec<u8>;

fn prefix(facet: Facet) -> Prefix {
    [&[keys::INDEX][..], &facet].concat()
}

fn of_all(namespace: &str) -> Prefix {
    prefix(facets::facet(namespace, "all", ""))
}

fn of_status(namespace: &str, status: Status) -> Prefix {
    match status {
        Status::Running => keys::active_in(namespace),
        _ => prefix(facets::facet(namespace, "status", status.as_str_name())),
    }
}

fn key(prefix: &[u8], run: &RunId) -> Vec<u8> {
    [prefix, run.as_str().as_bytes()].concat()
}

/// The keys that a run has for as long as it is stored.
pub fn lasting_keys(run: &RunId, summary: &RunSummary) -> Vec<Vec<u8>> {
    let prefixes = facets::of_run(summary).into_iter().map(prefix);
    prefixes.chain([of_all(&summary.namespace)]).map(|prefix| key(&prefix, run)).collect()
}

pub fn status_key(run: &RunId, summary: &RunSummary) -> Vec<u8> {
    key(&of_status(&summary.namespace, summary.status()), run)
}

/// The newest run of a facet whose id sorts below `end`.
fn seek(tree: &Tree, facet: &[u8], end: &[u8]) -> Result<Option<RunId>> {
    let found = tree.0.get_lt([facet, end].concat())?;
    Ok(found.filter(|(key, _)| key.starts_with(facet)).and_then(|(key, _)| keys::run_in(&key)))
}

fn facets_of(filter: &RunFilter) -> Vec<Prefix> {
    let namespace = &*filter.namespace;
    let mut facets: Vec<Prefix> = facets::of_filter(filter).into_iter().map(prefix).collect();
    facets.extend(filter.status.map(|status| of_status(namespace, status)));
    if facets.is_empty() {
        facets.push(of_all(namespace));
    }
    facets
}

/// The newest run below `end` that every facet has. Each facet skips to the run that the one before has found.
fn next_in_all(tree: &Tree, facets: &[Prefix], mut end: Vec<u8>) -> Result<Option<RunId>> {
    let mut candidate = None;
    let mut agreeing = 0;
    for facet in facets.iter().cycle() {
        let Some(found) = seek(tree, facet, &end)? else { break };
        agreeing = if candidate.as_ref() == Some(&found) { agreeing + 1 } else { 1 };
        if agreeing == facets.len() {
            return Ok(Some(found));
        }
        end = [found.as_str().as_bytes(), &[0]].concat();
        candidate = Some(found);
    }
    Ok(None)
}

pub fn runs(tree: &Tree, filter: &RunFilter, before: Option<RunId>, limit: usize) -> Result<Vec<RunSummary>> {
    let facets = facets_of(filter);
    let mut end = before.map_or(vec![u8::MAX], |run| run.as_str().into());
    let mut runs = Vec::new();
    while runs.len() < limit
        && let Some(run) = next_in_all(tree, &facets, end)?
    {
        // It may have ended, or been removed, since its key was read.
        let summary: Option<RunSummary> = tree.get(&keys::of_run(keys::SUMMARY, &run))?;
        runs.extend(summary.filter(|summary| filter.status.is_none_or(|status| status == summary.status())));
        end = run.as_str().into();
    }
    Ok(runs)
}
