//! Clients and workers that know only the address of a real nginx.

use std::time::Duration;

use droveway_tests::{Cluster, Nginx, eventually, free_port};

use super::run_in;
use super::work::{Load, LongTask};

fn put_behind_nginx(cluster: &mut Cluster, read_timeout: &str) -> Nginx {
    let nginx = Nginx::start(cluster, &cluster.addresses(), read_timeout);
    cluster.server = nginx.url.clone();
    cluster.place.set("DROVEWAY_SERVER", &nginx.url);
    cluster.add_worker(&["--slots", "4"]);
    nginx
}

#[test]
fn streams_outlast_the_read_timeout_and_a_large_upload_passes() {
    let mut cluster = Cluster::on_postgres(2, 0, &[]);
    let nginx = put_behind_nginx(&mut cluster, "2s");
    let mut task = LongTask::watched_through(&cluster, std::slice::from_ref(&nginx.url));
    cluster.write("../large", (0..3_000_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>());
    let counting = "nodes: {a: {shell: 'wc -c < /in/large', capture: json}}";
    assert_eq!(cluster.run(counting, &["--file", "large=../large"]).ok().json()["nodes"]["a"]["output"], 3_000_000);
    task.until_quiet();
    std::thread::sleep(Duration::from_secs(7));
    task.finish(&cluster);
}

#[test]
fn a_restart_behind_nginx_loses_nothing() {
    let mut cluster = Cluster::on_postgres(1, 0, &[]);
    // Nothing listens there, so the worker has to go through nginx too.
    let nowhere = format!("127.0.0.1:{}", free_port());
    cluster.stop_member(0);
    cluster.restart_member_with(0, &["--advertise", &nowhere]);
    cluster.coordinator.until_it_says("listening");
    let nginx = put_behind_nginx(&mut cluster, "60s");
    let mut task = LongTask::watched_through(&cluster, std::slice::from_ref(&nginx.url));
    let load = Load::start(&cluster, &["default"]);
    task.until_quiet();

    cluster.stop_member(0);
    task.end_its_sleep();
    eventually("nginx has answered for the coordinator", || nginx.has_answered(502));
    // The task's result meets that answer too.
    std::thread::sleep(Duration::from_secs(1));
    cluster.restart_member(0);
    load.finish();
    task.check(&cluster);
}

#[test]
fn calls_behind_nginx_get_past_a_frozen_owner() {
    let mut cluster = Cluster::on_postgres(2, 0, &[]);
    let nginx = put_behind_nginx(&mut cluster, "60s");
    // nginx takes its servers in turn, so two of each reach both.
    let task = LongTask::watched_through(&cluster, &[nginx.url.clone(), nginx.url.clone()]);
    cluster.coordinator.signal(rustix::process::Signal::STOP);
    run_in(&cluster, "default").ok();
    cluster.coordinator.kill();
    task.finish(&cluster);
}
