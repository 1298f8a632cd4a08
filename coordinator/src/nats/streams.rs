//! Makes sure of what the coordinator needs in JetStream.
//!
//! When most nodes of a NATS cluster lose their stores, the cluster forgets its streams. A node that kept its copy then
//! answers "temporarily unavailable" to each question about them, for ever, and often ahead of the node that knows
//! better. So whatever cannot be found is created, whichever the error, and a failure here says little about whether
//! publishing will work.

use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::stream::{self, StorageType};
use async_nats::jetstream::{self, ErrorCode};
use futures_util::TryFutureExt;
use serde_json::{Value, json};

use crate::{Error, Result};

/// A cluster that is electing a leader does not answer at all.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
const CLUSTER_REPLICAS: usize = 3;
/// A stream has to hold a few of the largest messages.
const STREAM_BYTES_MIN: i64 = 1 << 20;
/// Halves would often match a server's limit exactly. The full stream would then refuse messages, not drop its oldest.
const SHRINKING: i64 = 3;

pub struct Streams {
    client: async_nats::Client,
    jetstream: jetstream::Context,
    /// With `None`, as many as suit the server.
    replicas: Option<usize>,
}

impl Streams {
    pub fn new(client: async_nats::Client, replicas: Option<usize>) -> Self {
        let jetstream = jetstream::ContextBuilder::new().timeout(ANSWER_PATIENCE).build(client.clone());
        Self { client, jetstream, replicas }
    }

    /// One that exists stays as it is. A new one comes as close to `wanted` as the server and the account allow.
    pub async fn declare(&self, wanted: stream::Config) -> Result<()> {
        if self.jetstream.get_stream(&wanted.name).await.is_ok() {
            return Ok(());
        }
        let usual_replicas = if self.client.server_info().cluster.is_some() { CLUSTER_REPLICAS } else { 1 };
        let mut config = stream::Config { num_replicas: self.replicas.unwrap_or(usual_replicas), ..wanted.clone() };
        if config.storage == StorageType::File
            && let Some(share) = self.share_of_disk(config.num_replicas).await
        {
            config.max_bytes = config.max_bytes.min(share.max(STREAM_BYTES_MIN));
        }
        while let Err(error) = self.jetstream.create_stream(&config).await {
            let CreateStreamErrorKind::JetStream(refusal) = error.kind() else { return Err(Error::nats(error)) };
            config = self.ask_for_less(&wanted, config, &refusal).ok_or_else(|| Error::nats(error))?;
        }
        if (config.storage, config.max_bytes) != (wanted.storage, wanted.max_bytes) {
            let stream::Config { name, storage, max_bytes, .. } = config;
            tracing::info!(stream = name, ?storage, max_bytes, "the stream is fitted to the limits of NATS");
        }
        Ok(())
    }

    /// Half of what the account may store, if it has a limit. An account that is full refuses every message.
    async fn share_of_disk(&self, replicas: usize) -> Option<i64> {
        // async-nats's own type for this has fields that nats-server 2.9 does not send.
        let account: Value = self.jetstream.request("INFO", &json!({})).await.ok()?;
        let of_tier = account["tiers"][format!("R{replicas}")]["limits"]["max_storage"].as_i64();
        let limit = of_tier.or(account["limits"]["max_storage"].as_i64()).filter(|limit| *limit > 0)?;
        limit.checked_div(2 * replicas as i64)
    }

    /// What to try after this refusal. Copies, storage and size only ever step down, the size once more on disk.
    fn ask_for_less(
        &self,
        wanted: &stream::Config,
        config: stream::Config,
        refusal: &jetstream::Error,
    ) -> Option<stream::Config> {
        let smaller = config.max_bytes / SHRINKING;
        match refusal.error_code() {
            // A lone leaf node names a cluster too. An account may also have a tier for single copies only.
            ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED | ErrorCode::NO_LIMITS => {
                let may_choose = self.replicas.is_none() && config.num_replicas > 1;
                may_choose.then_some(stream::Config { num_replicas: 1, ..config })
            }
            _ if !is_lack_of_room(refusal) => None,
            _ if smaller >= STREAM_BYTES_MIN => Some(stream::Config { max_bytes: smaller, ..config }),
            _ if config.storage == StorageType::Memory => {
                Some(stream::Config { storage: StorageType::File, max_bytes: wanted.max_bytes, ..config })
            }
            _ => None,
        }
    }

    pub async fn declare_consumer(&self, stream: &str, name: &str, config: pull::Config) -> Result<()> {
        let config = pull::Config { durable_name: Some(name.to_owned()), ..config };
        let found = self.jetstream.get_consumer_from_stream(name, stream);
        let declared = found.or_else(|_| self.jetstream.create_consumer_on_stream(config, stream));
        declared.await.map(drop::<PullConsumer>).map_err(Error::nats)
    }
}

fn is_lack_of_room(refusal: &jetstream::Error) -> bool {
    match refusal.error_code() {
        ErrorCode::MEMORY_RESOURCES_EXCEEDED
        | ErrorCode::STORAGE_RESOURCES_EXCEEDED
        | ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED => true,
        // A cluster has the same code for nodes that are down, which is no reason to settle for less.
        ErrorCode::CLUSTER_NO_PEERS => refusal.to_string().contains("insufficient storage"),
        _ => false,
    }
}
