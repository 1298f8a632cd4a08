//! The world of one case, and how faults come into it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use droveway_proto::v1::{Ticket, coordinator_message, worker_message};
use fastrand::Rng;

use super::process::{LEASE, Process};
use super::witness::Witness;
use super::worker_state::Worker;
use super::workflows::{BEGINNING_MS, Case, FAULTS_END_MS};
use crate::store::memory::Memory;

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
}

pub struct Simulation {
    pub rng: Rng,
    pub now: u64,
    pub is_verbose: bool,
    pub disk: Arc<Memory>,
    /// `None` while it is down.
    pub process: Option<Process>,
    /// It does nothing until then, whether it has crashed or is frozen.
    pub down_until: u64,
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
        Self {
            case: Case::new(&mut rng),
            workers: (0..rng.usize(2..=8)).map(|index| Worker::new(index, &mut rng)).collect(),
            rng,
            now: BEGINNING_MS,
            is_verbose,
            disk: Arc::default(),
            process: None,
            down_until: 0,
            streams: Vec::new(),
            lanes: BTreeMap::new(),
            is_transport_dead: false,
            witness: Witness::default(),
        }
    }

    /// True once in so many times, for as long as there are faults.
    pub fn fault(&mut self, times: u32, name: &'static str) -> bool {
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
        self.now + self.rng.u64(..2 * LEASE.as_millis() as u64)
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
