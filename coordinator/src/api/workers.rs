use std::sync::Arc;

use droveway_proto::subjects::is_name;
use droveway_proto::v1::workers_server::Workers;
use droveway_proto::v1::{self, *};
use droveway_workflow::machine::Outcome;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Items, Reply};
use crate::Error;
use crate::convert::{to_data, to_failure};
use crate::dispatch::{Board, Now, WorkerId};

#[tonic::async_trait]
impl Workers for Api {
    type SessionStream = Items<CoordinatorMessage>;

    async fn session(&self, request: Request<Streaming<WorkerMessage>>) -> Reply<Self::SessionStream> {
        let mut incoming = request.into_inner();
        let Some(WorkerMessage { kind: Some(worker_message::Kind::Hello(hello)) }) = incoming.message().await? else {
            return Err(Status::invalid_argument("a session opens with Hello"));
        };
        if let Some(name) = hello.queues.iter().chain([&hello.id]).find(|name| !is_name(name)) {
            return Err(Status::invalid_argument(format!(
                "{name:?} cannot be a name: use 1 to 64 ASCII letters, digits, `_` and `-`"
            )));
        }
        let (core, id, name): (_, WorkerId, _) = (Arc::clone(&self.0), hello.id.as_str().into(), hello.name.clone());
        tracing::info!(worker = name, slots = hello.slots, queues = hello.queues.join(","), "a worker connected");
        let (line, outgoing) = mpsc::unbounded_channel();
        let welcome = Welcome { lease_ms: core.lease.as_millis() as u64, limits: Some(core.limits) };
        let _ = line.send(CoordinatorMessage { kind: Some(coordinator_message::Kind::Welcome(welcome)) });
        core.dispatcher.connect(&id, hello, line.clone());

        tokio::spawn(async move {
            let mut batches = incoming.ready_chunks(256);
            while let Some(batch) = batches.next().await {
                let is_broken = batch.iter().any(Result::is_err);
                let messages = batch.into_iter().filter_map(|message| message.ok()?.kind);
                if !core
                    .dispatcher
                    .hear(&id, &line, |board, now| messages.for_each(|message| apply(board, &id, message, now)))
                    || is_broken
                {
                    break;
                }
            }
            core.dispatcher.disconnect(&id, &line);
            tracing::info!(worker = name, "a worker disconnected");
        });
        Ok(Response::new(UnboundedReceiverStream::new(outgoing).map(Ok).boxed()))
    }

    async fn append_log(&self, request: Request<AppendLogRequest>) -> Reply<AppendLogResponse> {
        let AppendLogRequest { lease, offset, data } = request.into_inner();
        let holder = lease.and_then(|lease| self.0.dispatcher.with(|board, _| board.holder_of(lease)));
        let (run, attempt) = holder.ok_or_else(|| Status::failed_precondition("the lease is not current"))?;
        let end = offset.saturating_add(data.len() as u64);
        if end > self.0.limits.log_bytes {
            return Err(Error::too_large("the log", end, self.0.limits.log_bytes).into());
        }
        let core = Arc::clone(&self.0);
        let append = move || core.live_logs.append(&run, &attempt, offset, &data);
        Ok(Response::new(AppendLogResponse {
            length: tokio::task::spawn_blocking(append).await.map_err(Error::from)??,
        }))
    }
}

fn apply(board: &mut Board, id: &WorkerId, message: worker_message::Kind, now: Now) {
    match message {
        worker_message::Kind::Heartbeat(heartbeat) => board.heartbeat(id, heartbeat, now),
        worker_message::Kind::Claim(ticket) => board.claim(id, ticket, now),
        worker_message::Kind::Result(TaskResult { lease: Some(lease), outcome, log }) => {
            board.report(id, lease, to_outcome(outcome), log)
        }
        worker_message::Kind::Result(_) | worker_message::Kind::Hello(_) => {}
    }
}

fn to_outcome(outcome: Option<v1::task_result::Outcome>) -> Outcome {
    match outcome {
        Some(task_result::Outcome::Success(task_result::Success { output, archive })) => {
            Outcome::Succeeded { output: to_data(output), archive: Some(archive).filter(|digest| !digest.is_empty()) }
        }
        Some(task_result::Outcome::Failure(failure)) => Outcome::Failed(to_failure(failure)),
        Some(task_result::Outcome::Abandoned(task_result::Abandoned { orderly: true })) => Outcome::HandedBack,
        Some(task_result::Outcome::Abandoned(_)) | None => Outcome::Lost,
    }
}
