//! Metrics and traces. Nothing that a run does depends on them.

mod metrics;
mod otlp;
mod receiver;
mod spans;
pub mod traces;

pub use metrics::{ClusterReadings, Metrics, Readings, Sample};
pub use otlp::Otlp;
