//! Where tickets come from. A worker asks each of its lanes for no more than it could start.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Subject, Subscriber};
use droveway_proto::subjects;
use droveway_proto::v1::{Offer, Room, Ticket, lanes};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// A pull request lasts this long on the server, which bounds the wait after one was lost.
const PULL_EXPIRES: Duration = Duration::from_secs(2);
/// A new lane's requests start this short and double, as NATS drops one that comes before its consumer exists.
const FIRST_PULL_EXPIRES: Duration = Duration::from_millis(20);
const PULL_SLACK: Duration = Duration::from_millis(500);
/// The server's limit follows these words.
const BATCH_REFUSAL: &str = "Exceeded MaxRequestBatch of ";

pub enum Transport {
    Nats(async_nats::Client),
    /// Each ticket comes with the name of its lane.
    InProcess(mpsc::Receiver<(String, Ticket)>),
}

pub struct Delivery {
    pub ticket: Ticket,
    pub lane: String,
    pub reserves: Room,
    /// Where to acknowledge it.
    pub reply: Option<Subject>,
}

/// What the worker has left.
#[derive(Clone, Copy)]
pub struct Free {
    pub slots: usize,
    pub room: Room,
}

impl Free {
    pub fn fits(self, share: Room) -> usize {
        self.slots.min(self.room.fits(share))
    }

    /// Returns whether there was room.
    fn take(&mut self, share: Room) -> bool {
        let fits = self.fits(share) > 0;
        if fits {
            *self = Self { slots: self.slots - 1, room: self.room.less(share) };
        }
        fits
    }
}

#[derive(Default)]
struct Lane {
    /// `None` unless the coordinator has named it as one of this worker's.
    reserves: Option<Room>,
    /// From NATS: how many messages were asked for and have not come, and when that will surely have expired.
    asked: Option<(usize, Instant)>,
    expiries: u32,
    /// The most that one request may ask for, once the server has refused a larger one.
    batch_max: Option<NonZeroUsize>,
    /// From within the process, or offered by the coordinator: those that wait for room.
    arrived: VecDeque<Ticket>,
}

/// It pulls only from the lanes that it is given, and a worker with no coordinator has none.
///
/// It speaks JetStream's pull protocol on one subscription. async-nats's own streams either fetch ahead or subscribe
/// anew for each batch.
pub struct Tickets<'a> {
    transport: &'a mut Transport,
    lanes: HashMap<String, Lane>,
    subscription: Option<(String, Subscriber)>,
}

/// Queues a command for the NATS client unless that would mean waiting: heartbeats share this task, and must go on
/// while NATS is away. What is dropped here is made up for by expiry and redelivery.
fn without_waiting<T, E>(command: impl Future<Output = Result<T, E>>) -> Option<T> {
    tokio::task::unconstrained(command).now_or_never()?.ok()
}

impl<'a> Tickets<'a> {
    pub fn new(transport: &'a mut Transport) -> Self {
        Self { transport, lanes: HashMap::new(), subscription: None }
    }

    pub fn set_lanes(&mut self, named: Vec<lanes::Lane>) {
        self.lanes.values_mut().for_each(|lane| lane.reserves = None);
        for lane in named {
            self.lanes.entry(lane.name).or_default().reserves = Some(lane.reserves.unwrap_or_default());
        }
        self.lanes.retain(|_, lane| lane.reserves.is_some() || !lane.arrived.is_empty());
    }

    pub fn add(&mut self, Offer { lane, tickets }: Offer) {
        self.lanes.entry(lane).or_default().arrived.extend(tickets);
    }

    /// Waits for at least one ticket, and returns no more than fit. It is safe to cancel.
    pub async fn take(&mut self, mut free: Free) -> Vec<Delivery> {
        let mut taken = Vec::new();
        loop {
            for (name, lane) in &mut self.lanes {
                let Some(reserves) = lane.reserves else { continue };
                while let Some(ticket) = lane.arrived.pop_front_if(|_| free.take(reserves)) {
                    taken.push(Delivery { ticket, lane: name.clone(), reserves, reply: None });
                }
            }
            if !taken.is_empty() {
                return taken;
            }
            match self.transport {
                Transport::Nats(_) => self.pull(&mut free, &mut taken).await,
                Transport::InProcess(receiver) => match receiver.recv().await {
                    Some((name, ticket)) => self.lanes.entry(name).or_default().arrived.push_back(ticket),
                    None => std::future::pending().await,
                },
            }
        }
    }

    /// The claim was answered, so the message is spent.
    pub fn acknowledge(&self, reply: Option<Subject>) {
        self.answer(reply, "+ACK");
    }

    /// For a ticket whose coordinator this worker cannot reach at the moment. Another may.
    pub fn put_back(&self, reply: Option<Subject>) {
        self.answer(reply, r#"-NAK {"delay": 100000000}"#);
    }

    /// For a ticket whose turn has not come. It is the first to be delivered again.
    pub fn pass_over(&self, reply: Option<Subject>) {
        self.answer(reply, "-NAK");
    }

    async fn pull(&mut self, free: &mut Free, taken: &mut Vec<Delivery>) {
        self.ask(*free);
        let next_expiry = self.lanes.values().filter_map(|lane| lane.asked).map(|(_, until)| until).min();
        let wake = next_expiry.unwrap_or_else(|| Instant::now() + PULL_SLACK);
        let Some((_, messages)) = &mut self.subscription else { return tokio::time::sleep_until(wake).await };
        let mut next = tokio::time::timeout_at(wake, messages.next()).await.ok();
        while let Some(message) = next {
            match message {
                Some(news) if news.status.is_some() => self.note(news),
                Some(message) => {
                    let name = message.subject.rsplit('.').next().unwrap_or_default();
                    let reserves = self.lanes.get_mut(name).and_then(|lane| lane.count_off(1));
                    // With several lanes, each was asked for all the room there was.
                    match reserves.filter(|reserves| free.take(*reserves)) {
                        // What is no ticket is claimed as a stale one, and so leaves the queue.
                        Some(reserves) => taken.push(Delivery {
                            ticket: Ticket::decode(message.payload).unwrap_or_default(),
                            lane: name.to_owned(),
                            reserves,
                            reply: message.reply,
                        }),
                        None => self.pass_over(message.reply),
                    }
                }
                None => self.subscription = None,
            }
            next = self.subscription.as_mut().and_then(|(_, messages)| messages.next().now_or_never());
        }
    }

    fn ask(&mut self, free: Free) {
        let Transport::Nats(client) = &*self.transport else { return };
        if self.subscription.is_none() {
            let inbox = client.new_inbox();
            self.subscription =
                without_waiting(client.subscribe(format!("{inbox}.*"))).map(|messages| (inbox, messages));
        }
        let now = Instant::now();
        let inbox = self.subscription.as_ref().filter(|_| client.connection_state() == State::Connected);
        for (name, lane) in &mut self.lanes {
            lane.expiries += u32::from(lane.asked.take_if(|(_, until)| *until <= now).is_some());
            let expires = PULL_EXPIRES.min(FIRST_PULL_EXPIRES * (1 << lane.expiries.min(10)));
            let mut asked = lane.asked.map_or(0, |(count, _)| count);
            let wanted = lane.reserves.map_or(0, |reserves| free.fits(reserves));
            while let Some((inbox, _)) = inbox.filter(|_| asked < wanted) {
                let batch = lane.batch_max.map_or(usize::MAX, NonZeroUsize::get).min(wanted - asked);
                asked += batch;
                let request = format!(r#"{{"batch":{batch},"expires":{}}}"#, expires.as_nanos());
                without_waiting(client.publish_with_reply(
                    subjects::pull(name),
                    format!("{inbox}.{name}"),
                    request.into(),
                ));
                lane.asked = Some((wanted, now + expires + PULL_SLACK.min(expires)));
            }
        }
    }

    /// News of a request comes under that request's reply subject, which ends in its lane's name.
    fn note(&mut self, news: async_nats::Message) {
        let Some(lane) = news.subject.rsplit('.').next().and_then(|name| self.lanes.get_mut(name)) else { return };
        let batch_max = news.description.and_then(|text| text.strip_prefix(BATCH_REFUSAL)?.parse().ok());
        if batch_max.is_some() && batch_max != lane.batch_max {
            lane.batch_max = batch_max;
            lane.asked = None;
        } else if let Some(unfilled) =
            news.headers.and_then(|headers| headers.get("Nats-Pending-Messages")?.as_str().parse().ok())
        {
            lane.count_off(unfilled);
        } else if let Some((_, until)) = &mut lane.asked {
            // Such as "no responders", until the coordinator has created the consumer.
            *until = (*until).min(Instant::now() + Duration::from_millis(50));
        }
    }

    fn answer(&self, reply: Option<Subject>, verdict: &'static str) {
        if let (Transport::Nats(client), Some(reply)) = (&*self.transport, reply) {
            without_waiting(client.publish(reply, verdict.into()));
        }
    }
}

impl Lane {
    /// So many of the messages asked for are no longer to be expected. Returns what a task of this lane reserves.
    fn count_off(&mut self, count: usize) -> Option<Room> {
        self.expiries = self.expiries.max(10);
        self.asked = self.asked.map(|(asked, until)| (asked.saturating_sub(count), until));
        self.reserves
    }
}
