//! The one binary: arguments, wiring and terminal output.

mod allocator;
mod args;
mod batch;
mod builds;
mod commands;
mod descriptors;
mod dotenv;
mod engine;
mod error;
mod images;
mod keyboard;
mod limits;
mod nats;
mod output;
mod progress;
mod recipes;
mod report;
mod run_json;
mod source;
mod stage_log;
mod submission;
mod terminal;
mod transcript;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Args, Command};
use crate::error::{Error, Result};

fn main() -> ExitCode {
    droveway_sandbox::serve_if_launcher(droveway_worker::BUILT_IN);
    let args = Args::parse();
    if args.handles_files_of_containers() {
        droveway_sandbox::IdMap::take_subordinate_ids();
    }
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is already here and builds in seconds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let serves = matches!(args.command, Command::Coordinator(_) | Command::Worker(_) | Command::Dev(_));
    output::start_logging(serves, serves && args.global.json);
    // Workflows and expressions are read by recursion, to the depth that their limits allow.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(8 << 20).build();
    let done = runtime.map_err(Error::unavailable).and_then(|runtime| {
        let done = runtime.block_on(commands::dispatch(args));
        // An unpacking that was interrupted need not be waited for.
        runtime.shutdown_timeout(std::time::Duration::from_secs(1));
        done
    });
    done.map_or_else(Error::report, |()| ExitCode::SUCCESS)
}

/// Completes at the next SIGINT or SIGTERM after this call.
fn interruption() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let listen = |kind| signal(kind).map_err(Error::unavailable);
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Drops `work`, which cleans up after itself, if the user interrupts it.
async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let interrupted = interruption()?;
    tokio::select! {
        biased;
        () = interrupted => Err(Error::Interrupted),
        done = work => done,
    }
}
