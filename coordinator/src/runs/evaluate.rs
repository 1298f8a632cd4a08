//! Runs the machine's evaluations: light ones in place, and the others on threads of their own.

use std::sync::Arc;

use droveway_workflow::machine::{Evaluated, Evaluation};
use droveway_workflow::{Data, Failure, Form, code};
use tokio::sync::Semaphore;

use super::cache;
use crate::access::Sealed;
use crate::blobs::Blobs;
use crate::run_id::RunId;
use crate::workflows::Compiled;
use crate::{Core, Error, Result};

/// Bounds the memory that large values take while they are parsed, built and written.
static LARGE_AT_ONCE: Semaphore = Semaphore::const_new(2);
/// Inline values add up too, as when a large map is collected.
const IN_PLACE_BYTES_MAX: u64 = 256 << 10;

pub async fn evaluate(
    core: &Core,
    run: &RunId,
    workflow: &Compiled,
    secrets: &Arc<Sealed>,
    evaluation: Evaluation,
) -> Result<Evaluated> {
    let namespace = &workflow.namespace;
    let blobs = core.blobs.of(namespace);
    let reads = evaluation.reads();
    let is_small = reads.iter().all(|data| matches!(data.form(), Form::Inline(_)))
        && reads.iter().map(|data| data.size()).sum::<u64>() <= IN_PLACE_BYTES_MAX;
    let (mut evaluated, turn) = match is_small.then(|| evaluation.run_if_light()).flatten() {
        Some(evaluated) => (evaluated, None),
        None => {
            let turn = LARGE_AT_ONCE.acquire().await;
            let unloaded: Vec<Data> = reads.into_iter().filter(|data| data.unloaded().is_some()).cloned().collect();
            for data in unloaded {
                if let Err(failure) = load(blobs, data).await? {
                    return Ok(evaluation.fail(failure));
                }
            }
            (tokio::task::spawn_blocking(move || evaluation.run()).await?, Some(turn))
        }
    };
    for data in evaluated.values_mut() {
        blobs.spill(data).await?;
        if let Form::Stored { digest, .. } = data.form() {
            core.runs.hold_blob(run, namespace, digest);
        }
    }
    drop(turn);
    if let Some(task) = evaluated.cached_task()
        && let Err(error) = Box::pin(cache::prepare(core, workflow, secrets, task)).await
    {
        return as_the_nodes_failure(error).map(|failure| evaluated.fail(failure));
    }
    Ok(evaluated)
}

/// Any other error may pass.
fn as_the_nodes_failure(error: Error) -> Result<Failure> {
    match error {
        Error::Damaged(message) => Ok(Failure::new(code::DAMAGED, message)),
        Error::Invalid(message) => Ok(Failure::new(code::INTERNAL, message)),
        error => Err(error),
    }
}

/// The inner error is the node's, and the outer one may pass.
async fn load(blobs: Blobs<'_>, data: Data) -> Result<Result<(), Failure>> {
    let Some(digest) = data.unloaded() else { return Ok(Ok(())) };
    match blobs.read_named(digest, "a stored value", data.size()).await {
        Ok(json) => Ok(tokio::task::spawn_blocking(move || data.load(&json)).await?),
        Err(error) => as_the_nodes_failure(error).map(Err),
    }
}
