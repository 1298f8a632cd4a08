//! The runs that this member has lately added, as they are stored. Nobody else writes them while it owns their namespace,
//! so a short run's events and its result need no query.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use droveway_proto::v1::RunSummary;
use prost::Message;

use crate::run_id::RunId;
use crate::store::fence::AUTHORITY;
use crate::store::mutation::Mutation;
use crate::store::records::{Change, Header};
use crate::store::storage::Page;

const BYTES_MAX: usize = 32 << 20;
/// Below a page, so that its changes are always one.
const RUN_BYTES_MAX: usize = 256 << 10;

pub struct RecentRun {
    pub header: Box<Header>,
    pub summary: RunSummary,
    changes: Vec<Change>,
    bytes: usize,
}

impl RecentRun {
    pub fn last_sequence(&self) -> u64 {
        self.changes.len() as u64
    }

    pub fn changes(&self, sequences: &RangeInclusive<u64>) -> Page<(u64, Change)> {
        let wanted = (1..).zip(&self.changes).filter(|(sequence, _)| sequences.contains(sequence));
        Page { items: wanted.map(|(sequence, change)| (sequence, change.clone())).collect(), has_more: false }
    }
}

#[derive(Default)]
pub struct Recent {
    /// Oldest first.
    runs: BTreeMap<RunId, RecentRun>,
    bytes: usize,
    /// When the last commit that it has taken was begun.
    confirmed_at: Option<Instant>,
}

fn size_in_memory<T: Message>(record: &T) -> usize {
    size_of::<T>() + record.encoded_len()
}

impl Recent {
    /// `None` too once another member may have taken over.
    pub fn get(&self, run: &RunId) -> Option<&RecentRun> {
        self.runs.get(run).filter(|_| self.confirmed_at.is_some_and(|at| at.elapsed() < AUTHORITY))
    }

    /// Call it before the commit is sent: the next owner may write as soon as that is applied.
    pub fn drop_released(&mut self, mutations: &[Mutation]) {
        for mutation in mutations {
            if let Mutation::ReleaseNamespace(namespace) = mutation {
                self.runs.retain(|_, run| run.summary.namespace != **namespace);
                self.bytes = self.runs.values().map(|run| run.bytes).sum();
            }
        }
    }

    /// Takes the mutations of a commit that is durable.
    pub fn apply(&mut self, mutations: Vec<Mutation>, began: Instant) {
        let releases: Vec<_> =
            mutations.iter().filter(|it| matches!(it, Mutation::ReleaseNamespace(_))).cloned().collect();
        for mutation in mutations {
            self.apply_one(mutation);
        }
        self.drop_released(&releases);
        while self.bytes > BYTES_MAX
            && let Some((_, oldest)) = self.runs.pop_first()
        {
            self.bytes -= oldest.bytes;
        }
        self.confirmed_at = Some(began);
    }

    fn apply_one(&mut self, mutation: Mutation) {
        match mutation {
            Mutation::AddRun { run, header, summary, .. } => {
                let bytes = size_in_memory(&*header) + size_in_memory(&summary);
                self.bytes += bytes;
                self.runs.insert(run, RecentRun { header, summary, changes: Vec::new(), bytes });
            }
            Mutation::MarkStopping { run, summary } | Mutation::EndRun { run, summary } => {
                if let Some(recent) = self.runs.get_mut(&run) {
                    recent.summary = summary;
                }
            }
            Mutation::AddChanges { run, changes, .. } => {
                let Some(recent) = self.runs.get_mut(&run) else { return };
                let bytes: usize = changes.iter().map(size_in_memory).sum();
                recent.changes.extend(changes);
                recent.bytes += bytes;
                self.bytes += bytes;
                if recent.bytes > RUN_BYTES_MAX {
                    self.forget(&run);
                }
            }
            Mutation::ReopenRun { run, .. } | Mutation::RemoveRun { run } | Mutation::RemoveChanges { run } => {
                self.forget(&run)
            }
            _ => {}
        }
    }

    fn forget(&mut self, run: &RunId) {
        self.bytes -= self.runs.remove(run).map_or(0, |run| run.bytes);
    }
}
