//! An attempt's container: what goes into it, its process, and what comes out.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use droveway_proto::v1::Held;
use droveway_runtime_api::{Command, Completed, Host};
use droveway_sandbox::{Container, Exit, HOSTS, Leftover, Network, Process, User};
use droveway_workflow::task::{Container as Settings, Service};
use droveway_workflow::{Failure, code};
use rustix::process::Signal;

use super::Attempt;
use super::artifacts::Uploaded;
use super::disk::{check_disk_at_the_end, out_of_disk, watch_disk};
use super::exits::judge;
use super::variables::{check_no_self_reference, missing_zone_file};
use crate::content::Mounts;
use crate::egress::{Egress, proxy_variables};
use crate::failures::{abandoned, of_disk, of_sandbox, of_transfer};
use crate::lease::LeaseState;
use crate::live_log::LiveLog;
use crate::notes::Notes;
use crate::pump::{Ending, Pump};
use crate::spares::Mounted;

pub const WORK_FOLDER: &str = "/droveway/work";
const INPUT_FILE: &str = "/droveway/input.json";
const OUTPUT_FILE: &str = "/droveway/output.json";
const NO_INPUT: &str = "{}";
pub const COMMON_FILES: &[(&str, &str)] =
    &[("/src/", ""), ("/in/", ""), ("/out/", ""), ("/droveway/", ""), ("/droveway/work/", ""), (INPUT_FILE, NO_INPUT)];

const FLUSH_PATIENCE: Duration = Duration::from_secs(60);
const NO_NETWORK: &str =
    "the task tried to reach the network, and has none; list what it needs in `network: {allow: [...]}`";

impl Attempt {
    pub(super) async fn run_in_container(&mut self, command: Command) -> Result<Completed, Failure> {
        let Command { argv, container: settings, keep_stdout } = command;
        let mounted = self.unless_stopped(self.prepare(true)).await?;
        let container = &mounted.container;
        self.add_local_indexes(container)?;
        let mut process = self.process(argv, &settings, &self.image().await?.user)?;
        process.env.extend(self.own_variables());
        let mut notes = Notes::new();
        let network = self.open_network(container, &settings).await?;
        let egress =
            network.map(|network| Egress::serve(network, self.guard(Some(&settings.network)), notes.sender.clone()));
        let services = self.unless_stopped(self.start_services(container, &settings, &mut notes)).await?;
        process.deadline = Some(self.lease_state.borrow().deadline);
        self.meters.add(container);
        let mut running = container.start(&process).await.map_err(of_sandbox(code::START))?;
        let disk_bytes = process.limits.file_bytes;
        let stdout_limit = keep_stdout.then_some(self.limits.value_bytes);
        let pump = Pump { stdout_limit, ..self.pump(&mut notes, process.limits.time) };
        let attended = pump.attend(&mut running, watch_disk(container, disk_bytes)).await;
        self.stop_services(services, &mut notes).await?;
        let attended = self.flush(egress, attended, process.limits.time).await;
        if settings.network.is_empty() && container.readings().borrow().had_no_route {
            self.log().note(NO_NETWORK).map_err(of_disk)?;
        }
        let ending = match attended {
            Ok((Ending::Exit(Exit::Signal(signal)), _)) if signal == Signal::XFSZ.as_raw() => {
                return Err(out_of_disk(disk_bytes));
            }
            Ok((Ending::Exit(exit), kept)) => judge(&exit, &process).map(|()| kept),
            Ok((Ending::Said(_), _)) => Err(abandoned("a process with no socket has spoken")),
            Err(failure) => Err(failure),
        };
        let ending = ending.and_then(|kept| self.judge_leftovers(&running.controls.leftovers).map(|()| kept));
        let is_given_up = |failure: &Failure| [code::WORKER_LOST, code::CANCELLED].contains(&&*failure.code);
        // Its files may be read only once none of its processes is left.
        if let Some(failure) =
            ending.as_ref().err().filter(|failure| is_given_up(failure) || !running.controls.has_ended())
        {
            return Err(failure.clone());
        }
        check_disk_at_the_end(container, disk_bytes, ending.is_ok()).await?;
        if self.is_a_build() {
            ending?;
            let layer = self.unless_stopped(self.upload_layer(container)).await?;
            self.archive = layer.digest.clone();
            let output = serde_json::json!({"digest": layer.digest, "size": layer.size});
            return Ok(Completed { stdout: Vec::new(), output_file: Some(output.to_string().into()) });
        }
        let collected = self.collect_out(container).await;
        if let (Err(_), Err(failure)) = (&ending, &collected) {
            self.warn(&format!("/out is not kept: {failure}"));
        }
        let stdout = ending?.stdout;
        collected?;
        Ok(Completed { stdout, output_file: self.read_output_file(container)? })
    }

    async fn collect_out(&mut self, container: &Container) -> Result<(), Failure> {
        let Some(folder) = container.open_folder("/out").map_err(of_sandbox(code::OUTPUT))? else {
            if container.has_changed("/out") {
                self.warn("/out is no longer a folder, so there are no artifacts");
            }
            return Ok(());
        };
        let Some(Uploaded { blob, owner_if_exact }) = self.collector().upload_unless_empty(folder).await? else {
            return Ok(());
        };
        if let Some(owner) = owner_if_exact {
            let content = self.shared.content.for_owner(&self.client, owner);
            content.keep(&blob, |target| container.move_folder("/out", target, owner));
        }
        self.archive = blob.digest;
        Ok(())
    }

    fn judge_leftovers(&self, leftovers: &[Leftover]) -> Result<(), Failure> {
        for Leftover { command, unfinished_files } in leftovers {
            let command = self.mask().text(command);
            if let Some(file) = unfinished_files.iter().find(|file| file.starts_with("/out/") || *file == OUTPUT_FILE) {
                let message = format!(
                    "`{command}` was still writing {file} when the task had ended, and was killed; `wait` for it"
                );
                return Err(Failure::new(code::OUTPUT, message));
            }
            self.warn(&format!("`{command}` was still running when the task had ended, and was killed"));
        }
        Ok(())
    }

    /// `None` for a task that may reach nothing.
    pub(super) async fn open_network(
        &self,
        container: &Container,
        settings: &Settings,
    ) -> Result<Option<Arc<Network>>, Failure> {
        if settings.network.is_empty() {
            return Ok(None);
        }
        container.open_network().await.map(|network| Some(Arc::new(network))).map_err(abandoned)
    }

    /// Passes on what a process has sent before it ended by itself, and then closes its connections.
    pub(super) async fn flush<T>(
        &self,
        egress: Option<Egress>,
        attended: Result<T, Failure>,
        timeout: Duration,
    ) -> Result<T, Failure> {
        let ending = attended?;
        let Some(egress) = egress else { return Ok(ending) };
        let unread = |_| Failure::new(code::NETWORK, "the task has ended, and a server has not read all that it sent");
        let flushed = async { tokio::time::timeout(timeout.min(FLUSH_PATIENCE), egress.flush()).await.map_err(unread) };
        self.unless_stopped(flushed).await.map(|()| ending)
    }

    pub(super) fn pump<'a>(&'a mut self, notes: &'a mut Notes, timeout: Duration) -> Pump<'a> {
        Pump {
            notes,
            live_log: LiveLog::new(&self.client, self.held.lease.unwrap_or_default(), self.lease_state.clone()),
            lease_state: &mut self.lease_state,
            log: self.log.get_mut().unwrap_or_else(PoisonError::into_inner),
            timeout,
            stdout_limit: None,
        }
    }

    /// A container with all in place but its process.
    pub(super) async fn prepare(&self, with_input: bool) -> Result<Mounted, Failure> {
        self.prepare_with(&*self.mounts().await?, with_input).await
    }

    pub(super) async fn prepare_with(&self, mounts: &Mounts, with_input: bool) -> Result<Mounted, Failure> {
        let rootfs = &self.image().await?.rootfs;
        let input = match with_input {
            true => self.client.json_text(self.task.input.as_ref()).await.map_err(of_transfer)?,
            false => NO_INPUT.to_owned(),
        };
        let mounted = self.shared.spares.container(&self.shared.sandbox, rootfs, mounts).await;
        let mounted = mounted.map_err(of_sandbox(code::START))?;
        let mut files = self.files.clone();
        files.extend((input != NO_INPUT).then(|| (INPUT_FILE.to_owned(), input.into_bytes())));
        self.add_files(&mounted.container, mounts, self.zone.as_deref(), &files)?;
        Ok(mounted)
    }

    /// Adds these files by their paths, and what else the container lacks. `zone` is the value of its variable `TZ`.
    pub(super) fn add_files(
        &self,
        container: &Container,
        mounts: &Mounts,
        zone: Option<&str>,
        files: &[(String, Vec<u8>)],
    ) -> Result<(), Failure> {
        let unusable = of_sandbox(code::START);
        let zone_file = zone.map(|zone| missing_zone_file(&container.rootfs().path, zone)).transpose()?.flatten();
        let hosts_file = (!self.service_names.is_empty()).then(|| {
            let lines: String = self.service_names.iter().map(|name| format!("127.0.0.1 {name}\n")).collect();
            ("/etc/hosts".to_owned(), format!("{HOSTS}{lines}").into_bytes())
        });
        mounts.empty_folders.iter().try_for_each(|folder| container.add_folder(folder)).map_err(&unusable)?;
        for (path, content) in files.iter().chain(&zone_file).chain(&hosts_file) {
            let folders: Vec<&str> = Path::new(path).ancestors().skip(1).filter_map(Path::to_str).collect();
            folders.iter().rev().skip(1).try_for_each(|folder| container.add_folder(folder)).map_err(&unusable)?;
            container.add_file(path).map_err(&unusable)?.write_all(content).map_err(of_disk)?;
        }
        Ok(())
    }

    pub(super) fn own_variables(&self) -> Vec<(String, String)> {
        let Held { run, path, attempt, .. } = &self.held;
        let own = [
            ("DROVEWAY_INPUT", INPUT_FILE.to_owned()),
            ("DROVEWAY_OUTPUT", OUTPUT_FILE.to_owned()),
            ("DROVEWAY_RUN", run.clone()),
            ("DROVEWAY_NODE", path.clone()),
            ("DROVEWAY_ATTEMPT", attempt.to_string()),
            ("DROVEWAY_IDEMPOTENCY_KEY", format!("{run}/{path}")),
        ];
        let trace = Some(("TRACEPARENT", self.task.traceparent.clone())).filter(|(_, context)| !context.is_empty());
        own.into_iter().chain(trace).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub(super) fn process(&self, argv: Vec<String>, settings: &Settings, user: &User) -> Result<Process, Failure> {
        let limits = droveway_sandbox::Limits {
            memory_bytes: settings.resources.memory_bytes.unwrap_or(self.limits.task_memory_bytes),
            pids: settings.resources.pids.unwrap_or(self.limits.task_pids),
            cpu_millis: settings.resources.cpu_millis,
            file_bytes: settings.resources.disk_bytes.unwrap_or(self.limits.task_disk_bytes),
            time: settings.timeout.unwrap_or(Duration::from_millis(self.limits.task_time_ms)),
        };
        let mut env = Vec::new();
        if !settings.network.is_empty() {
            env = proxy_variables(&self.guard(Some(&settings.network)), &self.service_names);
        }
        check_no_self_reference(&settings.env)?;
        env.retain(|(name, _)| !settings.unset.contains(name));
        env.extend_from_slice(&settings.env);
        for name in &settings.secrets {
            env.push((name.clone(), self.secret(name)?.to_owned()));
        }
        let LeaseState { deadline, freeze_max, .. } = *self.lease_state.borrow();
        // Each has an init too.
        let pids_of =
            |service: &Service| service.container.resources.pids.unwrap_or(self.limits.task_pids).saturating_add(1);
        Ok(Process {
            env,
            unset: settings.unset.clone(),
            user: user.clone(),
            cwd: settings.workdir.as_deref().unwrap_or(WORK_FOLDER).to_owned(),
            own_folders: ["/out", "/droveway"].map(str::to_owned).into(),
            neighbours_pids: settings.services.iter().map(pids_of).fold(0, u64::saturating_add),
            deadline: Some(deadline),
            freeze_max,
            ..Process::new(argv, limits)
        })
    }

    pub(super) fn read_output_file(&self, container: &Container) -> Result<Option<Vec<u8>>, Failure> {
        let Some(mut file) = container.open_file(OUTPUT_FILE).map_err(of_sandbox(code::OUTPUT))? else {
            return Ok(None);
        };
        let size = file.metadata().map_err(of_disk)?.len();
        let mut bytes = Vec::new();
        if size > self.limits.value_bytes {
            return Err(Failure::too_large("the file $DROVEWAY_OUTPUT", size, self.limits.value_bytes));
        }
        file.read_to_end(&mut bytes).map(|_| Some(bytes)).map_err(of_disk)
    }
}
