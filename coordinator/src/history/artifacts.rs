//! The archives that a run's tasks have left, folded from its changes.

use std::collections::{BTreeMap, HashMap};

use droveway_proto::v1::{Artifact, Status};
use droveway_workflow::path;

use crate::store::Change;

/// What each top-level node exports. Of one that has not succeeded, it is whatever the tasks inside it have made.
#[derive(Default)]
pub struct ArtifactList {
    by_folder: BTreeMap<String, Artifact>,
    /// Of the paths whose work has begun anew.
    generations: HashMap<String, u32>,
}

impl ArtifactList {
    pub fn into_artifacts(self) -> Vec<Artifact> {
        self.by_folder.into_values().collect()
    }

    pub fn add(&mut self, change: Change) {
        let status = change.status();
        let own = path::folder_of(&change.path);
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
        self.by_folder.remove(&own);
        let has_inner_work = self.by_folder.range(format!("{own}/")..format!("{own}0")).next().is_some();
        if change.output.is_some() || (status == Status::Failed && !has_inner_work) {
            for (inner, digest) in change.artifacts {
                let folder = format!("{own}/{inner}").trim_end_matches('/').to_owned();
                self.by_folder
                    .insert(folder.clone(), Artifact { folder, digest, of_failure: status == Status::Failed });
            }
        }
    }

    fn remove_inside(&mut self, own: &str, is_removed: impl Fn(&Artifact) -> bool) {
        self.by_folder.extract_if(format!("{own}/")..format!("{own}0"), |_, inner| is_removed(inner)).for_each(drop);
    }
}
