//! A backend in memory, for the simulation. It is also the plainest statement of what each mutation and read means.

mod backend;
mod members;
mod roll;
mod tables;

pub use backend::{Memory, Snapshot, Transaction};
