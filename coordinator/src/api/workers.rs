use droveway_proto::INLINE_BYTES_MAX;
use droveway_proto::v1::workers_server::Workers;
use droveway_proto::v1::*;
use droveway_workflow::machine::Assignment;
use futures_util::StreamExt;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Items, Reply, allowed, while_valid};
use crate::access::Right;
use crate::dispatch::{Job, worker_id};
use crate::namespace::check_name;
use crate::runs::{self, Talk};
use crate::store::Commit;
use crate::{Error, sessions};

const SLOTS_MAX: u32 = 10_000;

/// After a restart, a lease is current again once its worker has connected, so the worker is to try again.
pub(super) fn not_current() -> Status {
    Status::unavailable("the lease is not current")
}

#[tonic::async_trait]
impl Workers for Api {
    type SessionStream = Items<CoordinatorMessage>;

    async fn session(&self, request: Request<Streaming<WorkerMessage>>) -> Reply<Self::SessionStream> {
        let (caller, mut incoming) = allowed(request, Right::Work)?;
        let Some(WorkerMessage { kind: Some(worker_message::Kind::Hello(hello)) }) = incoming.message().await? else {
            return Err(Status::invalid_argument("a session opens with Hello"));
        };
        check_name("a worker", &hello.id)?;
        hello.queues.iter().try_for_each(|queue| check_name("a queue", queue))?;
        if hello.slots > SLOTS_MAX {
            return Err(Status::invalid_argument(format!(
                "the worker has {} slots; the limit is {SLOTS_MAX}",
                hello.slots
            )));
        }
        let (core, id, name) = (self.core(), worker_id(&hello.id, caller.name()), hello.name.clone());
        tracing::info!(worker = name, slots = hello.slots, queues = hello.queues.join(","), "a worker connected");
        let (line, outgoing) = mpsc::unbounded_channel();
        let welcome = Welcome {
            lease_ms: core.lease.as_millis() as u64,
            limits: Some(core.limits),
            freeze_ms: core.freeze.as_millis() as u64,
        };
        let _ = line.send(CoordinatorMessage { kind: Some(coordinator_message::Kind::Welcome(welcome)) });
        core.dispatcher.connect(&id, hello, line.clone());

        let mut batches = Box::pin(incoming.ready_chunks(256).take_until(caller.clone().lapsed()));
        tokio::spawn(async move {
            while let Some(batch) = batches.next().await {
                let is_broken = batch.iter().any(Result::is_err);
                let messages = batch.into_iter().filter_map(|message| message.ok()?.kind);
                let is_current = core
                    .dispatcher
                    .hear(&id, &line, |board, now| messages.for_each(|message| board.hear(&id, message, now)));
                if is_broken || !is_current {
                    break;
                }
            }
            core.dispatcher.disconnect(&id, &line);
            tracing::info!(worker = name, "a worker disconnected");
        });
        while_valid(caller, UnboundedReceiverStream::new(outgoing).map(Ok))
    }

    async fn record(&self, request: Request<RecordRequest>) -> Reply<RecordResponse> {
        let (caller, RecordRequest { lease, index, entry }) = allowed(request, Right::Work)?;
        let (entry, (done, durable)) = (entry.unwrap_or_default(), oneshot::channel());
        if entry.encoded_len() > 2 * INLINE_BYTES_MAX {
            return Err(Status::invalid_argument("a large checkpoint must be a blob"));
        }
        // Under the board's lock, it is committed before anything that a later holder of the task could do.
        let committed = self.core.dispatcher.with(|board, _| {
            let (job, mut commit) = (board.holder_of(lease?, caller.name())?, Commit::default());
            commit.add_checkpoint(&job.run, &job.task_digest(), index, &entry);
            commit.then(move || done.send(RecordResponse {}).unwrap_or_default());
            self.core.store.commit(commit);
            Some(durable)
        });
        Ok(Response::new(committed.ok_or_else(not_current)?.await.map_err(|_| Error::Stopping)?))
    }

    type RecallStream = Items<Value>;

    async fn recall(&self, request: Request<Lease>) -> Reply<Self::RecallStream> {
        let (caller, lease) = allowed(request, Right::Work)?;
        let held = |job: &Job| (job.run.clone(), job.task_digest());
        let holder = self.core.dispatcher.with(|board, _| board.holder_of(lease, caller.name()).map(held));
        let (run, task) = holder.ok_or_else(not_current)?;
        let entries = self.core.store.read(move |store| store.checkpoints(&run, &task)).await?;
        while_valid(caller, futures_util::stream::iter(entries).map(Ok))
    }

    async fn exchange(&self, request: Request<ExchangeRequest>) -> Reply<ExchangeResponse> {
        let (caller, request) = allowed(request, Right::Work)?;
        let (lease, after, wait, (answer, answered)) = (request.lease, request.after, request.wait, oneshot::channel());
        // Under the board's lock, it reaches the run before anything that a later holder of the task could send.
        let held = self.core.dispatcher.with(|board, _| {
            let Job { run, assignment: Assignment { attempt, .. }, .. } = board.holder_of(lease?, caller.name())?;
            let talk = Talk::Exchange { attempt: attempt.clone(), request };
            (wait || self.core.runs.send(run, runs::Message::Talk(Box::new(talk), answer)))
                .then(|| (run.clone(), attempt.path.clone()))
        });
        let (run, path) = held.ok_or_else(not_current)?;
        if !wait {
            answered.await.map_err(|_| not_current())??;
        }
        Ok(Response::new(sessions::page_for_task(&self.core, &run, &path, after, wait).await?))
    }

    async fn append_log(&self, request: Request<AppendLogRequest>) -> Reply<AppendLogResponse> {
        let (caller, AppendLogRequest { lease, offset, data }) = allowed(request, Right::Work)?;
        let holder = self.core.dispatcher.with(|board, _| {
            board.holder_of(lease?, caller.name()).map(|job| (job.run.clone(), job.assignment.attempt.clone()))
        });
        let (run, attempt) = holder.ok_or_else(|| Status::failed_precondition("the lease is not current"))?;
        let (core, end) = (self.core(), offset.saturating_add(data.len() as u64));
        if end > core.limits.log_bytes {
            return Err(Error::too_large("the log", end, core.limits.log_bytes).into());
        }
        let append = move || core.live_logs.append(&core.store, &run, &attempt, offset, &data);
        Ok(Response::new(AppendLogResponse {
            length: tokio::task::spawn_blocking(append).await.map_err(Error::from)??,
        }))
    }
}
