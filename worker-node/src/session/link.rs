//! The stream to one coordinator.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use droveway_proto::v1::coordinator_message::Kind as Heard;
use droveway_proto::v1::worker_message::Kind as Said;
use droveway_proto::v1::*;
use droveway_proto::{Client, Error};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;
use tokio_stream::wrappers::ReceiverStream;

use super::directory::ALONE;
use crate::tickets::Delivery;

const HEARTBEAT_INTERVAL_MAX: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE_MAX: Duration = Duration::from_secs(2);
const CONNECT_PATIENCE: Duration = Duration::from_secs(15);
/// For a coordinator's own address, before the worker goes through the one that it was given.
const DIRECT_PATIENCE: Duration = Duration::from_secs(1);
/// A coordinator that has left a claim unanswered for so long keeps no slot from the others.
const CLAIM_PATIENCE: Duration = Duration::from_secs(1);
/// Messages that the coordinator has not read. Past this, the worker connects again and says what it holds.
const UNSENT_MAX: usize = 1 << 17;
const MESSAGES_AT_ONCE: usize = 256;

pub enum Event {
    /// It is time to connect, with this client.
    Reached(Client),
    Heard(Vec<Result<Heard, Error>>),
}

pub type Events = BoxStream<'static, Event>;

pub struct Link {
    pub address: String,
    /// Before the next try. It is zero unless the last one has failed.
    pub pause: Duration,
    pub stream: Option<Stream>,
}

pub struct Stream {
    line: mpsc::Sender<WorkerMessage>,
    opened_at: Instant,
    is_overfull: bool,
    /// `None` until the coordinator has answered.
    pub welcome: Option<Welcome>,
    pub lanes: Lanes,
    pub members: Option<Members>,
    /// Those that are not answered yet, and when each was sent: a lease is counted from then.
    pub claims: VecDeque<(Instant, Delivery)>,
    heartbeats: VecDeque<SentHeartbeat>,
    heartbeats_sent: u64,
    pub heartbeat_due_at: Instant,
    /// The one that is not answered yet, and when it was heard.
    pub roll_call: Option<(Instant, RollCall)>,
    elsewhere: Elsewhere,
}

pub struct SentHeartbeat {
    number: u64,
    pub at: Instant,
    pub leases: Vec<Lease>,
}

impl Link {
    pub fn new(address: String) -> Self {
        Self { address, pause: Duration::ZERO, stream: None }
    }

    /// Its stream, once the coordinator has answered.
    pub fn open(&mut self) -> Option<&mut Stream> {
        self.stream.as_mut().filter(|stream| stream.welcome.is_some())
    }

    pub fn is_open(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.welcome.is_some())
    }

    /// Waits out the pause, and finds the way to the coordinator.
    pub fn reach(&self, client: &Client, epoch: u64) -> Events {
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        let address = self.address.clone();
        let client = client.clone();
        let reach = async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            if epoch == ALONE {
                return client;
            }
            let indirect = client.of_member(epoch);
            let Ok(direct) = indirect.at(&address) else { return indirect };
            let answer = tokio::time::timeout(DIRECT_PATIENCE, direct.describe()).await;
            if matches!(answer, Ok(Ok(_))) { direct } else { indirect }
        };
        reach.map(Event::Reached).into_stream().boxed()
    }

    pub fn connect(&mut self, client: Client, hello: Hello) -> Events {
        let (line, outgoing) = mpsc::channel(UNSENT_MAX);
        self.stream = Some(Stream::new(line));
        let said =
            stream::iter([WorkerMessage { kind: Some(Said::Hello(hello)) }]).chain(ReceiverStream::new(outgoing));
        let mut workers = client.workers();
        let incoming = async move { workers.session(said).await.map(tonic::Response::into_inner) }.try_flatten_stream();
        let heard = incoming.filter_map(move |message| {
            std::future::ready(message.map(|message| message.kind).map_err(|status| client.error(status)).transpose())
        });
        let end = stream::iter([Err(Error::Server("it closed the stream".to_owned()))]);
        heard.chain(end).ready_chunks(MESSAGES_AT_ONCE).map(Event::Heard).boxed()
    }

    pub fn disconnect(&mut self) {
        self.stream = None;
        self.pause = (self.pause * 2).clamp(Duration::from_millis(100), RECONNECT_PAUSE_MAX);
    }
}

impl Stream {
    fn new(line: mpsc::Sender<WorkerMessage>) -> Self {
        Self {
            line,
            opened_at: Instant::now(),
            is_overfull: false,
            welcome: None,
            lanes: Lanes::default(),
            members: None,
            claims: VecDeque::new(),
            heartbeats: VecDeque::new(),
            heartbeats_sent: 0,
            heartbeat_due_at: Instant::now(),
            roll_call: None,
            elsewhere: Elsewhere { slots: 0, reserved: Some(Room::default()) },
        }
    }

    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.welcome.map_or(0, |welcome| welcome.lease_ms))
    }

    /// If the stream has broken, reading from it will tell why.
    pub fn say(&mut self, kind: Said) {
        self.is_overfull |=
            matches!(self.line.try_send(WorkerMessage { kind: Some(kind) }), Err(TrySendError::Full(_)));
    }

    pub fn check(&self) -> Result<(), Error> {
        let fault = if self.is_overfull {
            "it does not read what this worker sends"
        } else if self.welcome.is_none() && self.opened_at.elapsed() > CONNECT_PATIENCE {
            "it has not answered in time"
        } else if self.heartbeats.front().is_some_and(|oldest| oldest.at.elapsed() > self.lease()) {
            "it has not answered a heartbeat for a whole lease"
        } else {
            return Ok(());
        };
        Err(Error::Server(fault.to_owned()))
    }

    pub fn has_tasks_waiting(&self) -> bool {
        self.lanes.lanes.iter().any(|lane| lane.weight > 0)
    }

    pub fn is_silent(&self) -> bool {
        self.claims.front().is_some_and(|(claimed_at, _)| claimed_at.elapsed() > CLAIM_PATIENCE)
    }

    /// A claim from before a roll call may yet bring a task, so the answer waits for it.
    pub fn take_roll_call(&mut self, oldest_claim_at: Option<Instant>) -> Option<RollCall> {
        let may_be_answered = |heard_at| oldest_claim_at.is_none_or(|claimed_at| claimed_at > heard_at);
        self.roll_call.take_if(|(heard_at, _)| may_be_answered(*heard_at)).map(|(_, roll_call)| roll_call)
    }

    pub fn send_heartbeat(&mut self, leases: Vec<Lease>, others: Vec<Held>, answers: Option<RollCall>) {
        self.heartbeats_sent += 1;
        let number = self.heartbeats_sent;
        let at = Instant::now();
        let all = leases.iter().copied().chain(others.iter().filter_map(|held| held.lease)).collect();
        self.heartbeats.push_back(SentHeartbeat { number, at, leases: all });
        self.heartbeat_due_at = at + HEARTBEAT_INTERVAL_MAX.min(self.lease() / 4);
        let roll_call = answers.unwrap_or_default().number;
        self.say(Said::Heartbeat(Heartbeat { number, leases, others, roll_call }));
    }

    /// A coordinator answers none while it cannot reach its database, so earlier ones are dropped.
    pub fn take_heartbeat(&mut self, number: u64) -> Option<SentHeartbeat> {
        self.heartbeats.retain(|sent| sent.number >= number);
        self.heartbeats.pop_front_if(|sent| sent.number == number)
    }

    /// It is said only when it has changed.
    pub fn tell_of(&mut self, elsewhere: Elsewhere) {
        if std::mem::replace(&mut self.elsewhere, elsewhere) != elsewhere {
            self.say(Said::Elsewhere(elsewhere));
        }
    }
}
