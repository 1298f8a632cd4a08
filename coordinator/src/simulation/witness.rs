use std::collections::{BTreeMap, HashMap};

use droveway_proto::v1::Lease;

use super::worker_state::Execution;
use crate::run_id::RunId;

/// What was seen from outside the coordinator.
#[derive(Default)]
pub struct Witness {
    pub accepted: Vec<RunId>,
    pub executions: Vec<Execution>,
    pub claimed_at: HashMap<Lease, u64>,
    /// The bodies of the messages with events.
    pub published: Vec<String>,
    pub faults: BTreeMap<&'static str, u64>,
}
