//! Sends the head of an attempt's log to the coordinator while the attempt runs.

use std::time::Duration;

use droveway_proto::Client;
use droveway_proto::v1::{AppendLogRequest, Lease};
use droveway_workflow::Failure;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use crate::failures::of_disk;
use crate::log::Log;

/// A task that ends sooner costs no call.
const INTERVAL: Duration = Duration::from_millis(200);
const BYTES_MAX: usize = 2 << 20;

pub struct LiveLog<'a> {
    client: &'a Client,
    lease: Lease,
    /// What the coordinator has.
    length: u64,
    due_at: Instant,
    /// It gives the new length. One that fails costs nothing, as the whole log goes with the result.
    call: Option<BoxFuture<'static, Option<u64>>>,
}

impl<'a> LiveLog<'a> {
    pub fn new(client: &'a Client, lease: Lease) -> Self {
        Self { client, lease, length: 0, due_at: Instant::now() + INTERVAL, call: None }
    }

    /// Completes when it is time to [`LiveLog::send`]. It is safe to cancel.
    pub async fn due(&mut self) {
        if let Some(call) = &mut self.call {
            self.length = call.await.unwrap_or(self.length);
            self.call = None;
        }
        tokio::time::sleep_until(self.due_at).await;
    }

    pub fn send(&mut self, log: &Log) -> Result<(), Failure> {
        self.due_at = Instant::now() + INTERVAL;
        let data = log.head_from(self.length, BYTES_MAX).map_err(of_disk)?;
        if !data.is_empty() {
            let mut workers = self.client.workers();
            let request = AppendLogRequest { lease: Some(self.lease), offset: self.length, data: data.into() };
            let call = async move { workers.append_log(request).await.ok().map(|response| response.get_ref().length) };
            self.call = Some(call.boxed());
        }
        Ok(())
    }
}
