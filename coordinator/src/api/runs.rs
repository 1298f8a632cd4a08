use std::sync::Arc;

use droveway_proto::v1::runs_server::Runs;
use droveway_proto::v1::*;
use droveway_workflow::machine::Decision;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tonic::{Request, Response, Streaming};

use super::{Api, Items, Reply, allowed, produced, to_the_end, while_valid};
use crate::access::{Caller, Right};
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::runs::manage::Resume;
use crate::runs::submit::{self, Template};
use crate::runs::{Cancel, artifacts, manage, view};
use crate::{Core, Error, Result, events, logs};

const LIST_DEFAULT: usize = 50;
const LIST_MAX: usize = 1000;
const WATCH_PAGE: usize = 4096;
/// Inputs of a batch that share a commit.
const BATCH_STRETCH: usize = 256;

impl Api {
    async fn ended(&self, caller: Caller, id: &RunId) -> Reply<Run> {
        tokio::select! {
            run = manage::wait(&self.core, id) => Ok(Response::new(run?)),
            status = caller.lapsed() => Err(status),
        }
    }
}

#[tonic::async_trait]
impl Runs for Api {
    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<DescribeResponse> {
        allowed(request, Right::Describe)?;
        self.core.runs.check_running()?;
        let workers = self.core.dispatcher.with(|board, _| board.workers().len()) as u32;
        Ok(Response::new(DescribeResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            limits: Some(self.core.limits),
            workers,
        }))
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<SubmitResponse> {
        let (caller, SubmitRequest { submission, inputs }) = allowed(request, Right::Submit)?;
        let template = Template::check(&self.core, &caller, submission.unwrap_or_default()).await?;
        Ok(Response::new(SubmitResponse { id: to_the_end(submit::one(self.core(), caller, template, inputs)).await? }))
    }

    async fn execute(&self, request: Request<SubmitRequest>) -> Reply<Run> {
        let (caller, SubmitRequest { submission, inputs }) = allowed(request, Right::Submit)?;
        let template = Template::check(&self.core, &caller, submission.unwrap_or_default()).await?;
        let id = to_the_end(submit::one(self.core(), caller.clone(), template, inputs)).await?;
        self.ended(caller, &id.parse()?).await
    }

    type SubmitBatchStream = Items<BatchResponse>;

    async fn submit_batch(&self, request: Request<Streaming<BatchRequest>>) -> Reply<Self::SubmitBatchStream> {
        let (caller, mut requests) = allowed(request, Right::Submit)?;
        let Some(BatchRequest { kind: Some(batch_request::Kind::Start(start)) }) = requests.message().await? else {
            return Err(tonic::Status::invalid_argument("a batch opens with `start`"));
        };
        let template = Arc::new(Template::check(&self.core, &caller, start.submission.unwrap_or_default()).await?);
        produced(caller.clone(), BATCH_STRETCH, |answers| {
            batch(self.core(), caller, template, start.first_position, requests, answers)
        })
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<Run> {
        let (caller, request) = allowed(request, Right::Read)?;
        Ok(Response::new(view::run(&self.core, &self.own_run(&caller, &request.id)?).await?))
    }

    async fn wait(&self, request: Request<GetRequest>) -> Reply<Run> {
        let (caller, request) = allowed(request, Right::Read)?;
        let id = self.own_run(&caller, &request.id)?;
        self.ended(caller, &id).await
    }

    type WatchStream = Items<Event>;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let (caller, request) = allowed(request, Right::Read)?;
        let (id, namespace) = (self.own_run(&caller, &request.id)?, caller.namespace.clone());
        produced(caller, 256, |events| watch(self.core(), namespace, id, request, events))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        let (caller, ListRequest { limit, status, labels, before }) = allowed(request, Right::Read)?;
        let limit = Some(limit as usize).filter(|limit| *limit > 0).unwrap_or(LIST_DEFAULT).min(LIST_MAX);
        let before: Option<RunId> = Some(before).filter(|id| !id.is_empty()).map(|id| id.parse()).transpose()?;
        let is_wanted = move |run: &RunSummary| {
            caller.may_see(run)
                && (status == 0 || run.status == status)
                && labels.iter().all(|(name, value)| run.labels.get(name) == Some(value))
        };
        let (runs, next) = view::page(&self.core, before, limit, is_wanted).await?;
        Ok(Response::new(ListResponse { runs, next }))
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Reply<CancelResponse> {
        let (caller, CancelRequest { id, force }) = allowed(request, Right::Submit)?;
        let (run, act) = (self.own_run(&caller, &id)?, Some(Box::new(caller.act("cancel", vec![id], ""))));
        manage::cancel(&self.core, &run, Cancel { force, act }).await?;
        Ok(Response::new(CancelResponse {}))
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Reply<ResumeResponse> {
        let (caller, ResumeRequest { id, workflow, from }) = allowed(request, Right::Submit)?;
        let (run, act) = (self.own_run(&caller, &id)?, caller.act("resume", vec![id], ""));
        Ok(Response::new(ResumeResponse {
            after: to_the_end(manage::resume(self.core(), run, Resume { corrected: workflow, from }, act)).await?,
        }))
    }

    async fn decide(&self, request: Request<DecideRequest>) -> Reply<DecideResponse> {
        let (caller, DecideRequest { id, path, approve, digest, comment }) = allowed(request, Right::Approve)?;
        let (run, act) =
            (self.own_run(&caller, &id)?, caller.act(if approve { "approve" } else { "reject" }, vec![id], &path));
        let digest = Some(digest).filter(|digest| !digest.is_empty());
        let decision = Decision { path, actor: caller.name().to_owned(), approves: approve, digest, comment };
        manage::decide(&self.core, &run, decision, act).await?;
        Ok(Response::new(DecideResponse {}))
    }

    async fn delete(&self, request: Request<GetRequest>) -> Reply<DeleteResponse> {
        let (core, (caller, GetRequest { id })) = (self.core(), allowed(request, Right::Administer)?);
        let active = Error::Invalid(format!("the run {id} has not ended; cancel it first"));
        let (run, act) = (self.own_run(&caller, &id)?, caller.act("delete", vec![id], ""));
        match to_the_end(async move { manage::delete(&core, vec![run], |_, _| true, Some(act)).await }).await? {
            0 => Err(active.into()),
            _ => Ok(Response::new(DeleteResponse {})),
        }
    }

    type LogsStream = Items<LogChunk>;

    async fn logs(&self, request: Request<LogsRequest>) -> Reply<Self::LogsStream> {
        let (caller, request) = allowed(request, Right::Read)?;
        self.own_run(&caller, &request.id)?;
        let reader = logs::Reader::open(self.core(), request).await?;
        produced(caller, 8, |chunks| async move { reader.send(&chunks).await })
    }

    type ListArtifactsStream = Items<Artifact>;

    async fn list_artifacts(&self, request: Request<ListArtifactsRequest>) -> Reply<Self::ListArtifactsStream> {
        let (caller, request) = allowed(request, Right::Read)?;
        let id = self.own_run(&caller, &request.id)?;
        let artifacts = self.core.store.read(move |store| artifacts::artifacts(store, &id)).await?;
        self.core.store.settle().await?;
        while_valid(caller, stream::iter(artifacts).map(Ok))
    }
}

async fn batch(
    core: Arc<Core>,
    caller: Caller,
    mut template: Arc<Template>,
    mut position: u64,
    requests: Streaming<BatchRequest>,
    answers: mpsc::Sender<Result<BatchResponse>>,
) -> Result<()> {
    let (batch, mut stretches) = (template.batch(&core), requests.ready_chunks(BATCH_STRETCH));
    // The next row may come long after the last run that named these has gone.
    let mut _pin = core.blobs.pin(&caller.namespace, template.blobs());
    while let Some(stretch) = stretches.next().await {
        let inputs = stretch.into_iter().map(|request| match request {
            Ok(BatchRequest { kind: Some(batch_request::Kind::Inputs(inputs)) }) => Ok(inputs),
            Ok(_) => Err(Error::Invalid("after `start`, each message of a batch holds `inputs`".to_owned())),
            Err(status) => Err(Error::Invalid(format!("the batch broke off: {}", status.message()))),
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let (stored, conflict, agreed) = to_the_end(submit::several(
            Arc::clone(&core),
            caller.clone(),
            Arc::clone(&template),
            batch.clone(),
            position,
            inputs,
        ))
        .await?;
        if !Arc::ptr_eq(&template, &agreed) {
            _pin = core.blobs.pin(&caller.namespace, agreed.blobs());
            template = agreed;
        }
        position = position.saturating_add(stored.len() as u64);
        for answer in stored {
            answers.send(Ok(answer)).await.map_err(|_| Error::Stopping)?;
        }
        conflict?;
    }
    Ok(())
}

async fn watch(
    core: Arc<Core>,
    namespace: Namespace,
    id: RunId,
    request: WatchRequest,
    events: mpsc::Sender<Result<Event>>,
) -> Result<()> {
    let mut after = request.after;
    loop {
        // Followed before reading, so that no commit falls between the two.
        let (commits, run) = (core.runs.follow(&id), id.clone());
        let read = move |store: &crate::store::Store| {
            Ok((store.summary(&run)?, store.changes(&run, after).take(WATCH_PAGE).collect::<Result<Vec<_>>>()?))
        };
        let (summary, page) = core.store.read(read).await?;
        core.store.settle().await?;
        for (sequence, change) in &page {
            let mut event = events::event(&namespace, &id, *sequence, change);
            if let Some(node) = &mut event.node {
                node.reason = view::reason(&core, &id, node, change.wake_at_ms);
            }
            after = *sequence;
            events.send(Ok(event)).await.map_err(|_| Error::Stopping)?;
        }
        core.runs.check_running()?;
        match commits {
            _ if page.len() == WATCH_PAGE => {}
            _ if request.replay_only || summary.status().has_ended() => return Ok(()),
            Some(mut commits) => drop(commits.changed().await),
            None => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
        }
    }
}
