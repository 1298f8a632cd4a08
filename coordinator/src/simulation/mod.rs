//! The coordinator's own drivers, board, commits and records, with a clock, a disk, a transport and workers that a seed
//! controls. `SEED=n` replays one case and prints its faults; `SEEDS=n` says how many to run.

mod checks;
mod coordinator;
mod worker;
mod workflows;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use droveway_proto::v1::{Ticket, coordinator_message, worker_message};
use fastrand::Rng;

use self::checks::Witness;
use self::coordinator::Process;
use self::worker::Worker;
use self::workflows::Case;
use crate::run_id::Generator;
use crate::store::memory::Memory;

const SEEDS: u64 = 400;
const LEASE: Duration = Duration::from_secs(2);
const FREEZE_MS: u64 = 3000;
const BEGINNING_MS: u64 = 1_800_000_000_000;
const FAULTS_END_MS: u64 = BEGINNING_MS + 12_000;
/// Many times what any case needs once its faults have ended.
const PATIENCE_MS: u64 = 300_000;

/// Messages, each with the time from which it may arrive.
type InFlight<T> = VecDeque<(u64, T)>;

/// A gRPC stream keeps its order. When it breaks, what is in flight is lost, and each end learns of it by itself.
#[derive(Default)]
struct Stream {
    worker: usize,
    up: InFlight<worker_message::Kind>,
    down: InFlight<coordinator_message::Kind>,
    is_broken: bool,
}

struct Simulation {
    rng: Rng,
    now: u64,
    is_verbose: bool,
    disk: Memory,
    ids: Generator,
    /// `None` while it is down.
    process: Option<Process>,
    /// It does nothing until then, whether it has crashed or is frozen.
    down_until: u64,
    last_epoch: u64,
    streams: Vec<Stream>,
    /// The lanes that exist on the transport.
    lanes: BTreeMap<String, Vec<(u64, Ticket)>>,
    is_transport_dead: bool,
    workers: Vec<Worker>,
    case: Case,
    witness: Witness,
}

impl Simulation {
    fn new(seed: u64, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            case: Case::new(&mut rng),
            workers: (0..rng.usize(2..=8)).map(|index| Worker::new(index, &mut rng)).collect(),
            rng,
            now: BEGINNING_MS,
            is_verbose,
            disk: Memory::default(),
            ids: Generator::new("aaaaaa", None),
            process: None,
            down_until: 0,
            last_epoch: 0,
            streams: Vec::new(),
            lanes: BTreeMap::new(),
            is_transport_dead: false,
            witness: Witness::default(),
        }
    }

    /// True once in so many times, for as long as there are faults.
    fn fault(&mut self, times: u32, name: &'static str) -> bool {
        let strikes = self.now < FAULTS_END_MS && self.rng.u32(..times) == 0;
        if strikes {
            self.count(name);
        }
        strikes
    }

    fn count(&mut self, name: &'static str) {
        *self.witness.faults.entry(name).or_default() += 1;
        self.tell(format_args!("{name}"));
    }

    fn tell(&self, what: std::fmt::Arguments) {
        if self.is_verbose {
            println!("{:>7} ms  {what}", self.now - BEGINNING_MS);
        }
    }

    /// From a moment to more than a lease.
    fn a_while_later(&mut self) -> u64 {
        self.now + self.rng.u64(..2 * LEASE.as_millis() as u64)
    }

    fn arrival(&mut self) -> u64 {
        if self.fault(150, "a message is delayed") { self.a_while_later() } else { self.now + self.rng.u64(..30) }
    }

    fn publish(&mut self, lane: &str, ticket: Ticket) {
        let copies = if self.fault(10, "a ticket is dropped") {
            0
        } else {
            1 + usize::from(self.fault(10, "a ticket is repeated"))
        };
        for _ in 0..copies {
            let arrival = self.arrival();
            self.lanes.get_mut(lane).into_iter().for_each(|tickets| tickets.push((arrival, ticket)));
        }
    }

    fn run(mut self) -> Witness {
        while self.now < FAULTS_END_MS || !self.is_at_rest() {
            assert!(self.now < FAULTS_END_MS + PATIENCE_MS, "it is stuck: {}", self.what_is_left());
            self.now += self.rng.u64(1..=40);
            if self.fault(600, "the transport is wiped") {
                self.lanes.clear();
            }
            self.is_transport_dead |= self.fault(3000, "the transport never delivers again");
            self.step_coordinator();
            (0..self.workers.len()).for_each(|index| self.step_worker(index));
        }
        self.check_history();
        self.witness
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().unwrap())
}

#[test]
fn no_fault_breaks_a_promise() {
    if let Some(seed) = setting("SEED") {
        return drop(Simulation::new(seed, true).run());
    }
    let (seeds, next) = (setting("SEEDS").unwrap_or(SEEDS), AtomicU64::new(0));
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
    for covered in [worker::THAWED, worker::GIVEN_AWAY, worker::FROZEN_TOO_LONG] {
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
