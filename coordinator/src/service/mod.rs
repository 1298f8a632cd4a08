//! All that callers can do, whether they come over gRPC or HTTP. Each method checks its caller's rights first.

mod blobs;
mod context;
mod conversations;
mod log_reader;
mod operations;
mod overview;
mod reading;
mod runs;
mod sessions;
mod streams;
mod workers;

pub use context::{Parts, Service};
pub use overview::Cluster;
pub use reading::{RunDetail, RunPage};
pub use streams::Items;
