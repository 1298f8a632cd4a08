//! The two processes of a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;

use droveway_coordinator::{Coordinator, Listener, Otlp, Retention, Tls, Transport};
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

/// Returns the addresses of gRPC and HTTP too.
pub async fn start_coordinator(
    args: &ServeArgs,
    data: PathBuf,
    (client, replicas): (async_nats::Client, Option<u8>),
    tls: Option<Tls>,
) -> Result<(Part, SocketAddr, Option<SocketAddr>)> {
    allow_many_files();
    let nats = client.server_info();
    if !nats.jetstream && nats.cluster.is_none() {
        return Err(Error::unavailable("nats-server runs without JetStream; start it with --jetstream"));
    }
    let replicas = replicas.map(usize::from);
    let settings = droveway_coordinator::Settings {
        data: data.clone(),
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
    let (listener, address) = listen(args.listen, "--listen").await?;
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

pub async fn coordinator(args: CoordinatorArgs) -> Result<()> {
    let data = args.data.map_or_else(|| home().map(|home| home.join("coordinator")), Ok)?;
    let tls = args.tls_cert.zip(args.tls_key).map(|(certificate, key)| Tls::load(&certificate, &key)).transpose()?;
    if tls.is_none() {
        args.serve.check_plain_text()?;
    }
    let nats = args.nats.connect().await?;
    let interrupted = interruption()?;
    let (part, ..) = start_coordinator(&args.serve, data, (nats, args.nats_replicas), tls).await?;
    keep_running(vec![part], interrupted).await
}

pub async fn worker(global: &Global, args: WorkerArgs) -> Result<()> {
    let client = global
        .remote()?
        .ok_or_else(|| Error::input("a worker needs its coordinator: set --server or DROVEWAY_SERVER"))?;
    let data = args.data.map_or_else(|| home().map(|home| home.join("worker")), Ok)?;
    let mut settings = args.offer.settings(data, args.name, args.grace);
    settings.http = listen_for_http(args.http).await?.map(|(listener, _)| listener);
    let part = start_worker(settings, client, args.nats.connect().await?).await?;
    keep_running(vec![part], interruption()?).await
}
