//! What a task asks of a worker.

use droveway_proto::digest_of;
use droveway_proto::v1::Room;
use droveway_workflow::machine::Assignment;

#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    pub queue: String,
    pub volumes: Vec<String>,
    pub reserves: Room,
}

/// Keeps so many of its first digits in that base.
fn rounded_down(number: u64, base: u64, digits: u32) -> u64 {
    let dropped = number.checked_ilog(base).map_or(0, |last| (last + 1).saturating_sub(digits));
    number - number % base.pow(dropped)
}

impl Shape {
    pub fn of(Assignment { node, plan, .. }: &Assignment) -> Self {
        let mut reserves = Room { memory_bytes: plan.demand.memory_bytes, cpu_millis: plan.demand.cpu_millis };
        // Each shape has a lane, and an expression may give another amount for each of a million items.
        if plan.demand.is_computed {
            reserves.memory_bytes = rounded_down(reserves.memory_bytes, 2, 5);
            reserves.cpu_millis = rounded_down(reserves.cpu_millis, 10, 2);
        }
        Self { queue: plan.demand.queue.clone(), volumes: node.placement().volumes.clone(), reserves }
    }

    pub fn is_plain(&self) -> bool {
        self.volumes.is_empty() && !self.reserves_room()
    }

    pub fn reserves_room(&self) -> bool {
        self.reserves != Room::default()
    }

    /// Whether it must wait while room is being saved for that one.
    pub fn gives_way_to(&self, saved: Option<&Self>) -> bool {
        self.reserves_room() && saved.is_some_and(|saved| saved != self)
    }

    /// The queue's own name for tasks that ask nothing. No queue has a `~` in its name.
    pub fn lane_name(&self) -> String {
        if self.is_plain() {
            return self.queue.clone();
        }
        let asked = format!("{} {} {}", self.volumes.join(" "), self.reserves.memory_bytes, self.reserves.cpu_millis);
        format!("{}~{}", self.queue, &digest_of(asked.as_bytes()).digest["sha256:".len()..][..12])
    }
}

#[test]
fn computed_amounts_fall_into_few_shapes_and_round_ones_stay() {
    let amounts: std::collections::BTreeSet<_> = (1..=16_384).map(|mib| rounded_down(mib << 20, 2, 5)).collect();
    assert_eq!(amounts.len(), 176);
    assert!((1..=16).all(|gib| amounts.contains(&(gib << 30))));
    assert_eq!([0, 250, 333, 1000, 1550].map(|millis| rounded_down(millis, 10, 2)), [0, 250, 330, 1000, 1500]);
}
