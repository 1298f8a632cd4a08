//! What the containers of an attempt have used.

use std::sync::Mutex;

use droveway_proto::v1;
use droveway_sandbox::{Container, Reading, Usage};
use tokio::sync::watch;

use super::lock;

#[derive(Default)]
pub struct Meters {
    containers: Mutex<Vec<watch::Receiver<Reading>>>,
    /// Of calls to residents, whose containers outlast the attempt.
    calls: Option<Usage>,
}

/// They run one after the other, and each has the task's whole limit.
fn combined(one: Usage, other: Usage) -> Usage {
    Usage { cpu: one.cpu + other.cpu, peak_memory_bytes: one.peak_memory_bytes.max(other.peak_memory_bytes) }
}

impl Meters {
    pub fn add(&self, container: &Container) {
        lock(&self.containers).push(container.readings());
    }

    pub fn add_usage(&mut self, usage: Usage) {
        self.calls = Some(combined(self.calls.unwrap_or_default(), usage));
    }

    /// `None` if there was no container.
    pub fn total(&self) -> Option<v1::Usage> {
        let containers = lock(&self.containers);
        let total = containers.iter().map(|readings| readings.borrow().usage).chain(self.calls).reduce(combined)?;
        Some(v1::Usage { cpu_ms: total.cpu.as_millis() as u64, peak_memory: total.peak_memory_bytes })
    }
}
