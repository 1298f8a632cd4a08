//! What a coordinator is started with.

use std::path::PathBuf;
use std::time::Duration;

use droveway_proto::v1::{Limits, Ticket};
use tokio::sync::mpsc;

use crate::maintenance::Retention;
use crate::store::postgres::DatabaseUrl;
use crate::telemetry::Otlp;

/// The capacity for the channel of [`Transport::InProcess`].
pub const IN_PROCESS_TICKETS_MAX: usize = 1 << 16;

pub struct Settings {
    pub data: PathBuf,
    /// With `None`, the coordinator is alone, and its store is in the data folder.
    pub cluster: Option<ClusterSettings>,
    /// An `s3://` or `file://` URL. With `None`, blobs are in the data folder.
    pub blobs: Option<String>,
    /// With `None`, the key is in the data folder.
    pub secrets_key: Option<PathBuf>,
    pub lease: Duration,
    /// How long a task whose lease has run out stays frozen before it is killed.
    pub freeze: Duration,
    /// A folder through which coordinators that each have their own store share cached results.
    pub shared_cache: Option<PathBuf>,
    /// With `None`, nothing is ever removed by itself.
    pub retain: Option<Retention>,
    pub limits: Limits,
    /// It names the store, and is read when that is created.
    pub store_tag: String,
    /// Where traces go.
    pub otlp: Option<Otlp>,
}

/// For one of several coordinators. All of them must have the same blobs and the same secrets key.
pub struct ClusterSettings {
    pub database: DatabaseUrl,
    /// The URL at which peers and workers reach its gRPC server.
    pub address: String,
    /// In PEM, for the certificates of peers. With `None`, the system's count.
    pub authorities: Option<Vec<u8>>,
    /// The commit whose loss the operator has accepted.
    pub accepted_loss: Option<String>,
}

/// How tasks reach workers.
#[derive(Clone)]
pub enum Transport {
    /// JetStream, which also gets the events. Streams that have to be created get so many replicas, or with
    /// `None` as many as suit the server.
    Nats { client: async_nats::Client, replicas: Option<usize> },
    /// To a worker in this process. It has the submitter's image store, so images are not uploaded.
    InProcess(mpsc::Sender<(String, Ticket)>),
}
