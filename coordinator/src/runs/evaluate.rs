//! Runs the machine's evaluations: light ones in place, and the others on threads of their own.

use std::sync::Arc;

use droveway_workflow::json::{Document, PARSED_FACTOR};
use droveway_workflow::machine::{Evaluated, Evaluation};
use droveway_workflow::{Failure, Form, code, read_stored};
use tokio::sync::Semaphore;

use super::cache::CacheLookUp;
use super::context::{Runs, Shared};
use crate::access::Sealed;
use crate::allocator::release_freed_memory;
use crate::content::workflows::Compiled;
use crate::idle_cache::CACHE_BYTES;
use crate::run_id::RunId;
use crate::store::CachedResult;
use crate::{Error, Result};

/// Bounds the memory that all large values together take while they are parsed, built and written.
static PLACES: Semaphore = Semaphore::const_new(PLACES_MAX as usize);
const PLACES_MAX: u32 = 2;
/// An evaluation that may need more than this takes all places, and so runs alone.
const PLACE_BYTES: u64 = 1 << 30;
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
    let read_bytes: u64 = reads.iter().map(|data| data.size()).sum();
    let is_small = reads.iter().all(|data| matches!(data.form(), Form::Inline(_))) && read_bytes <= IN_PLACE_BYTES_MAX;
    let (mut evaluated, place) = match is_small.then(|| evaluation.run_if_light()).flatten() {
        Some(evaluated) => (evaluated, None),
        None => {
            let places = if read_bytes.saturating_mul(PARSED_FACTOR) > PLACE_BYTES { PLACES_MAX } else { 1 };
            let place = PLACES.acquire_many(places).await;
            (Box::pin(run_with_its_values(runs, evaluation)).await?, Some(place))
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

async fn run_with_its_values(runs: &Runs, mut evaluation: Evaluation) -> Result<Evaluated> {
    let values = &runs.shared.values;
    let mut documents = Vec::new();
    for (digest, size) in evaluation.unloaded() {
        let key = (runs.namespace.clone(), digest);
        let document = match values.get(&key, load(runs, &key.1, size)).await {
            Ok(document) => document,
            Err(NotLoaded::Unreadable(failure)) => return Ok(evaluation.fail(failure)),
            Err(NotLoaded::Absent(error)) => return Ok(evaluation.fail(as_the_nodes_failure(error)?)),
        };
        evaluation.load(&key.1, &document);
        documents.push((key, document));
    }
    let evaluated = tokio::task::spawn_blocking(move || evaluation.run()).await?;
    for (key, document) in documents {
        match document.memory_bytes() {
            bytes @ ..=CACHE_BYTES => values.reweigh(key, bytes as usize, document),
            _ => {
                values.remove(&key);
                tokio::task::spawn_blocking(move || {
                    drop(document);
                    release_freed_memory();
                })
                .await?;
            }
        }
    }
    Ok(evaluated)
}

enum NotLoaded {
    Absent(Error),
    Unreadable(Failure),
}

async fn load(runs: &Runs, digest: &str, size: u64) -> Result<(usize, Document), NotLoaded> {
    let blobs = runs.shared.blobs.of(&runs.namespace);
    let json = blobs.read_named(digest, "a stored value", size).await.map_err(NotLoaded::Absent)?;
    let read = tokio::task::spawn_blocking(move || read_stored(json.into())).await;
    let document = read.map_err(|cause| NotLoaded::Absent(cause.into()))?.map_err(NotLoaded::Unreadable)?;
    Ok((document.memory_bytes() as usize, document))
}
