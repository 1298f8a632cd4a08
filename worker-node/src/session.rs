//! The worker's stream to the coordinator: claims, heartbeats and results. Attempts outlive a broken stream.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use droveway_proto::Error;
use droveway_proto::v1::coordinator_message::Kind as Heard;
use droveway_proto::v1::task_result::{Abandoned, Outcome};
use droveway_proto::v1::worker_message::Kind as Said;
use droveway_proto::v1::*;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::Shared;
use crate::attempt::Attempt;
use crate::lease::{LeaseState, Stop};
use crate::tickets::{Delivery, Free, Tickets, Transport};

const HEARTBEAT_INTERVAL_MAX: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE_MAX: Duration = Duration::from_secs(2);
const CONNECT_PATIENCE: Duration = Duration::from_secs(15);
/// Messages that the coordinator has not read. Past this, the worker connects again and says what it holds.
const UNSENT_MAX: usize = 1 << 17;
const REST_MIN: Duration = Duration::from_secs(1);
const REST_MAX: Duration = Duration::from_secs(15);
/// For tasks to stop and for their results to be confirmed.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    /// It takes no new task.
    Finishing,
    Stopping,
}

pub async fn serve(
    shared: &Arc<Shared>,
    hello: Hello,
    mut transport: Transport,
    grace: Duration,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (enter, phase) = watch::channel(Phase::Working);
    let mut worker = Leases {
        shared,
        hello,
        held: HashMap::new(),
        running: JoinSet::new(),
        rest: Duration::ZERO,
        rests_until: Instant::now(),
        phase,
    };
    let served = tokio::select! {
        served = worker.keep_connected(&mut transport) => served,
        () = async {
            shutdown.await;
            enter.send_replace(Phase::Finishing);
            tokio::time::sleep(grace).await;
            enter.send_replace(Phase::Stopping);
            tokio::time::sleep(SHUTDOWN_PATIENCE).await;
        } => Ok(()),
    };
    worker.running.shutdown().await;
    served
}

struct Leases<'a> {
    shared: &'a Arc<Shared>,
    hello: Hello,
    held: HashMap<Lease, Holding>,
    running: JoinSet<TaskResult>,
    /// How long the worker rests after giving up a task. One that cannot work would otherwise fail tasks faster than
    /// sound workers can finish them.
    rest: Duration,
    rests_until: Instant,
    phase: watch::Receiver<Phase>,
}

/// Kept until the coordinator releases the lease.
struct Holding {
    held: Held,
    lease_state: watch::Sender<LeaseState>,
    task: AbortHandle,
    reserves: Room,
    began: Instant,
    result: Option<TaskResult>,
}

struct Session {
    line: mpsc::Sender<WorkerMessage>,
    lease: Duration,
    freeze_max: Duration,
    limits: Limits,
    /// Those that are not answered yet, and when each was sent: a lease is counted from then.
    claims: VecDeque<(Instant, Delivery)>,
    heartbeats: VecDeque<(Instant, Heartbeat)>,
}

impl Session {
    fn say(&self, kind: Said) -> Result<(), Error> {
        match self.line.try_send(WorkerMessage { kind: Some(kind) }) {
            Err(TrySendError::Full(_)) => Err(Error::Server("it does not read what this worker sends".to_owned())),
            // If the stream has broken, reading from it will tell why.
            Ok(()) | Err(TrySendError::Closed(_)) => Ok(()),
        }
    }
}

impl Leases<'_> {
    async fn keep_connected(&mut self, transport: &mut Transport) -> Result<(), Error> {
        let mut pause = Duration::ZERO;
        loop {
            let mut phase = self.phase.clone();
            let is_idle = self.held.is_empty();
            let connected = tokio::select! {
                connected = async {
                    tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                    let late = |_| Error::Server("it has not answered in time".to_owned());
                    tokio::time::timeout(CONNECT_PATIENCE, self.connect()).await.map_err(late)?
                } => connected,
                // With no coordinator to tell, there is nothing to wait for.
                _ = phase.wait_for(|phase| *phase == Phase::Stopping || (*phase == Phase::Finishing && is_idle)) => return Ok(()),
            };
            let error = match connected {
                Ok((session, incoming)) => {
                    tracing::info!("connected to the coordinator");
                    pause = Duration::ZERO;
                    self.shared.metrics.connected.set(1);
                    let Err(error) = self.work(session, incoming, Tickets::new(transport)).await else {
                        return Ok(());
                    };
                    self.shared.metrics.connected.set(0);
                    error
                }
                Err(refusal @ (Error::Denied(_) | Error::Invalid(_))) => return Err(refusal),
                Err(error) => error,
            };
            if pause.is_zero() {
                tracing::warn!("{error}; trying again until it answers");
            }
            pause = (pause * 2).clamp(Duration::from_millis(100), RECONNECT_PAUSE_MAX);
        }
    }

    async fn connect(&self) -> Result<(Session, Streaming<CoordinatorMessage>), Error> {
        let client = &self.shared.client;
        let (line, outgoing) = mpsc::channel(UNSENT_MAX);
        let hello =
            Hello { held: self.held.values().map(|holding| holding.held.clone()).collect(), ..self.hello.clone() };
        let first = stream::iter([WorkerMessage { kind: Some(Said::Hello(hello)) }]);
        let mut incoming = client
            .workers()
            .session(first.chain(ReceiverStream::new(outgoing)))
            .await
            .map_err(|status| client.error(status))?
            .into_inner();
        let Some(CoordinatorMessage { kind: Some(Heard::Welcome(welcome)) }) =
            incoming.message().await.map_err(|status| client.error(status))?
        else {
            return Err(Error::Server("it did not welcome this worker".to_owned()));
        };
        let lease = Duration::from_millis(welcome.lease_ms);
        let limits = welcome.limits.unwrap_or(Limits::USUAL);
        let freeze_max = Duration::from_millis(welcome.freeze_ms);
        Ok((
            Session { line, lease, freeze_max, limits, claims: VecDeque::new(), heartbeats: VecDeque::new() },
            incoming,
        ))
    }

    /// Returns `Ok` once the worker has shut down.
    async fn work(
        &mut self,
        mut session: Session,
        incoming: Streaming<CoordinatorMessage>,
        mut tickets: Tickets<'_>,
    ) -> Result<(), Error> {
        for result in self.held.values().filter_map(|holding| holding.result.clone()) {
            session.say(Said::Result(result))?;
        }
        let mut incoming = incoming.ready_chunks(256);
        let mut heartbeat =
            tokio::time::interval((session.lease / 4).clamp(Duration::from_millis(10), HEARTBEAT_INTERVAL_MAX));
        heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            self.shared.metrics.running.set(self.running.len() as i64);
            let phase = *self.phase.borrow_and_update();
            let is_stopping = phase != Phase::Working;
            if is_stopping && self.held.is_empty() && session.claims.is_empty() {
                return Ok(());
            }
            if phase == Phase::Stopping {
                self.held.values().for_each(|holding| stop(holding, Stop::Shutdown));
            }
            let is_resting = self.rests_until > Instant::now();
            let free =
                if is_stopping || is_resting { Free { slots: 0, room: Room::default() } } else { self.free(&session) };
            tokio::select! {
                biased;
                _ = heartbeat.tick() => self.send_heartbeat(&mut session)?,
                Some(ended) = self.running.join_next() => self.report(&session, ended)?,
                batch = incoming.next() => {
                    for message in batch.ok_or_else(|| Error::Server("it closed the stream".to_owned()))? {
                        let heard = message.map_err(|status| self.shared.client.error(status))?.kind;
                        heard.into_iter().for_each(|heard| self.hear(&mut session, &mut tickets, heard));
                    }
                }
                taken = tickets.take(free) => {
                    let claimed_at = Instant::now();
                    for delivery in taken {
                        session.say(Said::Claim(delivery.ticket))?;
                        session.claims.push_back((claimed_at, delivery));
                    }
                }
                () = tokio::time::sleep_until(self.rests_until.into()), if is_resting => {}
                Ok(()) = self.phase.changed() => {
                    if *self.phase.borrow() == Phase::Finishing && !self.running.is_empty() {
                        tracing::info!(tasks = self.running.len(), "shutting down once the running tasks have ended");
                    }
                }
            }
        }
    }

    fn free(&self, session: &Session) -> Free {
        let running = self.held.values().filter(|holding| holding.result.is_none()).map(|holding| holding.reserves);
        let room = running
            .chain(session.claims.iter().map(|(_, claim)| claim.reserves))
            .fold(self.hello.capacity.unwrap_or_default(), Room::less);
        Free { slots: (self.hello.slots as usize).saturating_sub(self.running.len() + session.claims.len()), room }
    }

    fn send_heartbeat(&self, session: &mut Session) -> Result<(), Error> {
        if session.heartbeats.front().is_some_and(|(sent_at, _)| sent_at.elapsed() > session.lease) {
            return Err(Error::Server("it has not answered a heartbeat for a whole lease".to_owned()));
        }
        let number = session.heartbeats.back().map_or(0, |(_, last)| last.number + 1);
        let heartbeat = Heartbeat { number, leases: self.held.keys().copied().collect() };
        session.heartbeats.push_back((Instant::now(), heartbeat.clone()));
        session.say(Said::Heartbeat(heartbeat))
    }

    fn hear(&mut self, session: &mut Session, tickets: &mut Tickets, heard: Heard) {
        match heard {
            Heard::Offer(offer) => tickets.add(offer),
            Heard::Grant(grant) => {
                let claim = session.claims.iter().position(|(_, claim)| Some(claim.ticket) == grant.ticket);
                let Some((claimed_at, claim)) = claim.and_then(|index| session.claims.remove(index)) else { return };
                tickets.acknowledge(claim.reply);
                let lease_state =
                    LeaseState { deadline: claimed_at + session.lease, freeze_max: session.freeze_max, stop: None };
                grant.task.into_iter().for_each(|task| self.begin(task, session.limits, lease_state));
            }
            Heard::Renewed(number) => {
                let Some((sent_at, heartbeat)) =
                    session.heartbeats.pop_front().filter(|(_, sent)| sent.number == number)
                else {
                    return;
                };
                for holding in heartbeat.leases.iter().filter_map(|lease| self.held.get(lease)) {
                    holding.lease_state.send_modify(|lease_state| lease_state.deadline = sent_at + session.lease);
                }
            }
            Heard::Stop(lease) => self.held.get(&lease).into_iter().for_each(|holding| stop(holding, Stop::Cancelled)),
            Heard::Release(lease) => self.held.remove(&lease).into_iter().for_each(|holding| holding.task.abort()),
            Heard::Lanes(Lanes { lanes, draining }) => {
                if std::mem::replace(&mut self.hello.draining, draining) != draining {
                    tracing::info!(
                        "{}",
                        if draining { "draining: no new task is taken" } else { "taking tasks again" }
                    );
                }
                tickets.set_lanes(lanes);
            }
            Heard::Welcome(_) => {}
        }
    }

    fn begin(&mut self, task: Task, limits: Limits, lease_state: LeaseState) {
        let held = task.held.clone().unwrap_or_default();
        let reserves = task.reserves.unwrap_or_default();
        let (lease_state, told) = watch::channel(lease_state);
        let task = self.running.spawn(Attempt::new(Arc::clone(self.shared), limits, task, told).run());
        self.held.insert(
            held.lease.unwrap_or_default(),
            Holding { held, lease_state, task, reserves, began: Instant::now(), result: None },
        );
    }

    fn report(&mut self, session: &Session, ended: Result<TaskResult, JoinError>) -> Result<(), Error> {
        // One that was aborted is held no more. One that panicked must not be renewed for ever.
        let result = ended.unwrap_or_else(|error| {
            let lease = self.held.iter().find(|(_, holding)| holding.task.id() == error.id()).map(|(lease, _)| *lease);
            TaskResult { lease, outcome: Some(Outcome::Abandoned(Abandoned::default())), ..TaskResult::default() }
        });
        if let Some(holding) = result.lease.and_then(|lease| self.held.get_mut(&lease)) {
            self.shared.metrics.attempt_ended(result.outcome.as_ref(), holding.began.elapsed());
            let is_abandoned = matches!(result.outcome, Some(Outcome::Abandoned(_)));
            self.rest = if is_abandoned { (self.rest * 2).clamp(REST_MIN, REST_MAX) } else { Duration::ZERO };
            self.rests_until = self.rests_until.max(Instant::now() + self.rest);
            session.say(Said::Result(holding.result.insert(result).clone()))?;
        }
        Ok(())
    }
}

fn stop(holding: &Holding, why: Stop) {
    holding
        .lease_state
        .send_if_modified(|lease_state| lease_state.stop.is_none() && lease_state.stop.replace(why).is_none());
}
