//! Prints the benchmarks of docs/performance.md. Arguments choose workloads by name, and `--peers` adds Restate
//! and Temporal. The variable `PEERS`, as in `PEERS=restate`, adds only those that it names. Every result is checked.

mod batches;
mod containers;
mod dashboard;
mod engine;
mod failover;
mod fairness;
mod files;
mod growth;
mod lists;
mod runtimes;
mod scale;
mod systems;
mod values;
mod waiting;
mod workflows;

use std::time::Instant;

use droveway_tests::{Cluster, Hosts, Place, Postgres, Store};

/// The driver shares the cores with what it measures.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 3;
const NAMESPACES: [&str; 4] = ["default", "red", "green", "blue"];

fn main() {
    droveway_sandbox::serve_if_launcher(&[]);
    // The allocator has turned them off, and the peers would inherit that.
    rustix::thread::disable_transparent_huge_pages(false).unwrap();
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |name: &str| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name);
    let peers = systems::Engine::chosen_peers();
    // Images are built while there is still a network. Restate must have none, as it looks for updates.
    let place = Place::new();
    for (workload, image) in [("assign", "airalogy"), ("documents", "office"), ("scripts", "office")] {
        if wanted(workload) {
            place.build_image(image);
        }
    }
    println!("Medians of {ROUNDS} rounds on {} cores.", std::thread::available_parallelism().unwrap());
    Hosts::new(1).within(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            engine::run(&wanted, &peers).await;
            containers::run(&wanted).await;
            runtimes::run(&wanted).await;
            growth::run(&wanted).await;
            files::run(&wanted).await;
            if wanted("values") {
                values::run().await;
            }
            if wanted("waiting") {
                waiting::run().await;
            }
            if wanted("list") {
                lists::run().await;
            }
            if wanted("batch-reading") {
                batches::run().await;
            }
            if wanted("fairness") {
                fairness::run().await;
            }
            if wanted("scale") {
                scale::run().await;
            }
        });
        if wanted("dashboard") {
            dashboard::run();
        }
        if wanted("failover") {
            failover::run();
        }
    });
}

/// As shipped: separate processes, default settings, fsync and events on.
fn cluster() -> Cluster {
    let mut cluster = Cluster::start(0, &[]);
    cluster.add_worker(&[]);
    cluster
}

/// With no worker yet. Each coordinator owns one of the [`NAMESPACES`].
fn cluster_on_postgres(coordinators: usize) -> Cluster {
    let place = Place::new();
    let mut database = Postgres::start(&place);
    // PostgreSQL's own default, which the tests lower.
    database.psql("alter system set shared_buffers = '128MB'");
    database.stop();
    database.restart();
    let mut cluster = Cluster::on(Store::given(vec![database]), place, &[]);
    (1..coordinators).for_each(|_| cluster.add_coordinator());
    for namespace in &NAMESPACES[..coordinators] {
        cluster.owner_of(namespace);
    }
    cluster.until_shares(&vec![1; coordinators]);
    cluster
}

async fn seconds(work: impl Future<Output = ()>) -> f64 {
    let began = Instant::now();
    work.await;
    began.elapsed().as_secs_f64()
}

/// The median microseconds of a call on each of two sides, which take turns.
async fn microseconds_side_by_side(calls: usize, call: impl AsyncFn(usize)) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..calls {
        // Each is first in every other round, as the place in a round has a cost of its own.
        for side in [round % 2, 1 - round % 2] {
            times[side].push(1e6 * seconds(call(side)).await);
        }
    }
    times.map(median)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
