//! All that callers can do, whether they come over gRPC or HTTP. Each method checks its caller's rights first.

mod artifacts;
mod batches;
mod blobs;
mod context;
mod conversations;
mod detail;
mod log_cursor;
mod log_reader;
mod many;
mod operations;
mod overview;
mod quotas;
mod reading;
mod recall;
mod routing;
mod run_log;
mod runs;
mod sessions;
mod streams;
mod tasks;
mod viewed;
mod waiting;
mod workers;
mod workflows;

pub use context::{Service, ServiceParts};
pub use detail::{Focus, Level, Shown};
pub use overview::ClusterLoad;
pub use quotas::NamespaceUsage;
pub use reading::{COUNTED_RUNS_MAX, RunPage};
pub use routing::{Peer, Routing, Scope};
pub use streams::Items;
pub use tasks::{LogTail, TaskDetail};
pub use workflows::runs_of_schedule;
