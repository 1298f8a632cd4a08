//! Feeds one run's state machine, and performs its effects in the order that keeps the store ahead of the world.

mod caching;
mod conversations;
mod state;
mod stored;
mod turns;
mod world;

pub use state::Driver;
pub use stored::{Stored, load_conversations};
pub use world::{Observation, World};
