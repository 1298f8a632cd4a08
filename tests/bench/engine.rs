//! The cost of the engine alone. The engines take turns, and each round starts them anew.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};

use crate::systems::{Engine, System};
use crate::{ROUNDS, mebibytes, median, seconds};

/// Its workload, its name, how many decimals it has, and whether more is better.
const ROWS: [(&str, &str, usize, bool); 9] = [
    ("burst", "burst, steps a second", 0, true),
    ("burst", "  a run's median, ms", 0, false),
    ("burst", "  a run's 99th percentile, ms", 0, false),
    ("burst", "  CPU seconds a 1,000 steps", 2, false),
    ("chain", "chain, ms a step", 2, false),
    ("chain", "  CPU seconds a 1,000 steps", 2, false),
    ("fan", "fan, seconds", 3, false),
    ("fan", "  CPU seconds a 1,000 steps", 2, false),
    ("", "the servers' peak memory, MiB", 0, false),
];

/// What an engine does after its answer counts as this workload's CPU time, and stays out of the next one's.
const SETTLING: Duration = Duration::from_millis(500);

/// The seconds that it takes, and the CPU seconds of the servers and the worker.
async fn timed(system: &System, work: impl Future<Output = ()>) -> (f64, f64) {
    let cpu = || {
        let own = system.servers.iter().chain([&system.worker]).map(|part| part.cpu_seconds());
        own.chain(system.databases.iter().map(|database| database.cpu_seconds())).sum::<f64>()
    };
    let (before, time) = (cpu(), seconds(work).await);
    tokio::time::sleep(SETTLING).await;
    (time, cpu() - before)
}

/// The sorted milliseconds of each run.
async fn burst(system: &System, runs: usize) -> Vec<f64> {
    let each = stream::iter(0..runs).map(|n| seconds(system.chain(n, 3))).buffer_unordered(256);
    let mut times: Vec<f64> = each.map(|time| time * 1000.0).collect().await;
    times.sort_by(f64::total_cmp);
    times
}

/// A figure for each of [`ROWS`], or NaN.
async fn round(engine: Engine, wanted: &impl Fn(&str) -> bool) -> [f64; ROWS.len()] {
    let (system, mut figures) = (engine.start().await, [f64::NAN; ROWS.len()]);
    // At its rate, 2,000 runs would take minutes.
    let runs = if engine == Engine::Temporal { 150 } else { 2000 };
    timed(&system, burst(&system, runs / 5).map(drop)).await;
    if wanted("burst") {
        let (mut times, steps) = (Vec::new(), 3.0 * runs as f64);
        let (time, cpu) = timed(&system, async { times = burst(&system, runs).await }).await;
        figures[..4].copy_from_slice(&[steps / time, times[runs / 2], times[runs * 99 / 100], cpu * 1000.0 / steps]);
    }
    if wanted("chain") {
        let (time, cpu) = timed(&system, system.chain(0, 200)).await;
        (figures[4], figures[5]) = (time * 1000.0 / 200.0, cpu * 1000.0 / 200.0);
    }
    if wanted("fan") && engine != Engine::RestateInline {
        (figures[6], figures[7]) = timed(&system, system.fan(1000)).await;
    }
    let peaks = system.servers.iter().map(|server| server.peak_memory_bytes());
    // The peaks of PostgreSQL's processes would each count its shared buffers.
    figures[8] = mebibytes(peaks.chain(system.databases.iter().map(|database| database.memory_bytes())).sum());
    figures
}

pub async fn run(wanted: &impl Fn(&str) -> bool, peers: &[Engine]) {
    if !["burst", "chain", "fan"].into_iter().any(wanted) {
        return;
    }
    let engines = [&[Engine::Droveway, Engine::OnPostgres], peers].concat();
    let mut rounds = vec![Vec::new(); engines.len()];
    for _ in 0..ROUNDS {
        for (engine, rounds) in engines.iter().zip(&mut rounds) {
            rounds.push(round(*engine, wanted).await);
        }
    }
    print_table(wanted, &engines, &rounds);
    if !peers.is_empty() {
        print_table(wanted, &engines[1..], &rounds[1..]);
    }
}

/// Each ratio says how much better the first engine is.
fn print_table(wanted: &impl Fn(&str) -> bool, engines: &[Engine], rounds: &[Vec<[f64; ROWS.len()]>]) {
    println!("\n{:32}{}", "Engine", engines.iter().map(|engine| format!("{:>18}", engine.name())).collect::<String>());
    for (row, (workload, name, decimals, more_is_better)) in ROWS.into_iter().enumerate() {
        if !workload.is_empty() && !wanted(workload) {
            continue;
        }
        let figure = |engine: usize| median(rounds[engine].iter().map(|round| round[row]).collect());
        let cell = |engine: usize| {
            let (ours, theirs) = (figure(0), figure(engine));
            let ratio = if more_is_better { ours / theirs } else { theirs / ours };
            let text = match engine {
                0 => format!("{ours:.decimals$}"),
                _ if theirs.is_nan() => String::new(),
                _ => format!("{theirs:.decimals$} ({ratio:.1}x)"),
            };
            format!("{text:>18}")
        };
        println!("{name:32}{}", (0..engines.len()).map(cell).collect::<String>());
    }
}
