//! PID 1 of a container: it starts the task, reaps, measures, enforces the deadline and reports.
//!
//! It is a clone of the launcher that never calls `exec`. It stays non-dumpable and keeps a capability that no task
//! has, so a task cannot trace it, read its memory or open its descriptors. If it ends for any reason, the kernel ends
//! every process of the task.

mod deleted_files;
mod exec;
mod leftovers;
mod limit_files;
mod link;
mod memory;
mod meter;
mod mounts;
mod privileges;
mod processes;
mod readiness;
mod root;
mod serve;
mod spawn;
mod supervision;
mod system;

pub use limit_files::V1_CONTROLLERS;
pub use serve::Init;
pub use system::exit;
