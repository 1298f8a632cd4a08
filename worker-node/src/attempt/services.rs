//! A task's `services`: containers that share its loopback, are ready before it starts, and end with it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use droveway_runtime_api::Host;
use droveway_sandbox::{Container, Exit, Namespaces, Probe, Process, Running};
use droveway_workflow::task::{Container as Settings, Ready, Service};
use droveway_workflow::{Failure, code};
use futures_util::future::try_join_all;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Attempt;
use super::disk::watch_disk;
use super::exits::judge;
use super::service_log::ServiceLog;
use crate::failures::{abandoned, of_disk};
use crate::lease::{self, LeaseState};
use crate::live_log::LiveLog;
use crate::notes::Notes;
use crate::pipes::Pipes;
use crate::spares::Mounted;

const READY_PATIENCE: Duration = Duration::from_secs(60);
const READ_BYTES: usize = 64 << 10;

/// Dropping it kills them.
#[derive(Default)]
pub struct Services {
    stop: CancellationToken,
    running: JoinSet<Ended>,
}

struct Ended {
    name: String,
    /// `None` if it was told to stop.
    failure: Option<Failure>,
    end_of_log: String,
}

/// All that one service needs while it runs.
struct Supervisor {
    mounted: Mounted,
    process: Process,
    log: ServiceLog,
    lease_state: watch::Receiver<LeaseState>,
    stop: CancellationToken,
    /// It gets one message, once the service is ready.
    ready: mpsc::Sender<()>,
    patience: Duration,
}

impl Attempt {
    /// Returns once all are ready. What they write meanwhile goes into the log.
    pub(super) async fn start_services(
        &self,
        task: &Container,
        settings: &Settings,
        notes: &mut Notes,
    ) -> Result<Services, Failure> {
        let mut services = Services::default();
        let count = settings.services.len();
        if count == 0 {
            return Ok(services);
        }
        let namespaces = Arc::new(task.namespaces().await.map_err(abandoned)?);
        let prepare = |service| self.prepare_service(service, settings, &namespaces);
        let prepared = try_join_all(settings.services.iter().map(prepare)).await?;
        let (ready, mut are_ready) = mpsc::channel(count);
        for (service, (mounted, process)) in settings.services.iter().zip(prepared) {
            let timeout = settings.timeout.unwrap_or(READY_PATIENCE);
            let supervisor = Supervisor {
                mounted,
                process,
                log: ServiceLog::new(&service.name, self.mask(), notes.sender.clone()),
                lease_state: self.lease_state.clone(),
                stop: services.stop.clone(),
                ready: ready.clone(),
                patience: service.ready_timeout.unwrap_or(READY_PATIENCE.min(timeout)),
            };
            services.running.spawn(supervisor.run());
        }
        let mut waiting = count;
        let mut live_log = LiveLog::new(&self.client, self.held.lease.unwrap_or_default(), self.lease_state.clone());
        while waiting > 0 {
            tokio::select! {
                () = live_log.due() => live_log.send(&self.log())?,
                Some(note) = notes.next() => notes.write(note, &mut self.log()).map_err(of_disk)?,
                Some(()) = are_ready.recv() => waiting -= 1,
                Some(ended) = services.running.join_next() => {
                    self.stop_services(services, notes).await?;
                    return Err(ended.map_err(abandoned)?.into_failure_to_start());
                }
            }
        }
        notes.write_those_that_wait(&mut self.log()).map_err(of_disk)?;
        Ok(services)
    }

    /// Returns once none of their processes is left.
    pub(super) async fn stop_services(&self, mut services: Services, notes: &mut Notes) -> Result<(), Failure> {
        services.stop.cancel();
        while !services.running.is_empty() {
            tokio::select! {
                Some(note) = notes.next() => notes.write(note, &mut self.log()).map_err(of_disk)?,
                Some(ended) = services.running.join_next() => {
                    if let Ok(Ended { name, failure: Some(failure), .. }) = ended {
                        self.warn(&format!("the service `{name}` has failed: it {failure}"));
                    }
                }
            }
        }
        notes.write_those_that_wait(&mut self.log()).map_err(of_disk)
    }

    async fn prepare_service(
        &self,
        service: &Service,
        task: &Settings,
        namespaces: &Arc<Namespaces>,
    ) -> Result<(Mounted, Process), Failure> {
        let prepare = async {
            let digest = self.task.service_images.get(&service.name).map_or("", String::as_str);
            let image = self.fetch_image(digest, service.container.user.as_deref()).await?;
            let mounts = self.mounts_for(image.user.owner).await?;
            let mounted = Mounted::create(&self.shared.sandbox, &image.rootfs, &mounts, Arc::clone(namespaces)).await;
            let mounted = mounted.map_err(abandoned)?;
            self.add_files(&mounted.container, &mounts, service.container.zone(), &[])?;
            let settings = Settings {
                workdir: Some(image.workdir(None, "/")),
                network: task.network.clone(),
                timeout: task.timeout,
                services: task.services.clone(),
                ..service.container.clone()
            };
            let mut process = self.process(image.entrypoint_with(&service.args)?, &settings, &image.user)?;
            let tasks_pids = task.resources.pids.unwrap_or(self.limits.task_pids);
            process.neighbours_pids = process.neighbours_pids.saturating_add(tasks_pids);
            process.probe = Some(match service.ready.clone() {
                None => Probe::Started,
                Some(Ready::Port(port)) => Probe::Port(port),
                Some(Ready::Run(argv)) => Probe::Command(argv),
            });
            Ok((mounted, process))
        };
        prepare.await.map_err(|failure: Failure| failure.within(&format!("the service `{}`", service.name)))
    }
}

impl Ended {
    fn into_failure_to_start(self) -> Failure {
        let Self { name, failure, end_of_log } = self;
        let failure = failure.unwrap_or_else(|| abandoned("was stopped"));
        if failure.code == code::WORKER_LOST {
            return failure;
        }
        let log =
            if end_of_log.is_empty() { "Its log is empty".to_owned() } else { format!("Its log ends:\n{end_of_log}") };
        Failure::new(code::START, format!("the service `{name}` did not get ready: {failure}. {log}"))
    }
}

impl Supervisor {
    async fn run(mut self) -> Ended {
        let failure = self.supervise().await.err();
        let name = self.log.name().to_owned();
        Ended { name, failure, end_of_log: self.log.finish().await }
    }

    /// A service that ends by itself has failed, whatever its exit code.
    async fn supervise(&mut self) -> Result<(), Failure> {
        let container = &self.mounted.container;
        // Fetching another service's image may have outlasted the deadline that the process was given.
        self.process.deadline = Some(self.lease_state.borrow_and_update().deadline);
        let Running { stdout, stderr, mut controls, .. } = container.start(&self.process).await.map_err(abandoned)?;
        let mut pipes = Pipes::new(stdout.as_fd(), stderr.as_fd()).map_err(abandoned)?;
        let mut written = Vec::with_capacity(READ_BYTES);
        let mut readings = container.readings();
        let lease_state = self.lease_state.clone();
        let fails = async {
            tokio::select! {
                _ = async { readings.wait_for(|reading| reading.is_ready).await.map(drop) } => {}
                _ = lease::time_out(lease_state, self.patience) => return not_ready_in(self.patience),
            }
            let _ = self.ready.try_send(());
            std::future::pending().await
        };
        let mut fails = std::pin::pin!(fails);
        let mut overflow = std::pin::pin!(watch_disk(container, self.process.limits.file_bytes));
        let mut stopped_for = None;
        let exit = loop {
            let mut stop = None;
            let is_running = stopped_for.is_none();
            tokio::select! {
                exit = controls.wait() => break exit.map_err(abandoned)?,
                stream = pipes.read(&mut written) => self.log.take(stream.map_err(abandoned)?, &mut written).await,
                Ok(()) = self.lease_state.changed() => {
                    let deadline = self.lease_state.borrow_and_update().deadline;
                    controls.extend(deadline).await;
                }
                () = self.stop.cancelled(), if is_running => stop = Some(Ok(())),
                failure = &mut fails, if is_running => stop = Some(Err(failure)),
                failure = &mut overflow, if is_running => stop = Some(Err(failure)),
            }
            if stop.is_some() {
                stopped_for = stop;
                controls.stop(Duration::ZERO).await;
            }
        };
        while let Some(stream) = pipes.read_what_is_there(&mut written).map_err(abandoned)? {
            self.log.take(stream, &mut written).await;
        }
        let by_itself = || judge(&exit, &self.process).and(Err(Failure::new(code::EXIT, "exited with code 0")));
        // A cgroup kills single processes, and the rest of the service may have gone on.
        stopped_for.filter(|_| exit != Exit::OutOfMemory).unwrap_or_else(by_itself)
    }
}

fn not_ready_in(patience: Duration) -> Failure {
    let patience = humantime::format_duration(patience);
    Failure::new(code::START, format!("`ready` did not hold within {patience}, which `ready.timeout` can raise"))
}
