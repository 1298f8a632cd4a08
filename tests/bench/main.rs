//! Prints the benchmarks of docs/performance.md. Arguments choose workloads by name, and `--peers` adds Restate
//! and Temporal. Every result is checked.

mod containers;
mod engine;
mod growth;
mod lists;
mod runtimes;
mod systems;
mod workflows;

use std::time::Instant;

use droveway_tests::{Cluster, Hosts, Place};

const ROUNDS: usize = 3;

fn main() {
    droveway_sandbox::serve_if_launcher(&[]);
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |name: &str| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name);
    let with_peers = std::env::args().any(|argument| argument == "--peers");
    // Images are built while there is still a network. Restate must have none, as it looks for updates.
    let place = Place::new();
    for (workload, image) in [("assign", "airalogy"), ("documents", "office")] {
        if wanted(workload) {
            place.build_image(image);
        }
    }
    println!("Medians of {ROUNDS} rounds on {} cores.", std::thread::available_parallelism().unwrap());
    Hosts::new(1).within(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            engine::run(&wanted, with_peers).await;
            containers::run(&wanted).await;
            runtimes::run(&wanted).await;
            growth::run(&wanted).await;
            if wanted("list") {
                lists::run().await;
            }
        })
    });
}

/// As shipped: separate processes, default settings, fsync and events on.
fn cluster() -> Cluster {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker(&[]);
    cluster
}

async fn seconds(work: impl Future<Output = ()>) -> f64 {
    let began = Instant::now();
    work.await;
    began.elapsed().as_secs_f64()
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
