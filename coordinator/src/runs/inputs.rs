//! Checks a run's inputs, and adds the defaults.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use droveway_proto::INLINE_BYTES_MAX;
use droveway_proto::v1::{Value, value};
use droveway_workflow::{Data, InputError, Workflow, json};
use tokio::sync::Semaphore;

use super::context::Shared;
use crate::content::workflows::Compiled;
use crate::{Error, Result};

/// Bounds the memory that large inputs take while they are checked.
static LARGE_AT_ONCE: Semaphore = Semaphore::const_new(2);

/// Whose inputs they are.
#[derive(Clone, Copy, PartialEq)]
pub enum InputsOf {
    Submission,
    /// Its numbers have the spelling that a workflow gave them, which must not be lost.
    Call,
    /// Its workflow may have been corrected, so an input that it does not have is dropped.
    StoredRun,
}

pub async fn bind_inputs(
    shared: &Shared,
    workflow: &Arc<Compiled>,
    inputs: Option<Value>,
    whose: InputsOf,
) -> Result<Data> {
    let blobs = shared.blobs.of(&workflow.namespace);
    let form = inputs.and_then(|inputs| inputs.form).unwrap_or_else(|| value::Form::Json("{}".to_owned()));
    let is_small = matches!(&form, value::Form::Json(json) if json.len() <= INLINE_BYTES_MAX);
    let _place = if is_small { None } else { Some(LARGE_AT_ONCE.acquire().await) };
    let json = match form {
        value::Form::Json(json) => Bytes::from(json),
        value::Form::Blob(blob) => match blobs.read(&blob.digest, "the run's input", shared.limits.value_bytes).await {
            Err(error) if whose == InputsOf::StoredRun => return Err(blobs.if_named(&blob.digest, error)),
            read => read?,
        },
    };
    let mut bound = if is_small {
        bind(&workflow.workflow, &json, whose)?
    } else {
        let compiled = Arc::clone(workflow);
        tokio::task::spawn_blocking(move || bind(&compiled.workflow, &json, whose)).await??
    };
    blobs.spill(&mut bound).await?;
    Ok(bound)
}

fn bind(workflow: &Workflow, json: &[u8], whose: InputsOf) -> Result<Data> {
    if whose == InputsOf::Call {
        let given = workflow.inputs_from_json(&String::from_utf8_lossy(json), |_| false);
        return given.and_then(|given| workflow.bind_inputs(given)).map_err(Error::invalid);
    }
    let no_object = |cause: &dyn Display| Error::Invalid(format!("the inputs must be a JSON object: {cause}"));
    let json = str::from_utf8(json).map_err(|cause| no_object(&cause))?;
    let is_dropped = |name: &str| whose == InputsOf::StoredRun && workflow.check_input_name(name).is_err();
    let bound = match workflow.bind_json(json, is_dropped) {
        Err(InputError::NotAnObject(cause)) => return Err(no_object(&cause)),
        bound => bound,
    };
    json::check_digits(json).map_err(|lost| Error::Invalid(format!("in the inputs, {lost}")))?;
    bound.map_err(Error::invalid)
}
