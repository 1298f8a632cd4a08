//! The two ways in. They turn requests into calls of the service, and hold no rights or logic of their own.

mod credentials;
mod grpc;
mod http;
mod listener;

pub use grpc::serve_grpc;
pub use http::serve_http;
pub use listener::{Listener, Tls};
