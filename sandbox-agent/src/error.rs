use std::io;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// An image, layer or archive is malformed, damaged or unsafe.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{what} is at least {size} bytes; the limit is {limit} bytes")]
    TooLarge { what: String, size: u64, limit: u64 },
    /// A registry or a build tool did not serve.
    #[error("{0}")]
    Unavailable(String),
    /// The host cannot isolate a process.
    #[error("{0}")]
    Isolation(String),
}

pub(crate) trait Context<T> {
    fn doing(self, action: &str) -> Result<T, Error>;
    fn at(self, verb: &str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn doing(self, action: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action: action.to_owned(), cause: cause.into() })
    }

    fn at(self, verb: &str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action: format!("{verb} {}", path.display()), cause: cause.into() })
    }
}

/// An error with its causes, leaving out those that it already quotes.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

pub(crate) async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.doing("finish work on files")?
}
