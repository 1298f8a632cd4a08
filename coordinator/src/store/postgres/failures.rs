//! Which failures of the database pass.

use std::error::Error as _;
use std::io;

use crate::Error;

/// With its cause, which its own text leaves out. The server's detail may quote a row, and is left out.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// Whether the server was away, stopping, read-only, full or busy. A certificate that is refused is invalid data.
pub fn may_pass(error: &tokio_postgres::Error) -> bool {
    let Some(state) = error.code() else {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        return error.is_closed() || cause.is_some_and(|cause| cause.kind() != io::ErrorKind::InvalidData);
    };
    ["08", "25006", "25P03", "40", "53", "55P03", "57", "58"].iter().any(|class| state.code().starts_with(class))
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if may_pass(&error) { Self::DatabaseAway(describe(&error)) } else { Self::Store(describe(&error)) }
    }
}
