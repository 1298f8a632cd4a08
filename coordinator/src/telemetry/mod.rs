//! Metrics and traces. Nothing that a run does depends on them.

mod by_namespace;
mod metrics;
mod otlp;
mod receiver;
mod spans;
pub mod traces;

pub use by_namespace::{Counts, NamespaceReadings, text_by_namespace};
pub use metrics::{ClusterReadings, Metrics, Readings, Sample};
pub use otlp::Otlp;
