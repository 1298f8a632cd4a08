//! The active runs of one namespace: an actor for each, under one supervisor.
//!
//! `context` has the [`Runs`] themselves. Each file that adds methods to it is one thing that can be done with them.

mod actor;
mod approvals;
mod cache;
mod calls;
mod context;
mod corrections;
mod deletion;
mod driver;
mod evaluate;
mod fork;
mod idempotency;
mod inputs;
mod key_locks;
mod lifecycle;
mod lines;
mod masking;
mod message;
mod new_run;
mod passed_mounts;
mod quota;
mod registry;
mod replay;
mod requests;
mod resume;
mod submission;
mod submit;
mod supervisor;
mod waking;

pub use cache::{Cache, SharedCache};
pub use context::{Runs, Shared};
pub use inputs::{InputsOf, bind_inputs};
pub use message::{Cancel, Request};
pub use new_run::{NewRun, SESSION_NODE, new_session};
pub use resume::Resume;
pub use submission::CheckedSubmission;
pub use submit::{Batch, ROWS_A_COMMIT, Row};
#[cfg(test)]
pub use {
    driver::{ChildOrder, Driver, Stored, World, read_ending},
    message::{Message, Reply},
    registry::{BusyLimits, Registry},
};
