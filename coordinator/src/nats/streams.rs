//! Makes sure of what the coordinator needs in JetStream.
//!
//! When most nodes of a NATS cluster lose their stores, the cluster forgets its streams. A node that kept its copy then
//! answers "temporarily unavailable" to each question about them, for ever, and often ahead of the node that knows
//! better. So whatever cannot be found is created, whichever the error, and a failure here says little about whether
//! publishing will work.

use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, stream};
use futures_util::TryFutureExt;

use crate::{Error, Result};

/// A cluster that is electing a leader does not answer at all.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);

pub struct Streams {
    jetstream: jetstream::Context,
    replicas: usize,
}

impl Streams {
    pub fn new(client: async_nats::Client, replicas: usize) -> Self {
        Self { jetstream: jetstream::ContextBuilder::new().timeout(ANSWER_PATIENCE).build(client), replicas }
    }

    /// One that exists stays as it is.
    pub async fn declare(&self, config: stream::Config) -> Result<()> {
        let config = stream::Config { num_replicas: self.replicas, ..config };
        let found = self.jetstream.get_stream(&config.name);
        found.or_else(|_| self.jetstream.create_stream(&config)).await.map(drop).map_err(Error::nats)
    }

    pub async fn declare_consumer(&self, stream: &str, name: &str, config: pull::Config) -> Result<()> {
        let config = pull::Config { durable_name: Some(name.to_owned()), ..config };
        let found = self.jetstream.get_consumer_from_stream(name, stream);
        let declared = found.or_else(|_| self.jetstream.create_consumer_on_stream(config, stream));
        declared.await.map(drop::<PullConsumer>).map_err(Error::nats)
    }
}
