//! The backend in a folder, on sled. No other code knows of sled, of keys, or of syncing a file.

mod activity;
mod backend;
mod batch;
mod export;
mod index;
mod integrity;
mod keys;
mod migration;
mod mutating;
mod opening;
mod scans;
mod snapshot;
#[cfg(test)]
mod tests;
mod tree;

pub use backend::Sled;
pub use keys::{CURRENT_FORMAT, Write};
pub use snapshot::{Encoder, Restored};
