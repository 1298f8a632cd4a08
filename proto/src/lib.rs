//! The Droveway gRPC API, `droveway.v1`, and its Rust client.

mod client;
mod digest;
mod messages;
#[doc(hidden)]
pub mod subjects;

/// The generated messages and services. Later releases add fields, so build messages with `..Default::default()`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("droveway.v1");
}

pub use client::{Client, Error};
pub use digest::{Hasher, digest_of, is_digest};

/// A value or a log above this size travels as a blob.
pub const INLINE_BYTES_MAX: usize = 32 << 10;
