//! The archives that a run's tasks have left, folded from its changes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use droveway_proto::v1::{Artifact, Status};
use droveway_workflow::path;

use crate::store::Change;

/// Puts each number's length before it, so that `count/2` comes before `count/10`.
fn sort_key(folder: &str) -> String {
    let step = |name: &str| match name.bytes().all(|byte| byte.is_ascii_digit()) {
        true => format!("{}{name}", name.len()),
        false => name.to_owned(),
    };
    folder.split('/').map(step).collect::<Vec<_>>().join("/")
}

fn beneath(key: &str) -> Range<String> {
    format!("{key}/")..format!("{key}0")
}

fn folders_above(key: &str) -> impl Iterator<Item = &str> {
    key.match_indices('/').map(|(at, _)| &key[..at])
}

/// What each top-level node exports. Of one that has not succeeded, it is whatever the tasks inside it have made.
#[derive(Default)]
pub struct ArtifactList {
    /// By the [`sort_key`] of its folder.
    by_folder: BTreeMap<String, Artifact>,
    /// How many lie beneath each folder, by its key.
    counts: HashMap<String, usize>,
    /// Of the paths whose work has begun anew.
    generations: HashMap<String, u32>,
}

impl ArtifactList {
    pub fn into_artifacts(self) -> Vec<Artifact> {
        self.by_folder.into_values().collect()
    }

    /// Those of the work at this path, and how many they are.
    pub fn of(&self, path: &str) -> (usize, Box<dyn Iterator<Item = &Artifact> + '_>) {
        if path.is_empty() {
            return (self.by_folder.len(), Box::new(self.by_folder.values()));
        }
        let key = sort_key(&path::folder_of(path));
        let own = self.by_folder.get(&key);
        let total = usize::from(own.is_some()) + self.counts.get(&key).unwrap_or(&0);
        let inner = self.by_folder.range(beneath(&key)).map(|(_, artifact)| artifact);
        (total, Box::new(own.into_iter().chain(inner)))
    }

    pub fn add(&mut self, change: &Change) {
        let status = change.status();
        let folder = path::folder_of(&change.path);
        let own = sort_key(&folder);
        let has_begun_anew = change.generation > 0
            && self.generations.insert(change.path.clone(), change.generation) != Some(change.generation);
        match status {
            _ if change.path.is_empty() => return,
            _ if has_begun_anew => self.remove_inside(&own, |_| true),
            Status::Skipped => self.remove_inside(&own, |_| true),
            // What the failed items of a map have left stays beside the rest.
            Status::Succeeded => self.remove_inside(&own, |inner| change.items.is_none() || !inner.of_failure),
            _ => {}
        }
        if self.by_folder.remove(&own).is_some() {
            self.uncount(&own);
        }
        let has_inner_work = self.by_folder.range(beneath(&own)).next().is_some();
        if change.output.is_some() || (status == Status::Failed && !has_inner_work) {
            for (inner, digest) in &change.artifacts {
                let folder = format!("{folder}/{inner}").trim_end_matches('/').to_owned();
                self.insert(Artifact { folder, digest: digest.clone(), of_failure: status == Status::Failed });
            }
        }
    }

    fn insert(&mut self, artifact: Artifact) {
        let key = sort_key(&artifact.folder);
        if self.by_folder.insert(key.clone(), artifact).is_none() {
            folders_above(&key).for_each(|above| *self.counts.entry(above.to_owned()).or_default() += 1);
        }
    }

    fn uncount(&mut self, key: &str) {
        for above in folders_above(key) {
            self.counts.entry(above.to_owned()).and_modify(|count| *count -= 1);
        }
    }

    fn remove_inside(&mut self, own: &str, is_removed: impl Fn(&Artifact) -> bool) {
        let removed: Vec<_> = self.by_folder.extract_if(beneath(own), |_, inner| is_removed(inner)).collect();
        removed.iter().for_each(|(key, _)| self.uncount(key));
    }
}
