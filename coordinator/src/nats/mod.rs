//! All that goes out over NATS. Nothing that is lost there is lost for good.

pub mod events;
mod streams;
pub mod tickets;
