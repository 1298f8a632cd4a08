//! The warnings that a run's tasks have left.

use std::collections::BTreeMap;

use crate::store::Change;

const WARNINGS_MAX: usize = 100;

/// By path.
#[derive(Default)]
pub struct Warnings(BTreeMap<String, Vec<String>>);

impl Warnings {
    pub fn add(&mut self, change: &Change) {
        self.0.remove(&change.path);
        if !change.warnings.is_empty() && self.0.len() < WARNINGS_MAX {
            self.0.insert(change.path.clone(), change.warnings.clone());
        }
    }

    /// Each with its path, after those of the submission.
    pub fn after(&self, mut all: Vec<String>) -> Vec<String> {
        for (path, own) in &self.0 {
            all.extend(own.iter().map(|warning| format!("{path}: {warning}")));
        }
        all.truncate(WARNINGS_MAX);
        all
    }
}
