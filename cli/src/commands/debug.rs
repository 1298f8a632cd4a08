//! `debug`: a shell on this machine in a task's container.

use std::io::{self, IsTerminal};
use std::net::Shutdown;
use std::sync::Arc;

use droveway_proto::Client;
use droveway_worker::{DebugContainer, DebugRequest, Debugger};
use droveway_workflow::{Failure, Workflow, code};

use tokio::signal::unix::{SignalKind, signal};

use crate::args::{DebugArgs, Global};
use crate::engine::{Embedded, Engine, home, local_worker};
use crate::output::{plain, tell};
use crate::terminal::Attached;
use crate::{Error, Result, interruptible};

pub async fn debug(global: &Global, args: &DebugArgs) -> Result<()> {
    let enter = async |engine: &Engine| enter(&engine.client, args).await;
    match Engine::with_run(global, &args.id, &Embedded::LOOK, enter).await? {
        0 => Ok(()),
        status => Err(Error::Exited(status as u8)),
    }
}

/// Returns the shell's exit status.
async fn enter(client: &Client, args: &DebugArgs) -> Result<i32> {
    let mut task = client.task(&args.id, &args.node).await?;
    let limits = client.describe().await?.limits.unwrap_or_default();
    for name in &args.secrets {
        task.secrets.insert(name.clone(), secret(name)?);
    }
    std::fs::create_dir_all(home()?).map_err(Error::unavailable)?;
    let scratch = tempfile::Builder::new().prefix("debug-").tempdir_in(home()?).map_err(Error::unavailable)?;
    let settings = droveway_worker::Settings {
        volumes: args.volumes.iter().cloned().collect(),
        allow_net: args.allow_net.clone(),
        ..local_worker(scratch.path().join("worker"))?
    };
    let debugger = Debugger::start(&settings, client.clone()).await?;
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let terminal = has_terminal.then(|| std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned()));
    let attend = async {
        let request = DebugRequest { argv: args.command.clone(), terminal };
        let container = debugger.enter(task, limits, request).await.map_err(of_failure)?;
        for remark in &container.remarks {
            tell!("note: {}", plain(remark));
        }
        if has_terminal { on_terminal(container).await } else { on_pipes(container).await }
    };
    // Its files must go when the terminal is closed too.
    let mut hangup = signal(SignalKind::hangup()).map_err(Error::unavailable)?;
    let status = tokio::select! {
        status = interruptible(attend) => status.map_err(|error| error.within(&args.node)),
        _ = hangup.recv() => Err(Error::Failed),
    };
    debugger.stop().await;
    status
}

fn secret(name: &str) -> Result<String> {
    if !Workflow::is_secret_name(name) {
        return Err(Error::input("--secret takes the name of one of your variables, and no value"));
    }
    std::env::var(name).map_err(|_| Error::input(format!("--secret {name}: that variable is not set, or is not UTF-8")))
}

fn of_failure(failure: Failure) -> Error {
    if failure.code == code::WORKER_LOST { Error::unavailable(failure) } else { Error::input(failure) }
}

async fn on_terminal(mut container: DebugContainer) -> Result<i32> {
    let attached = container.running.terminal.take().map(Attached::to).transpose().map_err(Error::unavailable)?;
    let status = container.wait(|line| eprint!("droveway: {}\r\n", plain(line))).await;
    if let Some(attached) = attached {
        attached.finish().await;
    }
    status.map_err(of_failure)
}

async fn on_pipes(mut container: DebugContainer) -> Result<i32> {
    if let Some(socket) = container.running.socket.take().and_then(Arc::into_inner) {
        let mut input = socket.into_std().map_err(Error::unavailable)?;
        input.set_nonblocking(false).map_err(Error::unavailable)?;
        // Not joined: stdin may stay open when the program has ended.
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut input);
            input.shutdown(Shutdown::Write)
        });
    }
    let stdout = pass_on(&container.running.stdout, io::stdout())?;
    let stderr = pass_on(&container.running.stderr, io::stderr())?;
    let status = container.wait(|line| tell!("droveway: {}", plain(line))).await;
    stdout.await?;
    stderr.await?;
    status.map_err(of_failure)
}

/// Copies a pipe to its end, even if nobody reads the copy.
fn pass_on(
    pipe: impl std::os::fd::AsFd,
    mut output: impl io::Write + Send + 'static,
) -> Result<tokio::task::JoinHandle<()>> {
    let mut pipe = std::fs::File::from(pipe.as_fd().try_clone_to_owned().map_err(Error::unavailable)?);
    rustix::io::ioctl_fionbio(&pipe, false).map_err(Error::unavailable)?;
    Ok(tokio::task::spawn_blocking(move || {
        let _ = io::copy(&mut pipe, &mut output).and_then(|_| output.flush());
        let _ = io::copy(&mut pipe, &mut io::sink());
    }))
}
