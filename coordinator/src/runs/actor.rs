//! Gives a run's [`Driver`] its mailbox, its timer and its threads.

use std::sync::Arc;
use std::time::Duration;

use droveway_workflow::machine::{Attempt, Millis};
use ractor::{Actor, ActorProcessingErr, ActorRef, MessagingErr};
use tokio_util::task::AbortOnDropHandle;

use super::driver::{Driver, Seen, Stored, World};
use super::evaluate::evaluate;
use super::submit::NewRun;
use super::{Answer, Cancel, Message};
use crate::access::Wanted;
use crate::dispatch::{Board, Now};
use crate::run_id::RunId;
use crate::store::{CachedResult, Commit, Records};
use crate::{Core, Result, now_ms};

type Timer = AbortOnDropHandle<Result<(), MessagingErr<Message>>>;

pub struct RunActor {
    pub core: Arc<Core>,
    pub id: RunId,
}

pub enum Begin {
    New(Box<NewRun>),
    /// `cancel` is for a run that is admitted only to be cancelled.
    FromStore {
        cancel: Option<Cancel>,
    },
}

pub enum State {
    /// Work is left to `post_start`, as only a failure from there on reaches the supervisor.
    Starting(Option<(Begin, Answer)>),
    Driving(Box<Driving>),
}

pub struct Driving {
    driver: Driver<Arc<Core>>,
    is_continuing: bool,
    is_busy: bool,
    timer: Option<(Millis, Timer)>,
}

impl Actor for RunActor {
    type Msg = Message;
    type State = State;
    type Arguments = (Begin, Answer);

    async fn pre_start(&self, _: ActorRef<Message>, arguments: Self::Arguments) -> Result<State, ActorProcessingErr> {
        Ok(State::Starting(Some(arguments)))
    }

    // The futures are boxed so that an actor at rest does not hold the room that a turn needs.
    async fn post_start(&self, myself: ActorRef<Message>, state: &mut State) -> Result<(), ActorProcessingErr> {
        let State::Starting(arguments) = state else { return Ok(()) };
        let Some((begin, answer)) = arguments.take() else { return Ok(()) };
        let mut driving = Box::pin(self.begin(begin, answer)).await?;
        Box::pin(self.finish_turn(&mut driving, &myself)).await?;
        *state = State::Driving(driving);
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let State::Driving(driving) = state else { return Ok(()) };
        match message {
            Message::Wake => driving.timer = None,
            Message::Continue => driving.is_continuing = false,
            _ => {}
        }
        driving.driver.take(message);
        Ok(Box::pin(self.finish_turn(driving, &myself)).await?)
    }
}

impl RunActor {
    async fn begin(&self, begin: Begin, answer: Answer) -> Result<Box<Driving>> {
        let core = Arc::clone(&self.core);
        let driver = match begin {
            Begin::New(new) => Driver::of_new(core, *new, answer),
            Begin::FromStore { cancel } => {
                let stored = core.store.read_run(&self.id, |store, run| Stored::read(store, run)).await?;
                let workflow = core.workflows.load(&stored.header.namespace, &stored.header.workflow).await?;
                let mut driver = Driver::of_stored(core, self.id.clone(), workflow, stored, answer);
                cancel.into_iter().for_each(|cancel| driver.cancel(cancel));
                driver
            }
        };
        Ok(Box::new(Driving { driver, is_continuing: false, is_busy: true, timer: None }))
    }

    async fn finish_turn(&self, driving: &mut Driving, myself: &ActorRef<Message>) -> Result<()> {
        let (core, driver) = (&self.core, &mut driving.driver);
        while let Some(evaluation) = driver.next_evaluation() {
            let evaluated = evaluate(core, &self.id, &driver.workflow, &driver.secrets, evaluation).await?;
            driver.evaluated(evaluated);
        }
        let is_busy = !driver.machine().is_idle() || driver.has_evaluations();
        if std::mem::replace(&mut driving.is_busy, is_busy) != is_busy {
            core.runs.set_busy(&self.id, is_busy);
            super::admit(core, &driver.batch)?;
        }
        driver.check()?;
        driver.commit_turn();
        if driver.machine().has_ended() {
            myself.stop(None);
        } else if driver.has_evaluations() && !std::mem::replace(&mut driving.is_continuing, true) {
            // The store sets the pace, or a large map of values would pile up in memory.
            core.store.commit_and_wait(Commit::default()).await?;
            let _ = myself.send_message(Message::Continue);
        }
        let wake = driver.machine().next_wake();
        if wake != driving.timer.as_ref().map(|(at, _)| *at) {
            let timer =
                |at: Millis| myself.send_after(Duration::from_millis(at.saturating_sub(now_ms())), || Message::Wake);
            driving.timer = wake.map(|at| (at, AbortOnDropHandle::new(timer(at))));
        }
        Ok(())
    }
}

impl World for Arc<Core> {
    fn now_ms(&self) -> Millis {
        now_ms()
    }

    fn records(&self) -> Records {
        Records::clone(&self.store)
    }

    fn commit(&self, commit: Commit) {
        self.store.commit(commit);
    }

    fn with_board(&self, change: impl FnOnce(&mut Board, Now)) {
        self.dispatcher.with(change);
    }

    fn committed(&self, run: &RunId, has_ended: bool) {
        if has_ended {
            self.runs.forget(run)
        } else {
            self.runs.mark_committed(run)
        }
        if self.traces.as_ref().is_some_and(|traces| has_ended && traces.try_send(run.clone()).is_err()) {
            tracing::debug!(%run, "the run's trace is dropped, as the OTLP receiver is too far behind");
        }
    }

    fn observe(&self, run: &RunId, seen: Seen) {
        match seen {
            Seen::Attempt(outcome) => self.metrics.attempt_ended(outcome),
            Seen::End(summary) => self.metrics.run_ended(summary),
            Seen::Asking(asks) => self.runs.set_asking(run, asks),
        }
    }

    fn secrets_digest(&self, wanted: &Wanted) -> String {
        self.secrets.digest(wanted)
    }

    fn cached(&self, key: &str, result: &CachedResult) {
        self.cache.shared.iter().for_each(|shared| shared.export(&self.blobs, key, result));
    }

    fn log_is_stored(&self, run: &RunId, attempt: &Attempt) {
        self.live_logs.discard(run, attempt);
    }
}
