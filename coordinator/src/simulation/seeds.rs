use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use super::state::Simulation;
use super::{clients, worker};

const SEEDS: u64 = 400;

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
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < seeds) {
            let Ok(witness) = std::panic::catch_unwind(|| Simulation::new(seed, false).run()) else {
                next.store(seeds, Ordering::Relaxed);
                panic!("the simulation failed; SEED={seed} replays it");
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
    let counts = counts.into_inner().unwrap();
    println!("{seeds} seeds: {counts:#?}");
    for covered in
        [worker::THAWED, worker::GIVEN_AWAY, worker::FROZEN_TOO_LONG, clients::WAITS, clients::CANCELLED_WAITING]
    {
        assert!(seeds < SEEDS || counts.contains_key(covered), "it never happens that {covered}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| Simulation::new(seed, false).run());
        assert!(
            !first.published.is_empty() && first.published == second.published && first.faults == second.faults,
            "{seed}"
        );
    }
}
