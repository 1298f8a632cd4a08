//! A whole cluster on loopback: a real nats-server, PostgreSQL for several coordinators, and the coordinators and workers
//! in this process.

mod nats;
mod postgres;
mod server;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use droveway_coordinator::{ADMIN_TOKEN_FILE, DatabaseUrl, SECRETS_KEY_FILE, WORKER_TOKEN_FILE, make_secrets_key};
use droveway_proto::Client;
use futures_util::future::OptionFuture;

use super::serve::{Joining, keep_running, start_coordinator, start_worker};
use crate::args::{DevArgs, NatsArgs, ServeArgs};
use crate::engine::{home, read_token};
use crate::output::{print, tell};
use crate::{Error, Result, interruption};

pub async fn dev(mut args: DevArgs) -> Result<()> {
    let listen = args.serve.listen;
    args.serve.http.get_or_insert(ports_later(listen, 1));
    args.serve.check_plain_text()?;
    let interrupted = interruption()?;
    let data = args.data.clone().map_or_else(|| home().map(|home| home.join("dev")), Ok)?;
    let data = std::path::absolute(data).map_err(Error::input)?;
    let (nats_server, nats_url) = nats::start(&data.join("nats")).await?;
    let served = async {
        let folder = data.join("postgres");
        let database = OptionFuture::from(args.coordinators.map(|_| postgres::start(&folder))).await.transpose()?;
        let served = serve(args, &data, nats_url, database.as_ref().map(|database| &database.url), interrupted).await;
        OptionFuture::from(database.map(|database| database.server.stop())).await;
        served
    };
    let served = served.await;
    nats_server.stop().await;
    served
}

/// Port 0 stays as it is, and so takes a free one.
fn ports_later(address: SocketAddr, count: u16) -> SocketAddr {
    (address.ip(), if address.port() == 0 { 0 } else { address.port().wrapping_add(count) }).into()
}

/// Gives them a key and a place for blobs, unless the options do.
fn share(args: &mut ServeArgs, folder: &Path) -> Result<()> {
    let blobs =
        url::Url::from_file_path(folder.join("blobs")).map_err(|()| Error::input("the data folder has no URL"))?;
    args.blobs.get_or_insert(blobs.into());
    if args.secrets_key.is_none() {
        make_secrets_key(folder)?;
        args.secrets_key = Some(folder.join(SECRETS_KEY_FILE));
    }
    Ok(())
}

async fn serve(
    mut args: DevArgs,
    data: &Path,
    nats_url: String,
    database: Option<&DatabaseUrl>,
    interrupted: impl Future<Output = ()>,
) -> Result<()> {
    let nats = NatsArgs { urls: Some(nats_url.clone()), ..NatsArgs::default() };
    // The two kinds of store have other runs and other tokens.
    let folder_of = |index: u16| match database {
        Some(_) => data.join(format!("coordinator-{}", index + 1)),
        None => data.join("coordinator"),
    };
    if database.is_some() {
        share(&mut args.serve, &data.join("shared"))?;
    }
    let mut parts = Vec::new();
    let mut servers = Vec::new();
    let mut dashboard = None;
    for index in 0..args.coordinators.unwrap_or(1).into() {
        let listen = ports_later(args.serve.listen, 2 * index);
        let own =
            ServeArgs { listen, http: args.serve.http.map(|http| ports_later(http, 2 * index)), ..args.serve.clone() };
        let joining = database.cloned().map(|database| {
            let advertise = listen.ip().is_unspecified().then(|| format!("127.0.0.1:{}", listen.port()));
            Joining { database, advertise, authorities: None, accepted_loss: None }
        });
        let (part, address, http) =
            start_coordinator(&own, folder_of(index), (nats.connect().await?, None), None, joining).await?;
        parts.push(part);
        servers.push(format!("http://{address}"));
        dashboard = dashboard.or(http);
    }
    let server = servers.join(",");
    let tokens = folder_of(0);
    for name in (1..=args.workers).map(|number| format!("worker-{number}")) {
        let mut settings = args.offer.settings(data.join(&name), Some(name), Duration::ZERO);
        if !args.offer.indexes.are_given() {
            settings.indexes = droveway_worker::IndexChoice::OfThisHost;
        }
        let client = Client::new(&server, &read_token(&tokens.join(WORKER_TOKEN_FILE))?)?;
        parts.push(start_worker(settings, client, nats.connect().await?).await?);
    }
    // The link signs in only where a person reads it; a log gets no token.
    let token = read_token(&tokens.join(ADMIN_TOKEN_FILE))?;
    let sign_in = if console::user_attended_stderr() { format!("#token={}", token.trim()) } else { String::new() };
    dashboard.inspect(|http| tell!("\nThe dashboard is at http://{http}/{sign_in}"));
    tell!("The cluster is up, and Ctrl-C stops it. To use it from another shell:\n");
    let token_file = tokens.join(ADMIN_TOKEN_FILE).display().to_string().replace('\'', r"'\''");
    print(format!(
        "export DROVEWAY_SERVER={server} DROVEWAY_NATS={nats_url} DROVEWAY_TOKEN=\"$(cat '{token_file}')\""
    ))?;
    tell!();
    keep_running(parts, interrupted).await
}
