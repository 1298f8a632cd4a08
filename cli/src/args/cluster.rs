//! The options of a cluster's own processes.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use droveway_coordinator::DatabaseUrl;
use droveway_worker::{ImageCache, IndexChoice, Indexes};
use ipnet::IpNet;
use url::Url;

use super::{range, slots, usual_slots, volume};
use crate::limits::LimitArgs;

#[derive(clap::Args, Clone)]
pub struct ServeArgs {
    /// The address of the gRPC API
    #[arg(long, default_value = "127.0.0.1:7420", value_name = "ADDR")]
    pub listen: SocketAddr,
    /// The address of the dashboard, webhooks, metrics and probes [default for dev: the port after that of --listen]
    #[arg(long, value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    /// Send traces to this OTLP receiver, such as http://127.0.0.1:4318 [default: as the OTEL_* variables say]
    #[arg(long, value_name = "URL")]
    pub otlp: Option<String>,
    /// How long a worker may be silent before its tasks go to another
    #[arg(long, default_value = "30s", value_parser = lease, value_name = "TIME")]
    pub lease: Duration,
    /// How long a task stays frozen on a worker that cannot reach the coordinator, before it is killed
    #[arg(long, default_value = "10m", value_parser = freeze, value_name = "TIME")]
    pub freeze: Duration,
    /// How long a run is kept after its end
    #[arg(long, default_value = "30d", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub retain: Duration,
    /// How long the audit record is kept
    #[arg(long, default_value = "400d", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub retain_audit: Duration,
    /// Keep blobs in s3://BUCKET/PREFIX, which the AWS_* variables describe, or in file:///PATH [default: the data folder]
    #[arg(long, value_name = "URL")]
    pub blobs: Option<String>,
    /// A file with the key that encrypts secrets [default: secrets.key in the data folder]
    #[arg(long, value_name = "FILE")]
    pub secrets_key: Option<PathBuf>,
    /// Serve without TLS on an address that is not loopback
    #[arg(long)]
    pub insecure: bool,
    #[command(flatten)]
    pub limits: LimitArgs,
}

#[derive(clap::Args)]
pub struct CoordinatorArgs {
    #[command(flatten)]
    pub serve: ServeArgs,
    /// Serve gRPC and HTTP over TLS, with this certificate and its chain in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key", conflicts_with = "insecure")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub nats: NatsArgs,
    /// Copies of each stream that it creates [default: 3 if JetStream is clustered, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
    pub nats_replicas: Option<u8>,
    /// For the store, and the files admin.token and worker.token [default: DROVEWAY_HOME/coordinator]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub store: StoreArgs,
    /// With --store: where the other coordinators and the workers reach this one [default: the address of --listen]
    #[arg(long, env = "DROVEWAY_ADVERTISE", value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    /// With --store: start although the database has lost the commit that the refusal names
    #[arg(long, value_name = "COMMIT")]
    pub accept_loss: Option<String>,
}

#[derive(clap::Args)]
pub struct StoreArgs {
    /// The PostgreSQL database that several coordinators share, such as postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long = "store", env = "DROVEWAY_STORE", hide_env_values = true, value_name = "URL")]
    url: Option<String>,
}

impl StoreArgs {
    pub fn database(&self) -> crate::Result<Option<DatabaseUrl>> {
        Ok(self.url.as_deref().filter(|url| !url.is_empty()).map(DatabaseUrl::parse).transpose()?)
    }
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    #[command(flatten)]
    pub nats: NatsArgs,
    /// For images and the files of running tasks [default: DROVEWAY_HOME/worker]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub offer: OfferArgs,
    /// The address of /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    /// What `get` calls this worker [default: the host's name]
    #[arg(long)]
    pub name: Option<String>,
    /// How long its tasks may go on after SIGTERM, before they are stopped and handed back
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub grace: Duration,
}

#[derive(clap::Args, Default)]
pub struct NatsArgs {
    /// NATS servers with JetStream, separated by commas. A URL may hold USER:PASSWORD@ or TOKEN@, and start with tls://
    /// [default for a coordinator or worker: nats://127.0.0.1:4222]
    #[arg(long = "nats", env = "DROVEWAY_NATS", hide_env_values = true, value_name = "URL")]
    pub urls: Option<String>,
    /// A NATS credentials file, with a JWT and its seed
    #[arg(long, env = "DROVEWAY_NATS_CREDS", value_name = "FILE")]
    pub nats_creds: Option<PathBuf>,
    /// Require TLS of NATS, and trust these authorities in PEM
    #[arg(long, env = "DROVEWAY_NATS_CA", value_name = "FILE")]
    pub nats_ca: Option<PathBuf>,
    /// A client certificate for NATS, in PEM
    #[arg(long, env = "DROVEWAY_NATS_CERT", value_name = "FILE", requires = "nats_key")]
    pub nats_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "DROVEWAY_NATS_KEY", value_name = "FILE", requires = "nats_cert")]
    pub nats_key: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct DevArgs {
    #[command(flatten)]
    pub serve: ServeArgs,
    /// [default: DROVEWAY_HOME/dev]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Start so many coordinators, on a PostgreSQL of their own [default: one, with no database]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=7))]
    pub coordinators: Option<u8>,
    /// How many workers to start
    #[arg(long, default_value_t = 2, value_name = "N")]
    pub workers: u8,
    #[command(flatten)]
    pub offer: OfferArgs,
}

/// What a worker offers.
#[derive(clap::Args)]
pub struct OfferArgs {
    /// Tasks that a worker runs at a time
    #[arg(long, default_value_t = usual_slots(), value_parser = slots(), value_name = "N")]
    pub slots: u32,
    /// A queue to serve; give it once for each
    #[arg(long = "queue", default_value = "default", value_name = "Q")]
    pub queues: Vec<String>,
    /// A folder that tasks may mount by name, read-only
    #[arg(long = "volume", value_name = "NAME=DIR", value_parser = volume)]
    pub volumes: Vec<(String, PathBuf)>,
    /// Memory that its tasks may reserve in all [default: what its cgroup or the host has]
    #[arg(long, value_name = "SIZE", value_parser = crate::limits::bytes)]
    pub memory: Option<u64>,
    /// Cores that its tasks may reserve in all [default: what its cgroup or the host has]
    #[arg(long, value_name = "CORES")]
    pub cpu: Option<f64>,
    /// Disk for images, past which those used longest ago are removed [default: a quarter of the disk]
    #[arg(long, value_name = "SIZE", value_parser = crate::limits::bytes)]
    pub image_cache: Option<u64>,
    /// A private or local range that tasks may reach; give it once for each
    #[arg(long, value_name = "CIDR", value_parser = range)]
    pub allow_net: Vec<IpNet>,
    /// A namespace beside `default` that may use the worker's model and MCP keys, or `*`; give it once for each
    #[arg(long = "model-namespace", env = "DROVEWAY_MODEL_NAMESPACES", value_delimiter = ',', value_name = "NAME")]
    pub model_namespaces: Vec<String>,
    #[command(flatten)]
    pub indexes: IndexArgs,
}

/// Where the builds of images get their packages. Each of these hosts is open to a build, even at a private address.
#[derive(clap::Args)]
pub struct IndexArgs {
    /// For builds: pip's index, in place of PyPI; give it again for each extra one
    #[arg(
        long = "pip-index",
        env = "DROVEWAY_PIP_INDEX",
        hide_env_values = true,
        value_delimiter = ' ',
        value_name = "URL"
    )]
    pip: Vec<Url>,
    /// For builds: a mirror of Debian's archive
    #[arg(long, env = "DROVEWAY_DEBIAN_MIRROR", hide_env_values = true, value_name = "URL")]
    debian_mirror: Option<Url>,
    /// For builds: a line of sources.list, in place of the image's sources; give it once for each
    #[arg(long = "apt-source", env = "DROVEWAY_APT_SOURCE", hide_env_values = true, value_name = "LINE")]
    apt_sources: Vec<String>,
    /// For builds: an HTTP proxy for pip and apt
    #[arg(long, env = "DROVEWAY_INDEX_PROXY", hide_env_values = true, value_name = "URL")]
    index_proxy: Option<Url>,
}

impl IndexArgs {
    pub fn are_given(&self) -> bool {
        !self.pip.is_empty()
            || !self.apt_sources.is_empty()
            || self.debian_mirror.is_some()
            || self.index_proxy.is_some()
    }

    fn choice(&self) -> IndexChoice {
        IndexChoice::Given(Arc::new(Indexes {
            pip_index: self.pip.first().cloned(),
            pip_extra_indexes: self.pip.iter().skip(1).cloned().collect(),
            apt_sources: self.apt_sources.clone(),
            debian_mirror: self.debian_mirror.clone(),
            pip_proxy: self.index_proxy.clone(),
            apt_proxy: self.index_proxy.clone(),
            ..Indexes::default()
        }))
    }
}

impl OfferArgs {
    pub fn settings(&self, data: PathBuf, name: Option<String>, grace: Duration) -> droveway_worker::Settings {
        let queues = self.queues.clone();
        let volumes = self.volumes.iter().cloned().collect();
        let cpu_millis = self.cpu.map(|cores| (cores * 1000.0) as u64);
        droveway_worker::Settings {
            images: data.join("images"),
            image_cache: self.image_cache.map_or(ImageCache::QuarterOfTheDisk, ImageCache::Bytes),
            data,
            name,
            slots: self.slots,
            queues,
            volumes,
            memory_bytes: self.memory,
            cpu_millis,
            allow_net: self.allow_net.clone(),
            variables: crate::engine::model_settings(),
            model_namespaces: self.model_namespaces.iter().cloned().chain(["default".to_owned()]).collect(),
            indexes: self.indexes.choice(),
            grace,
            http: None,
        }
    }
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    let allowed = Duration::from_secs(1)..=Duration::from_secs(86_400);
    allowed.contains(&lease).then_some(lease).ok_or_else(|| "a lease lasts from 1s to 24h".to_owned())
}

fn freeze(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    (time <= Duration::from_secs(7 * 86_400)).then_some(time).ok_or_else(|| "it is at most 7d".to_owned())
}
