//! What a run's changes add up to. All of it is pure: changes go in, in their order, and a view comes out.

mod artifacts;
pub mod batches;
mod events;
pub mod level;
mod view;

pub use artifacts::ArtifactList;
pub use events::{cloud_event, event};
pub use view::{NodeView, RunView};
