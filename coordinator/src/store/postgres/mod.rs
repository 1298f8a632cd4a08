//! The backend that several coordinators share. No other code knows of PostgreSQL.

mod backend;
mod batching;
mod committing;
mod connection;
mod export;
mod failures;
mod inspecting;
mod joining;
mod last_commit;
mod members;
mod numbers;
mod primary;
mod reading;
mod recent;
mod restoring;
mod statements;
#[cfg(test)]
pub mod tests;
mod url;
mod writes;

pub use backend::Postgres;
pub use inspecting::inspect;
pub use joining::{Applicant, Joining};
pub use restoring::Restoring;
pub use url::DatabaseUrl;
