//! Real processes under faults. `make chaos` sets the variables that make these tests long.

mod freezing;
mod load;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use droveway_proto::Client;
use droveway_proto::v1::{ListRequest, Status, Workflow};
use droveway_tests::{Cluster, Hosts, PATIENCE, Place, eventually, eventually_none, processes_with, tool};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use rustix::process::Signal;
use serde_json::json;

use self::freezing::Sightings;
use self::load::Load;
use self::world::{Fault, Layout, WORKERS, World};
use crate::unique_seconds;

const BETWEEN_FAULTS: Duration = Duration::from_millis(2500);
/// Past the lease, so that some faults end it.
const FAULT_MS_MAX: u64 = 5000;
/// So long that tasks are frozen, and those of a worker given away.
const SILENCE_MS_MIN: u64 = 4500;

fn setting(name: &str, usual: usize) -> usize {
    std::env::var(name).map_or(usual, |number| number.parse().unwrap())
}

async fn all_runs(client: &Client) -> BTreeMap<String, Status> {
    let (mut runs, mut before) = (BTreeMap::new(), String::new());
    loop {
        let page = client.list(ListRequest { limit: 1000, before, ..ListRequest::default() }).await.unwrap();
        runs.extend(page.runs.iter().map(|run| (run.id.clone(), run.status())));
        before = page.next;
        if before.is_empty() {
            return runs;
        }
    }
}

/// What the coordinator says of the runs that have not ended, and of its workers.
async fn unended(client: &Client) -> String {
    let mut lines = vec![format!("{:?}", client.list_workers().await)];
    for (id, _) in all_runs(client).await.iter().filter(|(_, status)| !status.has_ended()).take(10) {
        lines.push(format!("{id}: {:?}", client.get(id).await.map(|run| (run.reason, run.nodes, run.nested))));
    }
    lines.join("\n")
}

/// Strikes so many times, and then keeps the parts running until `is_done`.
fn torment(world: &mut World, faults: usize, ended: &AtomicUsize, is_done: impl Fn() -> bool) {
    let mut rng = fastrand::Rng::with_seed(setting("SEED", 1) as u64);
    let (began, mut struck) = (Instant::now(), 0);
    let (mut to_come, mut active) = (Vec::<Fault>::new(), Vec::<(Fault, Instant)>::new());
    while struck < faults || !active.is_empty() || !is_done() {
        active.extract_if(.., |(_, until)| *until <= Instant::now()).for_each(|(fault, _)| world.heal(&fault));
        let suffering: Vec<usize> = active.iter().flat_map(|(fault, _)| fault.parts()).collect();
        world.revive_all_but(&suffering);
        if to_come.is_empty() {
            to_come = Fault::each_kind(world.layout, &mut rng);
        }
        let is_due = struck < faults && began.elapsed() > BETWEEN_FAULTS * struck as u32;
        if let Some(fault) =
            to_come.pop_if(|fault| is_due && !fault.parts().iter().any(|part| suffering.contains(part)))
        {
            let shortest = if fault.silences_a_lease() { SILENCE_MS_MIN } else { 100 };
            let lasts = Duration::from_millis(rng.u64(shortest..FAULT_MS_MAX));
            println!(
                "{:7.1?} {:6} runs ended; {fault:?} for {lasts:?}",
                began.elapsed(),
                ended.load(Ordering::Relaxed)
            );
            world.strike(&fault);
            active.push((fault, Instant::now() + lasts));
            struck += 1;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn no_run_is_lost_stuck_or_wrong() {
    check_runs_under_faults(Layout::Sled);
}

#[test]
fn no_run_is_lost_stuck_or_wrong_with_three_coordinators() {
    check_runs_under_faults(Layout::Postgres);
}

fn check_runs_under_faults(layout: Layout) {
    let kinds = Fault::each_kind(layout, &mut fastrand::Rng::new()).len();
    let (faults, runs) = (setting("FAULTS", kinds), setting("RUNS", 400));
    let (hosts, place, marker) = (Hosts::new(layout.hosts()), Place::new(), unique_seconds());
    hosts.within(|| {
        let mut world = World::start(layout, &hosts, place);
        let (runtime, ended) = (tokio::runtime::Runtime::new().unwrap(), AtomicUsize::new(0));
        let client = runtime.block_on(async { world.cluster.client().with_patience(PATIENCE) });
        let load_in = |namespace: &&str| {
            let pushed = world.cluster.cli(&["image", "push", "base", "--json", "--namespace", namespace]).ok().json();
            let image = pushed["digest"].as_str().unwrap().to_owned();
            let runs_per_long_one = 10 * (runs / 2000).max(1);
            Load { client: client.in_namespace(namespace).unwrap(), image, marker: marker.clone(), runs_per_long_one }
        };
        let loads: Vec<_> = layout.namespaces().iter().map(load_in).collect();
        let span = BETWEEN_FAULTS * faults as u32;
        let one = async |n: usize| {
            tokio::time::sleep(span.mul_f64(n as f64 / runs as f64)).await;
            let checked = loads[n % loads.len()].run_and_check(n).await;
            ended.fetch_add(1, Ordering::Relaxed);
            checked
        };
        let all = || {
            let all = (0..runs).map(one).collect::<FuturesUnordered<_>>().collect::<Vec<_>>();
            runtime.block_on(async { tokio::time::timeout(span.mul_f64(1.5) + PATIENCE, all).await }).unwrap_or_else(
                |_| {
                    let reports = loads.iter().map(|load| runtime.block_on(unended(&load.client)));
                    panic!("runs are stuck:\n{}", reports.collect::<Vec<_>>().join("\n"))
                },
            )
        };
        let (mut sightings, is_over) = (Sightings::default(), AtomicBool::new(false));
        let checked = std::thread::scope(|scope| {
            let running = scope.spawn(|| {
                let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(all));
                is_over.store(true, Ordering::Relaxed);
                checked.unwrap()
            });
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    sightings.look(&format!("long-{marker}"));
                    std::thread::sleep(Duration::from_millis(50));
                }
            });
            torment(&mut world, faults, &ended, || running.is_finished());
            running.join().unwrap()
        });
        let (frozen, given_away) = sightings.counts();
        println!("{frozen} attempts were seen frozen, and {given_away} of them were given away");
        assert!(frozen > 0);

        eventually("all parts are back", || {
            world.revive_all_but(&[]);
            runtime
                .block_on(client.list_workers())
                .is_ok_and(|workers| workers.iter().filter(|worker| worker.running == 0).count() == WORKERS.len())
        });
        if layout == Layout::Postgres {
            eventually("all coordinators are back", || {
                world.revive_all_but(&[]);
                layout.coordinators().iter().all(|part| world.part(*part).output().contains("listening"))
            });
            world.cluster.until_members(layout.coordinators().len());
        }
        let stored = loads.iter().flat_map(|load| runtime.block_on(all_runs(&load.client)).into_keys());
        let ids: BTreeSet<_> = checked.iter().map(|(id, _)| id.clone()).collect();
        assert_eq!((ids.len(), stored.collect()), (runs, ids));
        // What a lost attempt had streamed of its log stays, for as long as its run does.
        let is_kept =
            |path: &str| checked.iter().any(|(id, was_struck)| *was_struck && path.contains(&format!("/logs/{id}")));
        let leftovers =
            ["sh", "-c", "find worker-?/sandbox/containers/* coordinator*/logs -mindepth 1 -maxdepth 1; true"];
        eventually("no task has left a process", || processes_with(&marker) == 0);
        eventually_none("files that tasks have left", || {
            tool(&world.cluster.path(""), &leftovers).lines().filter(|path| !is_kept(path)).map(str::to_owned).collect()
        });
        for part in WORKERS.into_iter().chain(layout.coordinators().iter().copied()) {
            world.part(part).signal(Signal::TERM);
            assert_eq!(world.part(part).exit_code(), Some(0));
            let log = world.part(part).whole_output();
            for alarm in ["panicked", "has gone back in time"] {
                assert!(!log.contains(alarm), "{}", &log[log.find(alarm).unwrap()..]);
            }
        }
        let root = world.cluster.path("").display().to_string();
        assert_eq!(
            std::fs::read_to_string("/proc/self/mountinfo").unwrap().matches(&root).count(),
            2,
            "only the disks"
        );
        assert_eq!(WORKERS.map(|host| hosts.processes(host)), [0; 3]);
        let struck = checked.iter().filter(|(_, was_struck)| *was_struck).count();
        println!("{runs} runs ended right under {faults} faults; {struck} of them lost an attempt");
    });
}

#[test]
fn eight_clients_never_stall_and_all_that_was_acknowledged_outlives_a_kill() {
    let (mut cluster, span) = (Cluster::on_sled(1, &[]), Duration::from_secs(setting("SECONDS_OF_LOAD", 5) as u64));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (began, slowest) = (Instant::now(), std::cell::Cell::new(Duration::ZERO));
    let workflows = ["nodes: {a: {echo: 1}, b: {needs: a, echo: 2}}", "nodes: {a: {echo: 1}, b: {sleep: 1h}}"]
        .map(Workflow::from_text);
    let clients = runtime.block_on(async { [(); 8].map(|()| cluster.client().with_patience(Duration::ZERO)) });
    // Each notes what was acknowledged, and whether its cancellation was too, until the coordinator is gone.
    let work = async |client: &Client| {
        let mut acknowledged = Vec::new();
        let mut round = async |is_cancelled: bool| {
            let id = client.submit(&workflows[usize::from(is_cancelled)], &json!({})).await?;
            acknowledged.push((id.clone(), false));
            client.get(&id).await?;
            if is_cancelled {
                client.cancel(&id).await?;
                acknowledged.last_mut().unwrap().1 = true;
            }
            client.list(ListRequest::default()).await
        };
        for is_cancelled in [false, true].into_iter().cycle() {
            let started = Instant::now();
            let done =
                tokio::time::timeout(Duration::from_secs(30), round(is_cancelled)).await.expect("a call stalled");
            slowest.set(slowest.get().max(started.elapsed()));
            if let Err(error) = done {
                assert!(began.elapsed() >= span, "{error}");
                break;
            }
        }
        acknowledged
    };
    let kill = async {
        tokio::time::sleep(span).await;
        cluster.coordinator.kill();
    };
    let acknowledged = runtime.block_on(async { tokio::join!(join_all(clients.iter().map(work)), kill).0 }).concat();
    let restarting = Instant::now();
    cluster.restart_coordinator();
    let restarted_in = restarting.elapsed();
    runtime.block_on(async {
        let client = cluster.client();
        let stored = all_runs(&client).await;
        for (id, is_cancelled) in &acknowledged {
            if *is_cancelled && stored[id] != Status::Cancelled {
                assert_eq!(client.wait(id).await.unwrap().status(), Status::Cancelled);
            }
            assert!(stored.contains_key(id), "{id} is lost");
        }
    });
    assert!(acknowledged.len() > 8);
    println!(
        "{} runs in {span:?}; the slowest round of calls took {:?}, and the restart {restarted_in:?}",
        acknowledged.len(),
        slowest.get()
    );
}
