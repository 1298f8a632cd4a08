//! Where tickets come from. A worker asks for no more than it can start.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Subject, Subscriber};
use droveway_proto::subjects;
use droveway_proto::v1::Ticket;
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// A pull request lasts this long on the server, which bounds the wait after one was lost.
const PULL_EXPIRES: Duration = Duration::from_secs(2);
const PULL_SLACK: Duration = Duration::from_millis(500);

pub enum Transport {
    Nats(async_nats::Client),
    InProcess(mpsc::UnboundedReceiver<(String, Ticket)>),
}

/// A ticket, and where to acknowledge it.
pub type Delivery = (Ticket, Option<Subject>);

/// Lasts for one session with the coordinator, so nothing is pulled while there is none.
pub enum Tickets<'a> {
    Nats(Box<Puller>),
    InProcess(&'a mut mpsc::UnboundedReceiver<(String, Ticket)>),
}

impl<'a> Tickets<'a> {
    pub fn open(transport: &'a mut Transport, queues: &[String]) -> Self {
        match transport {
            Transport::InProcess(receiver) => Self::InProcess(receiver),
            Transport::Nats(client) => {
                let pull = |queue: &String| Pull {
                    queue: queue.clone(),
                    subject: subjects::tasks(queue),
                    asked: 0,
                    until: Instant::now(),
                };
                Self::Nats(Box::new(Puller {
                    inbox: client.new_inbox(),
                    client: client.clone(),
                    messages: None,
                    pulls: queues.iter().map(pull).collect(),
                }))
            }
        }
    }

    /// Waits for 1 to `room` tickets. It is safe to cancel.
    pub async fn take(&mut self, room: usize) -> Vec<Delivery> {
        match self {
            Self::Nats(puller) => puller.take(room).await,
            Self::InProcess(receiver) => {
                let mut tickets = Vec::new();
                if receiver.recv_many(&mut tickets, room).await == 0 {
                    std::future::pending::<()>().await;
                }
                tickets.into_iter().map(|(_, ticket)| (ticket, None)).collect()
            }
        }
    }

    /// The claim was answered, so the message is spent.
    pub fn acknowledge(&self, reply: Option<Subject>) {
        if let Self::Nats(puller) = self {
            puller.answer(reply, "+ACK");
        }
    }
}

/// Speaks JetStream's pull protocol on one subscription. async-nats's own streams either fetch ahead or subscribe anew
/// for each batch.
pub struct Puller {
    client: async_nats::Client,
    inbox: String,
    messages: Option<Subscriber>,
    pulls: Vec<Pull>,
}

struct Pull {
    queue: String,
    subject: String,
    /// Messages asked for and not yet come.
    asked: usize,
    /// When the last request will surely have expired.
    until: Instant,
}

/// Queues a command for the NATS client unless that would mean waiting: heartbeats share this task, and must go on
/// while NATS is away. What is dropped here is made up for by expiry and redelivery.
fn without_waiting<T, E>(command: impl Future<Output = Result<T, E>>) -> Option<T> {
    tokio::task::unconstrained(command).now_or_never()?.ok()
}

impl Puller {
    async fn take(&mut self, room: usize) -> Vec<Delivery> {
        let mut taken = Vec::new();
        while taken.is_empty() {
            self.ask_for(room);
            let next_expiry = self.pulls.iter().filter(|pull| pull.asked > 0).map(|pull| pull.until).min();
            let wake = next_expiry.unwrap_or_else(|| Instant::now() + PULL_SLACK);
            let Some(messages) = &mut self.messages else {
                tokio::time::sleep_until(wake).await;
                continue;
            };
            let mut next = tokio::time::timeout_at(wake, messages.next()).await.ok();
            while let Some(message) = next {
                let Some(message) = message else {
                    self.messages = None;
                    break;
                };
                if let Some((ticket, reply)) = self.read(message) {
                    // With several queues, each was asked for all the room there was.
                    if taken.len() < room { taken.push((ticket, reply)) } else { self.answer(reply, "-NAK") }
                }
                next = self.messages.as_mut().and_then(|messages| messages.next().now_or_never());
            }
        }
        taken
    }

    fn ask_for(&mut self, room: usize) {
        if self.messages.is_none() {
            self.messages = without_waiting(self.client.subscribe(format!("{}.*", self.inbox)));
        }
        let (now, can_ask) =
            (Instant::now(), self.messages.is_some() && self.client.connection_state() == State::Connected);
        for pull in &mut self.pulls {
            if now >= pull.until {
                pull.asked = 0;
            }
            if can_ask && pull.asked < room {
                let request = format!(r#"{{"batch":{},"expires":{}}}"#, room - pull.asked, PULL_EXPIRES.as_nanos());
                let reply = format!("{}.{}", self.inbox, pull.queue);
                without_waiting(self.client.publish_with_reply(subjects::pull(&pull.queue), reply, request.into()));
                (pull.asked, pull.until) = (room, now + PULL_EXPIRES + PULL_SLACK);
            }
        }
    }

    /// A task comes under its queue's subject, and news of a request under that request's reply subject.
    fn read(&mut self, message: async_nats::Message) -> Option<Delivery> {
        if message.status.is_some() {
            let pull = self.pulls.iter_mut().find(|pull| message.subject.rsplit('.').next() == Some(&pull.queue))?;
            match message.headers.and_then(|headers| headers.get("Nats-Pending-Messages")?.as_str().parse().ok()) {
                Some(unfilled) => pull.asked = pull.asked.saturating_sub(unfilled),
                // Such as "no responders", until the coordinator has created the consumer.
                None => pull.until = pull.until.min(Instant::now() + Duration::from_millis(100)),
            }
            return None;
        }
        let pull = self.pulls.iter_mut().find(|pull| *pull.subject == *message.subject)?;
        pull.asked = pull.asked.saturating_sub(1);
        // What is no ticket is claimed as a stale one, and so leaves the queue.
        Some((Ticket::decode(message.payload).unwrap_or_default(), message.reply))
    }

    fn answer(&self, reply: Option<Subject>, verdict: &'static str) {
        reply.and_then(|reply| without_waiting(self.client.publish(reply, verdict.into())));
    }
}
