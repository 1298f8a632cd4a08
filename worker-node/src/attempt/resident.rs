//! Calls to programs that stay in their containers between tasks. [`Call`] gives the protocol.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use droveway_proto::v1::Value;
use droveway_runtime_api::{Artifact, Call, Called, Host};
use droveway_sandbox::files::files_in;
use droveway_sandbox::{Exit, Input, Network, Process, Running};
use droveway_workflow::task::Container as Settings;
use droveway_workflow::{Failure, code};
use tokio::io::Interest;

use super::Attempt;
use super::disk::{check_disk_at_the_end, watch_disk};
use super::exits::judge;
use crate::egress::Egress;
use crate::failures::{of_disk, of_sandbox, off_runtime};
use crate::notes::Notes;
use crate::pump::{Ending, hear};
use crate::spares::Mounted;
use crate::warm_pool::WarmPool;

const IDLE_LIFE: Duration = Duration::from_secs(60);
const START_PATIENCE: Duration = Duration::from_secs(120);
const RESET_PATIENCE: Duration = Duration::from_secs(2);
const READY: &str = "ready";
const READ_BYTES_MAX: u64 = 16 << 10;
const FILES_MAX: usize = 10_000;

/// All that calls must have in common to share a resident.
#[derive(PartialEq)]
pub struct PoolKey {
    namespace: String,
    image: String,
    source: String,
    files: Option<Value>,
    argv: Vec<String>,
    /// With the values of secrets.
    env: Vec<(String, String)>,
    settings: Settings,
}

pub struct Resident {
    running: Running,
    mounted: Mounted,
    /// It is served only during a call.
    network: Option<Arc<Network>>,
    /// The fingerprint of its files before its first call.
    clean: Option<u64>,
}

pub fn pool(slots: u32) -> WarmPool<PoolKey, Resident> {
    WarmPool::new(slots as usize, IDLE_LIFE)
}

async fn say(socket: Option<&tokio::net::UnixStream>, mut bytes: &[u8]) -> io::Result<()> {
    let socket = socket.ok_or(io::ErrorKind::NotConnected)?;
    while !bytes.is_empty() {
        let send = || Ok(rustix::net::send(socket, bytes, rustix::net::SendFlags::NOSIGNAL)?);
        bytes = &bytes[socket.async_io(Interest::WRITABLE, send).await?..];
    }
    Ok(())
}

impl Resident {
    async fn fingerprint(&self) -> Option<u64> {
        tokio::task::spawn_blocking(self.mounted.container.changes()).await.ok()?
    }

    /// `None` if the last call has left anything.
    async fn reset(mut self) -> Option<Self> {
        self.running.controls.extend(Instant::now() + 2 * IDLE_LIFE).await;
        let socket = self.running.socket.clone()?;
        let mut said = [0; 16];
        say(Some(&socket), b"\n").await.ok()?;
        let length = tokio::time::timeout(RESET_PATIENCE, hear(&socket, &mut said)).await.ok()?;
        let is_clean = said[..length].trim_ascii() == READY.as_bytes() && self.fingerprint().await? == self.clean?;
        is_clean.then_some(self)
    }
}

impl Attempt {
    pub(super) async fn call_resident(&mut self, call: Call) -> Result<Called, Failure> {
        let user = &self.unless_stopped(self.image()).await?.user;
        let mut process = Process { input: Input::Socket, ..self.process(call.argv.clone(), &call.container, user)? };
        process.own_folders.push(call.own_folder.to_owned());
        let pool_key = PoolKey {
            namespace: self.task.namespace.clone(),
            image: self.task.image.clone(),
            source: self.task.source.clone(),
            files: self.task.files.clone(),
            argv: process.argv.clone(),
            env: process.env.clone(),
            // Without cgroups, the timeout and the CPU share make a limit that the resident keeps.
            settings: Settings {
                timeout: call.container.timeout.filter(|_| process.limits.cpu_millis.is_some()),
                ..call.container.clone()
            },
        };
        let mut resident = match self.shared.residents.take(&pool_key).await {
            Some(resident) => resident,
            None => self.start_resident(&call, &process).await?,
        };
        let Resident { running, mounted, network, .. } = &mut resident;
        let disk_bytes = process.limits.file_bytes;
        let container = &mounted.container;
        let socket = running.socket.clone();
        let env: serde_json::Value = self.own_variables().into_iter().collect();
        let line = format!("{{\"env\":{env},\"request\":{}}}\n", call.request);
        // If it cannot be sent, the resident has ended, as the pump will tell.
        let watch =
            async { tokio::join!(say(socket.as_deref(), line.as_bytes()), watch_disk(container, disk_bytes)).1 };
        let mut notes = Notes::new();
        let guard = self.guard(Some(&call.container.network));
        let egress = network.clone().map(|network| Egress::serve(network, guard, notes.sender.clone()));
        let attended = self.pump(&mut notes, process.limits.time).attend(running, watch).await;
        let attended = self.flush(egress, attended, process.limits.time).await;
        let usage = running.controls.take_usage().await;
        self.meters.add_usage(usage.unwrap_or_else(|| container.readings().borrow().usage));
        let (ending, kept) = attended?;
        let (status, ran_out_of_memory) = match ending {
            Ending::Said(status) => (status.parse().unwrap_or(1), running.controls.ran_out_of_memory()),
            Ending::Exit(Exit::Code(status @ 1..)) => (status, false),
            Ending::Exit(Exit::Signal(signal)) => (128 + signal, false),
            Ending::Exit(Exit::OutOfMemory) => (137, true),
            Ending::Exit(exit) => judge(&exit, &process).map(|()| (1, false))?,
        };
        // A call that has lost a process to the limit has failed, whatever it made of that.
        let status = if ran_out_of_memory && status == 0 { 137 } else { status };
        if let Err(failure) = judge(&Exit::OutOfMemory, &process)
            && ran_out_of_memory
        {
            self.note(&failure.message);
        }
        check_disk_at_the_end(container, disk_bytes, status == 0).await?;
        let output_file = self.read_output_file(container)?;
        let mut artifacts = BTreeMap::new();
        let out = container.open_folder("/out").map_err(of_sandbox(code::OUTPUT))?;
        if let Some((ending, folder)) = call.artifacts.zip(out) {
            self.archive = self.collector().upload(folder.try_clone().map_err(of_disk)?).await?;
            if !self.archive.is_empty() {
                artifacts = off_runtime(move || list(&folder, ending)).await?;
            }
        }
        if status == 0 && !ran_out_of_memory {
            self.shared.residents.put(pool_key, resident.reset());
        }
        let stderr = String::from_utf8_lossy(&kept.stderr_end).into_owned();
        Ok(Called { status, ran_out_of_memory, stderr, output_file, artifacts })
    }

    async fn start_resident(&mut self, call: &Call, process: &Process) -> Result<Resident, Failure> {
        let mounted = self.unless_stopped(self.prepare(false)).await?;
        let unusable = of_sandbox(code::START);
        let container = &mounted.container;
        container.add_folder("/droveway").map_err(&unusable)?;
        for (path, text) in call.files {
            let path = format!("/droveway/{path}");
            if let Some((folder, _)) = path.rsplit_once('/').filter(|(folder, _)| !container.has_changed(folder)) {
                container.add_folder(folder).map_err(&unusable)?;
            }
            container.add_file(&path).map_err(&unusable)?.write_all(text.as_bytes()).map_err(of_disk)?;
        }
        // Fetching the image may have outlasted the deadline that the process was given.
        let process = &Process { deadline: Some(self.lease_state.borrow().deadline), ..process.clone() };
        let network = self.open_network(container, &call.container).await?;
        let mut running = container.start(process).await.map_err(unusable)?;
        let watch = watch_disk(container, process.limits.file_bytes);
        let (ending, kept) = self.pump(&mut Notes::new(), START_PATIENCE).attend(&mut running, watch).await?;
        match ending {
            Ending::Said(word) if word == READY => {}
            Ending::Exit(exit @ (Exit::NotStarted(_) | Exit::DeadlinePassed | Exit::OutOfMemory)) => {
                judge(&exit, process)?
            }
            _ => {
                let stderr = String::from_utf8_lossy(&kept.stderr_end);
                let cause = stderr.lines().next_back().unwrap_or_default();
                return Err(Failure::new(code::START, format!("the runner did not start: {cause}")));
            }
        }
        let mut resident = Resident { running, mounted, network, clean: None };
        resident.clean = resident.fingerprint().await;
        Ok(resident)
    }
}

fn list(folder: &OwnedFd, read_ending: &str) -> Result<BTreeMap<String, Artifact>, Failure> {
    let described = |found: io::Result<(String, std::fs::File)>| {
        let (name, file) = found?;
        let size = file.metadata()?.len();
        let mut content = None;
        if name.ends_with(read_ending) && size <= READ_BYTES_MAX {
            file.take(size).read_to_end(content.insert(Vec::new()))?;
        }
        Ok((name, Artifact { size, content }))
    };
    let listed: io::Result<BTreeMap<_, _>> =
        files_in(folder).and_then(|files| files.take(FILES_MAX + 1).map(described).collect());
    Some(listed.map_err(of_disk)?).filter(|listed| listed.len() <= FILES_MAX).ok_or_else(|| {
        Failure::new(code::TOO_LARGE, format!("the call has left over {FILES_MAX} files in /out, which is the limit"))
    })
}
