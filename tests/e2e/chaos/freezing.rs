//! Watches, from outside, the processes of tasks that faults may freeze.

use std::collections::{HashMap, HashSet};

use droveway_tests::{process_ids_with, process_state};

/// What has been seen of the processes that have one argument.
#[derive(Default)]
pub struct Sightings {
    /// For each run.
    latest_attempt: HashMap<String, u32>,
    /// Runs and attempts.
    frozen: HashSet<(String, u32)>,
}

fn attempt_of(process: i32) -> Option<(String, u32)> {
    let variables = std::fs::read_to_string(format!("/proc/{process}/environ")).ok()?;
    let value = |name| variables.split('\0').find_map(|variable| variable.strip_prefix(name));
    Some((value("DROVEWAY_RUN=")?.to_owned(), value("DROVEWAY_ATTEMPT=")?.parse().ok()?))
}

impl Sightings {
    pub fn look(&mut self, argument: &str) {
        for process in process_ids_with(argument) {
            let Some((run, attempt)) = attempt_of(process) else { continue };
            let latest = self.latest_attempt.entry(run.clone()).or_default();
            *latest = attempt.max(*latest);
            match process_state(process) {
                Some('T') => drop(self.frozen.insert((run, attempt))),
                // One that is being killed runs for a moment, but never sleeps.
                Some('S') => assert!(attempt == *latest, "attempt {attempt} of {run} went on after it was given away"),
                _ => {}
            }
        }
    }

    /// How many attempts were frozen, and how many of those were given away.
    pub fn counts(&self) -> (usize, usize) {
        let given_away = self.frozen.iter().filter(|(run, attempt)| self.latest_attempt[run] > *attempt);
        (self.frozen.len(), given_away.count())
    }
}
