//! Gives a run's [`Driver`] its mailbox, its timer and its threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use droveway_proto::v1::Log;
use droveway_workflow::machine::{Attempt, Millis};
use futures_util::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef, ActorRuntime, MessagingErr};
use tokio_util::task::AbortOnDropHandle;

use super::calls::Child;
use super::context::Runs;
use super::driver::{ChildOrder, Driver, Observation, Stored, World, load_conversations, read_ending};
use super::evaluate::evaluate;
use super::message::{Begin, Message, PendingReply, Reply};
use crate::access::TaskSecrets;
use crate::dispatch::{Command, Group, Notice};
use crate::run_id::RunId;
use crate::store::{CachedResult, Commit};
use crate::{Error, Result, now_ms};

impl Runs {
    /// The reply comes once the run's first commit is on disk and its tasks are on the board.
    pub(super) fn spawn(self: &Arc<Self>, run: &RunId, batch: &Group, begin: Begin) -> Result<PendingReply> {
        let (reply, pending) = Reply::channel(None);
        self.registry.set_mailbox(run, batch, || self.start_actor(run, begin, reply))?;
        Ok(pending)
    }

    /// Only for the registry to call, so that no run gets two. It may do so from any thread.
    pub(super) fn start_actor(self: &Arc<Self>, run: &RunId, begin: Begin, reply: Reply) -> Result<ActorRef<Message>> {
        let _runtime = self.runtime.enter();
        let supervisor = self.supervisor.get().ok_or(Error::Stopping)?.clone();
        let actor = RunActor { runs: Arc::clone(self), id: run.clone() };
        let spawned = ActorRuntime::spawn_linked_instant(None, actor, (begin, reply), supervisor);
        spawned.map(|(mailbox, _)| mailbox).map_err(|_| Error::Stopping)
    }

    /// It never waits. A dormant run gets an actor for the message.
    pub(super) fn deliver(self: &Arc<Self>, run: &RunId, message: Message) {
        let wake = || self.start_actor(run, Begin::FromStore, Reply::channel(None).0);
        self.registry.send(run, wake, |mailbox| drop(mailbox.send_message(message)));
    }

    /// Gives actors to as many waiting runs of this batch as there is room for.
    pub(super) fn admit(self: &Arc<Self>, batch: &Group) -> Result<()> {
        while let Some(run) = self.registry.admit_next(batch, self.shared.dispatcher.worker_slots()) {
            self.spawn(&run, batch, Begin::FromStore)?;
        }
        Ok(())
    }
}

struct RunActor {
    runs: Arc<Runs>,
    id: RunId,
}

enum State {
    /// Work is left to `post_start`, as only a failure from there on reaches the supervisor.
    Starting(Option<(Begin, Reply)>),
    Driving(Box<Driving>),
    /// The run may have another actor already.
    Dormant,
}

struct Driving {
    driver: Driver<Arc<Runs>>,
    /// A [`Message::Continue`] is in the mailbox.
    is_continuing: bool,
    is_busy: bool,
    timer: Option<Timer>,
    /// Sends [`Message::Idle`].
    idle_timer: Option<Sending>,
}

type Sending = AbortOnDropHandle<Result<(), MessagingErr<Message>>>;

struct Timer {
    at: Millis,
    _task: Sending,
}

impl Actor for RunActor {
    type Msg = Message;
    type State = State;
    type Arguments = (Begin, Reply);

    async fn pre_start(&self, _: ActorRef<Message>, arguments: Self::Arguments) -> Result<State, ActorProcessingErr> {
        Ok(State::Starting(Some(arguments)))
    }

    // The futures are boxed so that an actor at rest does not hold the room that a turn needs.
    async fn post_start(&self, myself: ActorRef<Message>, state: &mut State) -> Result<(), ActorProcessingErr> {
        let State::Starting(arguments) = state else { unreachable!("an actor starts once") };
        let Some((begin, reply)) = arguments.take() else { unreachable!("an actor starts once") };
        let mut driving = Box::pin(self.begin(begin, reply)).await?;
        Box::pin(self.finish_turn(&mut driving, &myself)).await?;
        *state = State::Driving(driving);
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        mut message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let State::Driving(driving) = state else { return Ok(()) };
        match message {
            Message::Idle => {
                if Box::pin(self.become_dormant(&mut driving.driver)).await? {
                    *state = State::Dormant;
                    myself.stop(None);
                }
                return Ok(());
            }
            Message::Wake => driving.timer = None,
            Message::Continue => driving.is_continuing = false,
            Message::Notice(Notice::Finished(ref mut finished)) if finished.lease.is_none() => {
                finished.log = Box::pin(self.log_of_lost(&finished.attempt)).await;
            }
            Message::ChildEnded(ref child, ref mut ending) => {
                *ending = Box::pin(read_ending(self.runs.shared.store.read(), child)).await?.map(Box::new);
            }
            Message::Notice(_) | Message::Request(..) => {}
        }
        let unloaded = driving.driver.take_unloaded_conversations();
        if !unloaded.is_empty() {
            let loaded = Box::pin(load_conversations(self.runs.shared.store.read(), &self.id, unloaded)).await?;
            driving.driver.add_conversations(loaded);
        }
        driving.driver.handle(message);
        Ok(Box::pin(self.finish_turn(driving, &myself)).await?)
    }
}

impl RunActor {
    async fn begin(&self, begin: Begin, reply: Reply) -> Result<Box<Driving>> {
        let driver = match begin {
            Begin::New(new) => Driver::of_new(Arc::clone(&self.runs), *new, reply),
            Begin::FromStore => Box::pin(self.restore(reply)).await?,
            Begin::ToCancel(cancel) => {
                let mut driver = Box::pin(self.restore(reply)).await?;
                driver.cancel(*cancel);
                driver
            }
        };
        Ok(Box::new(Driving { driver, is_continuing: false, is_busy: true, timer: None, idle_timer: None }))
    }

    /// What the worker had streamed is stored as the log, since a live log stays behind when its namespace moves.
    async fn log_of_lost(&self, attempt: &Attempt) -> Option<Log> {
        let shared = &self.runs.shared;
        shared.live_logs.to_store(shared.blobs.of(&self.runs.namespace), &self.id, attempt).await.ok()
    }

    async fn restore(&self, reply: Reply) -> Result<Driver<Arc<Runs>>> {
        let shared = &self.runs.shared;
        let mut stored = Stored::read(shared.store.read(), &self.id).await?;
        let workflow = shared.workflows.load(&stored.header.namespace, &stored.header.workflow).await?;
        stored.mounts = self.runs.mounts_of(&stored.header).await?;
        stored.read_conversations(shared.store.read(), &self.id, &workflow.workflow).await?;
        Ok(Driver::of_stored(Arc::clone(&self.runs), self.id.clone(), workflow, stored, reply))
    }

    /// Returns false if the run is to keep its actor, as when a message has come meanwhile.
    async fn become_dormant(&self, driver: &mut Driver<Arc<Runs>>) -> Result<bool> {
        if driver.idle_time_before_dormancy().is_none() {
            return Ok(false);
        }
        self.runs.store.commit_deferred_and_wait(driver.mark_dormant()).await?;
        Ok(self.runs.registry.make_dormant(&self.id, driver.received, driver.dormant_until()))
    }

    async fn finish_turn(&self, driving: &mut Driving, myself: &ActorRef<Message>) -> Result<()> {
        let runs = &self.runs;
        let driver = &mut driving.driver;
        while let Some(evaluation) = driver.next_evaluation() {
            let began = Instant::now();
            let (mut evaluated, cached) =
                evaluate(runs, &self.id, &driver.workflow, &driver.secrets, evaluation).await?;
            driver.evaluating += began.elapsed();
            let is_wanted = driver.machine().wants(&evaluated);
            let child = match evaluated.call() {
                Some(call) => runs.child_for(&driver.workflow, call, is_wanted).boxed().await?,
                None => Child::NotNeeded,
            };
            match child {
                Child::New(child, place) => driver.evaluated_with_child(evaluated, *child, place),
                Child::NotNeeded => driver.evaluated(evaluated, cached),
                Child::Refused(failure) => driver.evaluated(evaluated.fail(failure), None),
            }
        }
        if driving.is_busy != driver.is_busy() {
            driving.is_busy = driver.is_busy();
            runs.registry.set_busy(&self.id, driving.is_busy);
            runs.admit(&driver.batch)?;
        }
        runs.shared.store.wait_for_room().await;
        driver.commit_turn();
        if driver.machine().has_ended() {
            myself.stop(None);
        } else if driver.has_evaluations() && !driving.is_continuing {
            driving.is_continuing = true;
            // The store sets the pace, or a large map of values would pile up in memory.
            runs.shared.store.flush().await?;
            let _ = myself.send_message(Message::Continue);
        }
        let wake = driver.machine().next_wake();
        if wake != driving.timer.as_ref().map(|timer| timer.at) {
            driving.timer = wake.map(|at| {
                let task = myself.send_after(Duration::from_millis(at.saturating_sub(now_ms())), || Message::Wake);
                Timer { at, _task: AbortOnDropHandle::new(task) }
            });
        }
        let send_idle = |time| AbortOnDropHandle::new(myself.send_after(time, || Message::Idle));
        driving.idle_timer = driver.idle_time_before_dormancy().map(send_idle);
        Ok(())
    }
}

impl World for Arc<Runs> {
    fn now_ms(&self) -> Millis {
        now_ms()
    }

    fn commit(&self, commit: Commit) {
        self.store.commit(commit);
    }

    fn secrets_digest(&self, secrets: &TaskSecrets) -> String {
        self.shared.secrets.digest(secrets)
    }

    fn observe(&self, run: &RunId, observation: Observation) {
        match observation {
            Observation::AttemptEnded(outcome) => {
                self.shared.metrics.attempt_ended(outcome);
                self.counts.attempt_ended();
            }
            Observation::RunEnded(summary) => {
                self.shared.metrics.run_ended(summary);
                self.counts.run_ended(summary.status());
            }
            Observation::AwaitingApproval { count, owner } => self.registry.set_awaiting_approval(run, count, owner),
        }
    }

    fn log_is_stored(&self, run: &RunId, attempt: &Attempt) {
        self.shared.live_logs.discard(run, attempt);
    }

    fn result_is_cached(&self, key: &str, result: &CachedResult) {
        if let Some(shared_cache) = &self.shared.cache.shared {
            shared_cache.export(&self.shared.blobs, key, result);
        }
    }

    fn dispatch(&self, run: &RunId, commands: Vec<Command>) {
        self.shared.dispatcher.execute(run, commands);
    }

    fn order_child(&self, parent: &RunId, child: RunId, order: ChildOrder) {
        match order {
            // If the namespace has been stopped, its next owner takes the child up.
            ChildOrder::Start { line } => drop(self.spawn(&child, &line, Begin::FromStore)),
            ChildOrder::Follow if self.registry.is_active(&child) => {}
            ChildOrder::Follow => self.child_ended(parent, &child),
            ChildOrder::Cancel { force } => drop(self.runtime.spawn(Arc::clone(self).cancel_child(child, force))),
        }
    }

    fn child_ended(&self, parent: &RunId, child: &RunId) {
        self.deliver(parent, Message::ChildEnded(child.clone(), None));
    }

    fn committed(&self, run: &RunId, has_ended: bool) {
        if !has_ended {
            return self.registry.mark_committed(run);
        }
        self.registry.forget(run);
        if self.shared.traces.as_ref().is_some_and(|traces| traces.try_send(run.clone()).is_err()) {
            tracing::debug!(%run, "the run's trace is dropped, as the OTLP receiver is too far behind");
        }
    }
}
