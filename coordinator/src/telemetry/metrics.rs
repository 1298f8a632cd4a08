//! Figures for Prometheus, and the last minutes of throughput for the dashboard.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use droveway_proto::v1::{RunSummary, Status};
use droveway_workflow::machine::Outcome;
use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGaugeVec, Opts, TextEncoder};

use crate::dispatch::{Dispatcher, Load};
use crate::{lock, now_ms};

const SAMPLING: Duration = Duration::from_secs(2);
const SAMPLES: usize = 450;
const OUTCOMES: [&str; 5] = ["succeeded", "failed", "lost", "handed_back", "paused"];
pub(super) const ENDINGS: [Status; 3] = [Status::Succeeded, Status::Failed, Status::Cancelled];
const RUN_SECONDS: [f64; 12] = [0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];

#[derive(Clone, serde::Serialize)]
pub struct Sample {
    at: u64,
    /// These two are a second's.
    tasks: f64,
    runs: f64,
    backlog: usize,
}

/// What one coordinator has done lately. Several add theirs up.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Report {
    /// These two are a second's.
    tasks: f64,
    runs: f64,
    /// By queue.
    pub backlogs: BTreeMap<String, usize>,
}

/// For a coordinator that is one of several.
pub struct ClusterReadings {
    pub coordinators: usize,
    pub owned: usize,
    pub unowned: usize,
    pub has_database: bool,
}

/// How things stand at the time of a scrape.
pub struct Readings {
    pub queues: BTreeMap<String, Load>,
    pub workers: usize,
    pub tasks_running: usize,
    pub cluster: Option<ClusterReadings>,
    pub offers: u64,
    pub active_runs: usize,
    pub runs_awaiting_approval: usize,
    pub dormant_runs: usize,
    pub has_nats: bool,
}

pub struct Metrics {
    registry: prometheus::Registry,
    attempts: [IntCounter; OUTCOMES.len()],
    runs: [IntCounter; ENDINGS.len()],
    run_seconds: Histogram,
    samples: Mutex<VecDeque<Sample>>,
    own_report: Mutex<Report>,
    reports_of_peers: Mutex<Vec<Report>>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = prometheus::Registry::new();
        let counters = |name, help, label| {
            let counters = IntCounterVec::new(Opts::new(name, help), &[label])?;
            registry.register(Box::new(counters.clone())).map(|()| counters)
        };
        let attempts = counters("droveway_attempts_total", "Attempts of tasks that have ended.", "outcome")?;
        let runs = counters("droveway_runs_total", "Runs that have ended.", "status")?;
        let options = HistogramOpts::new("droveway_run_duration_seconds", "From a run's submission to its end.");
        let run_seconds = Histogram::with_opts(options.buckets(RUN_SECONDS.into()))?;
        registry.register(Box::new(run_seconds.clone()))?;
        Ok(Self {
            attempts: OUTCOMES.map(|outcome| attempts.with_label_values(&[outcome])),
            runs: ENDINGS.map(|status| runs.with_label_values(&[status.name()])),
            samples: Mutex::default(),
            own_report: Mutex::default(),
            reports_of_peers: Mutex::default(),
            run_seconds,
            registry,
        })
    }

    pub fn attempt_ended(&self, outcome: &Outcome) {
        let [succeeded, failed, lost, handed_back, paused] = &self.attempts;
        match outcome {
            Outcome::Succeeded { .. } => succeeded.inc(),
            Outcome::Failed { .. } => failed.inc(),
            Outcome::Lost => lost.inc(),
            Outcome::HandedBack => handed_back.inc(),
            Outcome::Paused(_) => paused.inc(),
        }
    }

    pub fn run_ended(&self, run: &RunSummary) {
        ENDINGS.iter().position(|status| *status == run.status()).inspect(|index| self.runs[*index].inc());
        self.run_seconds.observe(run.elapsed_ms(run.ended_at_ms) as f64 / 1000.0);
    }

    pub fn register(&self, collector: impl Collector + 'static) -> prometheus::Result<()> {
        self.registry.register(Box::new(collector))
    }

    pub fn own_report(&self) -> Report {
        lock(&self.own_report).clone()
    }

    pub fn reports_of_peers(&self) -> Vec<Report> {
        lock(&self.reports_of_peers).clone()
    }

    pub fn set_reports_of_peers(&self, reports: Vec<Report>) {
        *lock(&self.reports_of_peers) = reports;
    }

    pub fn samples(&self) -> VecDeque<Sample> {
        lock(&self.samples).clone()
    }

    pub fn text(&self, readings: Readings) -> String {
        let Readings {
            queues,
            workers,
            tasks_running,
            cluster,
            offers,
            active_runs,
            runs_awaiting_approval,
            dormant_runs,
            has_nats,
        } = readings;
        let mut families = self.registry.gather();
        if let Ok(counter) = IntCounter::new("droveway_offers_total", "Tickets that reached a worker without NATS.") {
            counter.inc_by(offers);
            families.extend(counter.collect());
        }
        let mut gauges = |name: &str, help: &str, labels: &[&str], values: Vec<(Vec<&str>, usize)>| {
            let Ok(gauges) = IntGaugeVec::new(Opts::new(name, help), labels) else { return };
            values.iter().for_each(|(labels, value)| gauges.with_label_values(labels).set(*value as i64));
            families.extend(gauges.collect().into_iter().filter(|_| !values.is_empty()));
        };
        let (backlogs, slots) = queues
            .iter()
            .map(|(name, load)| ((vec![&**name], load.backlog), (vec![&**name], load.slots as usize)))
            .unzip();
        gauges("droveway_queue_backlog", "Tasks that wait for nothing but a worker.", &["queue"], backlogs);
        gauges("droveway_queue_slots", "Slots of the workers that take from the queue.", &["queue"], slots);
        let of_the_cluster = cluster.into_iter().flat_map(|cluster| {
            [
                ("droveway_coordinators", "Coordinators that share the database.", cluster.coordinators),
                ("droveway_namespaces_owned", "Namespaces that this coordinator serves.", cluster.owned),
                ("droveway_namespaces_unowned", "Namespaces that wait for an owner.", cluster.unowned),
                (
                    "droveway_database_connected",
                    "1 while the database confirms its commits.",
                    cluster.has_database.into(),
                ),
            ]
        });
        let own = [
            ("droveway_workers", "Connected workers.", workers),
            ("droveway_tasks_running", "This coordinator's tasks on connected workers.", tasks_running),
            ("droveway_runs_active", "Runs that have not ended.", active_runs),
            ("droveway_runs_awaiting_approval", "Runs that wait for a decision.", runs_awaiting_approval),
            ("droveway_runs_dormant", "Runs that only wait, and are not held in memory.", dormant_runs),
            ("droveway_nats_connected", "1 while the coordinator is connected to NATS.", has_nats.into()),
        ];
        for (name, help, value) in own.into_iter().chain(of_the_cluster) {
            gauges(name, help, &[], vec![(Vec::new(), value)]);
        }
        TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }

    pub async fn keep_sampling(&self, dispatcher: &Dispatcher) {
        let total = |counters: &[IntCounter]| counters.iter().map(IntCounter::get).sum::<u64>();
        let rate = |count: u64| count as f64 / SAMPLING.as_secs_f64();
        loop {
            let attempts_before = total(&self.attempts);
            let runs_before = total(&self.runs);
            tokio::time::sleep(SAMPLING).await;
            let tasks = rate(total(&self.attempts) - attempts_before);
            let runs = rate(total(&self.runs) - runs_before);
            let queues = dispatcher.read(|board| board.queues());
            let own =
                Report { tasks, runs, backlogs: queues.into_iter().map(|(name, load)| (name, load.backlog)).collect() };
            let mut sample = Sample { at: now_ms(), tasks: 0.0, runs: 0.0, backlog: 0 };
            for report in self.reports_of_peers().iter().chain([&own]) {
                sample.tasks += report.tasks;
                sample.runs += report.runs;
                sample.backlog += report.backlogs.values().sum::<usize>();
            }
            *lock(&self.own_report) = own;
            let mut samples = lock(&self.samples);
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(sample);
        }
    }
}
