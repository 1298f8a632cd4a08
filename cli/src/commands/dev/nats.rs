//! The nats-server of a local cluster.

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::process::Command;

use super::server::Server;
use crate::commands::doctor::find_program;
use crate::{Error, Result};

/// Returns the server and its URL. It takes a free port, since Debian's package runs a server of its own on the usual one.
pub async fn start(folder: &Path) -> Result<(Server, String)> {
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
    let mut server = Server::start(command, log, Signal::KILL).map_err(failed)?;

    let ports = folder.join(format!("nats-server_{}.ports", server.0.id().unwrap_or_default()));
    let began = Instant::now();
    while server.0.try_wait().map_err(failed)?.is_none() && began.elapsed() < Duration::from_secs(30) {
        let ports: serde_json::Value =
            std::fs::read(&ports).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        if let Some(url) = ports["nats"][0].as_str() {
            return Ok((server, url.to_owned()));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Err(Error::unavailable(format!("nats-server did not start; see {}", folder.join("log").display())))
}
