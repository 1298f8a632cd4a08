//! The processes that create a worker's containers, killed in the middle of it.

use std::time::{Duration, Instant};

use droveway_tests::{Cluster, PATIENCE, children_of, eventually};
use rustix::process::{Pid, Signal, kill_process};

use crate::{has_no_container, sleeping, unique_seconds};

const BURST: &str = "nodes: {each: {map: '${{ range(20) }}', run: [/bin/true], retry: {attempts: 9, backoff: 0s}}}";

/// Their first process, and those that it watches.
fn launchers_of(cluster: &Cluster) -> (Pid, Vec<Pid>) {
    let mut found = None;
    eventually("a task has had the launchers started", || {
        cluster.run("nodes: {a: {run: [/bin/true]}}", &[]).ok();
        found = children_of(cluster.workers[0].pid()).pop().map(|first| (first, children_of(first)));
        found.as_ref().is_some_and(|(_, launchers)| !launchers.is_empty())
    });
    found.unwrap()
}

#[test]
fn a_container_that_is_half_made_holds_up_nothing_and_running_tasks_go_on() {
    let (mut cluster, seconds) = (Cluster::start(1, &[]), unique_seconds());
    let bystander = cluster.submit(&format!("nodes: {{a: {{run: [sleep, '{seconds}']}}}}"));
    let (sleeper, mut lost) = (sleeping(&seconds), 0);
    // The delays sweep the stages of a creation.
    for (round, delay_us) in [0, 0, 300, 300, 1000, 1000, 3000, 3000].into_iter().enumerate() {
        let (first, launchers) = launchers_of(&cluster);
        let old: Vec<_> = launchers.iter().flat_map(|launcher| children_of(*launcher)).collect();
        let strike = || {
            let is_creating = |launcher: &&_| children_of(**launcher).iter().any(|child| !old.contains(child));
            let began = Instant::now();
            let creating = std::iter::repeat_with(|| launchers.iter().find(is_creating))
                .take_while(|_| began.elapsed() < PATIENCE)
                .find_map(|found| found.copied());
            std::thread::sleep(Duration::from_micros(delay_us));
            kill_process([creating.expect("no container was created"), first][round % 2], Signal::KILL).unwrap();
        };
        let id = std::thread::scope(|scope| {
            scope.spawn(strike);
            cluster.submit(BURST)
        });
        let run = cluster.until(&id, "each", "succeeded");
        lost += usize::from(run["nodes"]["each"]["attempts"] != 1);
        eventually("the launchers are gone", || !children_of(cluster.workers[0].pid()).contains(&first));
    }
    assert!(lost > 0, "no kill met a creation");
    assert_eq!(sleeping(&seconds), sleeper);
    cluster.cli(&["cancel", &bystander]).ok();
    eventually("no container is left", || has_no_container(&cluster));
    cluster.workers[0].signal(Signal::TERM);
    assert_eq!(cluster.workers[0].exit_code(), Some(0));
}
