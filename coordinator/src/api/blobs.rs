use std::collections::HashSet;
use std::sync::Arc;

use droveway_proto::LEASE_KEY;
use droveway_proto::v1::blobs_server::Blobs;
use droveway_proto::v1::*;
use droveway_workflow::machine::Plan;
use droveway_workflow::task::InputFiles;
use droveway_workflow::{Data, Form, Node};
use futures_util::{StreamExt, TryStreamExt, stream};
use quick_cache::sync::Cache;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Items, Reply, allowed, while_valid};
use crate::access::{Caller, Right};
use crate::convert::to_data;
use crate::run_id::RunId;
use crate::workflows::Compiled;
use crate::{Error, Result};

/// The archives in stored lists of input files, by the list's digest. A task may fetch thousands from one list.
pub struct ListedArchives(Cache<String, Arc<HashSet<String>>>);

impl Default for ListedArchives {
    fn default() -> Self {
        Self(Cache::new(16))
    }
}

/// The task that a worker asks on behalf of.
struct Leased {
    workflow: Arc<Compiled>,
    plan: Plan,
    node: Arc<Node>,
    run: RunId,
    task: String,
}

fn archives_in(list: &[u8]) -> Arc<HashSet<String>> {
    let files: Vec<InputFiles> = serde_json::from_slice(list).unwrap_or_default();
    Arc::new(files.into_iter().filter_map(|files| files.archive).collect())
}

impl Api {
    /// A worker has no namespace but that of the lease it names.
    fn reach<T>(&self, request: Request<T>, right: Right) -> Result<(Caller, Option<Leased>, T), Status> {
        let Some(lease) = request.metadata().get(LEASE_KEY) else {
            return allowed(request, right).map(|(caller, message)| (caller, None, message));
        };
        let lease = lease.to_str().ok().and_then(Lease::from_metadata);
        let (mut caller, message) = allowed(request, Right::Work)?;
        let leased = self.core.dispatcher.with(|board, _| {
            let job = board.holder_of(lease?, caller.name())?;
            let (plan, node) = (job.assignment.plan.clone(), Arc::clone(&job.assignment.node));
            Some(Leased {
                workflow: Arc::clone(&job.workflow),
                plan,
                node,
                run: job.run.clone(),
                task: job.task_digest(),
            })
        });
        let leased = leased.ok_or_else(super::workers::not_current)?;
        caller.namespace = leased.workflow.namespace.clone();
        Ok((caller, Some(leased), message))
    }

    async fn names(&self, Leased { workflow, plan, node, run, task }: &Leased, digest: &str) -> Result<bool> {
        let values = [&plan.task, &plan.input].into_iter().chain(&plan.files).map(Data::identity);
        let content = workflow.content_of(node);
        if values.chain(content.into_iter().flatten()).any(|named| named == digest) {
            return Ok(true);
        }
        let archives = match plan.files.as_ref().map(Data::form) {
            None => Arc::default(),
            Some(Form::Inline(list)) => archives_in(list.as_bytes()),
            Some(Form::Stored { digest, size }) => {
                let read = async {
                    let list = self
                        .core
                        .blobs
                        .of(&workflow.namespace)
                        .read_named(digest, "the list of input files", *size)
                        .await?;
                    Ok::<_, Error>(tokio::task::spawn_blocking(move || archives_in(&list)).await?)
                };
                self.listed_archives.0.get_or_insert_async(&**digest, read).await?
            }
        };
        if archives.contains(digest) {
            return Ok(true);
        }
        if let Some([image, _]) = content
            && self.core.workflows.parts_of_image(&workflow.namespace, image).await?.iter().any(|part| part == digest)
        {
            return Ok(true);
        }
        if self.core.store.entries_name(run, digest) {
            return Ok(true);
        }
        let (run, task) = (run.clone(), task.clone());
        let checkpoints = self.core.store.read(move |store| store.checkpoints(&run, &task)).await?;
        Ok(checkpoints.into_iter().any(|entry| to_data(Some(entry)).identity() == digest))
    }
}

#[tonic::async_trait]
impl Blobs for Api {
    async fn find_missing(&self, request: Request<FindMissingRequest>) -> Reply<FindMissingResponse> {
        let (caller, _, request) = self.reach(request, Right::Submit)?;
        let mut digests = Vec::new();
        for digest in request.digests {
            if self.core.blobs.of(&caller.namespace).size(&digest).await?.is_none() {
                digests.push(digest);
            }
        }
        Ok(Response::new(FindMissingResponse { digests }))
    }

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> Reply<UploadResponse> {
        let (caller, leased, mut parts) = self.reach(request, Right::Submit)?;
        let Some(UploadRequest { blob: Some(blob), data }) = parts.message().await? else {
            return Err(Status::invalid_argument("the first message must name the blob"));
        };
        let limits = &self.core.limits;
        // A log that was cut has its marker too.
        let own = if leased.is_some() {
            limits.log_bytes.saturating_mul(2)
        } else {
            limits.image_bytes.max(limits.source_bytes)
        };
        let limit = own.max(limits.artifact_bytes).max(limits.value_bytes);
        if blob.size > limit {
            return Err(Error::too_large("the blob", blob.size, limit).into());
        }
        let rest = parts
            .map_ok(|part| part.data)
            .map_err(|status| Error::Invalid(format!("the upload broke off: {}", status.message())));
        self.core.blobs.of(&caller.namespace).receive(&blob, stream::iter([Ok(data)]).chain(rest)).await?;
        Ok(Response::new(UploadResponse {}))
    }

    type DownloadStream = Items<DownloadResponse>;

    async fn download(&self, request: Request<DownloadRequest>) -> Reply<Self::DownloadStream> {
        let (caller, leased, DownloadRequest { digest }) = self.reach(request, Right::Read)?;
        if let Some(leased) = &leased
            && !self.names(leased, &digest).await?
        {
            return Err(Status::permission_denied("the task of this lease does not name that blob"));
        }
        let content = self.core.blobs.of(&caller.namespace).stream(&digest).await?;
        // An S3 server chooses its own chunks, and a client takes 4 MiB at a time.
        let pieces = |bytes: bytes::Bytes| {
            stream::iter(
                (0..bytes.len()).step_by(1 << 20).map(move |at| Ok(bytes.slice(at..bytes.len().min(at + (1 << 20))))),
            )
        };
        while_valid(
            caller,
            content
                .map_ok(pieces)
                .try_flatten()
                .map_ok(|data| DownloadResponse { data })
                .map_err(|error: Error| error.into()),
        )
    }
}
