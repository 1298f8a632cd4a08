use droveway_tests::{Cluster, Place, eventually, tool};
use rustix::process::Signal;

use super::{ECHO, metric, submit_in};
use crate::web::{self, METRICS_OF_MEMBERS};

#[test]
fn namespaces_spread_over_the_members_as_they_come_and_go() {
    let mut cluster = Cluster::on_postgres(2, 0, &["--http", &web::address()]);
    let namespaces = ["default", "red", "green", "blue", "black", "white"];
    let ids = namespaces.map(|namespace| submit_in(&cluster, namespace, "nodes: {gate: {approval: {payload: 1}}}"));
    cluster.until_shares(&[3, 3]);
    cluster.add_coordinator();
    cluster.until_shares(&[2, 2, 2]);
    let gauges = [("coordinators", 3.0), ("namespaces_owned", 2.0), ("namespaces_unowned", 0.0), ("runs_active", 2.0)];
    for member in 0..3 {
        for (name, value) in gauges {
            eventually(&format!("{name} is {value}"), || {
                metric(&cluster, member, &format!("droveway_{name}")) == value
            });
        }
    }
    let scraped = web::request(&cluster.http(2), "GET /metrics", &[], "").1;
    METRICS_OF_MEMBERS.iter().for_each(|name| assert!(scraped.contains(name), "{name} is not exported"));
    cluster.write("metrics.txt", &scraped);
    let promtool = crate::installed("tools/bin/promtool");
    tool(&cluster.path("project"), &["sh", "-c", "\"$0\" check metrics < metrics.txt", &promtool]);
    let table = cluster.cli(&["coordinators", "list"]).ok().stdout;
    assert!(namespaces.iter().all(|name| table.contains(name)), "{table}");

    cluster.stop_member(0);
    cluster.until_shares(&[3, 3]);
    for (namespace, id) in namespaces.iter().zip(&ids) {
        cluster.cli(&["approve", id, "gate", "--namespace", namespace]).ok();
        cluster.cli(&["wait", id, "--namespace", namespace]).ok();
    }
}

#[test]
fn dev_starts_two_coordinators_and_takes_its_database_with_it() {
    let mut place = Place::new();
    let mut dev = place.start(&["dev", "--coordinators", "2", "--listen", "127.0.0.1:0"]);
    dev.until_it_says("export ");
    let servers = dev.output().split("DROVEWAY_SERVER=").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    let folder = place.path("home/dev");
    let token = tool(&folder, &["find", "-ignore_readdir_race", "-name", "admin.token", "-exec", "cat", "{}", "+"]);
    place.set("DROVEWAY_TOKEN", token);
    place.set("DROVEWAY_SERVER", &servers);
    assert_eq!(place.cli(&["coordinators", "list", "--json"]).ok().json_lines().len(), 2);
    assert_eq!(servers.split(',').count(), 2);
    for server in servers.split(',') {
        place.run(ECHO, &["--server", server]).ok();
    }
    // Each process of PostgreSQL works in its data folder.
    let has_a_database = || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let mut folders = processes.filter_map(|process| process.path().join("cwd").read_link().ok());
        folders.any(|own| own.starts_with(&folder) && own.join("PG_VERSION").exists())
    };
    assert!(has_a_database());
    dev.signal(Signal::INT);
    assert_eq!((dev.exit_code(), has_a_database()), (Some(0), false));
}
