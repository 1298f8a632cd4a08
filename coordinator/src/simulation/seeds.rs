use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use super::state::Simulation;
use super::{
    checks, children, clients, committing, coordinator, database, dispatching, dormancy, going_back, hearing, links,
    tenures, watch, worker,
};

const SEEDS: u64 = 400;

/// A simulation in which one of these never happens has stopped testing something.
const COVERED: &[&str] = &[
    checks::AT_ITS_QUOTA,
    children::STARTED,
    children::FOUND_ENDED,
    children::CANCELLED,
    clients::WAITS,
    clients::CANCELLED_WAITING,
    committing::FOUND_APPLIED,
    committing::SENT_AGAIN,
    committing::FROZEN_AFTER_COMMIT,
    committing::JOINS_ANEW,
    coordinator::LEFT,
    database::EVICTED,
    database::EVICTION_REFUSED,
    database::REPEAT_REFUSED,
    database::EVICTED_REFUSED,
    database::LONG_OUTAGE,
    dispatching::FENCED,
    dispatching::MOVED,
    dispatching::MOVED_CALMLY,
    dormancy::DORMANT,
    dormancy::KEPT_AWAKE,
    dormancy::FOUND_DORMANT,
    going_back::NOTICED,
    hearing::THAWED,
    hearing::GIVEN_AWAY,
    hearing::NOT_MINE,
    links::HELD_UP,
    links::SILENT,
    tenures::OUT_OF_REACH,
    tenures::TOO_LATE,
    watch::REBALANCED,
    worker::FROZEN_TOO_LONG,
    worker::WAITS_FOR_ROOM,
    worker::TAKES_A_TURN,
    worker::FOLLOWS_A_RESULT,
];

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().unwrap())
}

#[test]
fn no_fault_breaks_a_promise() {
    if let Some(seed) = setting("SEED") {
        return drop(Simulation::new(seed, true).run());
    }
    let seeds = setting("SEEDS").unwrap_or(SEEDS);
    let next = AtomicU64::new(0);
    let counts = std::sync::Mutex::new(BTreeMap::<_, u64>::new());
    let failures_max = setting("FAILURES").unwrap_or(1);
    let failed = std::sync::Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < seeds) {
            let Ok(witness) = std::panic::catch_unwind(|| Simulation::new(seed, false).run()) else {
                let mut failed = failed.lock().unwrap();
                failed.push(format!("SEED={seed}"));
                if failed.len() as u64 >= failures_max {
                    next.store(seeds, Ordering::Relaxed);
                }
                continue;
            };
            let totals = [("runs", witness.accepted.len() as u64), ("executions", witness.executions.len() as u64)];
            let mut counts = counts.lock().unwrap();
            witness
                .faults
                .into_iter()
                .chain(totals)
                .for_each(|(name, count)| *counts.entry(name).or_default() += count);
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "the simulation failed; these replay it: {}", failed.join(" "));
    let counts = counts.into_inner().unwrap();
    println!("{seeds} seeds: {counts:#?}");
    for covered in COVERED {
        assert!(seeds < SEEDS || counts.contains_key(covered), "it never happens that {covered}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| Simulation::new(seed, false).run());
        let has_ended_early = first.faults.contains_key(going_back::GOES_BACK);
        assert!(has_ended_early || !first.published.is_empty(), "{seed}");
        assert!(first.published == second.published && first.faults == second.faults, "{seed}");
    }
}
