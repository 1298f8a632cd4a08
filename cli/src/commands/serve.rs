//! The two processes of a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;

use droveway_coordinator::{ClusterSettings, Coordinator, DatabaseUrl, Listener, Otlp, Retention, Tls, Transport};
use droveway_proto::Client;
use droveway_worker::Worker;
use futures_util::future::OptionFuture;
use tokio::net::TcpListener;

use super::doctor::{describe_limits, describe_users};
use crate::args::{CoordinatorArgs, Global, ServeArgs, WorkerArgs};
use crate::descriptors::allow_many_files;
use crate::engine::{Part, home, random_store_tag};
use crate::{Error, Result, interruptible, interruption};

/// Returns the address too, as port 0 takes a free one.
async fn listen(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr)> {
    let failed =
        |cause| Error::unavailable(format!("cannot listen on {address}: {cause}; {flag} takes another address"));
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    listener.local_addr().map(|address| (listener, address)).map_err(failed)
}

async fn listen_for_http(address: Option<SocketAddr>) -> Result<Option<(TcpListener, SocketAddr)>> {
    OptionFuture::from(address.map(|address| listen(address, "--http"))).await.transpose()
}

impl ServeArgs {
    /// For a coordinator that has no certificate.
    pub fn check_plain_text(&self) -> Result<()> {
        match [self.listen].into_iter().chain(self.http).find(|address| !address.ip().to_canonical().is_loopback()) {
            Some(address) if !self.insecure => Err(Error::input(format!(
                "{address} is not loopback, so tokens and secrets would cross the network in plain text. \
                 Give `droveway coordinator` --tls-cert and --tls-key, or --insecure on a network that you trust"
            ))),
            _ => Ok(()),
        }
    }
}

pub fn needed_with_a_database(option: &str) -> Error {
    Error::input(format!("--store needs {option}, which must be the same for all coordinators of the database"))
}

/// For one of several coordinators.
pub struct Joining {
    pub database: DatabaseUrl,
    pub advertise: Option<String>,
    pub authorities: Option<Vec<u8>>,
    pub accepted_loss: Option<String>,
}

impl Joining {
    fn check(&self, args: &ServeArgs) -> Result<()> {
        args.blobs.as_ref().ok_or_else(|| needed_with_a_database("--blobs"))?;
        args.secrets_key.as_ref().ok_or_else(|| needed_with_a_database("--secrets-key"))?;
        self.settings(args.listen, false).map(drop)
    }

    fn settings(&self, listening: SocketAddr, has_tls: bool) -> Result<ClusterSettings> {
        let advertised =
            self.advertise.clone().filter(|text| !text.is_empty()).unwrap_or_else(|| listening.to_string());
        let scheme = if has_tls { "https" } else { "http" };
        let place = advertised.split_once("://").map_or(&*advertised, |(_, place)| place).trim_end_matches('/');
        let is_reachable = |(host, port): (&str, &str)| {
            port.parse::<u16>().is_ok() && !["", "0.0.0.0", "[::]"].contains(&host) && url::Host::parse(host).is_ok()
        };
        if !place.rsplit_once(':').is_some_and(is_reachable) {
            return Err(Error::input(format!(
                "the other coordinators and the workers cannot reach {advertised:?}; give --advertise HOST:PORT"
            )));
        }
        Ok(ClusterSettings {
            database: self.database.clone(),
            address: format!("{scheme}://{place}"),
            authorities: self.authorities.clone(),
            accepted_loss: self.accepted_loss.clone(),
        })
    }
}

/// Returns the addresses of gRPC and HTTP too.
pub async fn start_coordinator(
    args: &ServeArgs,
    data: PathBuf,
    (client, replicas): (async_nats::Client, Option<u8>),
    tls: Option<Tls>,
    joining: Option<Joining>,
) -> Result<(Part, SocketAddr, Option<SocketAddr>)> {
    allow_many_files();
    let nats = client.server_info();
    if !nats.jetstream && nats.cluster.is_none() {
        return Err(Error::unavailable("nats-server runs without JetStream; start it with --jetstream"));
    }
    let replicas = replicas.map(usize::from);
    // One of several must know its port before it joins. One that is alone refuses connections until it is ready.
    let early = OptionFuture::from(joining.as_ref().map(|_| listen(args.listen, "--listen"))).await.transpose()?;
    let cluster = joining.zip(early.as_ref()).map(|(joining, (_, address))| joining.settings(*address, tls.is_some()));
    let settings = droveway_coordinator::Settings {
        data: data.clone(),
        cluster: cluster.transpose()?,
        blobs: args.blobs.clone(),
        secrets_key: args.secrets_key.clone(),
        lease: args.lease,
        freeze: args.freeze,
        shared_cache: None,
        retain: Some(Retention { runs: args.retain, audit: args.retain_audit }),
        limits: args.limits.limits(),
        store_tag: random_store_tag(),
        otlp: Otlp::from_environment(args.otlp.as_deref())?,
    };
    let coordinator = Coordinator::start(settings, Transport::Nats { client, replicas }).await?;
    let (listener, address) = match early {
        Some(listening) => listening,
        None => listen(args.listen, "--listen").await?,
    };
    let (http, http_address) = listen_for_http(args.http).await?.unzip();
    let secured = |listener| Listener::Tcp(listener, tls.clone());
    let listener = secured(listener);
    let http = http.map(secured);
    tracing::info!(%address, http = http_address.map(tracing::field::display), tls = tls.is_some(), data = %data.display(), "the coordinator is listening");
    Ok((Part::spawn(|stop| coordinator.serve(listener, http, stop)), address, http_address))
}

pub async fn start_worker(
    settings: droveway_worker::Settings,
    client: Client,
    nats: async_nats::Client,
) -> Result<Part> {
    allow_many_files();
    let slots = settings.slots;
    let queues = settings.queues.join(",");
    let worker = Worker::start(settings, client, droveway_worker::Transport::Nats(nats)).await?;
    let limits = describe_limits(worker.enforcement());
    tracing::info!(slots, queues, "the worker is ready; limits use {limits}; containers have {}", describe_users());
    Ok(Part::spawn(|stop| worker.run(stop)))
}

/// Until a signal comes or one of the parts fails. A second signal cuts the shutdown short.
pub async fn keep_running(mut parts: Vec<Part>, stop: impl Future<Output = ()>) -> Result<()> {
    let first_to_end = futures_util::future::select_all(parts.iter_mut().map(|part| &mut part.1));
    let failed = tokio::select! {
        () = stop => None,
        (ended, index, _) = first_to_end => Some((ended, index)),
    };
    let Some((ended, index)) = failed else { return interruptible(Part::stop_all(parts)).await };
    parts.remove(index);
    ended?.and(Part::stop_all(parts).await)
}

pub async fn coordinator(global: &Global, args: CoordinatorArgs) -> Result<()> {
    let data = args.data.map_or_else(|| home().map(|home| home.join("coordinator")), Ok)?;
    let tls = args.tls_cert.zip(args.tls_key).map(|(certificate, key)| Tls::load(&certificate, &key)).transpose()?;
    if tls.is_none() {
        args.serve.check_plain_text()?;
    }
    let joining = match args.store.database()? {
        Some(database) => {
            let authorities = global.authorities()?;
            Some(Joining { database, advertise: args.advertise, authorities, accepted_loss: args.accept_loss })
        }
        None if args.advertise.is_some() || args.accept_loss.is_some() => {
            return Err(Error::input("--advertise and --accept-loss need --store or DROVEWAY_STORE, which is not set"));
        }
        None => None,
    };
    joining.iter().try_for_each(|joining| joining.check(&args.serve))?;
    let mut interrupted = std::pin::pin!(interruption()?);
    let start = async {
        let nats = args.nats.wait_and_connect().await?;
        start_coordinator(&args.serve, data, (nats, args.nats_replicas), tls, joining).await
    };
    let (part, ..) = tokio::select! {
        biased;
        started = start => started?,
        () = &mut interrupted => return Ok(()),
    };
    keep_running(vec![part], interrupted).await
}

pub async fn worker(global: &Global, args: WorkerArgs) -> Result<()> {
    let client = global
        .remote()?
        .ok_or_else(|| Error::input("a worker needs its coordinator: set --server or DROVEWAY_SERVER"))?;
    let data = args.data.map_or_else(|| home().map(|home| home.join("worker")), Ok)?;
    let mut settings = args.offer.settings(data, args.name, args.grace);
    settings.http = listen_for_http(args.http).await?.map(|(listener, _)| listener);
    let mut interrupted = std::pin::pin!(interruption()?);
    let nats = tokio::select! {
        nats = args.nats.wait_and_connect() => nats?,
        () = &mut interrupted => return Ok(()),
    };
    keep_running(vec![start_worker(settings, client, nats).await?], interrupted).await
}
