//! Notices when a sub-agent's files replace what others have written since it began.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Overlaps {
    /// For each sub-agent under way, the paths that have changed beside it.
    changed_beside: BTreeMap<u64, BTreeSet<String>>,
}

impl Overlaps {
    pub fn begin(&mut self, subagent: u64) {
        self.changed_beside.insert(subagent, BTreeSet::new());
    }

    pub fn note(&mut self, changed: &[String]) {
        self.changed_beside.values_mut().for_each(|beside| beside.extend(changed.iter().cloned()));
    }

    /// What its parent must be told, if anything.
    pub fn end(&mut self, subagent: u64, changed: &[String]) -> Option<String> {
        let beside = self.changed_beside.remove(&subagent).unwrap_or_default();
        self.note(changed);
        let replaced: Vec<&str> = changed.iter().filter(|path| beside.contains(*path)).map(String::as_str).collect();
        let paths = replaced.join(", ");
        (!replaced.is_empty()).then(|| {
            format!(
                "The files of sp{subagent} have replaced changes that others made meanwhile. Make those again in: {paths}"
            )
        })
    }
}

#[test]
fn only_a_file_that_both_have_changed_is_named() {
    let paths = |names: &str| names.split(' ').map(String::from).collect::<Vec<_>>();
    let mut overlaps = Overlaps::default();
    overlaps.note(&paths("before"));
    overlaps.begin(1);
    overlaps.begin(2);
    assert_eq!(overlaps.end(1, &paths("before both first")), None);
    overlaps.note(&paths("parents"));
    assert!(overlaps.end(2, &paths("both parents second")).unwrap().ends_with("in: both, parents"));
}
