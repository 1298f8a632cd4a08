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
    #[error("the database has schema {found}, and this version reads up to {known}; upgrade Droveway")]
    NewerSchema { found: i64, known: i64 },
    /// The other coordinators have given this one's namespaces away.
    #[error("this coordinator was evicted")]
    Evicted,
    /// The database lacks commits that were acknowledged. The message says what to do.
    #[error("{0}")]
    GoneBack(String),
    /// It may pass.
    #[error("cannot reach the database: {0}")]
    DatabaseAway(String),
    #[error("no coordinator answers for the namespace {0} at the moment")]
    NotOwner(String),
    #[error("the coordinator at {0}, to which the call belongs, does not answer")]
    PeerAway(String),
    /// Something that was stored is not as it was. The message says what to do.
    #[error("{0}")]
    Damaged(String),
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
    /// The message names the quota.
    #[error("{0}")]
    OverQuota(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Denied(String),
    /// After a restart, a lease is current again once its worker has connected, so the worker is to try again.
    #[error("the lease is not current")]
    LeaseNotCurrent,
    /// An idempotency key or a name that stands for something else.
    #[error("{0}")]
    Conflict(String),
    /// The first message of a stream, which gRPC itself has refused.
    #[error("{}", .0.message())]
    Unreadable(Box<Status>),
    /// As when the blob store was away while the run was restored.
    #[error("the run {0} is being restarted after a fault, which the coordinator's log names; try again")]
    Restarting(String),
    #[error("the coordinator is stopping")]
    Stopping,
}

impl Error {
    pub(crate) fn nats(cause: impl std::fmt::Display) -> Self {
        Self::Nats(cause.to_string())
    }

    pub(crate) fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }

    pub(crate) fn at(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: format!("{verb} {}", path.display()), cause }
    }

    pub(crate) fn damaged_store(how: impl std::fmt::Display) -> Self {
        Self::Damaged(format!(
            "the store is damaged: {how}. Restore the last backup into a new folder with \
             `droveway restore FILE --data DIR`, and copy secrets.key there"
        ))
    }

    pub(crate) fn too_large(what: &str, size: u64, limit: u64) -> Self {
        Self::Invalid(droveway_workflow::Failure::too_large(what, size, limit).message)
    }
}

impl From<prometheus::Error> for Error {
    fn from(cause: prometheus::Error) -> Self {
        Self::Metrics(cause.to_string())
    }
}

impl From<prost::DecodeError> for Error {
    fn from(cause: prost::DecodeError) -> Self {
        Self::damaged_store(format!("a record cannot be read ({cause})"))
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
            Error::OverQuota(message) => Self::resource_exhausted(shortened(message)),
            Error::Unauthenticated(message) => Self::unauthenticated(message),
            Error::Denied(message) => Self::permission_denied(message),
            Error::Blobs(_) | Error::Io { .. } | Error::Store(_) | Error::Restarting(_) => {
                tracing::error!(%error, "a call failed");
                Self::aborted(shortened(error.to_string()))
            }
            Error::Damaged(message) => {
                tracing::error!("{message}");
                Self::data_loss(shortened(message))
            }
            Error::Unreadable(status) => *status,
            Error::Conflict(message) => Self::already_exists(shortened(message)),
            Error::Stopping
            | Error::LeaseNotCurrent
            | Error::NotOwner(_)
            | Error::PeerAway(_)
            | Error::Evicted
            | Error::DatabaseAway(_) => Self::unavailable(error.to_string()),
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
