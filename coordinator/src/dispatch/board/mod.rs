//! Every task that is queued or leased, and every worker.
//!
//! A task passes its concurrency key, then its rate limit, then waits in its lane (`queueing`) for its namespace's turn
//! (`sharing`); then a worker holds it until its result is on disk (`leases`).

mod following;
mod leases;
mod offers;
mod queueing;
mod sharing;
mod state;
mod tenures;
#[cfg(test)]
mod tests;

pub use sharing::Usage;
pub use state::{Action, Board, Leasing, Load, Tenure};
#[cfg(test)]
pub use tests::first_job;
