use droveway_proto::v1::RunSummary;
use droveway_workflow::machine::{Attempt, Millis, Outcome};

use crate::access::TaskSecrets;
use crate::dispatch::{Command, Group};
use crate::run_id::RunId;
use crate::store::{CachedResult, Commit};

/// All that a driver touches: the coordinator, or a simulation. None of it waits, and none of it reads the store.
pub trait World: Clone + Send + 'static {
    fn now_ms(&self) -> Millis;
    fn commit(&self, commit: Commit);
    fn secrets_digest(&self, secrets: &TaskSecrets) -> String;
    fn observe(&self, _: &RunId, _: Observation) {}

    /// These are called once a commit of the run is on disk, and in this order.
    fn log_is_stored(&self, run: &RunId, attempt: &Attempt);
    fn result_is_cached(&self, key: &str, result: &CachedResult);
    fn dispatch(&self, run: &RunId, commands: Vec<Command>);
    fn order_child(&self, parent: &RunId, child: RunId, order: ChildOrder);
    fn committed(&self, run: &RunId, has_ended: bool);
    /// Sends the parent a `Message::ChildEnded`.
    fn child_ended(&self, parent: &RunId, child: &RunId);
}

/// About the run of a `call`.
pub enum ChildOrder {
    /// It is stored, and gets an actor at once.
    Start {
        line: Group,
    },
    /// Unless it is active, its parent is told now that it has ended.
    Follow,
    Cancel {
        force: bool,
    },
}

/// For those who watch the cluster. Nothing that a run does depends on it.
pub enum Observation<'a> {
    AttemptEnded(&'a Outcome),
    RunEnded(&'a RunSummary),
    /// So many of its nodes wait for a decision. `owner` is that of a session.
    AwaitingApproval {
        count: usize,
        owner: &'a str,
    },
}
