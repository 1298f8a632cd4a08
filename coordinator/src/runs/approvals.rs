//! How many approvals each run of a namespace waits for.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::run_id::RunId;

struct Approvals {
    count: usize,
    /// Empty unless the run is a session.
    owner: Box<str>,
}

/// Some of the approvals that one run waits for.
#[derive(Debug, PartialEq)]
pub struct ApprovalsOfRun {
    pub run: RunId,
    pub positions: Range<usize>,
}

#[derive(Default)]
pub struct AwaitingApproval(BTreeMap<RunId, Approvals>);

impl AwaitingApproval {
    pub fn runs(&self) -> usize {
        self.0.len()
    }

    pub fn set(&mut self, run: &RunId, count: usize, owner: &str) {
        if count > 0 {
            self.0.insert(run.clone(), Approvals { count, owner: owner.into() });
        } else {
            self.0.remove(run);
        }
    }

    /// How many approvals `viewer` may see, and where the wanted ones are. Those of the oldest runs come first.
    pub fn page(&self, viewer: &str, wanted: Range<usize>) -> (usize, Vec<ApprovalsOfRun>) {
        let mut total = 0;
        let mut found = Vec::new();
        for (run, Approvals { count, owner }) in &self.0 {
            if !owner.is_empty() && **owner != *viewer {
                continue;
            }
            let positions = wanted.start.saturating_sub(total)..wanted.end.saturating_sub(total).min(*count);
            if !positions.is_empty() {
                found.push(ApprovalsOfRun { run: run.clone(), positions });
            }
            total += count;
        }
        (total, found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_crosses_runs_and_leaves_out_the_sessions_of_others() {
        let mut awaiting = AwaitingApproval::default();
        let run = |number: u32| format!("0000000000{number}-aaaaaa").parse::<RunId>().unwrap();
        for (number, count, owner) in [(1, 3, ""), (2, 5, "other"), (3, 1, "me"), (4, 4, "")] {
            awaiting.set(&run(number), count, owner);
        }
        let of = |number, positions| ApprovalsOfRun { run: run(number), positions };
        assert_eq!(awaiting.page("me", 2..6), (8, vec![of(1, 2..3), of(3, 0..1), of(4, 0..2)]));
    }
}
