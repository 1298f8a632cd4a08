//! Carries tickets to workers. The transport may lose, repeat or reorder them: the board publishes again what is lost.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream;
use droveway_proto::subjects;
use droveway_proto::v1::Ticket;
use prost::Message;
use tokio::sync::mpsc;

use super::streams::Streams;
use crate::Result;
use crate::dispatch::{Outbox, Outgoing};

/// After a declaration has failed. Tickets go out meanwhile.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub async fn carry_in_process(mut outbox: Outbox, worker: mpsc::Sender<(String, Ticket)>) {
    while let Some(outgoing) = outbox.recv().await {
        if let Outgoing::Ticket { lane, ticket } = outgoing {
            // With no worker the tasks stay queued.
            let _ = worker.send((lane, ticket)).await;
        }
    }
}

pub async fn carry_over_nats(mut outbox: Outbox, client: async_nats::Client, replicas: Option<usize>) {
    let streams = Streams::new(client.clone(), replicas);
    let mut waiting = Vec::new();
    let mut paused_until = Instant::now();
    let mut pause = FIRST_PAUSE;
    while outbox.recv_many(&mut waiting, usize::MAX).await > 0 {
        let mut declared = HashSet::new();
        for outgoing in waiting.drain(..) {
            // Nothing is saved up for a server that is away: it would only arrive beside its own repetition.
            if client.connection_state() != async_nats::connection::State::Connected {
                break;
            }
            match outgoing {
                Outgoing::Declare { lane } if Instant::now() >= paused_until && declared.insert(lane.clone()) => {
                    if let Err(error) = declare(&streams, &lane).await {
                        tracing::warn!(%error, lane, "cannot make sure of the stream of tasks; trying again");
                        paused_until = Instant::now() + pause;
                        pause = LONGEST_PAUSE.min(pause * 2);
                    } else {
                        pause = FIRST_PAUSE;
                    }
                }
                // The board asks again for as long as the lane's tickets get lost.
                Outgoing::Declare { .. } => {}
                // No acknowledgement is asked for, as the board goes by claims alone.
                Outgoing::Ticket { lane, ticket } => {
                    drop(client.publish(subjects::tasks(&lane), ticket.encode_to_vec().into()).await)
                }
            }
        }
    }
}

async fn declare(streams: &Streams, lane: &str) -> Result<()> {
    let stream = stream::Config {
        name: subjects::TASK_STREAM.to_owned(),
        subjects: vec![subjects::tasks("*")],
        retention: stream::RetentionPolicy::WorkQueue,
        storage: stream::StorageType::Memory,
        // Room for over 100,000 tickets. Some accounts demand a size, and only with one does a cluster check that its
        // nodes have any memory for the stream.
        max_bytes: 16 << 20,
        ..stream::Config::default()
    };
    let consumer = pull::Config {
        filter_subject: subjects::tasks(lane),
        // A worker acknowledges as soon as it has claimed, not when the task ends.
        ack_wait: Duration::from_secs(10),
        // Lanes come and go with the shapes of tasks.
        inactive_threshold: Duration::from_secs(3600),
        max_ack_pending: -1,
        max_waiting: 1 << 16,
        ..pull::Config::default()
    };
    streams.declare(stream).await.and(streams.declare_consumer(subjects::TASK_STREAM, lane, consumer).await)
}
