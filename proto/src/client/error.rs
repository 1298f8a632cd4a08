use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The coordinator did not answer, or the connection broke. Trying again may help.
    #[error("cannot reach the coordinator at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    /// The token is missing, wrong, or not for this call.
    #[error("{0}")]
    Denied(String),
    /// The request was refused for what it holds.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The request would pass a quota of its namespace, which the message names.
    #[error("{0}")]
    OverQuota(String),
    /// Its disk or its blob store failed. Trying again may help.
    #[error("the coordinator cannot use its storage: {0}")]
    Storage(String),
    /// Something that it had stored is damaged or gone.
    #[error("{0}")]
    Damaged(String),
    #[error("the coordinator failed: {0}")]
    Server(String),
    /// A local file could not be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// What to do about a blob that is damaged or gone.
pub const HOW_TO_MEND_A_BLOB: &str = "Submit the same files again, untouched, which heals it; delete the runs that need it; or restore a backup with `droveway restore`";

impl Error {
    /// For a blob that the coordinator itself has named, and so must have.
    pub fn of_named_blob(self) -> Self {
        match self {
            Self::NotFound(message) => Self::Damaged(format!("{message}, though a run names it. {HOW_TO_MEND_A_BLOB}")),
            other => other,
        }
    }

    pub(super) fn from_status(server: &str, status: &Status) -> Self {
        let message = status.message().to_owned();
        // Only a status made on this side, from a transport error, has a source.
        let root = std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last();
        match (status.code(), root) {
            (_, Some(cause)) => Self::Unreachable { server: server.to_owned(), cause: cause.to_string() },
            (Code::Unavailable | Code::Cancelled | Code::Unknown, _) => {
                Self::Unreachable { server: server.to_owned(), cause: message }
            }
            (Code::Unauthenticated | Code::PermissionDenied, _) => Self::Denied(message),
            (Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange | Code::AlreadyExists, _) => {
                Self::Invalid(message)
            }
            (Code::ResourceExhausted, _) => Self::OverQuota(message),
            (Code::Aborted, _) => Self::Storage(message),
            (Code::DataLoss, _) => Self::Damaged(message),
            (Code::NotFound, _) => Self::NotFound(message),
            _ => Self::Server(message),
        }
    }
}
