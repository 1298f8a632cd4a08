//! Metrics and traces. Nothing that a run does depends on them.

mod metrics;
mod spans;
pub mod traces;

pub use metrics::{Metrics, Readings, Sample};
