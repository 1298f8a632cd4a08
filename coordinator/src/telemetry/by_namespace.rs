//! Figures for Prometheus that name namespaces, and so are only for a token of the whole cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use droveway_proto::cores;
use droveway_proto::v1::{Quota, Status};
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TextEncoder};

use super::metrics::ENDINGS;
use crate::dispatch::Usage;

/// Since this coordinator took the namespace up. Clones share them.
#[derive(Clone, Default)]
pub struct Counts(Arc<Counters>);

#[derive(Default)]
struct Counters {
    attempts: AtomicU64,
    runs: [AtomicU64; ENDINGS.len()],
}

impl Counts {
    pub fn attempt_ended(&self) {
        self.0.attempts.fetch_add(1, Ordering::Relaxed);
    }

    pub fn run_ended(&self, status: Status) {
        if let Some(index) = ENDINGS.iter().position(|ending| *ending == status) {
            self.0.runs[index].fetch_add(1, Ordering::Relaxed);
        }
    }
}

pub struct NamespaceReadings {
    pub quota: Arc<Quota>,
    pub usage: Usage,
    pub active_runs: usize,
    pub stored_bytes: Option<u64>,
    pub counts: Counts,
}

type Read = fn(&NamespaceReadings) -> Option<f64>;

const GAUGES: [(&str, &str, Read); 7] = [
    ("tasks_running", "Tasks that workers hold.", |it| Some(it.usage.running as f64)),
    ("backlog", "Tasks that wait for a worker or for the quota.", |it| Some(it.usage.backlog as f64)),
    ("reserved_memory_bytes", "What the running tasks reserve.", |it| Some(it.usage.reserved.memory_bytes as f64)),
    ("reserved_cpu_cores", "What the running tasks reserve.", |it| Some(cores(it.usage.reserved.cpu_millis))),
    ("runs_active", "Runs that have not ended.", |it| Some(it.active_runs as f64)),
    ("stored_bytes", "Blobs of a namespace that has this quota.", |it| it.stored_bytes.map(|bytes| bytes as f64)),
    ("weight", "Its share of each queue.", |it| Some(it.quota.weight.unwrap_or(1) as f64)),
];

const QUOTAS: [(&str, Read); 5] = [
    ("running-tasks", |it| it.quota.running_tasks.map(|most| most as f64)),
    ("memory", |it| it.quota.memory_bytes.map(|most| most as f64)),
    ("cpu", |it| it.quota.cpu_millis.map(cores)),
    ("active-runs", |it| it.quota.active_runs.map(|most| most as f64)),
    ("stored-bytes", |it| it.quota.stored_bytes.map(|most| most as f64)),
];

pub fn text_by_namespace(all: &[NamespaceReadings]) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("droveway_namespace".to_owned()), None)?;
    let gauges = |name, help, labels: &[&str]| {
        let gauges = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauges.clone())).map(|()| gauges)
    };
    let counters = |name, help, labels: &[&str]| {
        let counters = IntCounterVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(counters.clone())).map(|()| counters)
    };
    for (name, help, read) in GAUGES {
        let gauges = gauges(name, help, &["namespace"])?;
        for (own, value) in all.iter().filter_map(|own| Some((own, read(own)?))) {
            gauges.with_label_values(&[&own.quota.namespace]).set(value);
        }
    }
    let quotas = gauges("quota", "The limits that are set, in bytes, cores or counts.", &["namespace", "quota"])?;
    let attempts = counters("attempts_total", "Attempts of tasks that have ended.", &["namespace"])?;
    let runs = counters("runs_total", "Runs that have ended.", &["namespace", "status"])?;
    for own in all {
        let namespace = own.quota.namespace.as_str();
        for (name, value) in QUOTAS.into_iter().filter_map(|(name, read)| Some((name, read(own)?))) {
            quotas.with_label_values(&[namespace, name]).set(value);
        }
        attempts.with_label_values(&[namespace]).inc_by(own.counts.0.attempts.load(Ordering::Relaxed));
        for (status, count) in ENDINGS.iter().zip(&own.counts.0.runs) {
            runs.with_label_values(&[namespace, &status.name()]).inc_by(count.load(Ordering::Relaxed));
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
