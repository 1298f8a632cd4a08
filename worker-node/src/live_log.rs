//! Sends the head of an attempt's log to the coordinator while the attempt runs.

use std::time::Duration;

use droveway_proto::Client;
use droveway_proto::v1::{AppendLogRequest, Lease};
use droveway_workflow::Failure;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::failures::of_disk;
use crate::lease::LeaseState;
use crate::log::Log;

/// A task that ends sooner costs no call.
const INTERVAL: Duration = Duration::from_millis(200);
const BYTES_MAX: usize = 2 << 20;
const CALL_PATIENCE: Duration = Duration::from_secs(15);

pub struct LiveLog<'a> {
    client: &'a Client,
    lease: Lease,
    lease_state: watch::Receiver<LeaseState>,
    stored: Stored,
    due_at: Instant,
    /// One that fails costs nothing, as the whole log goes with the result.
    call: Option<BoxFuture<'static, Option<Stored>>>,
}

/// What the coordinator has, as of so many adoptions of the lease.
#[derive(Clone, Copy, Default)]
struct Stored {
    length: u64,
    adoptions: u32,
}

impl<'a> LiveLog<'a> {
    pub fn new(client: &'a Client, lease: Lease, lease_state: watch::Receiver<LeaseState>) -> Self {
        Self { client, lease, lease_state, stored: Stored::default(), due_at: Instant::now() + INTERVAL, call: None }
    }

    /// Completes when it is time to [`LiveLog::send`]. It is safe to cancel.
    pub async fn due(&mut self) {
        if let Some(call) = &mut self.call {
            self.stored = call.await.unwrap_or(self.stored);
            self.call = None;
        }
        tokio::time::sleep_until(self.due_at).await;
    }

    pub fn send(&mut self, log: &Log) -> Result<(), Failure> {
        self.due_at = Instant::now() + INTERVAL;
        let offset = self.stored.length;
        let data = log.head_from(offset, BYTES_MAX).map_err(of_disk)?;
        let adoptions = self.lease_state.borrow().adoptions;
        // Another coordinator has none of the log, and says so in its answer.
        let may_have_moved = offset > 0 && adoptions != self.stored.adoptions;
        if !data.is_empty() || may_have_moved {
            let mut workers = self.client.workers();
            let request = AppendLogRequest { lease: Some(self.lease), offset, data: data.into() };
            let call = async move {
                let answer = tokio::time::timeout(CALL_PATIENCE, workers.append_log(request)).await.ok()?.ok()?;
                Some(Stored { length: answer.get_ref().length, adoptions })
            };
            self.call = Some(call.boxed());
        }
        Ok(())
    }
}
