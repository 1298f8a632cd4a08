//! The HTTP server: the dashboard and its API, webhooks, metrics and probes.

mod agents;
mod assets;
mod batches;
mod call;
mod cluster;
mod files;
mod hooks;
mod json;
mod lists;
mod paging;
mod routes;
mod run;
mod task;
mod workflows;

pub use routes::{api, guarded, pages};
