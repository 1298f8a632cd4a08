//! Several coordinators on PostgreSQL.

mod balance;
mod database;
mod failover;
mod forwarding;
mod moving;
mod odd_data;
mod proxy;
mod refusals;
mod sharing;
mod work;

use droveway_tests::{Cluster, Ran};

const ECHO: &str = "nodes: {a: {echo: 1}}";

fn run_in(cluster: &Cluster, namespace: &str) -> Ran {
    cluster.run(ECHO, &["--namespace", namespace])
}

#[track_caller]
fn submit_in(cluster: &Cluster, namespace: &str, workflow: &str) -> String {
    cluster.write("w.yaml", workflow);
    cluster.cli(&["submit", "w.yaml", "--namespace", namespace]).ok().stdout.trim().to_owned()
}

/// The value of a metric that has no labels.
#[track_caller]
fn metric(cluster: &Cluster, member: usize, name: &str) -> f64 {
    let all = crate::web::request(&cluster.http(member), "GET /metrics", &[], "").1;
    let value = all.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or_else(|| panic!("{name} is not exported:\n{all}"))
}
