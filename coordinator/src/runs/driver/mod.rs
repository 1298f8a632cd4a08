//! Feeds one run's state machine, and performs its effects in the order that keeps the store ahead of the world.

mod caching;
mod children;
mod conversations;
mod dormancy;
mod state;
mod stored;
mod turns;
mod world;

pub use children::read_ending;
pub use state::Driver;
pub use stored::{Stored, load_conversations};
pub use world::{ChildOrder, Observation, World};
