//! What a simulated worker holds.

use std::collections::{BTreeMap, VecDeque};

use droveway_proto::v1::*;
use fastrand::Rng;

use super::workflows::{MEMORY_UNIT, SEATS_MAX};
use crate::dispatch::{WorkerId, worker_id};

pub const FREEZE_MS: u64 = 3000;
/// A coordinator that has left a claim unanswered for so long keeps no slot from the others.
const CLAIM_PATIENCE_MS: u64 = 1000;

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
            // Under a shorter lease, what it has run so far still counts.
            self.deadline = deadline.max(now);
        }
        thaws
    }
}

pub struct Holding {
    pub execution: usize,
    pub lease: Lease,
    pub reserves: Room,
    /// The one that has granted or adopted it, for as long as that stream lasts.
    pub coordinator: Option<u64>,
    pub waits_for_room: bool,
    pub result: Option<TaskResult>,
}

#[derive(Default)]
pub struct Worker {
    pub index: usize,
    pub hello: Hello,
    /// By the coordinator's epoch.
    pub links: BTreeMap<u64, Link>,
    pub held: Vec<Holding>,
    /// The members, as it last heard when it asked.
    pub directory: Option<Members>,
    pub asked_at: u64,
    pub next_tick: u64,
    pub frozen_until: u64,
    /// By seat.
    pub cut_off_until: [u64; SEATS_MAX],
    pub without_nats_until: u64,
}

#[derive(Default)]
pub struct Link {
    pub paused_until: u64,
    pub session: Option<Session>,
}

#[derive(Default)]
pub struct Session {
    pub stream: usize,
    pub seat: usize,
    /// `None` until the coordinator has answered.
    pub lease_ms: Option<u64>,
    pub members: Option<Members>,
    pub lanes: Lanes,
    pub offers: Vec<(String, Ticket)>,
    pub claims: Vec<(u64, Ticket, Room)>,
    pub heartbeats: VecDeque<SentHeartbeat>,
    pub heartbeats_sent: u64,
    pub next_heartbeat: u64,
    /// The one that is not answered yet, and when it was heard.
    pub roll_call: Option<(u64, RollCall)>,
    pub elsewhere: Elsewhere,
}

pub struct SentHeartbeat {
    pub number: u64,
    pub at: u64,
    pub leases: Vec<Lease>,
}

impl Link {
    /// Its session, once the coordinator has answered.
    pub fn open(&mut self) -> Option<&mut Session> {
        self.session.as_mut().filter(|session| session.lease_ms.is_some())
    }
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
            index,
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

    pub fn sessions(&self) -> impl Iterator<Item = (u64, &Session)> + Clone {
        self.links.iter().filter_map(|(epoch, link)| Some((*epoch, link.session.as_ref()?)))
    }

    /// The coordinator that offers a task of this lane, and the offer's position.
    pub fn offer_in(&self, lane: &str) -> Option<(u64, usize)> {
        self.sessions().find_map(|(epoch, session)| {
            let position = session.offers.iter().position(|(name, _)| name == lane)?;
            Some((epoch, position))
        })
    }

    pub fn open(&mut self, epoch: u64) -> Option<&mut Session> {
        self.links.get_mut(&epoch)?.open()
    }

    pub fn holding(&mut self, lease: Lease) -> Option<&mut Holding> {
        self.held.iter_mut().find(|holding| holding.lease == lease)
    }

    /// Their leases go on until another stream adopts them.
    pub fn disown(&mut self, coordinator: u64) {
        for holding in &mut self.held {
            holding.coordinator.take_if(|own| *own == coordinator);
        }
    }

    /// Only one among several is passed over.
    pub fn is_silent(&self, session: &Session, now: u64) -> bool {
        self.links.len() > 1 && session.claims.first().is_some_and(|(at, ..)| now - at > CLAIM_PATIENCE_MS)
    }

    /// What each claim and each unfinished task reserves, with its coordinator.
    pub fn uses(&self, now: u64) -> impl Iterator<Item = (Option<u64>, Room)> {
        let unfinished = self.held.iter().filter(|holding| holding.result.is_none());
        let counted = self.sessions().filter(move |(_, session)| !self.is_silent(session, now));
        let claims =
            counted.flat_map(|(epoch, session)| session.claims.iter().map(move |claim| (Some(epoch), claim.2)));
        unfinished.map(|holding| (holding.coordinator, holding.reserves)).chain(claims)
    }

    pub fn has_room_to_start(&self, reserves: Room) -> bool {
        let started = || self.held.iter().filter(|holding| holding.result.is_none() && !holding.waits_for_room);
        let room = started().map(|holding| holding.reserves).fold(self.hello.capacity.unwrap(), Room::less);
        started().count() < self.hello.slots as usize && room.fits(reserves) > 0
    }
}
