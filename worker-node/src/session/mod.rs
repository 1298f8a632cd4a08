//! The worker's streams to its coordinators: claims, heartbeats and results. Attempts outlive a broken stream, and go
//! with their namespace from one coordinator to the next.

mod directory;
mod holdings;
mod link;
mod turns;
mod working;

pub use working::serve;
