//! All that goes out over NATS. Nothing that is lost there is lost for good.

pub mod events;
mod payloads;
mod streams;
pub mod tickets;
