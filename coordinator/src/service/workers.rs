//! What workers ask. Beside its stream, each call of a worker names a lease that it holds.

use std::sync::Arc;

use droveway_proto::v1::{
    AppendLogRequest, CoordinatorMessage, ExchangeRequest, ExchangeResponse, Hello, Lease, RecordRequest, Value,
    WorkerMessage, worker_message,
};
use droveway_proto::{INLINE_BYTES_MAX, WORKER_PROTOCOL};
use droveway_workflow::conversation::EventName;
use futures_util::StreamExt;
use prost::Message;
use tokio::sync::oneshot;
use tokio_stream::wrappers::ReceiverStream;

use super::context::Service;
use super::streams::{Items, listed, while_valid};
use crate::access::{Caller, Right};
use crate::dispatch::{Connection, Dispatcher, Job, worker_id};
use crate::namespace::check_name;
use crate::run_id::RunId;
use crate::runs::{Request, Runs};
use crate::store::{Commit, Mutation};
use crate::{Error, Result};

/// A worker with an earlier one keeps a stream to one coordinator only.
const FIRST_PROTOCOL_WITH_MEMBERS: u32 = 3;
const SLOTS_MAX: u32 = 10_000;
const MESSAGES_AT_ONCE: usize = 256;

impl Service {
    pub async fn connect_worker(
        &self,
        caller: &Caller,
        mut incoming: Items<WorkerMessage>,
    ) -> Result<Items<CoordinatorMessage>> {
        caller.check(Right::Work)?;
        let Some(WorkerMessage { kind: Some(worker_message::Kind::Hello(hello)) }) =
            incoming.next().await.transpose()?
        else {
            return Err(Error::invalid("a session opens with Hello"));
        };
        check_name("a worker", &hello.id)?;
        hello.queues.iter().try_for_each(|queue| check_name("a queue", queue))?;
        if hello.slots > SLOTS_MAX {
            return Err(Error::Invalid(format!("the worker has {} slots; the limit is {SLOTS_MAX}", hello.slots)));
        }
        // One that holds tasks may finish them first.
        let can_follow_its_tasks = self.cluster.is_none() || hello.protocol >= FIRST_PROTOCOL_WITH_MEMBERS;
        if hello.protocol < WORKER_PROTOCOL && (hello.held.is_empty() || !can_follow_its_tasks) {
            tracing::warn!(worker = hello.name, protocol = hello.protocol, "refused a worker that is too old");
            return Err(too_old(&hello));
        }
        let name = hello.name.clone();
        tracing::info!(worker = name, slots = hello.slots, queues = hello.queues.join(","), "a worker connected");
        let id = worker_id(&hello.id, caller.name());
        let (connection, outgoing) = self.shared.dispatcher.connect(id, hello, self.welcome)?;
        let shared = Arc::clone(&self.shared);
        let incoming = while_valid(caller, incoming);
        tokio::spawn(async move {
            receive(&shared.dispatcher, &connection, incoming).await;
            shared.dispatcher.disconnect(connection);
            tracing::info!(worker = name, "a worker disconnected");
        });
        Ok(while_valid(caller, ReceiverStream::new(outgoing).map(Ok)))
    }

    /// `read` runs under the board's lock, so what it sends goes before anything from a later holder of the task.
    pub(super) fn with_lease<T>(
        &self,
        caller: &Caller,
        lease: Option<Lease>,
        read: impl FnOnce(&Job) -> T,
    ) -> Result<T> {
        caller.check(Right::Work)?;
        let read = self.shared.dispatcher.read(|board| board.leased_job(lease?, caller.name()).map(read));
        read.ok_or(Error::LeaseNotCurrent)
    }

    /// Stores a checkpoint.
    pub async fn record(&self, caller: &Caller, RecordRequest { lease, index, entry }: RecordRequest) -> Result<()> {
        caller.check(Right::Work)?;
        let value = entry.unwrap_or_default();
        if value.encoded_len() > 2 * INLINE_BYTES_MAX {
            return Err(Error::invalid("a large checkpoint must be a blob"));
        }
        let (done, durable) = oneshot::channel();
        self.shared.store.wait_for_room().await;
        self.with_lease(caller, lease, |job| {
            let checkpoint = Mutation::PutCheckpoint { run: job.run.clone(), task: job.task_digest(), index, value };
            let mut commit = Commit::of([checkpoint]);
            commit.then(move || done.send(()).unwrap_or_default());
            self.shared.store.commit(commit);
        })?;
        durable.await.map_err(|_| Error::Stopping)
    }

    /// The task's checkpoints.
    pub async fn recall(&self, caller: &Caller, lease: Lease) -> Result<Items<Value>> {
        let (run, task) = self.with_lease(caller, Some(lease), |job| (job.run.clone(), job.task_digest()))?;
        Ok(listed(caller, self.storage().checkpoints(&run, &task).await?))
    }

    /// Adds to the task's conversation, and returns what it has gained.
    pub async fn exchange(&self, caller: &Caller, request: ExchangeRequest) -> Result<ExchangeResponse> {
        let ExchangeRequest { lease, after, wait, .. } = request;
        let (namespace, run, attempt) = self.with_lease(caller, lease, |job| {
            (job.namespace().clone(), job.run.clone(), job.assignment.attempt.clone())
        })?;
        let runs = self.tenants.get(&namespace).ok_or(Error::LeaseNotCurrent)?.runs;
        let path = attempt.path.clone();
        if !wait {
            let place = runs.request_place().await?;
            let reply =
                self.with_lease(caller, lease, |_| runs.send(&run, Request::Exchange { attempt, request }, place))?;
            reply.await.map_err(|_| Error::LeaseNotCurrent)??;
        }
        self.entries_for_task(&runs, &run, &path, after, wait).await
    }

    /// With `wait`, it gives no entries, and returns once one has come from outside the task.
    async fn entries_for_task(
        &self,
        runs: &Runs,
        run: &RunId,
        path: &str,
        mut last: u64,
        wait: bool,
    ) -> Result<ExchangeResponse> {
        loop {
            let commits = runs.registry.follow(run);
            let mut page = self.storage().entries(run, path, last).await?;
            self.shared.store.settle().await?;
            last = page.items.last().map_or(last, |entry| entry.id);
            let must_wait = wait && page.items.iter().all(|entry| entry.lease.is_some());
            match commits {
                Some(_) if must_wait && page.has_more => {}
                Some(mut commits) if must_wait => drop(commits.changed().await),
                _ => {
                    page.items.retain(|entry| !wait && !EventName::of(&entry.name).is_streamed());
                    let owner = self.storage().summary(run).await?.owner;
                    return Ok(ExchangeResponse { entries: page.items, last, has_more: page.has_more, owner });
                }
            }
        }
    }

    /// Returns the length of the live log.
    pub async fn append_log(&self, caller: &Caller, request: AppendLogRequest) -> Result<u64> {
        let AppendLogRequest { lease, offset, data } = request;
        let (run, attempt) = self.with_lease(caller, lease, |job| (job.run.clone(), job.assignment.attempt.clone()))?;
        let end = offset.saturating_add(data.len() as u64);
        if end > self.shared.limits.log_bytes {
            return Err(Error::too_large("the log", end, self.shared.limits.log_bytes));
        }
        let shared = Arc::clone(&self.shared);
        crate::sync::uncancellable(async move {
            shared.live_logs.append(shared.store.read(), &run, &attempt, offset, data).await
        })
        .await
    }
}

fn too_old(Hello { protocol, version, .. }: &Hello) -> Error {
    let own = env!("CARGO_PKG_VERSION");
    let release = if version.is_empty() { "an earlier release".to_owned() } else { format!("Droveway {version}") };
    Error::Invalid(format!(
        "this worker is too old for its coordinator: it is {release} with protocol {protocol}, and the coordinator is \
         Droveway {own} with protocol {WORKER_PROTOCOL}; upgrade the worker"
    ))
}

/// Until the stream breaks, or is replaced.
async fn receive(dispatcher: &Dispatcher, connection: &Connection, incoming: Items<WorkerMessage>) {
    let mut chunks = incoming.ready_chunks(MESSAGES_AT_ONCE);
    while let Some(chunk) = chunks.next().await {
        let is_broken = chunk.iter().any(Result::is_err);
        let messages = chunk.into_iter().filter_map(|message| message.ok()?.kind);
        if !dispatcher.receive(connection, messages) || is_broken {
            return;
        }
    }
}
