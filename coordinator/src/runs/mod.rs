//! The active runs of one namespace: an actor for each, under one supervisor.
//!
//! `context` has the [`Runs`] themselves. Each file that adds methods to it is one thing that can be done with them.

mod actor;
mod cache;
mod context;
mod corrections;
mod driver;
mod evaluate;
mod idempotency;
mod inputs;
mod key_locks;
mod lifecycle;
mod message;
mod new_run;
mod registry;
mod replay;
mod requests;
mod resume;
mod submission;
mod submit;
mod supervisor;

pub use cache::{Cache, SharedCache};
pub use context::{Runs, Shared};
pub use inputs::{UnknownInputs, bind_inputs};
pub use message::{Cancel, Request};
pub use new_run::{NewRun, SESSION_NODE, new_session};
pub use resume::Resume;
pub use submission::CheckedSubmission;
pub use submit::Batch;
#[cfg(test)]
pub use {
    driver::{Driver, Stored, World},
    message::{Message, Reply},
    registry::{BusyLimits, Registry},
};
