//! Holds runs as actors over a durable store, hands their tasks to workers, and serves the API. It starts no user program.
//!
//! The modules are listed from the top down: each imports only those below it, as `tests/layers.rs` checks.

mod coordinator;

mod parts;

mod opening;

mod settings;

mod server;

mod service;

mod maintenance;

mod cluster;

mod tenants;

mod schedules;

mod runs;

mod nats;
mod telemetry;

mod dispatch;
mod history;

mod access;
mod content;

mod convert;

mod store;
mod trace_context;

mod idle_cache;
mod single_flight;

mod allocator;
mod clock;
mod digest;
mod error;
mod folders;
mod namespace;
mod run_id;
mod sync;

#[cfg(test)]
mod simulation;

pub use access::{ADMIN_TOKEN_FILE, SECRETS_KEY_FILE, WORKER_TOKEN_FILE, make_secrets_key};
pub use convert::workflow_limits;
pub use coordinator::Coordinator;
pub use error::Error;
pub use history::{cloud_event, export};
pub use maintenance::{Destination, Retention, restore};
pub use run_id::{new_store_tag, store_tag_of};
pub use server::{Listener, Tls};
pub use settings::{ClusterSettings, IN_PROCESS_TICKETS_MAX, Settings, Transport};
pub use store::postgres::{DatabaseUrl, inspect as inspect_database};
pub use telemetry::Otlp;

use self::clock::now_ms;
use self::sync::lock;

type Result<T, E = Error> = std::result::Result<T, E>;
