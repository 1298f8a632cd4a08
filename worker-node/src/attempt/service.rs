//! A container whose program serves an attempt for as long as that needs it.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use droveway_proto::Client;
use droveway_runtime_api::{ServiceContainer, ServiceSpec, StartedService};
use droveway_sandbox::{Process, Running};
use droveway_workflow::task::Container as Settings;
use droveway_workflow::{Failure, code};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture, Shared as SharedFuture};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Attempt;
use super::artifacts::Collector;
use super::container::{judge, watch_disk};
use crate::Shared;
use crate::egress::serve_proxy;
use crate::failures::{abandoned, of_disk, of_sandbox, of_transfer, off_runtime};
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
    pub(super) async fn start_service(
        &self,
        spec: ServiceSpec,
        settings: &Settings,
        notes: mpsc::Sender<Vec<u8>>,
    ) -> Result<StartedService, Failure> {
        let mut mounts = self.mounts().await?.clone();
        let unusable = of_sandbox(code::START);
        let bytes_max = self.limits.artifact_bytes;
        if let Some(digest) = &spec.frozen {
            mounts.add("/out", self.shared.content.archive(&self.client, digest, "the workspace", bytes_max).await?);
        }
        let mounted = Arc::new(self.prepare_with(&mounts, false).await?);
        mounted.container.add_folder("/droveway").map_err(&unusable)?;
        for (name, digest) in &spec.files {
            let file = mounted.container.add_file(&format!("/droveway/{name}")).map_err(&unusable)?;
            self.client.download(digest, &mut tokio::fs::File::from_std(file)).await.map_err(of_transfer)?;
        }
        let mut process = Process { converses: true, ..self.process(spec.argv, settings)? };
        process.env.extend(spec.env.into_iter().chain(self.own_variables()));
        let Running { stdout, mut stderr, mut controls, listener, socket } =
            mounted.container.start(&process).await.map_err(unusable)?;
        let input = socket.and_then(Arc::into_inner).ok_or_else(|| abandoned("a container has no socket"))?;

        let stop = CancellationToken::new();
        let (refuse, mut refusals) = mpsc::channel(1);
        let proxy = OptionFuture::from(
            listener.map(|listener| serve_proxy(listener, self.guard(Some(&settings.network)), refuse)),
        );
        let mut lease_state = self.lease_state.clone();
        let stopped = stop.clone();
        let own = Arc::clone(&mounted);
        let log = notes;
        let supervise = async move {
            let overflow = async { tokio::join!(proxy, watch_disk(&own.container, process.limits.file_bytes)).1 };
            let mut overflow = std::pin::pin!(overflow);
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
                    Some(line) = refusals.recv() => drop(log.try_send(format!("droveway: {line}\n").into())),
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
