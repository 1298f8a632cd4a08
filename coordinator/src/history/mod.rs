//! What a run's changes add up to. All of it is pure: changes go in, in their order, and a view comes out.

mod artifacts;
mod attempts;
pub mod batches;
mod events;
pub mod export;
pub mod index;
pub mod layout;
mod view;
mod warnings;

pub use artifacts::ArtifactList;
pub use attempts::Attempt;
pub use events::{cloud_event, event};
pub use view::{NodeView, RunView};
