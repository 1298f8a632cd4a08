//! All that callers can do, whether they come over gRPC or HTTP. Each method checks its caller's rights first.

mod batches;
mod blobs;
mod context;
mod conversations;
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
mod workers;
mod workflows;

pub use context::{Service, ServiceParts};
pub use overview::ClusterLoad;
pub use reading::{RunDetail, RunPage};
pub use routing::{Peer, Routing, Scope};
pub use streams::Items;
