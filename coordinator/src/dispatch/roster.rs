//! The workers whose stream is up, and what each has room for.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;
use droveway_proto::WORKER_PROTOCOL;
use droveway_proto::v1::{self, Elsewhere, Hello, Room};

use super::shape::Shape;
use super::time::Now;

/// Its own id, and the name of its token: so the holder of one token cannot pass for a worker of another.
pub type WorkerId = Arc<str>;

pub fn worker_id(own: &str, token: &str) -> WorkerId {
    format!("{own}.{token}").into()
}

pub fn came_with(worker: &WorkerId, token: &str) -> bool {
    worker.split_once('.').is_some_and(|(_, own)| own == token)
}

pub struct Worker {
    pub name: Arc<str>,
    pub draining: bool,
    /// It is of an earlier release, so it drains and is then dismissed.
    pub is_outdated: bool,
    pub heard_at: Now,
    pub hello_sent_at_ms: u64,
    slots: usize,
    /// None means every queue, and every reservation: that worker is the only one there will be.
    pub queues: Vec<String>,
    volumes: Vec<String>,
    capacity: Room,
    running: usize,
    reserved: Room,
    /// As it has last said. It is the judge of its own room, and holds back a task that does not fit after all.
    pub elsewhere: Elsewhere,
    /// A shape that smaller reservations have kept out. Until one such task has started, the worker takes no other.
    pub saving_for: Option<Shape>,
    /// The tickets that went out on its stream and are not claimed yet, each with its lane.
    pub offers: BTreeMap<u64, String>,
}

impl Worker {
    pub fn new(hello: &Hello, now: Now) -> Self {
        Self {
            name: hello.name.as_str().into(),
            draining: hello.draining || hello.protocol < WORKER_PROTOCOL,
            is_outdated: hello.protocol < WORKER_PROTOCOL,
            heard_at: now,
            hello_sent_at_ms: hello.sent_at_ms,
            slots: hello.slots as usize,
            queues: hello.queues.clone(),
            volumes: hello.volumes.clone(),
            capacity: hello.capacity.unwrap_or_default(),
            running: 0,
            reserved: Room::default(),
            elsewhere: Elsewhere::default(),
            saving_for: None,
            offers: BTreeMap::new(),
        }
    }

    fn serves(&self, shape: &Shape) -> bool {
        self.queues.is_empty() || self.queues.contains(&shape.queue)
    }

    fn suits(&self, shape: &Shape) -> bool {
        self.serves(shape) && shape.volumes.iter().all(|volume| self.volumes.contains(volume))
    }

    /// What a task of this shape reserves here.
    pub fn share(&self, shape: &Shape) -> Room {
        if self.queues.is_empty() { shape.reserves.at_most(self.capacity) } else { shape.reserves }
    }

    /// How many tasks of this shape it could run at once if it had no others.
    pub fn slots_for(&self, shape: &Shape) -> usize {
        if self.suits(shape) && !self.draining { self.slots.min(self.capacity.fits(self.share(shape))) } else { 0 }
    }

    pub fn is_saving_against(&self, shape: &Shape) -> bool {
        shape.gives_way_to(self.saving_for.as_ref())
    }

    fn used_slots(&self) -> usize {
        self.running + self.elsewhere.slots as usize
    }

    fn used_room(&self) -> Room {
        self.reserved.plus(self.elsewhere.reserved.unwrap_or_default())
    }

    /// How many more tasks of this shape it could start now.
    pub fn room_for(&self, shape: &Shape) -> usize {
        if self.is_saving_against(shape) || self.slots_for(shape) == 0 {
            return 0;
        }
        self.slots.saturating_sub(self.used_slots()).min(self.capacity.less(self.used_room()).fits(self.share(shape)))
    }

    pub fn has_room_for(&self, shape: &Shape) -> bool {
        self.room_for(shape) > 0
    }

    pub fn has_offer(&self, lane: &str) -> bool {
        self.offers.values().any(|offered| offered == lane)
    }

    pub fn reserve(&mut self, shape: &Shape) {
        (self.running, self.reserved) = (self.running + 1, self.reserved.plus(self.share(shape)));
    }

    pub fn release(&mut self, shape: &Shape) {
        (self.running, self.reserved) = (self.running.saturating_sub(1), self.reserved.less(self.share(shape)));
    }

    pub fn describe(&self, id: &WorkerId) -> v1::Worker {
        v1::Worker {
            id: id.to_string(),
            name: self.name.to_string(),
            slots: self.slots as u32,
            running: self.used_slots() as u32,
            queues: self.queues.clone(),
            volumes: self.volumes.clone(),
            capacity: Some(self.capacity),
            reserved: Some(self.used_room()),
            draining: self.draining,
        }
    }
}

#[derive(Default)]
pub struct Roster(pub BTreeMap<WorkerId, Worker>);

impl Roster {
    pub fn slots_for(&self, shape: &Shape) -> usize {
        self.0.values().map(|worker| worker.slots_for(shape)).sum()
    }

    pub fn slots(&self) -> usize {
        self.0.values().map(|worker| worker.slots).sum()
    }

    pub fn running(&self) -> usize {
        self.0.values().map(|worker| worker.running).sum()
    }

    /// Why a task of this shape has not started.
    pub fn reason(&self, shape: &Shape) -> String {
        let queue = &shape.queue;
        let any = |test: &dyn Fn(&Worker) -> bool| self.0.values().any(test);
        let Room { memory_bytes, cpu_millis } = shape.reserves;
        let memory = (memory_bytes > 0).then(|| format!("{} of memory", ByteSize(memory_bytes)));
        let asked = memory
            .into_iter()
            .chain((cpu_millis > 0).then(|| format!("{} CPU", cpu_millis as f64 / 1000.0)))
            .collect::<Vec<_>>()
            .join(" and ");
        if !any(&|worker| worker.serves(shape)) {
            format!("no worker serves queue {queue}")
        } else if !any(&|worker| worker.suits(shape)) {
            format!("no worker on queue {queue} offers the volume {}", shape.volumes.join(" and "))
        } else if !any(&|worker| worker.suits(shape) && !worker.is_outdated) {
            format!("no worker on queue {queue} takes it: they are of an earlier release, and need an upgrade")
        } else if !any(&|worker| worker.suits(shape) && !worker.draining) {
            format!("no worker on queue {queue} takes it: they are draining")
        } else if self.slots_for(shape) == 0 {
            format!("no worker on queue {queue} has {asked}")
        } else if any(&|worker| worker.has_room_for(shape) && worker.has_offer(&shape.lane_name())) {
            format!("a worker on queue {queue} has room but takes no task")
        } else if !any(&|worker| worker.has_room_for(shape))
            && any(&|worker| worker.slots_for(shape) > 0 && worker.used_slots() < worker.slots)
        {
            format!("waiting for {asked} on queue {queue}")
        } else {
            format!("waiting for a free slot on queue {queue}")
        }
    }
}
