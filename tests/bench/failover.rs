//! How long a namespace stands still when its owner, one of three coordinators, goes away.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use droveway_proto::Client;
use droveway_proto::v1::Workflow;
use droveway_tests::{Cluster, Nginx, PATIENCE};
use rustix::process::Signal;
use serde_json::json;

use crate::workflows::chain;
use crate::{NAMESPACES, ROUNDS, cluster_on_postgres, median};

const COORDINATORS: usize = 3;
const CALLERS: usize = 8;
const STEPS: usize = 3;
const WARMING: Duration = Duration::from_secs(1);
/// Past the eviction. A longer gap still counts whole, as the last runs are waited for.
const AFTERMATH: Duration = Duration::from_secs(7);

struct Ended {
    at: Instant,
    repeated_tasks: u32,
}

/// The first address of the list is that of the owner of `default`, which is the worst case.
fn start(is_behind_nginx: bool) -> (Option<Nginx>, Cluster) {
    let mut cluster = cluster_on_postgres(COORDINATORS);
    let nginx = is_behind_nginx.then(|| Nginx::start(&cluster, &cluster.addresses(), "60s"));
    cluster.server = match &nginx {
        Some(nginx) => nginx.url.clone(),
        None => cluster.addresses_from(cluster.owner_of("default")),
    };
    cluster.place.set("DROVEWAY_SERVER", &cluster.server);
    cluster.add_worker(&[]);
    (nginx, cluster)
}

async fn keep_calling(client: Client, workflow: Workflow, is_over: Arc<AtomicBool>) -> Vec<Ended> {
    let mut ended = Vec::new();
    while !is_over.load(Ordering::Relaxed) {
        let n = ended.len();
        let run = client.execute(&workflow, &json!({"n": n})).await.unwrap();
        assert_eq!(client.json(run.outputs.as_ref()).await.unwrap(), json!({"n": n + STEPS}), "{:?}", run.error);
        let repeated_tasks = run.nodes.iter().map(|node| node.attempts - 1).sum();
        ended.push(Ended { at: Instant::now(), repeated_tasks });
    }
    ended
}

/// The runs that ended around the disturbance, in order.
fn under_load(cluster: &mut Cluster, namespaces: &[&str], disturb: impl FnOnce(&mut Cluster)) -> Vec<Ended> {
    let (runtime, is_over) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(AtomicBool::new(false)));
    let client = runtime.block_on(async { cluster.client().with_patience(PATIENCE) });
    let caller = |namespace: &&str| {
        runtime.spawn(keep_calling(client.in_namespace(namespace).unwrap(), chain(STEPS), Arc::clone(&is_over)))
    };
    let callers: Vec<_> = namespaces.iter().cycle().take(CALLERS).map(caller).collect();
    sleep(WARMING);
    disturb(cluster);
    is_over.store(true, Ordering::Relaxed);
    let mut ended: Vec<_> = callers.into_iter().flat_map(|caller| runtime.block_on(caller).unwrap()).collect();
    ended.sort_by_key(|run| run.at);
    ended
}

fn longest_gap_seconds(signal: Signal, is_behind_nginx: bool) -> f64 {
    let (_nginx, mut cluster) = start(is_behind_nginx);
    let owner = cluster.owner_of("default");
    let ended = under_load(&mut cluster, &["default"], |cluster| {
        cluster.member(owner).signal(signal);
        sleep(AFTERMATH);
    });
    ended.windows(2).map(|pair| pair[1].at - pair[0].at).max().unwrap().as_secs_f64()
}

fn repeats_in_a_rolling_restart(is_behind_nginx: bool) -> String {
    let (_nginx, mut cluster) = start(is_behind_nginx);
    let ended = under_load(&mut cluster, &NAMESPACES[..COORDINATORS], |cluster| {
        for index in (0..COORDINATORS).cycle().take(ROUNDS * COORDINATORS) {
            cluster.stop_member(index);
            cluster.restart_member(index);
            cluster.until_shares(&[1; COORDINATORS]);
            sleep(WARMING);
        }
    });
    format!("{} of {}", ended.iter().map(|run| run.repeated_tasks).sum::<u32>(), ended.len() * STEPS)
}

pub fn run() {
    let print_row =
        |name: &str, cell: &dyn Fn(bool) -> String| println!("{name:36}{:>20}{:>20}", cell(false), cell(true));
    println!("\n{:36}{:>20}{:>20}", "Failover", "a list of addresses", "behind nginx");
    for (name, signal) in [("SIGKILL", Signal::KILL), ("SIGSTOP", Signal::STOP), ("SIGTERM", Signal::TERM)] {
        print_row(&format!("{name}, longest gap, s (worst)"), &|is_behind_nginx| {
            let gaps: Vec<_> = (0..ROUNDS).map(|_| longest_gap_seconds(signal, is_behind_nginx)).collect();
            let worst = gaps.iter().copied().fold(0.0, f64::max);
            format!("{:.2} ({worst:.2})", median(gaps))
        });
    }
    print_row("rolling restart, repeated tasks", &repeats_in_a_rolling_restart);
}
