use std::io;
use std::path::{Path, PathBuf};

use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("another coordinator is using {0}")]
    InUse(PathBuf),
    #[error("the store in {path} has format {found}, and this version reads up to {known}; upgrade Droveway")]
    NewerStore { path: PathBuf, found: u64, known: u64 },
    #[error("the store failed: {0}")]
    Store(String),
    #[error("the blob store failed: {0}")]
    Blobs(#[from] object_store::Error),
    #[error("NATS failed: {0}")]
    Nats(String),
    #[error("cannot set up the metrics: {0}")]
    Metrics(String),
    #[error("cannot serve gRPC: {0}")]
    Serve(#[from] tonic::transport::Error),
    /// A request that is refused for what it holds.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Denied(String),
    /// An idempotency key or a name that stands for something else.
    #[error("{0}")]
    Conflict(String),
    #[error("the coordinator is stopping")]
    Stopping,
}

impl Error {
    pub(crate) fn nats(cause: impl std::fmt::Display) -> Self {
        Self::Nats(cause.to_string())
    }

    pub(crate) fn at(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: format!("{verb} {}", path.display()), cause }
    }

    pub(crate) fn too_large(what: &str, size: u64, limit: u64) -> Self {
        Self::Invalid(droveway_workflow::Failure::too_large(what, size, limit).message)
    }
}

impl From<sled::Error> for Error {
    fn from(cause: sled::Error) -> Self {
        Self::Store(cause.to_string())
    }
}

impl From<prometheus::Error> for Error {
    fn from(cause: prometheus::Error) -> Self {
        Self::Metrics(cause.to_string())
    }
}

impl From<prost::DecodeError> for Error {
    fn from(cause: prost::DecodeError) -> Self {
        Self::Store(format!("a record is damaged: {cause}"))
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(cause: tokio::task::JoinError) -> Self {
        if cause.is_cancelled() {
            Self::Stopping
        } else {
            Self::Io { action: "finish a job".to_owned(), cause: cause.into() }
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => Self::invalid_argument(shortened(message)),
            Error::NotFound(message) => Self::not_found(shortened(message)),
            Error::Denied(message) => Self::permission_denied(message),
            Error::Blobs(_) | Error::Io { .. } | Error::Store(_) => {
                tracing::error!(%error, "a call failed");
                Self::aborted(shortened(error.to_string()))
            }
            Error::Conflict(message) => Self::already_exists(message),
            Error::Stopping => Self::unavailable(error.to_string()),
            _ => {
                tracing::error!(%error, "a call failed");
                Self::internal(error.to_string())
            }
        }
    }
}

/// A message may quote the request. It travels in a header, escaped, and clients drop a call whose headers pass 8 KiB.
fn shortened(mut message: String) -> String {
    const BYTES_MAX: usize = 2000;
    if message.len() > BYTES_MAX {
        message.truncate(message.floor_char_boundary(BYTES_MAX));
        message.push('…');
    }
    message
}
