//! A task's container with a program of the user's choice in it, on the user's own machine.

use std::sync::Arc;
use std::time::Duration;

use droveway_sandbox::{Exit, Input, Process, Running};
use droveway_workflow::task::{Container as Settings, Task};
use droveway_workflow::{Failure, code};

use super::Attempt;
use super::container::WORK_FOLDER;
use super::exits::judge;
use crate::egress::Egress;
use crate::failures::of_sandbox;
use crate::notes::{Note, Notes};
use crate::shell::SCRIPT_FILE;
use crate::spares::Mounted;

const SHELL: [&str; 3] = ["/bin/sh", "-c", "[ -x /bin/bash ] && exec /bin/bash; exec /bin/sh"];
/// Without a cgroup, the task's share of CPU time would otherwise end a long session.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

pub struct DebugRequest {
    /// With none, it is the image's shell.
    pub argv: Vec<String>,
    /// The value of `TERM`, if the program is to have a terminal.
    pub terminal: Option<String>,
}

/// Dropping it ends every process in the container.
pub struct DebugContainer {
    pub running: Running,
    /// What the user should know: what the task ran, and what it had that this container lacks.
    pub remarks: Vec<String>,
    notes: Notes,
    process: Process,
    egress: Option<Egress>,
    _mounted: Mounted,
}

impl Attempt {
    pub async fn debug(mut self, request: DebugRequest) -> Result<DebugContainer, Failure> {
        let task = self.read_task().await?;
        let no_container = || Failure::new(code::START, "it runs in no container");
        let mut settings = task.container().ok_or_else(no_container)?.clone();
        let mut remarks = self.leave_out_what_is_missing(&mut settings);
        let image = self.image().await?;
        let user = image.user.clone();
        let chosen = settings.workdir.take();
        match task {
            Task::Program(program) => {
                settings.workdir = Some(image.workdir(chosen.as_deref(), WORK_FOLDER));
                remarks.push(format!("the task's command is {:?}", program.argv));
            }
            Task::Args(program) => {
                settings.workdir = Some(image.workdir(chosen.as_deref(), "/"));
                remarks.push(format!(
                    "the task's command is {:?}",
                    image.entrypoint_with(&program.argv).unwrap_or_default()
                ));
            }
            Task::Shell(shell) => {
                settings.workdir = Some(image.workdir(chosen.as_deref(), WORK_FOLDER));
                remarks.push(format!("the task's script is in {SCRIPT_FILE}"));
                self.files.push((SCRIPT_FILE.to_owned(), shell.script.into()));
            }
            Task::Python(call) => {
                settings.workdir = chosen;
                let argv = self.add_python_runner(&call.function);
                remarks.push(format!("the task's command is {argv:?}"));
            }
            _ => {}
        }
        settings.timeout = Some(NO_TIMEOUT);

        let mounted = self.prepare(true).await?;
        let argv = if request.argv.is_empty() { SHELL.map(str::to_owned).into() } else { request.argv };
        let input = if request.terminal.is_some() { Input::Terminal } else { Input::Socket };
        let mut process = Process { input, deadline: None, ..self.process(argv, &settings, &user)? };
        process.env.extend(self.own_variables());
        process.env.extend(request.terminal.map(|kind| ("TERM".to_owned(), kind)));
        let notes = Notes::new();
        let network = self.open_network(&mounted.container, &settings).await?;
        let serve = |network: Arc<_>| Egress::serve(network, self.guard(Some(&settings.network)), notes.sender.clone());
        let egress = network.map(serve);
        let running = mounted.container.start(&process).await.map_err(of_sandbox(code::START))?;
        Ok(DebugContainer { running, remarks, notes, process, egress, _mounted: mounted })
    }

    /// Returns a remark on each thing.
    fn leave_out_what_is_missing(&mut self, settings: &mut Settings) -> Vec<String> {
        let mut remarks = Vec::new();
        for name in settings.secrets.extract_if(.., |name| !self.task.secrets.contains_key(name)) {
            remarks.push(format!("the secret {name} is not set; --secret {name} takes it from your variable"));
        }
        for (name, _) in self.volumes.extract_if(.., |(name, _)| !self.shared.volumes.contains_key(name)) {
            remarks.push(format!("the volume {name} is not mounted; --volume {name}=DIR gives it"));
        }
        for service in settings.services.drain(..) {
            remarks.push(format!("the service {} is not started", service.name));
        }
        remarks
    }
}

impl DebugContainer {
    /// Returns the program's exit status. `tell` gets the reasons why connections were refused.
    pub async fn wait(&mut self, tell: impl Fn(&str)) -> Result<i32, Failure> {
        let exit = loop {
            tokio::select! {
                biased;
                Some(Note::Remark(line)) = self.notes.next() => tell(&line),
                exit = self.running.controls.wait() => break exit.map_err(of_sandbox(code::START))?,
            }
        };
        if let Some(egress) = &self.egress {
            egress.flush().await;
        }
        match exit {
            Exit::Code(status) => Ok(status),
            Exit::Signal(signal) => Ok(128 + signal),
            exit => judge(&exit, &self.process).map(|()| 0),
        }
    }
}
