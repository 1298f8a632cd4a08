//! The world of one case, and how faults come into it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{Ticket, coordinator_message, worker_message};
use fastrand::Rng;

use super::database_state::Database;
use super::process::Process;
use super::witness::Witness;
use super::worker_state::Worker;
use super::workflows::{BEGINNING_MS, Case, FAULTS_END_MS, SEATS_MAX};
use crate::store::memory::Memory;

pub const LEASE_MS: u64 = 2000;
/// Many times what any case needs once its faults have ended.
const PATIENCE_MS: u64 = 300_000;

/// Messages, each with the time from which it may arrive.
type InFlight<T> = VecDeque<(u64, T)>;

/// A gRPC stream keeps its order. When it breaks, what is in flight is lost, and each end learns of it by itself.
#[derive(Default)]
pub struct Stream {
    pub worker: usize,
    pub up: InFlight<worker_message::Kind>,
    pub down: InFlight<coordinator_message::Kind>,
    pub is_broken: bool,
    /// Nothing arrives before then, and neither end is told.
    pub stalled_until: u64,
}

/// Which faults a case has. Some promises hold only in the absence of others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weather {
    /// One coordinator on a store of its own, with every fault. All others have several.
    Alone,
    Storm,
    /// Members come and go in good order, and nothing fails.
    Calm,
    /// Only the store fails, and for all members at once.
    Outages,
    /// A storm that ends when the store goes back in time.
    GoingBack,
}

/// A host, on which one process after another runs.
#[derive(Default)]
pub struct Seat {
    /// `None` while it is down.
    pub process: Option<Process>,
    pub lease: Duration,
    /// It does nothing until then, whether it has crashed or is frozen.
    pub down_until: u64,
    /// It cannot read from the shared store before then.
    pub reads_from: u64,
    pub writes_from: u64,
}

fn seats(weather: Weather, rng: &mut Rng) -> Vec<Seat> {
    let count = if weather == Weather::Alone { 1 } else { rng.usize(2..=SEATS_MAX) };
    let leases_differ = count > 1 && rng.u32(..3) == 0;
    let seat = |index| {
        let lease_ms = if leases_differ { rng.choice([1000, LEASE_MS, 10_000]).unwrap() } else { LEASE_MS };
        let joins_late = index > 0 && rng.bool();
        let down_until = if joins_late { BEGINNING_MS + rng.u64(..6000) } else { 0 };
        Seat { lease: Duration::from_millis(lease_ms), down_until, ..Seat::default() }
    };
    (0..count).map(seat).collect()
}

pub struct Simulation {
    pub rng: Rng,
    pub now: u64,
    pub is_verbose: bool,
    pub disk: Arc<Memory>,
    pub weather: Weather,
    pub database: Database,
    pub seats: Vec<Seat>,
    pub streams: Vec<Stream>,
    /// The lanes that exist on the transport.
    pub lanes: BTreeMap<String, Vec<(u64, Ticket)>>,
    pub is_transport_dead: bool,
    pub workers: Vec<Worker>,
    pub case: Case,
    pub witness: Witness,
}

impl Simulation {
    pub fn new(seed: u64, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let weather = match rng.u32(..20) {
            0..6 => Weather::Alone,
            6..14 => Weather::Storm,
            14..17 => Weather::Calm,
            17..19 => Weather::Outages,
            _ => Weather::GoingBack,
        };
        let is_alone = weather == Weather::Alone;
        let workers_max = if is_alone { 8 } else { 4 };
        Self {
            weather,
            database: Database::default(),
            seats: seats(weather, &mut rng),
            case: Case::new(&mut rng, is_alone),
            workers: (0..rng.usize(2..=workers_max)).map(|index| Worker::new(index, &mut rng)).collect(),
            rng,
            now: BEGINNING_MS,
            is_verbose,
            disk: Arc::default(),
            streams: Vec::new(),
            lanes: BTreeMap::new(),
            is_transport_dead: false,
            witness: Witness::default(),
        }
    }

    pub fn is_alone(&self) -> bool {
        self.weather == Weather::Alone
    }

    /// The one that is taking its step is not among them.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.seats.iter().filter_map(|seat| seat.process.as_ref())
    }

    /// An event that only rough weather has.
    pub fn fault(&mut self, times: u32, name: &'static str) -> bool {
        !matches!(self.weather, Weather::Calm | Weather::Outages) && self.event(times, name)
    }

    /// True once in so many times, for as long as there are faults.
    pub fn event(&mut self, times: u32, name: &'static str) -> bool {
        let strikes = self.now < FAULTS_END_MS && self.rng.u32(..times) == 0;
        if strikes {
            self.count(name);
        }
        strikes
    }

    pub fn count(&mut self, name: &'static str) {
        *self.witness.faults.entry(name).or_default() += 1;
        self.tell(format_args!("{name}"));
    }

    pub fn tell(&self, what: std::fmt::Arguments) {
        if self.is_verbose {
            println!("{:>7} ms  {what}", self.now - BEGINNING_MS);
        }
    }

    /// From a moment to more than a lease.
    pub fn a_while_later(&mut self) -> u64 {
        self.now + self.rng.u64(..2 * LEASE_MS)
    }

    /// From a moment to well after an eviction.
    pub fn a_long_while_later(&mut self) -> u64 {
        self.now + self.rng.u64(..7000)
    }

    pub fn arrival(&mut self) -> u64 {
        if self.fault(150, "a message is delayed") { self.a_while_later() } else { self.now + self.rng.u64(..30) }
    }

    pub fn publish(&mut self, lane: &str, ticket: Ticket) {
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

    pub fn run(mut self) -> Witness {
        self.tell(format_args!("{:?}, with {} seats", self.weather, self.seats.len()));
        while self.now < FAULTS_END_MS || !self.is_at_rest() {
            assert!(self.now < FAULTS_END_MS + PATIENCE_MS, "it is stuck: {}", self.what_is_left());
            self.now += self.rng.u64(1..=40);
            if self.fault(600, "the transport is wiped") {
                self.lanes.clear();
            }
            self.is_transport_dead |= self.fault(3000, "the transport never delivers again");
            if self.has_gone_back() {
                return self.witness;
            }
            self.step_database();
            (0..self.seats.len()).for_each(|seat| self.step_coordinator(seat));
            (0..self.workers.len()).for_each(|index| self.step_worker(index));
        }
        self.check_history();
        self.witness
    }
}
