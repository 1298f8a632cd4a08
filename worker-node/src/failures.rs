//! Errors of the worker's own parts, as the failure of a task.

use droveway_workflow::{Failure, code};

/// The task is not at fault, and another worker may do better. It is reported as abandoned.
pub fn abandoned(cause: impl std::fmt::Display) -> Failure {
    Failure::new(code::WORKER_LOST, cause.to_string())
}

pub fn of_transfer(error: droveway_proto::Error) -> Failure {
    match error {
        droveway_proto::Error::Unreachable { .. }
        | droveway_proto::Error::Storage(_)
        | droveway_proto::Error::Denied(_)
        | droveway_proto::Error::Io(_) => abandoned(error),
        droveway_proto::Error::OverQuota(message) => Failure::new(code::QUOTA, message),
        droveway_proto::Error::Damaged(message) => Failure::new(code::DAMAGED, message),
        droveway_proto::Error::NotFound(_) => Failure::new(code::DAMAGED, error.of_named_blob().to_string()),
        _ => Failure::new(code::INTERNAL, error.to_string()),
    }
}

/// `code` is for when what was read is at fault.
pub fn of_sandbox(code: &'static str) -> impl Fn(droveway_sandbox::Error) -> Failure {
    move |error| match error {
        droveway_sandbox::Error::TooLarge { .. } => Failure::new(code::TOO_LARGE, error.to_string()),
        droveway_sandbox::Error::Invalid(message) | droveway_sandbox::Error::NotFound(message) => {
            Failure::new(code, message)
        }
        _ => abandoned(error),
    }
}

pub fn of_disk(cause: std::io::Error) -> Failure {
    abandoned(format!("the worker cannot use its data folder: {cause}"))
}

pub async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(abandoned)?
}

pub fn timed_out(timeout: std::time::Duration) -> Failure {
    Failure::new(code::TIMEOUT, format!("ran past its timeout of {}", humantime::format_duration(timeout)))
}
