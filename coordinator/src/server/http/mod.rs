//! The HTTP server: the dashboard and its API, webhooks, metrics and probes.

mod assets;
mod call;
mod hooks;
mod json;
mod overview;
mod routes;
mod run;
mod streams;

pub use routes::{api, guarded, pages};
