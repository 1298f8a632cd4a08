//! What an update of an open run costs, with a small map and with a large one. `dashboard.mjs` measures it.

use droveway_tests::{Cluster, in_a_browser};

pub fn run() {
    let cluster = Cluster::start(0, &["--http", "127.0.0.1:7421"]);
    let coordinator = cluster.coordinator.pid().as_raw_nonzero().to_string();
    in_a_browser(&cluster, "bench/dashboard.mjs", "http://127.0.0.1:7421", &[("COORDINATOR", coordinator)]);
}
