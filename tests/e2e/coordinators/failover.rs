//! The owner of a namespace is killed, freezes or leaves.

use droveway_tests::{Cluster, eventually};
use rustix::process::Signal;
use serde_json::Value;

use super::work::{Load, LongTask};
use super::{metric, run_in};
use crate::web;

#[test]
fn a_task_and_its_followers_outlive_a_killed_owner() {
    let mut cluster = Cluster::on_postgres(2, 1, &["--http", &web::address()]);
    let task = LongTask::start(&cluster);
    cluster.coordinator.kill();
    run_in(&cluster, "default").ok();
    cluster.until_members(1);
    assert_eq!(cluster.owner_of("default"), 1);
    assert_eq!(metric(&cluster, 1, "droveway_evictions_total"), 1.0);
    task.finish(&cluster);
}

#[test]
fn a_task_and_its_followers_outlive_a_frozen_owner_which_joins_anew() {
    let mut cluster = Cluster::on_postgres(2, 1, &[]);
    let ids = |cluster: &Cluster| cluster.members().iter().map(|member| member["id"].clone()).collect::<Vec<_>>();
    let before = ids(&cluster);
    let mut task = LongTask::start(&cluster);
    cluster.coordinator.signal(Signal::STOP);
    run_in(&cluster, "default").ok();
    assert_eq!(cluster.owner_of("default"), 1);
    task.until_quiet();

    cluster.coordinator.signal(Signal::CONT);
    cluster.coordinator.until_it_says("was evicted");
    cluster.until_members(2);
    assert_eq!(ids(&cluster).iter().filter(|id| before.contains(id)).count(), 1);
    // The one that came back can own the namespace again, with its task.
    cluster.stop_member(1);
    run_in(&cluster, "default").ok();
    task.finish(&cluster);
}

#[test]
fn a_rolling_restart_repeats_no_task() {
    let mut cluster = Cluster::on_postgres(3, 2, &[]);
    let task = LongTask::start(&cluster);
    let load = Load::start(&cluster, &["default", "red", "blue"]);
    for index in 0..3 {
        cluster.stop_member(index);
        assert_eq!(cluster.members().len(), 2, "it leaves, and waits for no eviction");
        load.until_it_goes_on();
        cluster.restart_member(index);
        cluster.until_shares(&[1, 1, 1]);
    }
    load.finish();
    task.finish(&cluster);
}

#[test]
fn a_schedule_that_never_catches_up_loses_no_time_in_a_failover() {
    let mut cluster = Cluster::on_postgres(2, 0, &[]);
    let schedule = "schedule: {cron: '* * * * * *', overlap: allow, catch_up: none}";
    cluster.write("w.yaml", format!("name: tick\n{schedule}\nnodes: {{at: {{value: '${{{{ run.scheduled_at }}}}'}}}}"));
    cluster.through(1, &["schedule", "apply", "w.yaml"]).ok();
    let runs = |cluster: &Cluster| cluster.cli(&["list", "--json", "--limit", "1000"]).ok().json_lines();
    eventually("it has fired", || !runs(&cluster).is_empty());
    cluster.coordinator.kill();
    cluster.until_members(1);
    let before = runs(&cluster).len();
    eventually("it has fired again", || runs(&cluster).len() > before + 1);
    cluster.cli(&["schedule", "pause", "tick"]).ok();

    let second = |run: &Value| {
        let time = cluster.wait(run["id"].as_str().unwrap())["nodes"]["at"]["output"].take();
        time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
    };
    let mut seconds: Vec<_> = runs(&cluster).iter().map(second).collect();
    seconds.sort_unstable();
    assert!(seconds.windows(2).all(|pair| pair[1] == pair[0] + 1), "{seconds:?}");
}

#[test]
fn a_coordinator_that_stops_alone_first_grants_the_tasks_whose_starts_it_has_recorded() {
    let mut cluster = Cluster::on_sled(1, &[]);
    let load = Load::start(&cluster, &["default"]);
    for _ in 0..8 {
        cluster.stop_member(0);
        cluster.restart_member(0);
        load.until_it_goes_on();
    }
    load.finish();
}
