//! The two ways in. They turn requests into calls of the service, and hold no rights or logic of their own.

mod credentials;
mod forwarding;
mod grpc;
mod http;
mod listener;
mod refusal;
mod routing;
mod scopes;
mod serving;

pub use listener::{Listener, Tls};
pub use serving::serve;
