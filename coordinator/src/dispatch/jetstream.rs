//! Carries tickets to workers. The transport may lose, repeat or reorder them: the board publishes again what is lost.

use std::collections::HashSet;
use std::time::Duration;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, stream};
use droveway_proto::subjects;
use droveway_proto::v1::Ticket;
use prost::Message;
use tokio::sync::mpsc;

use crate::{Error, Result};

pub enum Outgoing {
    Declare(String),
    Ticket(String, Ticket),
}

pub type Outbox = mpsc::UnboundedReceiver<Outgoing>;

pub async fn carry_in_process(mut outbox: Outbox, worker: mpsc::UnboundedSender<(String, Ticket)>) {
    while let Some(outgoing) = outbox.recv().await {
        if let Outgoing::Ticket(lane, ticket) = outgoing {
            // With no worker the tasks stay queued.
            let _ = worker.send((lane, ticket));
        }
    }
}

pub struct TaskStream {
    pub client: async_nats::Client,
    pub replicas: usize,
}

impl TaskStream {
    pub async fn carry(self, mut outbox: Outbox) {
        let mut waiting = Vec::new();
        while outbox.recv_many(&mut waiting, usize::MAX).await > 0 {
            let mut declared = HashSet::new();
            for outgoing in waiting.drain(..) {
                // Nothing is saved up for a server that is away: it would only arrive beside its own repetition.
                if self.client.connection_state() != async_nats::connection::State::Connected {
                    break;
                }
                let sent = match outgoing {
                    Outgoing::Declare(lane) if declared.insert(lane.clone()) => self.declare_lane(&lane).await,
                    Outgoing::Declare(_) => Ok(()),
                    // No acknowledgement is asked for, as the board goes by claims alone.
                    Outgoing::Ticket(lane, ticket) => {
                        self.client.publish(subjects::tasks(&lane), ticket.encode_to_vec().into()).await.map_err(nats)
                    }
                };
                if let Err(error) = sent {
                    tracing::warn!(%error, "cannot publish tasks; they will be published again");
                    break;
                }
            }
        }
    }

    async fn declare_stream(&self) -> Result<stream::Stream> {
        let config = stream::Config {
            name: subjects::TASK_STREAM.to_owned(),
            subjects: vec![subjects::tasks("*")],
            retention: stream::RetentionPolicy::WorkQueue,
            storage: stream::StorageType::Memory,
            max_messages: 1_000_000,
            num_replicas: self.replicas,
            ..stream::Config::default()
        };
        jetstream::new(self.client.clone()).get_or_create_stream(config).await.map_err(nats)
    }

    async fn declare_lane(&self, lane: &str) -> Result<()> {
        let config = pull::Config {
            durable_name: Some(lane.to_owned()),
            filter_subject: subjects::tasks(lane),
            // A worker acknowledges as soon as it has claimed, not when the task ends.
            ack_wait: Duration::from_secs(10),
            // Lanes come and go with the shapes of tasks.
            inactive_threshold: Duration::from_secs(3600),
            max_ack_pending: -1,
            max_waiting: 1 << 16,
            ..pull::Config::default()
        };
        self.declare_stream().await?.get_or_create_consumer(lane, config).await.map(drop).map_err(nats)
    }
}

fn nats(error: impl std::fmt::Display) -> Error {
    Error::Nats(error.to_string())
}
