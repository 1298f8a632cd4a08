//! Runs the machine's evaluations: light ones in place, and the others on threads of their own.

use std::sync::Arc;

use droveway_workflow::machine::{Evaluated, Evaluation};
use droveway_workflow::{Data, Failure, Form, code};
use tokio::sync::Semaphore;

use super::cache::CacheLookUp;
use super::context::{Runs, Shared};
use crate::access::Sealed;
use crate::content::blobs::Blobs;
use crate::content::workflows::Compiled;
use crate::run_id::RunId;
use crate::store::CachedResult;
use crate::{Error, Result};

/// Bounds the memory that large values take while they are parsed, built and written.
static LARGE_AT_ONCE: Semaphore = Semaphore::const_new(2);
/// Inline values add up too, as when a large map is collected.
const IN_PLACE_BYTES_MAX: u64 = 256 << 10;

/// For a task with `cache`, it also returns what the cache has.
pub async fn evaluate(
    runs: &Runs,
    run: &RunId,
    workflow: &Compiled,
    own_secrets: &Arc<Sealed>,
    evaluation: Evaluation,
) -> Result<(Evaluated, Option<CachedResult>)> {
    let Shared { cache, store, blobs, secrets, .. } = &*runs.shared;
    let blobs = blobs.of(&runs.namespace);
    let reads = evaluation.reads();
    let is_small = reads.iter().all(|data| matches!(data.form(), Form::Inline(_)))
        && reads.iter().map(|data| data.size()).sum::<u64>() <= IN_PLACE_BYTES_MAX;
    let (mut evaluated, place) = match is_small.then(|| evaluation.run_if_light()).flatten() {
        Some(evaluated) => (evaluated, None),
        None => {
            let place = LARGE_AT_ONCE.acquire().await;
            let unloaded: Vec<Data> = reads.into_iter().filter(|data| data.unloaded().is_some()).cloned().collect();
            for data in unloaded {
                if let Err(failure) = load(blobs, data).await? {
                    return Ok((evaluation.fail(failure), None));
                }
            }
            (tokio::task::spawn_blocking(move || evaluation.run()).await?, Some(place))
        }
    };
    for data in evaluated.values_mut() {
        blobs.spill(data).await?;
        if let Form::Stored { digest, .. } = data.form() {
            runs.registry.hold_blob(run, digest);
        }
    }
    drop(place);
    let Some(task) = evaluated.cached_task() else { return Ok((evaluated, None)) };
    let look_up = CacheLookUp { cache, store, blobs, secrets, workflow, own_secrets };
    match Box::pin(look_up.find(task)).await {
        Ok(cached) => Ok((evaluated, cached)),
        Err(error) => Ok((evaluated.fail(as_the_nodes_failure(error)?), None)),
    }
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
