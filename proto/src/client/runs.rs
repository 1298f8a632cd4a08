use std::collections::HashMap;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tonic::Streaming;

use super::{Client, Connection, Result};
use crate::v1::runs_client::RunsClient;
use crate::v1::*;

impl Client {
    pub(super) fn runs(&self) -> RunsClient<Connection> {
        RunsClient::new(self.connection()).max_decoding_message_size(usize::MAX)
    }

    /// The coordinator's version and limits.
    pub async fn describe(&self) -> Result<DescribeResponse> {
        self.unless_stuck(|| async { self.answer(self.runs().describe(DescribeRequest {}).await) }).await
    }

    pub async fn get(&self, id: &str) -> Result<Run> {
        self.unless_stuck(|| async { self.answer(self.runs().get(GetRequest { id: id.to_owned() }).await) }).await
    }

    /// What a worker is given for the task at this path, without a lease and without secrets.
    pub async fn task(&self, id: &str, path: &str) -> Result<Task> {
        self.answer(self.runs().get_task(GetTaskRequest { id: id.to_owned(), path: path.to_owned() }).await)
    }

    /// Waits for a run to end, through restarts of the coordinator.
    pub async fn wait(&self, id: &str) -> Result<Run> {
        self.persist(|| async { self.answer(self.runs().wait(GetRequest { id: id.to_owned() }).await) }).await
    }

    /// Each event of a run after the sequence number `after`, once and in order, until the run has ended.
    pub fn watch(&self, id: &str, after: u64) -> BoxStream<'static, Result<Event>> {
        let id = id.to_owned();
        let open = move |client: Client, after| {
            let request = WatchRequest { id: id.clone(), after, replay_only: false };
            async move { client.answer(client.runs().watch(request).await) }
        };
        self.resuming(after, None, open, |event| event.sequence)
    }

    /// Opens a stream again after each outage, from the position of its last item.
    pub(super) fn resuming<
        T: Send + 'static,
        P: Copy + Send + Sync + 'static,
        F: Future<Output = Result<Streaming<T>>> + Send,
    >(
        &self,
        after: P,
        opened: Option<Streaming<T>>,
        open: impl Fn(Client, P) -> F + Send + Sync + 'static,
        position: fn(&T) -> P,
    ) -> BoxStream<'static, Result<T>> {
        stream::try_unfold((self.clone(), open, after, opened), move |(client, open, after, mut opened)| async move {
            let mut failing_since = None;
            loop {
                let mut items: Streaming<T> = match opened.take() {
                    Some(items) => items,
                    None => client.persist(|| open(client.clone(), after)).await?,
                };
                match items.message().await {
                    Ok(item) => {
                        return Ok(item
                            .map(|item| (position(&item), item))
                            .map(|(at, item)| (item, (client, open, at, Some(items)))));
                    }
                    Err(status) => client.recover(client.error(status), &mut failing_since).await?,
                }
            }
        })
        .boxed()
    }

    /// The events of a run so far.
    pub async fn events(&self, id: &str) -> Result<BoxStream<'static, Result<Event>>> {
        Ok(self.items(
            self.answer(self.runs().watch(WatchRequest { id: id.to_owned(), after: 0, replay_only: true }).await)?,
        ))
    }

    pub async fn list(&self, request: ListRequest) -> Result<ListResponse> {
        self.answer(self.runs().list(request).await)
    }

    /// Asks a run to stop. [`Client::wait`] tells when it has.
    pub async fn cancel(&self, id: &str) -> Result<()> {
        self.cancel_as(CancelRequest { id: id.to_owned(), force: false }).await
    }

    /// The same, with no mercy for the nodes of `finally`.
    pub async fn force_cancel(&self, id: &str) -> Result<()> {
        self.cancel_as(CancelRequest { id: id.to_owned(), force: true }).await
    }

    async fn cancel_as(&self, request: CancelRequest) -> Result<()> {
        self.persist(|| async { self.answer(self.runs().cancel(request.clone()).await).map(drop) }).await
    }

    /// Makes a failed or cancelled run go on. Returns the sequence number after which its new events begin.
    pub async fn resume(&self, id: &str, corrected: Option<Workflow>) -> Result<u64> {
        self.resume_from(id, corrected, Vec::new()).await
    }

    /// The same, and the work at these paths runs again though it has succeeded.
    pub async fn resume_from(&self, id: &str, corrected: Option<Workflow>, from: Vec<String>) -> Result<u64> {
        let request = ResumeRequest { id: id.to_owned(), workflow: corrected, from };
        Ok(self.answer(self.runs().resume(request).await)?.after)
    }

    pub async fn decide(&self, decision: DecideRequest) -> Result<()> {
        self.answer(self.runs().decide(decision).await).map(drop)
    }

    pub async fn delete(&self, id: &str) -> Result<()> {
        self.answer(self.runs().delete(GetRequest { id: id.to_owned() }).await).map(drop)
    }

    /// Once it has begun, it goes on through outages. With an empty path, it gives the logs of the whole run.
    pub async fn logs(&self, request: LogsRequest) -> Result<BoxStream<'static, Result<LogChunk>>> {
        let is_of_the_run = request.path.is_empty();
        let first = (request.attempt, request.offset);
        let open = move |client: Client, (attempt, offset)| {
            let request = LogsRequest { attempt, offset, ..request.clone() };
            async move { client.answer(client.runs().logs(request).await) }
        };
        let opened = self.unless_stuck(|| open(self.clone(), first)).await?;
        let chunks = self.resuming(first, Some(opened), open, |chunk| (chunk.attempt, chunk.next_offset));
        if !is_of_the_run {
            return Ok(chunks);
        }
        // After an outage they come again from their start.
        let mut offsets = HashMap::new();
        let is_new = move |chunk: &LogChunk| {
            let offset = offsets.entry((chunk.path.clone(), chunk.attempt)).or_insert(0);
            std::future::ready(std::mem::replace(offset, chunk.next_offset.max(*offset)) < chunk.next_offset)
        };
        Ok(chunks.try_filter(is_new).boxed())
    }

    pub async fn artifacts(&self, id: &str) -> Result<Vec<Artifact>> {
        self.items(self.answer(self.runs().list_artifacts(ListArtifactsRequest { id: id.to_owned() }).await)?)
            .try_collect()
            .await
    }
}
