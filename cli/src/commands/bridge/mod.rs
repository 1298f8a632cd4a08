//! `bridge`, through which the SDKs do all that the command line does. docs/architecture.md has its protocol.

mod airalogy;
mod calls;
mod engines;
mod fault;
mod lines;
mod request;
mod submitting;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use self::calls::{Answers, perform};
use self::engines::Engines;
use self::fault::{Fault, Kind};
use self::request::Request;
use crate::args::{EngineArgs, Global};
use crate::output::print;
use crate::{Error, Result, interruption};

/// Of a call that is safe to repeat. With a list of coordinators, a later one goes to another.
const TRIES_MAX: u32 = 3;
const PAUSE: Duration = Duration::from_millis(200);
/// A call that has failed after longer has had its patience already.
const REPEATED_WITHIN: Duration = Duration::from_secs(10);

type Reader = tokio::io::Lines<BufReader<tokio::net::unix::OwnedReadHalf>>;

/// Prints the path of its socket, and serves it until stdin ends.
pub async fn serve(global: &Global, args: &EngineArgs) -> Result<()> {
    let unusable = |cause| Error::unavailable(format!("cannot listen in the temporary folder: {cause}"));
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("droveway-").permissions(private).tempdir().map_err(unusable)?;
    let socket = folder.path().join("bridge");
    let listener = UnixListener::bind(&socket).map_err(unusable)?;
    crate::descriptors::allow_many_files();
    let engines = Engines::new(global, args);
    let mut interrupted = std::pin::pin!(interruption()?);
    let mut orphaned = std::pin::pin!(async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await });
    print(socket.display())?;
    let mut calls = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((connection, _)) => calls.push(attend(&engines, connection)),
                // It is out of descriptors.
                Err(_) => tokio::time::sleep(PAUSE).await,
            },
            Some(()) = calls.next() => {}
            _ = &mut orphaned => break,
            () = &mut interrupted => break,
        }
    }
    drop(calls);
    engines.close().await
}

/// A connection carries one call.
async fn attend(engines: &Engines<'_>, connection: UnixStream) {
    let (reading, writing) = connection.into_split();
    let mut reader = BufReader::new(reading).lines();
    let mut answers = Answers::new(writing);
    let Ok(Some(line)) = reader.next_line().await else { return };
    let done = match serde_json::from_str::<Request>(&line) {
        Ok(request) => answer(engines, &request, reader, &mut answers).await,
        Err(cause) => Err(Fault::new(Kind::Invalid, cause)),
    };
    let _ = answers.end(done).await;
}

async fn answer(engines: &Engines<'_>, request: &Request, reader: Reader, answers: &mut Answers) -> calls::Done {
    let (mut rows, mut watched) = if request.has_rows() { (Some(reader), None) } else { (None, Some(reader)) };
    let began = Instant::now();
    let mut tries = 0;
    loop {
        let engine = engines.open(request.target()).await?;
        let is_joined = engine.as_ref().is_some_and(|engine| !engine.is_remote() && !engine.is_in_this_process());
        let hung_up = async {
            match &mut watched {
                // A list opens and closes local stores, which must not be left half closed.
                Some(reader) if !matches!(request, Request::List { .. }) => drop(reader.next_line().await),
                _ => std::future::pending().await,
            }
        };
        let done = tokio::select! {
            done = Box::pin(perform(engines, engine.as_deref(), request, rows.take(), answers)) => done,
            () = hung_up => Err(Fault::new(Kind::Invalid, "the caller has hung up")),
        };
        if done.is_ok() {
            engines.open(request.target_afterwards()).await?;
        }
        drop(engine);
        engines.close_unused().await?;
        tries += 1;
        // The process whose store it had joined may have ended, and the store is then opened here.
        let may_repeat = request.is_safe_to_repeat() && (is_joined || began.elapsed() < REPEATED_WITHIN);
        if !(may_repeat && tries < TRIES_MAX && done.as_ref().is_err_and(|fault| fault.kind == Kind::Unavailable)) {
            return done;
        }
        tokio::time::sleep(PAUSE).await;
    }
}
