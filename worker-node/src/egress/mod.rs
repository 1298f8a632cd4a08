//! Every connection that is made for a workflow: a container's, through the proxy, and the worker's own.

mod fetch;
mod guard;
mod proxy;

pub use fetch::{Fetch, guarded_client, operators_client, read_up_to, unanswered};
pub use guard::Guard;
pub use proxy::{PROXY_PORT, proxy_variables, serve_proxy};
