//! Every connection that is made for a workflow: a container's, through the proxy or the gateway, and the worker's own.

mod dialer;
mod fetch;
mod flows;
mod gateway;
mod guard;
mod packets;
mod proxy;
mod relay;
mod resolver;
mod serve;

pub use fetch::{Fetch, guarded_client, operators_client, read_up_to, unanswered};
pub use guard::{Guard, WORKERS_HOST};
pub use proxy::proxy_variables;
pub use serve::Egress;
