//! A container whose program serves an attempt for as long as that needs it.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use droveway_proto::Client;
use droveway_runtime_api::{ServiceContainer, ServiceSpec, StartedService};
use droveway_sandbox::{Input, Process, Running};
use droveway_workflow::task::Container as Settings;
use droveway_workflow::{Failure, code};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared as SharedFuture};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Attempt;
use super::artifacts::Collector;
use super::disk::watch_disk;
use super::exits::judge;
use crate::Shared;
use crate::content::Mounts;
use crate::egress::Egress;
use crate::failures::{abandoned, of_disk, of_sandbox, of_transfer, off_runtime};
use crate::notes::{Note, Notes};
use crate::spares::Mounted;

struct RunningContainer {
    mounted: Arc<Mounted>,
    shared: Arc<Shared>,
    client: Client,
    bytes_max: u64,
    collector: Collector,
    stop: DropGuard,
    ended: SharedFuture<BoxFuture<'static, Failure>>,
}

impl Attempt {
    pub(super) async fn start_tool_container(
        &self,
        spec: ServiceSpec,
        settings: &Settings,
        notes: mpsc::Sender<Vec<u8>>,
    ) -> Result<StartedService, Failure> {
        let network = if spec.is_offline { Vec::new() } else { settings.network.clone() };
        let settings = &Settings { network, ..settings.clone() };
        let user = &self.image().await?.user;
        let mut mounts = Mounts::clone(&*self.mounts().await?);
        let unusable = of_sandbox(code::START);
        let bytes_max = self.limits.artifact_bytes;
        if let Some(digest) = &spec.frozen {
            let content = self.shared.content.for_owner(&self.client, user.owner);
            mounts.add("/out", content.archive(digest, "the workspace", bytes_max).await?);
        }
        let mounted = Arc::new(self.prepare_with(&mounts, false).await?);
        mounted.container.add_folder("/droveway").map_err(&unusable)?;
        for (name, digest) in &spec.files {
            let file = mounted.container.add_file(&format!("/droveway/{name}")).map_err(&unusable)?;
            self.client.download(digest, &mut tokio::fs::File::from_std(file)).await.map_err(of_transfer)?;
        }
        let mut process = Process { input: Input::Socket, ..self.process(spec.argv, settings, user)? };
        process.env.extend(spec.env.into_iter().chain(self.own_variables()));
        let network = self.open_network(&mounted.container, settings).await?;
        self.meters.add(&mounted.container);
        let Running { stdout, mut stderr, mut controls, socket, .. } =
            mounted.container.start(&process).await.map_err(unusable)?;
        let input = socket.and_then(Arc::into_inner).ok_or_else(|| abandoned("a container has no socket"))?;

        let stop = CancellationToken::new();
        let mut refusals = Notes::new();
        let egress =
            network.map(|network| Egress::serve(network, self.guard(Some(&settings.network)), refusals.sender.clone()));
        let mut lease_state = self.lease_state.clone();
        let stopped = stop.clone();
        let own = Arc::clone(&mounted);
        let log = notes;
        let supervise = async move {
            let _egress = egress;
            let mut overflow = std::pin::pin!(watch_disk(&own.container, process.limits.file_bytes));
            let mut said = [0; 4096];
            let mut is_open = true;
            let mut is_stopping = false;
            lease_state.mark_changed();
            let exit = loop {
                tokio::select! {
                    biased;
                    () = stopped.cancelled(), if !is_stopping => {
                        is_stopping = true;
                        controls.stop(Duration::ZERO).await;
                    }
                    Ok(()) = lease_state.changed() => {
                        let deadline = lease_state.borrow_and_update().deadline;
                        controls.extend(deadline).await;
                    }
                    failure = &mut overflow => return failure,
                    Some(Note::Remark(line)) = refusals.next() => drop(log.try_send(format!("droveway: {line}\n").into())),
                    read = stderr.read(&mut said), if is_open => match read {
                        Ok(count @ 1..) => drop(log.try_send(said[..count].to_vec())),
                        _ => is_open = false,
                    },
                    exit = controls.wait() => break exit,
                }
            };
            let ended = exit.map_err(abandoned).and_then(|exit| judge(&exit, &process));
            ended.err().unwrap_or_else(|| Failure::new(code::EXIT, "exited with code 0"))
        };
        let ended = tokio::spawn(supervise).map(|ended| ended.unwrap_or_else(abandoned)).boxed().shared();
        let shared = Arc::clone(&self.shared);
        let client = self.client.clone();
        let container = RunningContainer {
            mounted,
            shared,
            client,
            bytes_max,
            collector: self.collector(),
            stop: stop.drop_guard(),
            ended,
        };
        Ok(StartedService { input: Box::new(input), output: Box::new(stdout), container: Box::new(container) })
    }
}

#[async_trait]
impl ServiceContainer for RunningContainer {
    async fn take(&self, path: &str) -> Result<String, Failure> {
        let file = self.mounted.container.open_file(path).map_err(of_sandbox(code::OUTPUT))?;
        let file = file.ok_or_else(|| Failure::new(code::OUTPUT, format!("{path} is gone")))?;
        let size = file.metadata().map_err(of_disk)?.len();
        let mut copy = self.shared.content.scratch_file().map_err(of_disk)?;
        if size > self.bytes_max {
            return Err(Failure::too_large("the change to the workspace", size, self.bytes_max));
        }
        // The container's processes live, and could change it between its hashing and its upload.
        let copy =
            off_runtime(move || io::copy(&mut file.take(size), &mut copy).map(|_| copy).map_err(of_disk)).await?;
        Ok(self.client.upload_file(copy.path()).await.map_err(of_transfer)?.digest)
    }

    async fn collect(&self) -> Result<String, Failure> {
        self.stop.token().cancel();
        if let failure @ Failure { exit_code: None, .. } = self.ended().await {
            return Err(failure);
        }
        let Some(folder) = self.mounted.container.open_folder("/out").map_err(of_sandbox(code::OUTPUT))? else {
            return Ok(String::new());
        };
        self.collector.clone().upload(folder).await
    }

    async fn ended(&self) -> Failure {
        self.ended.clone().await
    }
}
