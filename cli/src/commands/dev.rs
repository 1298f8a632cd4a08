//! A whole cluster on loopback: a real nats-server, and the coordinator and workers in this process.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use droveway_coordinator::{ADMIN_TOKEN_FILE, WORKER_TOKEN_FILE};
use droveway_proto::Client;
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};

use super::doctor::find_program;
use super::serve::{keep_running, start_coordinator, start_worker};
use crate::args::{DevArgs, NatsArgs};
use crate::engine::{home, read_token};
use crate::output::{print, tell};
use crate::{Error, Result, interruption};

pub async fn dev(mut args: DevArgs) -> Result<()> {
    let listen = args.serve.listen;
    let next_port = if listen.port() == 0 { 0 } else { listen.port().wrapping_add(1) };
    args.serve.http.get_or_insert((listen.ip(), next_port).into());
    args.serve.check_plain_text()?;
    let interrupted = interruption()?;
    let data = args.data.clone().map_or_else(|| home().map(|home| home.join("dev")), Ok)?;
    let data = std::path::absolute(data).map_err(Error::input)?;
    let (mut nats_server, nats) = start_nats(&data.join("nats")).await?;
    let own_nats = NatsArgs { urls: Some(nats.clone()), ..NatsArgs::default() };
    let served = async {
        let tokens = data.join("coordinator");
        let (coordinator, address, http) =
            start_coordinator(&args.serve, tokens.clone(), (own_nats.connect().await?, None), None).await?;
        let (server, mut parts) = (format!("http://{address}"), vec![coordinator]);
        for name in (1..=args.workers).map(|number| format!("worker-{number}")) {
            let settings = args.offer.settings(data.join(&name), Some(name), Duration::ZERO);
            let client = Client::new(&server, &read_token(&tokens.join(WORKER_TOKEN_FILE))?)?;
            parts.push(start_worker(settings, client, own_nats.connect().await?).await?);
        }
        // The link signs in only where a person reads it; a log gets no token.
        let token = read_token(&tokens.join(ADMIN_TOKEN_FILE))?;
        let sign_in = if console::user_attended_stderr() { format!("#token={}", token.trim()) } else { String::new() };
        http.inspect(|http| tell!("\nThe dashboard is at http://{http}/{sign_in}"));
        tell!("The cluster is up, and Ctrl-C stops it. To use it from another shell:\n");
        let token_file = tokens.join(ADMIN_TOKEN_FILE).display().to_string().replace('\'', r"'\''");
        print(format!(
            "export DROVEWAY_SERVER={server} DROVEWAY_NATS={nats} DROVEWAY_TOKEN=\"$(cat '{token_file}')\""
        ))?;
        tell!();
        keep_running(parts, interrupted).await
    };
    let served = served.await;
    if let Some(pid) = nats_server.id().and_then(|id| Pid::from_raw(id as i32)) {
        let _ = rustix::process::kill_process(pid, Signal::INT);
        let _ = tokio::time::timeout(Duration::from_secs(5), nats_server.wait()).await;
    }
    served
}

/// Returns the server and its URL. It takes a free port, since Debian's package runs a server of its own on the usual one.
#[allow(unsafe_code)]
async fn start_nats(folder: &Path) -> Result<(Child, String)> {
    let program = find_program("nats-server").ok_or_else(|| {
        Error::unavailable("`dev` needs nats-server: run `apt-get install nats-server`, or put it on PATH")
    })?;
    let failed = |cause| Error::unavailable(format!("cannot start nats-server in {}: {cause}", folder.display()));
    std::fs::create_dir_all(folder).map_err(failed)?;
    let log = std::fs::File::options().create(true).append(true).open(folder.join("log")).map_err(failed)?;
    // The server inherits the lock with its log, and so holds it for as long as it runs.
    log.try_lock().map_err(|_| {
        Error::unavailable(format!("another `droveway dev` is using {}; --data takes another folder", folder.display()))
    })?;
    let mut command = Command::new(program);
    command
        .args(["--jetstream", "--addr", "127.0.0.1", "--port", "-1", "--store_dir"])
        .arg(folder)
        .arg("--ports_file_dir")
        .arg(folder);
    // In a group of its own, it outlasts Ctrl-C until its clients have gone.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).process_group(0).kill_on_drop(true);
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let mut child = command.spawn().map_err(failed)?;

    let ports = folder.join(format!("nats-server_{}.ports", child.id().unwrap_or_default()));
    let began = Instant::now();
    while child.try_wait().map_err(failed)?.is_none() && began.elapsed() < Duration::from_secs(30) {
        let ports: serde_json::Value =
            std::fs::read(&ports).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        if let Some(url) = ports["nats"][0].as_str() {
            return Ok((child, url.to_owned()));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Err(Error::unavailable(format!("nats-server did not start; see {}", folder.join("log").display())))
}
