//! Starts runs, and acts on them.

use std::sync::Arc;

use droveway_proto::v1::{
    BatchRequest, BatchResponse, CancelRequest, DecideRequest, ResumeRequest, Run, Submission, SubmitRequest, Value,
    batch_request,
};
use droveway_workflow::machine::Decision;
use futures_util::StreamExt;

use super::context::Service;
use super::streams::{Items, Output, produced, send};
use crate::access::{Caller, Right};
use crate::content::blobs::BlobStore;
use crate::content::stored::not_registered;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::runs::{Batch, Cancel, CheckedSubmission, ROWS_A_COMMIT, Resume, Row};
use crate::sync::uncancellable;
use crate::{Error, Result};

impl Service {
    pub async fn submit(&self, caller: &Caller, SubmitRequest { submission, inputs }: SubmitRequest) -> Result<RunId> {
        let runs = self.tenant(caller, Right::Submit).await?.runs;
        let checked = CheckedSubmission::check(&runs, caller, submission.unwrap_or_default()).await?;
        uncancellable(runs.submit(caller.clone(), checked, inputs)).await
    }

    /// Submits, and waits for the end.
    pub async fn execute(&self, caller: &Caller, request: SubmitRequest) -> Result<Run> {
        let run = self.submit(caller, request).await?;
        let runs = self.tenant(caller, Right::Submit).await?.runs;
        self.ended(caller, &runs, &run).await
    }

    /// For a webhook. `inputs` is awaited only once the caller and the workflow are known to be good.
    pub async fn submit_registered<E: From<Error>>(
        &self,
        caller: &Caller,
        name: String,
        key: String,
        inputs: impl Future<Output = Result<Value, E>>,
    ) -> Result<RunId, E> {
        let tenant = self.tenant(caller, Right::Submit).await?;
        let (workflow, version) = tenant.scheduler.registered(&name).await?.ok_or_else(|| not_registered(&name))?;
        let inputs = inputs.await?;
        let submission = Submission { key, labels: [("hook".to_owned(), name)].into(), ..Submission::default() };
        let checked = CheckedSubmission::check_for(&tenant.runs, caller, workflow, version, submission).await?;
        Ok(uncancellable(tenant.runs.submit(caller.clone(), checked, Some(inputs))).await?)
    }

    pub async fn submit_batch(
        &self,
        caller: &Caller,
        mut requests: Items<BatchRequest>,
    ) -> Result<Items<BatchResponse>> {
        let runs = self.tenant(caller, Right::Submit).await?.runs;
        let Some(BatchRequest { kind: Some(batch_request::Kind::Start(start)) }) = requests.next().await.transpose()?
        else {
            return Err(Error::invalid("a batch opens with `start`"));
        };
        let checked = CheckedSubmission::check(&runs, caller, start.submission.unwrap_or_default()).await?;
        let batch = Batch::new(runs, caller.clone(), checked, start.first_position, None);
        let blobs = Arc::clone(&self.shared.blobs);
        let namespace = caller.namespace.clone();
        Ok(produced(caller, ROWS_A_COMMIT, |answers| feed_batch(batch, blobs, namespace, requests, answers)))
    }

    pub async fn cancel(&self, caller: &Caller, CancelRequest { id, force }: CancelRequest) -> Result<()> {
        let own = self.own_run(caller, Right::Submit, &id).await?;
        own.runs.cancel(&own.id, Cancel { force, act: Some(caller.act("cancel", vec![id], "")) }).await
    }

    /// Returns the sequence number of the last event before.
    pub async fn resume(&self, caller: &Caller, ResumeRequest { id, workflow, from }: ResumeRequest) -> Result<u64> {
        let own = self.own_run(caller, Right::Submit, &id).await?;
        let act = caller.act("resume", vec![id], "");
        uncancellable(own.runs.resume(own.id, Resume { corrected: workflow, from, ..Resume::default() }, Some(act)))
            .await
    }

    pub async fn decide(&self, caller: &Caller, request: DecideRequest) -> Result<()> {
        let DecideRequest { id, path, approve, digest, comment, value } = request;
        let own = self.own_run(caller, Right::Approve, &id).await?;
        let act = caller.act(if approve { "approve" } else { "reject" }, vec![id], &path);
        let digest = Some(digest).filter(|digest| !digest.is_empty());
        let decision = Decision { path, actor: caller.name().to_owned(), approves: approve, digest, comment, value };
        own.runs.decide(&own.id, decision, act).await
    }

    pub async fn delete_run(&self, caller: &Caller, id: &str) -> Result<()> {
        let own = self.own_run(caller, Right::Administer, id).await?;
        let act = caller.act("delete", Vec::new(), "");
        let delete = async move { own.runs.delete(vec![own.id], |_, _| std::future::ready(Ok(true)), Some(act)).await };
        match uncancellable(delete).await?.len() {
            0 => Err(Error::Invalid(format!("the run {id} has not ended; cancel it first"))),
            _ => Ok(()),
        }
    }
}

async fn feed_batch(
    mut batch: Batch,
    blobs: Arc<BlobStore>,
    namespace: Namespace,
    requests: Items<BatchRequest>,
    answers: Output<BatchResponse>,
) -> Result<()> {
    // The next row may come long after the last run that named these has gone.
    let mut _pin = blobs.pin(&namespace, batch.checked.blobs());
    let mut chunks = requests.ready_chunks(ROWS_A_COMMIT);
    while let Some(chunk) = chunks.next().await {
        let inputs = chunk.into_iter().map(|request| match request?.kind {
            Some(batch_request::Kind::Inputs(inputs)) => Ok(Row { inputs, scheduled_at_ms: None }),
            _ => Err(Error::invalid("after `start`, each message of a batch holds `inputs`")),
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let submitted;
        (submitted, batch) = uncancellable(async move { Ok((batch.submit(inputs).await?, batch)) }).await?;
        // Under a key that has runs, it has taken on their files.
        _pin = blobs.pin(&namespace, batch.checked.blobs());
        for answer in submitted.answers {
            send(&answers, answer).await?;
        }
        if let Some(refusal) = submitted.refusal {
            return Err(refusal);
        }
    }
    Ok(())
}
