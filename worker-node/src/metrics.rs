//! What a worker tells Prometheus and probes.

use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use droveway_proto::v1::task_result::Outcome;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus::{HistogramOpts, HistogramVec, IntGauge, Registry, TextEncoder};
use tokio::net::TcpListener;

/// A connection that sends no request for so long is closed.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const SECONDS: [f64; 11] = [0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0];

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    pub connected: IntGauge,
    pub running: IntGauge,
    attempts: HistogramVec,
}

impl Metrics {
    pub fn new(slots: u32) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let gauge = |name, help| {
            let gauge = IntGauge::new(name, help)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        gauge("droveway_worker_slots", "Tasks that it can run at a time.")?.set(slots.into());
        let connected = gauge("droveway_worker_connected", "1 while it is connected to the coordinator.")?;
        let running = gauge("droveway_worker_tasks_running", "Tasks that it runs now.")?;
        let options = HistogramOpts::new("droveway_worker_attempt_duration_seconds", "From a grant to its result.");
        let attempts = HistogramVec::new(options.buckets(SECONDS.into()), &["outcome"])?;
        registry.register(Box::new(attempts.clone()))?;
        Ok(Self { registry, connected, running, attempts })
    }

    pub fn attempt_ended(&self, outcome: Option<&Outcome>, took: Duration) {
        let outcome = match outcome {
            Some(Outcome::Success(_)) => "succeeded",
            Some(Outcome::Failure(_)) => "failed",
            Some(Outcome::Paused(_)) => "paused",
            Some(Outcome::Abandoned(_)) | None => "abandoned",
        };
        self.attempts.with_label_values(&[outcome]).observe(took.as_secs_f64());
    }

    /// Never returns.
    pub async fn serve(self, listener: Option<TcpListener>) {
        let ready = async |State(metrics): State<Self>| match metrics.connected.get() {
            0 => (StatusCode::SERVICE_UNAVAILABLE, "the coordinator is not connected\n"),
            _ => (StatusCode::OK, "ok\n"),
        };
        let report = async |State(metrics): State<Self>| {
            let text = TextEncoder::new().encode_to_string(&metrics.registry.gather()).unwrap_or_default();
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
        };
        if let Some(listener) = listener {
            let routes = axum::Router::new()
                .route("/healthz", get(|| async { "ok\n" }))
                .route("/readyz", get(ready))
                .route("/metrics", get(report));
            let service = TowerToHyperService::new(routes.with_state(self));
            let mut server = hyper::server::conn::http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(SILENCE_MAX);
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        drop(tokio::spawn(server.serve_connection(TokioIo::new(client), service.clone())))
                    }
                    // The worker is out of descriptors.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        }
        std::future::pending().await
    }
}
