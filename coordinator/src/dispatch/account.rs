//! What a namespace's tasks take of the workers, and what its quota lets them.

use std::collections::HashMap;

use bytesize::ByteSize;
use droveway_proto::cores;
use droveway_proto::v1::{Quota, Room, quota};
use droveway_workflow::Demand;

use super::shape::Shape;

#[derive(Default)]
pub struct Account {
    pub quota: Quota,
    pub running: usize,
    pub reserved: Room,
    running_by_queue: HashMap<String, usize>,
    /// A shape that its own smaller reservations have kept out. Until one such task has started, they leave it room.
    pub saving_for: Option<Shape>,
}

/// Why a task may never run under this quota, if that is so.
pub fn objection(quota: &Quota, demand: &Demand, volumes: &[String]) -> Option<String> {
    let is_forbidden =
        |allowed: &Option<quota::Names>, name| allowed.as_ref().is_some_and(|it| !it.names.contains(name));
    let passed = |limits: [(&'static str, Option<u64>); 2], asked| {
        limits.into_iter().find_map(|(name, limit)| Some((name, limit.filter(|limit| asked > *limit)?)))
    };
    let Demand { queue, memory_bytes, cpu_millis, .. } = demand;
    let of_memory = [("task-memory", quota.task_memory_bytes), ("memory", quota.memory_bytes)];
    let of_cpu = [("task-cpu", quota.task_cpu_millis), ("cpu", quota.cpu_millis)];
    if !queue.is_empty() && is_forbidden(&quota.queues, queue) {
        Some(format!("the namespace's quota `queues` does not have the queue {queue}"))
    } else if let Some(volume) = volumes.iter().find(|volume| is_forbidden(&quota.volumes, volume)) {
        Some(format!("the namespace's quota `volumes` does not have the volume {volume}"))
    } else if let Some((name, limit)) = passed(of_memory, *memory_bytes) {
        let asked = ByteSize(*memory_bytes);
        Some(format!("it asks for {asked} of memory, and the namespace's quota `{name}` is {}", ByteSize(limit)))
    } else {
        let (name, limit) = passed(of_cpu, *cpu_millis)?;
        Some(format!("it asks for {} CPU, and the namespace's quota `{name}` is {}", cores(*cpu_millis), cores(limit)))
    }
}

impl Account {
    pub fn weight(&self) -> u64 {
        self.quota.weight.unwrap_or(1)
    }

    /// Whether the end of one task may let another start.
    pub fn is_limited(&self) -> bool {
        self.quota.running_tasks.or(self.quota.memory_bytes).or(self.quota.cpu_millis).is_some()
    }

    pub fn running_in(&self, queue: &str) -> usize {
        self.running_by_queue.get(queue).copied().unwrap_or(0)
    }

    pub fn add(&mut self, shape: &Shape) {
        self.running += 1;
        self.reserved = self.reserved.plus(shape.reserves);
        *self.running_by_queue.entry(shape.queue.clone()).or_default() += 1;
        self.saving_for.take_if(|saved| saved == shape);
    }

    pub fn remove(&mut self, shape: &Shape) {
        self.running -= 1;
        self.reserved = self.reserved.less(shape.reserves);
        match self.running_by_queue.get_mut(&shape.queue) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.running_by_queue.remove(&shape.queue)),
        }
    }

    fn free_slots(&self) -> usize {
        self.quota.running_tasks.map_or(usize::MAX, |most| (most as usize).saturating_sub(self.running))
    }

    pub fn free_room(&self) -> Room {
        let memory_bytes = self.quota.memory_bytes.unwrap_or(u64::MAX);
        let cpu_millis = self.quota.cpu_millis.unwrap_or(u64::MAX);
        Room { memory_bytes, cpu_millis }.less(self.reserved)
    }

    /// What of its quota a task of this shape may take.
    fn room_open_to(&self, shape: &Shape) -> Room {
        let saved = self.saving_for.as_ref().filter(|saved| *saved != shape);
        self.free_room().less(saved.map(|saved| saved.reserves).unwrap_or_default())
    }

    /// How many more tasks of this shape its quota lets start now.
    pub fn room_for(&self, shape: &Shape) -> usize {
        self.free_slots().min(self.room_open_to(shape).fits(shape.reserves))
    }

    /// `None` unless its quota holds a task of this shape back.
    pub fn reason(&self, shape: &Shape) -> Option<String> {
        if self.room_for(shape) > 0 {
            return None;
        }
        let Quota { running_tasks, memory_bytes, cpu_millis, .. } = self.quota;
        let lacks_memory = shape.reserves.memory_bytes > self.room_open_to(shape).memory_bytes || cpu_millis.is_none();
        let (name, used, limit) = match (running_tasks, memory_bytes) {
            (Some(most), _) if self.free_slots() == 0 => ("running-tasks", self.running.to_string(), most.to_string()),
            (_, Some(most)) if lacks_memory => {
                ("memory", ByteSize(self.reserved.memory_bytes).to_string(), ByteSize(most).to_string())
            }
            _ => ("cpu", cores(self.reserved.cpu_millis).to_string(), cores(cpu_millis?).to_string()),
        };
        Some(format!("waiting for the namespace's quota `{name}` ({used} of {limit} in use)"))
    }
}
