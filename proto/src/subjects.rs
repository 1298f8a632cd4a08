//! The names that the coordinator and workers share on NATS.

pub const TASK_STREAM: &str = "DROVEWAY_TASKS";
pub const EVENT_STREAM: &str = "DROVEWAY_EVENTS";

/// Each lane has a subject, and a durable consumer of the lane's name.
pub fn tasks(lane: &str) -> String {
    format!("droveway.tasks.{lane}")
}

pub fn pull(lane: &str) -> String {
    format!("$JS.API.CONSUMER.MSG.NEXT.{TASK_STREAM}.{lane}")
}

pub fn events(namespace: &str, run: &str) -> String {
    format!("droveway.events.{namespace}.{run}")
}

/// Whether `name` is safe as one token of a subject.
pub fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
}

/// A lane is named after its queue, with a digest after a `~` if its tasks ask for more than a slot.
pub fn queue_of(lane: &str) -> &str {
    lane.split_once('~').map_or(lane, |(queue, _)| queue)
}
