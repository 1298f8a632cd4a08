use std::sync::Arc;

use droveway_proto::v1::runs_server::Runs;
use droveway_proto::v1::*;
use droveway_workflow::machine::Decision;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tonic::{Request, Response, Streaming};

use super::{Api, Items, Reply, produced};
use crate::run_id::RunId;
use crate::runs::submit::{self, Template};
use crate::runs::{manage, view};
use crate::tokens::Caller;
use crate::{Core, Error, Result, events, logs};

const LIST_DEFAULT: usize = 50;
const LIST_MAX: usize = 1000;
const WATCH_PAGE: usize = 4096;
/// Inputs of a batch that share a commit.
const BATCH_STRETCH: usize = 256;

/// Goes on when the caller hangs up, which drops a handler wherever it is.
async fn to_the_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await?
}

#[tonic::async_trait]
impl Runs for Api {
    async fn describe(&self, _: Request<DescribeRequest>) -> Reply<DescribeResponse> {
        self.0.runs.check_running()?;
        let workers = self.0.dispatcher.with(|board, _| board.workers().len()) as u32;
        Ok(Response::new(DescribeResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            limits: Some(self.0.limits),
            workers,
        }))
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<SubmitResponse> {
        let SubmitRequest { submission, inputs } = request.into_inner();
        let template = Template::check(&self.0, submission.unwrap_or_default()).await?;
        Ok(Response::new(SubmitResponse { id: to_the_end(submit::one(Arc::clone(&self.0), template, inputs)).await? }))
    }

    type SubmitBatchStream = Items<BatchResponse>;

    async fn submit_batch(&self, request: Request<Streaming<BatchRequest>>) -> Reply<Self::SubmitBatchStream> {
        let (core, mut requests) = (Arc::clone(&self.0), request.into_inner());
        let Some(BatchRequest { kind: Some(batch_request::Kind::Start(start)) }) = requests.message().await? else {
            return Err(tonic::Status::invalid_argument("a batch opens with `start`"));
        };
        let template = Template::check(&core, start.submission.unwrap_or_default()).await?;
        Ok(produced(BATCH_STRETCH, |answers| batch(core, Arc::new(template), start.first_position, requests, answers)))
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<Run> {
        Ok(Response::new(view::run(&self.0, &request.get_ref().id.parse()?).await?))
    }

    async fn wait(&self, request: Request<GetRequest>) -> Reply<Run> {
        Ok(Response::new(manage::wait(&self.0, &request.get_ref().id.parse()?).await?))
    }

    type WatchStream = Items<Event>;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let (core, request) = (Arc::clone(&self.0), request.into_inner());
        let id: RunId = request.id.parse()?;
        let id = core.store.read(move |store| store.summary(&id).map(|_| id)).await?;
        Ok(produced(256, |events| watch(core, id, request, events)))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        let ListRequest { limit, status, labels, before } = request.into_inner();
        let limit = Some(limit as usize).filter(|limit| *limit > 0).unwrap_or(LIST_DEFAULT).min(LIST_MAX);
        let before: Option<RunId> = Some(before).filter(|id| !id.is_empty()).map(|id| id.parse()).transpose()?;
        let is_wanted = move |run: &RunSummary| {
            (status == 0 || run.status == status)
                && labels.iter().all(|(name, value)| run.labels.get(name) == Some(value))
        };
        let page = move |store: &crate::store::Store| {
            store.newest_first(before).filter(|run| run.as_ref().map_or(true, &is_wanted)).take(limit + 1).collect()
        };
        let mut runs: Vec<RunSummary> = self.0.store.read(page).await?;
        self.0.store.settle().await?;
        let next = if runs.len() > limit { runs[limit - 1].id.clone() } else { String::new() };
        runs.truncate(limit);
        Ok(Response::new(ListResponse { runs, next }))
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Reply<CancelResponse> {
        manage::cancel(&self.0, &request.get_ref().id.parse()?, request.get_ref().force).await?;
        Ok(Response::new(CancelResponse {}))
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Reply<ResumeResponse> {
        let ResumeRequest { id, workflow } = request.into_inner();
        Ok(Response::new(ResumeResponse {
            after: to_the_end(manage::resume(Arc::clone(&self.0), id.parse()?, workflow)).await?,
        }))
    }

    async fn decide(&self, request: Request<DecideRequest>) -> Reply<DecideResponse> {
        let actor = request.extensions().get::<Caller>().map(|caller| caller.name.to_owned()).unwrap_or_default();
        let DecideRequest { id, path, approve, digest, comment } = request.into_inner();
        let decision = Decision {
            path,
            actor,
            approves: approve,
            digest: Some(digest).filter(|digest| !digest.is_empty()),
            comment,
        };
        manage::decide(&self.0, &id.parse()?, decision).await?;
        Ok(Response::new(DecideResponse {}))
    }

    async fn delete(&self, request: Request<GetRequest>) -> Reply<DeleteResponse> {
        let (core, id): (_, RunId) = (Arc::clone(&self.0), request.get_ref().id.parse()?);
        let active = Error::Invalid(format!("the run {id} has not ended; cancel it first"));
        match to_the_end(async move { manage::delete(&core, vec![id], u64::MAX).await }).await? {
            0 => Err(active.into()),
            _ => Ok(Response::new(DeleteResponse {})),
        }
    }

    type LogsStream = Items<LogChunk>;

    async fn logs(&self, request: Request<LogsRequest>) -> Reply<Self::LogsStream> {
        let reader = logs::Reader::open(Arc::clone(&self.0), request.into_inner()).await?;
        Ok(produced(8, |chunks| async move { reader.send(&chunks).await }))
    }

    type ListArtifactsStream = Items<Artifact>;

    async fn list_artifacts(&self, request: Request<ListArtifactsRequest>) -> Reply<Self::ListArtifactsStream> {
        let id = request.get_ref().id.parse()?;
        let artifacts = self.0.store.read(move |store| view::artifacts(store, &id)).await?;
        self.0.store.settle().await?;
        Ok(Response::new(stream::iter(artifacts).map(Ok).boxed()))
    }
}

async fn batch(
    core: Arc<Core>,
    template: Arc<Template>,
    mut position: u64,
    requests: Streaming<BatchRequest>,
    answers: mpsc::Sender<Result<BatchResponse>>,
) -> Result<()> {
    let (batch, mut stretches) = (template.batch(&core), requests.ready_chunks(BATCH_STRETCH));
    while let Some(stretch) = stretches.next().await {
        let inputs = stretch.into_iter().map(|request| match request {
            Ok(BatchRequest { kind: Some(batch_request::Kind::Inputs(inputs)) }) => Ok(inputs),
            Ok(_) => Err(Error::Invalid("after `start`, each message of a batch holds `inputs`".to_owned())),
            Err(status) => Err(Error::Invalid(format!("the batch broke off: {}", status.message()))),
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let (stored, conflict) =
            to_the_end(submit::several(Arc::clone(&core), Arc::clone(&template), batch.clone(), position, inputs))
                .await?;
        position = position.saturating_add(stored.len() as u64);
        for answer in stored {
            answers.send(Ok(answer)).await.map_err(|_| Error::Stopping)?;
        }
        conflict?;
    }
    Ok(())
}

async fn watch(core: Arc<Core>, id: RunId, request: WatchRequest, events: mpsc::Sender<Result<Event>>) -> Result<()> {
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
            let mut event = events::event(&id, *sequence, change);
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
