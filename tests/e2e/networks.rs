//! Hosts as network namespaces, joined by a bridge that is itself inside one of them.

use std::path::Path;

use droveway_tests::{Cluster, Place, as_user, tool, words};
use serde_json::json;

struct Hosts(Vec<String>);

impl Hosts {
    /// Host `n` has the address 10.77.0.(n + 1), which exists nowhere else.
    fn new(count: usize) -> Self {
        let tag = fastrand::u32(..);
        let hosts = Self((0..count).map(|index| format!("droveway-{tag}-{index}")).collect());
        let ip =
            |line: String| drop(tool(Path::new("/"), &["ip"].into_iter().chain(line.split(' ')).collect::<Vec<_>>()));
        let hub = &hosts.0[0];
        for (index, host) in hosts.0.iter().enumerate() {
            ip(format!("netns add {host}"));
            if index == 0 {
                ip(format!("-n {hub} link add net type bridge"));
            } else {
                ip(format!("-n {hub} link add port{index} up master net type veth peer name net netns {host}"));
            }
            ip(format!("-n {host} address add 10.77.0.{}/24 dev net", index + 1));
            ["lo", "net"].into_iter().for_each(|link| ip(format!("-n {host} link set {link} up")));
        }
        hosts
    }

    fn enter(&self, index: usize, user: u32) -> Vec<String> {
        [words(&["ip", "netns", "exec", &self.0[index]]), as_user(user)].concat()
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.0.iter().for_each(|host| drop(std::process::Command::new("ip").args(["netns", "delete", host]).status()));
    }
}

#[test]
fn workers_on_other_hosts_share_only_the_network() {
    let (hosts, mut place) = (Hosts::new(3), Place::new());
    place.prefix = hosts.enter(0, droveway_tests::USER);
    place.write("greeting", "hello");
    let mut cluster = Cluster::at(place, "10.77.0.1", "nats-server", &[]);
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
