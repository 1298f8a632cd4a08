//! All that callers can do, whether they come over gRPC or HTTP. Each method checks its caller's rights first.

mod blobs;
mod context;
mod conversations;
mod log_reader;
mod operations;
mod overview;
mod reading;
mod routing;
mod runs;
mod sessions;
mod streams;
mod workers;

pub use context::{Service, ServiceParts};
pub use overview::ClusterLoad;
pub use reading::{RunDetail, RunPage};
pub use routing::{Peer, Routing, Scope};
pub use streams::Items;
