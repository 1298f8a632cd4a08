//! Content by digest. A blob is on disk before any call that adds it returns.

mod blob_store;
mod checking;
mod objects;
mod quota;

mod sweeping;

pub use blob_store::{BlobStore, Blobs, Listed, file_from};
pub use sweeping::Sweep;
