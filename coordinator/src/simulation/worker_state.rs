//! What a simulated worker holds.

use std::collections::VecDeque;

use droveway_proto::v1::*;
use fastrand::Rng;

use super::workflows::MEMORY_UNIT;
use crate::dispatch::{WorkerId, worker_id};

pub const FREEZE_MS: u64 = 3000;

/// One time that a task really ran.
pub struct Execution {
    pub held: Held,
    pub worker: usize,
    pub reserves: Room,
    /// From when to when it ran, before each time that it was frozen.
    pub earlier: Vec<(u64, u64)>,
    /// When it last began to run.
    pub began: u64,
    /// When it ends, unless it is frozen first.
    pub ends: u64,
    pub deadline: u64,
}

impl Execution {
    /// The times in which it ran.
    pub fn stretches(&self) -> impl Iterator<Item = (u64, u64)> {
        self.earlier.iter().copied().chain([(self.began, self.ends.min(self.deadline).max(self.began))])
    }

    pub fn is_frozen(&self, now: u64) -> bool {
        self.deadline <= now && self.deadline < self.ends
    }

    /// Returns whether that makes it go on.
    pub fn renew(&mut self, deadline: u64, now: u64) -> bool {
        let thaws = self.is_frozen(now) && now < deadline && now < self.deadline + FREEZE_MS;
        if thaws {
            self.earlier.extend(self.stretches().last());
            self.ends = now + (self.ends - self.deadline.max(self.began).min(self.ends));
            self.began = now;
        }
        if thaws || now < self.ends.min(self.deadline) {
            self.deadline = deadline;
        }
        thaws
    }
}

#[derive(Default)]
pub struct Worker {
    pub hello: Hello,
    pub session: Option<Session>,
    /// Executions, each with its result once that is known.
    pub held: Vec<(usize, Option<TaskResult>)>,
    pub frozen_until: u64,
    pub without_grpc_until: u64,
    pub without_nats_until: u64,
}

#[derive(Default)]
pub struct Session {
    pub stream: usize,
    pub lanes: Vec<lanes::Lane>,
    pub offers: Vec<(String, Ticket)>,
    pub claims: Vec<(u64, Ticket, Room)>,
    pub heartbeats: VecDeque<(u64, Vec<Lease>)>,
    pub next_heartbeat: u64,
}

impl Worker {
    /// The first can take any task.
    pub fn new(index: usize, rng: &mut Rng) -> Self {
        let queues = ["default", "other"][..if index == 0 || rng.bool() { 2 } else { 1 }]
            .iter()
            .map(ToString::to_string)
            .collect();
        let capacity =
            Some(Room { memory_bytes: MEMORY_UNIT * if index == 0 { 4 } else { rng.u64(1..=4) }, cpu_millis: 1000 });
        Self {
            hello: Hello {
                id: index.to_string(),
                slots: rng.u32(1..=3),
                queues,
                capacity,
                protocol: droveway_proto::WORKER_PROTOCOL,
                ..Hello::default()
            },
            ..Self::default()
        }
    }

    pub fn id(&self) -> WorkerId {
        worker_id(&self.hello.id, "worker")
    }
}
