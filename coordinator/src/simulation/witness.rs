use std::collections::{BTreeMap, HashMap, HashSet};

use droveway_proto::v1::{Held, Lease};

use super::worker_state::Execution;
use crate::run_id::RunId;

/// What was seen from outside the coordinator.
#[derive(Default)]
pub struct Witness {
    pub accepted: Vec<RunId>,
    pub executions: Vec<Execution>,
    pub claimed_at: HashMap<Lease, u64>,
    pub granted: HashMap<Lease, Held>,
    /// Each lease, with each coordinator that has granted or adopted it.
    pub answered_for: HashSet<(Lease, u64)>,
    /// The bodies of the messages with events.
    pub published: Vec<String>,
    pub faults: BTreeMap<&'static str, u64>,
}
