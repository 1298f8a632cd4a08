use droveway_tests::{Cluster, Hosts, Place};
use serde_json::json;

#[test]
fn workers_on_other_hosts_share_only_the_network() {
    let (hosts, mut place) = (Hosts::new(3), Place::new());
    place.prefix = hosts.enter(0, droveway_tests::USER);
    place.write("greeting", "hello");
    let mut cluster = Cluster::at(place, &Hosts::address(0), &["nats-server"], &["--insecure"]);
    // As other users, they can open neither the coordinator's folder nor each other's.
    cluster.add_worker_under(&hosts.enter(1, 60_001), &["--queue", "east"]);
    cluster.add_worker_under(&hosts.enter(2, 60_002), &["--queue", "west"]);
    let workflow = r#"
nodes:
  make: {queue: east, shell: "cp /src/greeting /out; head -c 20000000 /dev/urandom | tee /out/noise | sha256sum", capture: text}
  check: {queue: west, needs: make, shell: "cat /in/make/greeting; sha256sum < /in/make/noise", capture: text}
"#;
    let nodes = &cluster.run(workflow, &[]).ok().json()["nodes"];
    assert_eq!(nodes["check"]["output"], format!("hello{}", nodes["make"]["output"].as_str().unwrap()));
    assert_eq!((&nodes["make"]["worker"], &nodes["check"]["worker"]), (&json!("worker-0"), &json!("worker-1")));
}
