//! Uploads and downloads. A worker has no namespace but that of the lease it names, and reads only what its task names.

use std::sync::Arc;

use bytes::Bytes;
use droveway_proto::v1::{Lease, UploadRequest, Value};
use droveway_workflow::machine::Plan;
use droveway_workflow::{Data, Form, Node};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::value::RawValue;

use super::context::Service;
use super::streams::{Items, while_valid};
use crate::access::{Caller, Right};
use crate::content::file_lists::ListedFiles;
use crate::content::workflows::Compiled;
use crate::convert::to_data;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::sync::uncancellable;
use crate::{Error, Result};

/// An S3 server chooses its own chunks, and a client takes 4 MiB at a time.
const CHUNK_BYTES_MAX: usize = 1 << 20;

/// The task that a worker asks on behalf of.
struct LeasedTask {
    workflow: Arc<Compiled>,
    plan: Box<Plan>,
    node: Arc<Node>,
    run: RunId,
    digest: String,
}

struct Access {
    namespace: Namespace,
    task: Option<LeasedTask>,
}

impl Service {
    /// `right` is what a caller with no lease needs.
    fn access(&self, caller: &Caller, lease: Option<Lease>, right: Right) -> Result<Access> {
        if lease.is_none() {
            return caller.check(right).map(|()| Access { namespace: caller.namespace.clone(), task: None });
        }
        self.with_lease(caller, lease, |job| Access {
            namespace: job.namespace().clone(),
            task: Some(LeasedTask {
                workflow: Arc::clone(&job.workflow),
                plan: job.assignment.plan.clone(),
                node: Arc::clone(&job.assignment.node),
                run: job.run.clone(),
                digest: job.task_digest(),
            }),
        })
    }

    async fn read_list(&self, namespace: &Namespace, list: &Data) -> Result<Arc<ListedFiles>> {
        match list.form() {
            Form::Inline(list) => Ok(ListedFiles::read(list.as_bytes()).into()),
            Form::Stored { digest, size } => {
                let read = async {
                    let list =
                        self.shared.blobs.of(namespace).read_named(digest, "the list of input files", *size).await?;
                    Ok(tokio::task::spawn_blocking(move || Arc::new(ListedFiles::read(&list))).await?)
                };
                self.listed_files.get_or_insert_async(&**digest, read).await
            }
        }
    }

    async fn is_among_its_files(&self, LeasedTask { workflow, plan, .. }: &LeasedTask, digest: &str) -> Result<bool> {
        let mut unread: Vec<Data> = plan.files.iter().cloned().collect();
        while let Some(list) = unread.pop() {
            if list.identity() == digest {
                return Ok(true);
            }
            let listed = self.read_list(&workflow.namespace, &list).await?;
            if listed.archives.contains(digest) {
                return Ok(true);
            }
            unread.extend(listed.lists.iter().cloned());
        }
        Ok(false)
    }

    async fn names(&self, task: &LeasedTask, digest: &str) -> Result<bool> {
        let LeasedTask { workflow, plan, node, run, .. } = task;
        let values = [&plan.task, &plan.input].into_iter().map(Data::identity);
        let content = workflow.content_of(node, plan);
        if values.chain(content.into_iter().flatten()).any(|named| named == digest)
            || self.is_among_its_files(task, digest).await?
        {
            return Ok(true);
        }
        let of_services = workflow.service_images(node).map(|(_, image)| image);
        let images: Vec<&str> = content.map(|[image, _]| image).into_iter().chain(of_services).collect();
        for image in images {
            let parts = self.shared.workflows.parts_of_image(&workflow.namespace, image).await?;
            if image == digest || parts.iter().any(|part| part == digest) {
                return Ok(true);
            }
        }
        if self.storage().entries_name(run, digest).await? {
            return Ok(true);
        }
        let checkpoints = self.storage().checkpoints(run, &task.digest).await?;
        Ok(checkpoints.into_iter().any(|entry| to_data(Some(entry)).identity() == digest))
    }

    pub async fn find_missing(
        &self,
        caller: &Caller,
        lease: Option<Lease>,
        digests: Vec<String>,
    ) -> Result<Vec<String>> {
        let Access { namespace, .. } = self.access(caller, lease, Right::Submit)?;
        let mut missing = Vec::new();
        for digest in digests {
            if self.shared.blobs.of(&namespace).size(&digest).await?.is_none() {
                missing.push(digest);
            }
        }
        Ok(missing)
    }

    pub async fn upload(&self, caller: &Caller, lease: Option<Lease>, mut parts: Items<UploadRequest>) -> Result<()> {
        let Access { namespace, task } = self.access(caller, lease, Right::Submit)?;
        let Some(UploadRequest { blob: Some(blob), data }) = parts.try_next().await? else {
            return Err(Error::invalid("the first message must name the blob"));
        };
        let limits = &self.shared.limits;
        let own_limit = match task {
            // A log that was cut has its marker too.
            Some(_) => limits.log_bytes.saturating_mul(2),
            None => limits.image_bytes.max(limits.source_bytes),
        };
        let limit = own_limit.max(limits.artifact_bytes).max(limits.value_bytes);
        if blob.size > limit {
            return Err(Error::too_large("the blob", blob.size, limit));
        }
        // That loads its quota.
        self.tenants.get_or_start(&namespace).await?;
        let content = stream::iter([Ok(data)]).chain(parts.map_ok(|part| part.data));
        let blobs = Arc::clone(&self.shared.blobs);
        uncancellable(async move { blobs.of(&namespace).receive(&blob, content).await }).await
    }

    pub async fn download(&self, caller: &Caller, lease: Option<Lease>, digest: &str) -> Result<Items<Bytes>> {
        let Access { namespace, task } = self.access(caller, lease, Right::Read)?;
        if let Some(task) = &task
            && !self.names(task, digest).await?
        {
            return Err(Error::Denied("the task of this lease does not name that blob".to_owned()));
        }
        let content = self.shared.blobs.of(&namespace).stream(digest).await?;
        let chunks = |bytes: Bytes| {
            let starts = (0..bytes.len()).step_by(CHUNK_BYTES_MAX);
            stream::iter(starts.map(move |at| Ok(bytes.slice(at..bytes.len().min(at + CHUNK_BYTES_MAX)))))
        };
        Ok(while_valid(caller, content.map_ok(chunks).try_flatten()))
    }

    /// The JSON of a value that a record names, wherever it is kept.
    pub async fn read_json(&self, caller: &Caller, value: Option<Value>) -> Result<Box<RawValue>> {
        caller.check(Right::Read)?;
        let json = match to_data(value).form() {
            Form::Inline(json) => Bytes::copy_from_slice(json.as_bytes()),
            Form::Stored { digest, size } => {
                self.shared.blobs.of(&caller.namespace).read_named(digest, "a stored value", *size).await?
            }
        };
        serde_json::from_slice(&json).map_err(|cause| Error::Damaged(format!("a stored value is not JSON: {cause}")))
    }
}
