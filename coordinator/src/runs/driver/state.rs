//! What a driver holds between turns, and how it begins.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{RunSummary, Status};
use droveway_workflow::machine::{CacheUse, Evaluation, Run};

use super::stored::{Conversations, Stored};
use super::world::{ChildOrder, Observation, World};
use crate::access::{Sealed, TaskSecrets};
use crate::content::workflows::Compiled;
use crate::convert::{to_record, to_start};
use crate::dispatch::{Command, Group, Holder};
use crate::run_id::RunId;
use crate::runs::lines;
use crate::runs::message::Reply;
use crate::runs::new_run::NewRun;
use crate::store::{CachedResult, Change, Commit};
use crate::trace_context::TraceContext;

/// It does no I/O and never waits. It works in turns, and each turn is one commit:
///
/// 1. Begin the turn, with [`Driver::of_new`], [`Driver::of_stored`] or [`Driver::handle`]. Before `handle`, read what
///    [`Driver::take_unloaded_conversations`] names, and give it to [`Driver::add_conversations`].
/// 2. Run each [`Driver::next_evaluation`], and give its result to [`Driver::evaluated`].
/// 3. Call [`Driver::commit_turn`]. The board, and whoever asked, hear of the turn once it is on disk.
///
/// Between turns, [`Driver::machine`] says whether the run has ended and when it wakes, and
/// [`Driver::has_evaluations`] whether it needs another turn at once.
pub struct Driver<W> {
    pub(super) world: W,
    pub id: RunId,
    pub workflow: Arc<Compiled>,
    pub secrets: Arc<Sealed>,
    pub batch: Group,
    /// With whom its tasks share their turns.
    pub(super) group: Group,
    pub(super) summary: RunSummary,
    pub(super) ttl_ms: u64,
    pub(super) trace: Option<TraceContext>,
    pub(super) machine: Run,
    /// That of the last change that was committed.
    pub(super) sequence: u64,
    pub(super) evaluations: VecDeque<Evaluation>,
    /// The tasks with `cache` that have missed it, by path.
    pub(super) cache_misses: HashMap<Arc<str>, CacheMiss>,
    pub(super) conversations: Conversations,
    pub(super) unloaded_conversations: Vec<Arc<str>>,
    /// The paths that wait for a decision.
    pub(super) awaiting_approval: HashSet<String>,
    /// How many messages it has had from others.
    pub received: u32,
    /// The time that its evaluations have taken. Restoring it may take as long.
    pub evaluating: Duration,
    pub(super) turn: Turn,
}

pub(super) struct CacheMiss {
    pub cache: Box<CacheUse>,
    pub secrets: TaskSecrets,
}

/// What the present turn has gathered.
#[derive(Default)]
pub(super) struct Turn {
    pub commit: Commit,
    pub changes: Vec<Change>,
    pub commands: Vec<Command>,
    pub reply: Option<Reply>,
    pub evaluations: usize,
    /// What the cache has for the task that was just evaluated.
    pub cached: Option<CachedResult>,
    /// The run for the call that was just evaluated.
    pub new_child: Option<NewRun>,
    pub child_orders: Vec<(RunId, ChildOrder)>,
    /// In the first turn of a run that is restored: the starts that were recorded, by path.
    pub recorded_holders: Option<HashMap<String, Holder>>,
}

pub(super) fn awaits_approval(change: &Change) -> bool {
    change.approval.is_some() && change.status() == Status::Waiting
}

impl<W: World> Driver<W> {
    pub fn of_new(world: W, new: NewRun, reply: Reply) -> Self {
        let mut turn = Turn { reply: Some(reply), ..Turn::default() };
        new.add_to(&mut turn.commit, true);
        Self::begin(world, new.id, new.workflow, Stored::of_new(new.header, new.summary), turn)
    }

    pub fn of_stored(world: W, id: RunId, workflow: Arc<Compiled>, stored: Stored, reply: Reply) -> Self {
        let mut turn = Turn { reply: Some(reply), ..Turn::default() };
        if stored.sequence > 0 {
            let holder =
                |change: &Change| Some(Holder { lease: change.lease?, worker: change.worker_id.as_str().into() });
            let holders = stored.latest.iter().filter_map(|change| Some((change.path.clone(), holder(change)?)));
            turn.recorded_holders = Some(holders.collect());
        }
        let mut driver = Self::begin(world, id, workflow, stored, turn);
        // The store may have it as waiting for its turn, or as dormant.
        if !driver.summary.status().has_ended() {
            driver.turn.commit.add(driver.admission(None));
        }
        driver
    }

    fn begin(world: W, id: RunId, workflow: Arc<Compiled>, stored: Stored, turn: Turn) -> Self {
        let Stored { mut header, mounts, summary, latest, sequence, conversations, unloaded_conversations } = stored;
        let awaiting_approval: HashSet<_> =
            latest.iter().filter(|change| awaits_approval(change)).map(|change| change.path.clone()).collect();
        if !awaiting_approval.is_empty() {
            world.observe(&id, Observation::AwaitingApproval { count: awaiting_approval.len(), owner: &summary.owner });
        }
        let batch = Group::from(header.batch.as_str());
        let secrets = Arc::new(std::mem::take(&mut header.secrets));
        let ttl_ms = header.ttl_ms;
        let trace = TraceContext::parse(&header.traceparent);
        let records = latest.into_iter().map(to_record).collect();
        let now = world.now_ms();
        let (machine, effects) = Run::start(&workflow.workflow, to_start(&id, header, mounts), records, now);
        let mut driver = Self {
            group: if batch.is_empty() { id.as_str().into() } else { batch.clone() },
            world,
            id,
            workflow,
            secrets,
            batch,
            summary,
            ttl_ms,
            trace,
            machine,
            sequence,
            evaluations: VecDeque::new(),
            cache_misses: HashMap::new(),
            conversations,
            unloaded_conversations,
            awaiting_approval,
            received: 0,
            evaluating: Duration::ZERO,
            turn,
        };
        driver.perform(effects, now);
        driver
    }

    pub fn machine(&self) -> &Run {
        &self.machine
    }

    pub fn has_evaluations(&self) -> bool {
        !self.evaluations.is_empty()
    }

    /// A run that is not busy holds no other run back.
    pub fn is_busy(&self) -> bool {
        let keeps_its_place = lines::limit_of(&self.batch).is_some();
        !self.machine.is_idle() || self.has_evaluations() || (keeps_its_place && !self.machine.has_ended())
    }

    pub fn take_unloaded_conversations(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.unloaded_conversations)
    }

    pub fn add_conversations(&mut self, loaded: Conversations) {
        self.conversations.extend(loaded);
    }
}
