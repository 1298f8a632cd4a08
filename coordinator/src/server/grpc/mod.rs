//! The gRPC services.

mod batches;
mod blobs;
mod call;
mod operations;
mod routes;
mod runs;
mod sessions;
mod workers;

pub use routes::{routes, server};
