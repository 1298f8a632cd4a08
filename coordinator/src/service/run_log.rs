//! Reads and follows the logs of all of a run's tasks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{LogChunk, Status};
use droveway_workflow::machine::Attempt;

use super::log_cursor::LogCursor;
use super::streams::{Output, send};
use crate::Result;
use crate::run_id::RunId;
use crate::runs::Runs;
use crate::store::Change;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Attempts {
    /// Those whose logs may have more, in the order in which they began.
    unfinished: Vec<LogCursor>,
    /// By path.
    running: HashMap<Arc<str>, u32>,
    /// That of the last change that was noted.
    sequence: u64,
    run_has_ended: bool,
}

impl Attempts {
    fn note(&mut self, sequence: u64, change: Change) {
        self.sequence = sequence;
        self.run_has_ended = change.path.is_empty() && change.status().has_ended();
        if change.status() != Status::Running || change.attempts == 0 {
            self.running.remove(change.path.as_str());
            return;
        }
        let attempt = Attempt { path: change.path.into(), number: change.attempts };
        if self.running.insert(Arc::clone(&attempt.path), attempt.number) != Some(attempt.number) {
            self.unfinished.push(LogCursor::new(attempt, 0));
        }
    }
}

pub async fn send_run_log(runs: Arc<Runs>, run: RunId, follow: bool, output: Output<LogChunk>) -> Result<()> {
    let mut attempts = Attempts::default();
    loop {
        let after = attempts.sequence;
        runs.shared.store.read().visit_changes(&run, after, |sequence, change| attempts.note(sequence, change)).await?;
        let is_last_round = !follow || attempts.run_has_ended;
        for mut cursor in std::mem::take(&mut attempts.unfinished) {
            let goes_on = !is_last_round && attempts.running.get(&cursor.attempt.path) == Some(&cursor.attempt.number);
            let mut unread =
                if goes_on { cursor.unread_live(&runs, &run).await? } else { cursor.unread(&runs, &run).await? };
            while let Some(chunk) = cursor.next_chunk(&mut unread).await? {
                send(&output, LogChunk { path: cursor.attempt.path.to_string(), ..chunk }).await?;
            }
            attempts.unfinished.extend(goes_on.then_some(cursor));
        }
        if is_last_round {
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
        // The live logs go on at the namespace's next owner.
        runs.registry.check_running()?;
    }
}
