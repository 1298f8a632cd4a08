//! The results of tasks with `cache`.

mod keys;
mod look_up;
mod shared;

pub use keys::{Cache, selection_of};
pub use look_up::CacheLookUp;
pub use shared::SharedCache;
