use std::sync::Arc;

use bytes::Bytes;
use droveway_proto::INLINE_BYTES_MAX;
use droveway_proto::v1::runs_server::Runs;
use droveway_proto::v1::*;
use droveway_workflow::Data;
use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tonic::{Request, Response};

use super::{Api, Items, Reply, produced};
use crate::run_id::RunId;
use crate::runs::{self, Message, view};
use crate::workflows::Compiled;
use crate::{Core, Error, Result, events, logs};

const LIST_DEFAULT: usize = 50;
const LIST_MAX: usize = 1000;
const WATCH_PAGE: usize = 4096;

#[tonic::async_trait]
impl Runs for Api {
    async fn describe(&self, _: Request<DescribeRequest>) -> Reply<DescribeResponse> {
        let workers = self.0.dispatcher.with(|board, _| board.worker_count()) as u32;
        Ok(Response::new(DescribeResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            limits: Some(self.0.limits),
            workers,
        }))
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> Reply<SubmitResponse> {
        let SubmitRequest { workflow, inputs } = request.into_inner();
        let workflow = self.0.workflows.register(workflow.unwrap_or_default()).await?;
        let inputs = bind_inputs(&self.0, &workflow, inputs).await?;
        Ok(Response::new(SubmitResponse { id: runs::submit(&self.0, workflow, inputs).await?.to_string() }))
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<Run> {
        Ok(Response::new(view::run(&self.0, &request.get_ref().id.parse()?).await?))
    }

    async fn wait(&self, request: Request<GetRequest>) -> Reply<Run> {
        let id = request.get_ref().id.parse()?;
        ended(&self.0, &id).await?;
        Ok(Response::new(view::run(&self.0, &id).await?))
    }

    type WatchStream = Items<Event>;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let (core, id) = (Arc::clone(&self.0), known(&self.0, &request.get_ref().id).await?);
        Ok(produced(256, |events| watch(core, id, request.get_ref().after, events)))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        let limit =
            Some(request.get_ref().limit as usize).filter(|limit| *limit > 0).unwrap_or(LIST_DEFAULT).min(LIST_MAX);
        let runs = self
            .0
            .store
            .read(move |store| store.runs_newest_first().take(limit).map(|run| store.summary(&run?)).collect())
            .await?;
        self.0.store.settle().await?;
        Ok(Response::new(ListResponse { runs }))
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Reply<CancelResponse> {
        let id = known(&self.0, &request.get_ref().id).await?;
        // No answer comes from an actor that is ending or being restarted.
        loop {
            let (answer, stored) = oneshot::channel();
            if !self.0.runs.send(&id, Message::Cancel(answer)) || stored.await.is_ok() {
                self.0.runs.check_running()?;
                return Ok(Response::new(CancelResponse {}));
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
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

async fn known(core: &Core, id: &str) -> Result<RunId> {
    let id: RunId = id.parse()?;
    core.store.read(move |store| store.summary(&id).map(|_| id)).await
}

async fn ended(core: &Core, id: &RunId) -> Result<()> {
    if let Some(mut commits) = core.runs.follow(id) {
        while commits.changed().await.is_ok() {}
    }
    core.runs.check_running()
}

async fn bind_inputs(core: &Core, workflow: &Arc<Compiled>, inputs: Option<Value>) -> Result<Data> {
    let json = match inputs.and_then(|inputs| inputs.form) {
        None => Bytes::from_static(b"{}"),
        Some(value::Form::Json(json)) => json.into(),
        Some(value::Form::Blob(blob)) => {
            core.blobs.read(&blob.digest, "the run's input", core.limits.value_bytes).await?
        }
    };
    let (is_small, workflow) = (json.len() <= INLINE_BYTES_MAX, Arc::clone(workflow));
    let bind = move || {
        let given = serde_json::from_slice(&json)
            .map_err(|cause| Error::Invalid(format!("the inputs must be a JSON object: {cause}")))?;
        workflow.workflow.bind_inputs(given).map_err(|error| Error::Invalid(error.to_string()))
    };
    let mut bound = if is_small { bind() } else { tokio::task::spawn_blocking(bind).await? }?;
    core.blobs.spill(&mut bound).await?;
    Ok(bound)
}

async fn watch(core: Arc<Core>, id: RunId, mut after: u64, events: mpsc::Sender<Result<Event>>) -> Result<()> {
    let mut commits = core.runs.follow(&id);
    loop {
        let run = id.clone();
        let page: Vec<_> =
            core.store.read(move |store| store.changes(&run, after).take(WATCH_PAGE).collect::<Result<_>>()).await?;
        core.store.settle().await?;
        for (sequence, change) in &page {
            let mut event = events::event(&id, *sequence, change);
            if let Some(node) = &mut event.node {
                node.reason = view::reason(&core, &id, node, change.wake_at_ms);
            }
            after = *sequence;
            events.send(Ok(event)).await.map_err(|_| Error::Stopping)?;
        }
        if page.len() < WATCH_PAGE {
            let Some(active) = &mut commits else { return core.runs.check_running() };
            if active.changed().await.is_err() {
                commits = None;
            }
        }
    }
}
