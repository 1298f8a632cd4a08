//! What a step costs as coordinators are added, each with a namespace and a load of its own.

use std::time::Duration;

use droveway_proto::Client;
use droveway_tests::Cluster;
use futures_util::future::join_all;

use crate::workflows::{chain, checked};
use crate::{NAMESPACES, ROUNDS, cluster_on_postgres, median};

const SIZES: [usize; 3] = [1, 2, 4];
const STEPS: usize = 3;
/// The rate is fixed, and low enough for four on one host: a busier coordinator would commit in larger groups.
const RUNS_A_SECOND: usize = 100;
const SECONDS: usize = 10;

async fn load(clients: &[Client], runs: usize) {
    let workflow = &chain(STEPS);
    let each = (0..runs).flat_map(|n| clients.iter().map(move |client| (n, client)));
    let one = async |(n, client): (usize, &Client)| {
        tokio::time::sleep(Duration::from_secs_f64(n as f64 / RUNS_A_SECOND as f64)).await;
        checked(client, workflow, n, n + STEPS).await;
    };
    join_all(each.map(one)).await;
}

/// Of the coordinators, and of the database.
fn cpu_seconds(cluster: &Cluster) -> [f64; 2] {
    let coordinators = cluster.peers.iter().chain([&cluster.coordinator]);
    [coordinators.map(|one| one.cpu_seconds()).sum(), cluster.databases[0].cpu_seconds()]
}

/// The microseconds of CPU a step, in the order of [`cpu_seconds`].
async fn round(coordinators: usize) -> [f64; 2] {
    let mut cluster = cluster_on_postgres(coordinators);
    cluster.add_worker(&[]);
    let at_its_owner = |namespace: &&str| {
        let owner = cluster.address(cluster.owner_of(namespace));
        Client::new(&owner, &cluster.token("admin")).unwrap().in_namespace(namespace).unwrap()
    };
    let clients: Vec<_> = NAMESPACES[..coordinators].iter().map(at_its_owner).collect();
    load(&clients, RUNS_A_SECOND).await;
    let (before, runs) = (cpu_seconds(&cluster), RUNS_A_SECOND * SECONDS);
    load(&clients, runs).await;
    let (after, steps) = (cpu_seconds(&cluster), coordinators * runs * STEPS);
    [0, 1].map(|part| (after[part] - before[part]) * 1e6 / steps as f64)
}

pub async fn run() {
    let mut rounds = SIZES.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (size, rounds) in SIZES.into_iter().zip(&mut rounds) {
            rounds.push(round(size).await);
        }
    }
    let title = format!("Scale, {} steps a second each", RUNS_A_SECOND * STEPS);
    println!("\n{title:36}{}", SIZES.map(|size| format!("{size:>16}")).concat());
    for (part, name) in ["the coordinators' CPU, µs a step", "the database's CPU, µs a step"].into_iter().enumerate()
    {
        let figures = rounds.each_ref().map(|rounds| median(rounds.iter().map(|round| round[part]).collect()));
        let cells = figures.map(|figure| format!("{figure:.0} ({:.2}x)", figure / figures[0]));
        println!("{name:36}{}", cells.map(|cell| format!("{cell:>16}")).concat());
    }
}
