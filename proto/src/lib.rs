//! The Droveway gRPC API, `droveway.v1`, and its Rust client.
//!
//! ```no_run
//! use droveway_proto::{Client, v1::Workflow};
//! use futures_util::{TryStreamExt, stream};
//! use serde_json::json;
//!
//! # async fn example(token: &str) -> Result<(), droveway_proto::Error> {
//! let client = Client::new("http://127.0.0.1:7420", token)?;
//! let workflow = Workflow::from_text(std::fs::read_to_string("double.yaml")?);
//!
//! let run = client.execute(&workflow, &json!({"n": 21})).await?;
//! println!("{}", client.json(run.outputs.as_ref()).await?);
//!
//! let mut answers = client.batch(&workflow, stream::iter((0..100_000).map(|n| json!({"n": n}))));
//! while let Some(answer) = answers.try_next().await? {
//!     println!("{} {}", answer.position, answer.id);
//! }
//! # Ok(())
//! # }
//! ```

pub mod airalogy;
mod client;
mod digest;
mod messages;
#[doc(hidden)]
pub mod shares;
#[doc(hidden)]
pub mod subjects;

/// The generated messages and services. Later releases add fields, so build messages with `..Default::default()`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("droveway.v1");
}

pub use client::{Action, Client, Error, HOW_TO_MEND_A_BLOB};
pub use digest::{Hasher, HashingWriter, digest_of, is_digest};

/// It grows whenever a worker of an earlier release would run a task otherwise than the coordinator means it.
#[doc(hidden)]
pub const WORKER_PROTOCOL: u32 = 4;

/// The encoded `FileDescriptorSet` of the API.
#[doc(hidden)]
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// A value or a log above this size travels as a blob.
pub const INLINE_BYTES_MAX: usize = 32 << 10;

/// The metadata that names the namespace of a call.
pub const NAMESPACE_KEY: &str = "droveway-namespace";
#[doc(hidden)]
pub const LEASE_KEY: &str = "droveway-lease";
/// In a call, it names the one coordinator of several that is to answer. In an answer, it says that there are several.
#[doc(hidden)]
pub const MEMBER_KEY: &str = "droveway-member";

/// Messages count cores in thousandths.
pub fn cores(cpu_millis: u64) -> f64 {
    cpu_millis as f64 / 1000.0
}
