//! The two processes of a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_nats::{ConnectOptions, Event, ServerAddr};
use droveway_coordinator::{Coordinator, Listener};
use droveway_proto::Client;
use droveway_worker::Worker;
use rustix::process::{Resource, Rlimit};
use tokio::net::TcpListener;

use super::doctor::describe_limits;
use crate::args::{CoordinatorArgs, Global, ServeArgs, WorkerArgs};
use crate::engine::{Part, home, random_store_tag};
use crate::{Error, Result, interruption};

/// The parts of a cluster are often started together, in no order.
const STARTUP_PATIENCE: Duration = Duration::from_secs(5);

pub async fn connect_nats(urls: &str) -> Result<async_nats::Client> {
    let servers: Vec<ServerAddr> = urls
        .split(',')
        .map(|url| url.trim().parse())
        .collect::<Result<_, _>>()
        .map_err(|cause| Error::input(format!("--nats is not a list of URLs: {cause}")))?;
    let began = Instant::now();
    loop {
        let mut options = ConnectOptions::new().name("droveway").ping_interval(Duration::from_secs(5));
        options =
            options.reconnect_delay_callback(|tries| Duration::from_millis(100).saturating_mul(tries.min(10) as u32));
        options = options.event_callback(|event| async move {
            match event {
                Event::Disconnected => tracing::warn!("lost the connection to NATS; trying again until it answers"),
                Event::Connected => tracing::info!("connected to NATS"),
                _ => {}
            }
        });
        match options.connect(&servers).await {
            Ok(client) => return Ok(client),
            Err(_) if began.elapsed() < STARTUP_PATIENCE => tokio::time::sleep(Duration::from_millis(200)).await,
            Err(cause) => {
                // Not the URL itself, which may hold a password.
                let hosts: Vec<_> =
                    servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
                return Err(Error::unavailable(format!(
                    "cannot reach NATS at {}: {cause}\nStart it with `nats-server --jetstream`, or set --nats or DROVEWAY_NATS.",
                    hosts.join(", ")
                )));
            }
        }
    }
}

async fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|cause| {
        Error::unavailable(format!("cannot listen on {address}: {cause}; {flag} takes another address"))
    })
}

/// Each connection and each task holds descriptors, and the usual soft limit is 1,024.
fn allow_many_files() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit { current: Some(maximum.unwrap_or(u64::MAX).min(1 << 16)), maximum },
    );
}

/// Returns the address of its API too.
pub async fn start_coordinator(
    args: &ServeArgs,
    data: PathBuf,
    nats: async_nats::Client,
) -> Result<(Part, SocketAddr)> {
    allow_many_files();
    let settings = droveway_coordinator::Settings {
        data: data.clone(),
        lease: args.lease,
        retain: Some(args.retain),
        limits: args.limits.limits(),
        store_tag: random_store_tag(),
    };
    let coordinator = Coordinator::start(settings, droveway_coordinator::Transport::Nats(nats)).await?;
    let listener = listen(args.listen, "--listen").await?;
    let http = match args.http {
        Some(address) => Some(listen(address, "--http").await?),
        None => None,
    };
    let address = listener.local_addr().map_err(Error::unavailable)?;
    tracing::info!(%address, data = %data.display(), "the coordinator is listening");
    Ok((Part::spawn(|stop| coordinator.serve(Listener::Tcp(listener), http, stop)), address))
}

pub async fn start_worker(
    settings: droveway_worker::Settings,
    client: Client,
    nats: async_nats::Client,
) -> Result<Part> {
    allow_many_files();
    let (slots, queues) = (settings.slots, settings.queues.join(","));
    let worker = Worker::start(settings, client, droveway_worker::Transport::Nats(nats)).await?;
    tracing::info!(slots, queues, "the worker is ready; limits use {}", describe_limits(worker.enforcement()));
    Ok(Part::spawn(|stop| worker.run(stop)))
}

/// Until a signal comes or one of the parts fails.
pub async fn keep_running(mut parts: Vec<Part>, stop: impl Future<Output = ()>) -> Result<()> {
    let first_to_end = futures_util::future::select_all(parts.iter_mut().map(|part| &mut part.1));
    let failed = tokio::select! {
        () = stop => None,
        (ended, index, _) = first_to_end => Some((ended, index)),
    };
    let Some((ended, index)) = failed else { return Part::stop_all(parts).await };
    parts.remove(index);
    ended?.and(Part::stop_all(parts).await)
}

pub async fn coordinator(args: CoordinatorArgs) -> Result<()> {
    let data = args.data.map_or_else(|| home().map(|home| home.join("coordinator")), Ok)?;
    let (part, _) = start_coordinator(&args.serve, data, connect_nats(&args.nats).await?).await?;
    keep_running(vec![part], interruption()?).await
}

pub async fn worker(global: &Global, args: WorkerArgs) -> Result<()> {
    let client = global
        .remote()?
        .ok_or_else(|| Error::input("a worker needs its coordinator: set --server or DROVEWAY_SERVER"))?;
    let data = args.data.map_or_else(|| home().map(|home| home.join("worker")), Ok)?;
    let settings = args.offer.settings(data, args.name);
    let part = start_worker(settings, client, connect_nats(&args.nats).await?).await?;
    keep_running(vec![part], interruption()?).await
}
