//! Reads that are put together from those of any backend.

use std::collections::HashMap;

use super::conversation::Folded;
use super::records::Change;
use super::storage::Storage;
use crate::Result;
use crate::run_id::RunId;

impl dyn Storage {
    /// Gives `visit` each change after a sequence number, with its own. It holds one page at a time.
    pub async fn visit_changes(&self, run: &RunId, mut after: u64, mut visit: impl FnMut(u64, Change)) -> Result<()> {
        loop {
            let page = self.changes(run, after.saturating_add(1)..=u64::MAX).await?;
            for (sequence, change) in page.items {
                after = sequence;
                visit(sequence, change);
            }
            if !page.has_more {
                return Ok(());
            }
        }
    }

    /// For a run that has ended, it is the record of its end.
    pub async fn last_change(&self, run: &RunId) -> Result<Option<Change>> {
        let last = self.last_sequence(run).await?;
        Ok(self.changes(run, last..=last).await?.items.pop().map(|(_, change)| change))
    }

    /// The latest change of each path of a run, and the sequence number of the last of all.
    pub async fn latest(&self, run: &RunId) -> Result<(Vec<Change>, u64)> {
        let mut latest = HashMap::new();
        let mut last = 0;
        let keep = |sequence, change: Change| {
            latest.insert(change.path.clone(), change);
            last = sequence;
        };
        self.visit_changes(run, 0, keep).await?;
        Ok((latest.into_values().collect(), last))
    }

    pub async fn conversation(&self, run: &RunId, path: &str) -> Result<Folded> {
        let mut folded = Folded::default();
        loop {
            let page = self.entries(run, path, folded.last_id).await?;
            for entry in &page.items {
                folded.add(entry);
            }
            if !page.has_more {
                return Ok(folded);
            }
        }
    }
}
