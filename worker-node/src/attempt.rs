//! One attempt of one task, from its grant to its result. It is the [`Host`] of the task's runtime.

use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use droveway_proto::INLINE_BYTES_MAX;
use droveway_proto::v1::task_result::{Abandoned, Outcome, Success};
use droveway_proto::v1::{self, Held, Limits, TaskResult, Value};
use droveway_runtime_api::{Command, Completed, Host};
use droveway_sandbox::files::{Links, Packer};
use droveway_sandbox::{Bind, Container, Exit, Process};
use droveway_workflow::task::Task;
use droveway_workflow::{Failure, code};
use rustix::io::Errno;
use tokio::sync::watch;

use crate::content::{Folder, Inputs};
use crate::failures::{abandoned, of_disk, of_sandbox, of_transfer, off_runtime};
use crate::log::Log;
use crate::pump::Pump;
use crate::{Shared, program};

const WORK_FOLDER: &str = "/droveway/work";
const INPUT_FILE: &str = "/droveway/input.json";
const OUTPUT_FILE: &str = "/droveway/output.json";

/// What the session tells an attempt.
#[derive(Clone, Copy)]
pub struct Terms {
    /// When the lease ends, by this host's clock; never later than by the coordinator's.
    pub deadline: Instant,
    pub stop: Option<Stop>,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Cancelled,
    Shutdown,
}

impl Stop {
    pub fn failure(self) -> Failure {
        match self {
            Self::Cancelled => Failure::new(code::CANCELLED, "cancelled"),
            Self::Shutdown => abandoned("the worker is shutting down"),
        }
    }
}

pub struct Attempt {
    shared: Arc<Shared>,
    limits: Limits,
    held: Held,
    task: v1::Task,
    terms: watch::Receiver<Terms>,
    log: Log,
    archive: String,
}

impl Attempt {
    pub fn new(shared: Arc<Shared>, limits: Limits, task: v1::Task, terms: watch::Receiver<Terms>) -> Self {
        let log = Log::new(shared.content.folder().to_owned(), limits.log_bytes);
        Self { shared, limits, held: task.held.clone().unwrap_or_default(), task, terms, log, archive: String::new() }
    }

    pub async fn run(mut self) -> TaskResult {
        let output = self.perform().await;
        if let Some(failure) = output.as_ref().err().filter(|failure| failure.code == code::WORKER_LOST) {
            tracing::warn!(run = self.held.run, node = self.held.path, "handing a task back: {failure}");
            self.note(&format!("this attempt was given up: {failure}"));
        }
        let (output, log) = match self.log.finish(&self.shared.client).await {
            Ok(log) => (output, log),
            Err(failure) => (output.and(Err(failure)), None),
        };
        let outcome = match output {
            Ok(output) => Outcome::Success(Success { output: Some(output), archive: self.archive }),
            Err(failure) if failure.code == code::WORKER_LOST => {
                Outcome::Abandoned(Abandoned { orderly: matches!(self.terms.borrow().stop, Some(Stop::Shutdown)) })
            }
            Err(Failure { code, message, exit_code }) => Outcome::Failure(v1::Failure { code, message, exit_code }),
        };
        TaskResult { lease: self.held.lease, outcome: Some(outcome), log }
    }

    /// The table of runtimes.
    async fn perform(&mut self) -> Result<Value, Failure> {
        let task = self.shared.client.json_text(self.task.task.as_ref()).await.map_err(of_transfer)?;
        let unknown =
            |cause| Failure::new(code::START, format!("this worker cannot read the task; upgrade it ({cause})"));
        let json = match serde_json::from_str(&task).map_err(unknown)? {
            Task::Echo => return Ok(self.task.input.take().unwrap_or_default()),
            Task::Program(program) => Box::pin(program::run(program, self)).await?,
        };
        match json.len() {
            size if size as u64 > self.limits.value_bytes => {
                Err(Failure::too_large("the output", size as u64, self.limits.value_bytes))
            }
            size if size > INLINE_BYTES_MAX => {
                self.shared.client.upload_bytes(json.into()).await.map(Value::from).map_err(of_transfer)
            }
            _ => Ok(Value::json(json)),
        }
    }

    /// A container with all in place but its process, and the folders that are mounted in it.
    async fn prepare(&self, wanted_volumes: &[(String, String)]) -> Result<(Container, Vec<Arc<Folder>>), Failure> {
        let Shared { client, sandbox, content, volumes } = &*self.shared;
        let rootfs = content.image(&self.task.image, &self.limits).await?;
        let mut folders: Vec<String> = ["/droveway", WORK_FOLDER, "/out"].map(String::from).into();
        let mut mounted = Vec::new();
        match self.task.source.as_str() {
            "" => folders.push("/src".to_owned()),
            digest => {
                mounted.push(("/src", content.archive(digest, "the source archive", self.limits.source_bytes).await?))
            }
        }
        match content.input_files(&self.task.files.clone().unwrap_or_else(|| Value::json("[]")), &self.limits).await? {
            Inputs::EmptyFolders(names) => {
                folders.extend([String::new()].into_iter().chain(names).map(|name| format!("/in/{name}")))
            }
            Inputs::Folder(folder) => mounted.push(("/in", folder)),
        }
        let input = client.json_text(self.task.input.as_ref()).await.map_err(of_transfer)?;

        let mut binds: Vec<Bind> = mounted
            .iter()
            .map(|(target, folder)| Bind { source: folder.path.clone(), target: target.into() })
            .collect();
        for (name, target) in wanted_volumes {
            let source = volumes.get(name).ok_or_else(|| abandoned(format!("this worker has no volume {name}")))?;
            binds.push(Bind { source: source.clone(), target: target.into() });
        }
        let container = sandbox.create(&rootfs, &binds).await.map_err(of_sandbox(code::START))?;
        folders.iter().try_for_each(|folder| container.add_folder(folder)).map_err(of_sandbox(code::START))?;
        container
            .add_file(INPUT_FILE)
            .map_err(of_sandbox(code::START))?
            .write_all(input.as_bytes())
            .map_err(of_disk)?;
        Ok((container, mounted.into_iter().map(|(_, folder)| folder).collect()))
    }

    fn process(&self, command: &Command) -> Process {
        let limits = droveway_sandbox::Limits {
            memory_bytes: command.resources.memory_bytes.unwrap_or(self.limits.task_memory_bytes),
            pids: command.resources.pids.unwrap_or(self.limits.task_pids),
            cpu_millis: command.resources.cpu_millis,
            time: command.timeout.unwrap_or(Duration::from_millis(self.limits.task_time_ms)),
        };
        let Held { run, path, attempt, .. } = &self.held;
        let own = [
            ("DROVEWAY_INPUT", INPUT_FILE.to_owned()),
            ("DROVEWAY_OUTPUT", OUTPUT_FILE.to_owned()),
            ("DROVEWAY_RUN", run.clone()),
            ("DROVEWAY_NODE", path.clone()),
            ("DROVEWAY_ATTEMPT", attempt.to_string()),
            ("DROVEWAY_IDEMPOTENCY_KEY", format!("{run}/{path}")),
        ];
        let env = command.env.iter().cloned().chain(own.map(|(name, value)| (name.to_owned(), value))).collect();
        Process {
            argv: command.argv.clone(),
            env,
            cwd: WORK_FOLDER.to_owned(),
            limits,
            deadline: Some(self.terms.borrow().deadline),
        }
    }

    fn read_output_file(&self, container: &Container) -> Result<Option<Vec<u8>>, Failure> {
        let Some(mut file) = container.open_file(OUTPUT_FILE).map_err(of_sandbox(code::OUTPUT))? else {
            return Ok(None);
        };
        let (size, mut bytes) = (file.metadata().map_err(of_disk)?.len(), Vec::new());
        if size > self.limits.value_bytes {
            return Err(Failure::too_large("the file $DROVEWAY_OUTPUT", size, self.limits.value_bytes));
        }
        file.read_to_end(&mut bytes).map(|_| Some(bytes)).map_err(of_disk)
    }

    async fn collect_artifacts(&mut self, container: &Container) -> Result<(), Failure> {
        let Some(folder) = container.open_folder("/out").map_err(of_sandbox(code::OUTPUT))? else {
            self.note("/out is no longer a folder, so there are no artifacts");
            return Ok(());
        };
        // Beside `.` and `..`.
        if rustix::fs::Dir::read_from(&folder).map_err(|cause| of_disk(cause.into()))?.nth(2).is_none() {
            return Ok(());
        }
        let (archive, limit) = (self.shared.content.scratch_file().map_err(of_disk)?, self.limits.artifact_bytes);
        let pack = move || {
            let mut packer = Packer::new(
                BufWriter::with_capacity(256 << 10, archive.as_file()),
                "the content of /out",
                Links::Inside,
                limit,
            );
            let left_out = packer.add_tree(folder).and_then(|()| packer.finish()).map_err(of_sandbox(code::OUTPUT))?;
            Ok((archive, left_out))
        };
        let (archive, left_out) = off_runtime(pack).await?;
        for path in left_out {
            self.note(&format!(
                "/out/{} is not kept: it is a special file, or a link that leads out of /out",
                path.display()
            ));
        }
        self.archive = self.shared.client.upload_file(archive.path()).await.map_err(of_transfer)?.digest;
        Ok(())
    }
}

impl Host for Attempt {
    async fn run(&mut self, command: Command) -> Result<Completed, Failure> {
        let mut terms = self.terms.clone();
        let stopped = async { terms.wait_for(|terms| terms.stop.is_some()).await.ok().and_then(|terms| terms.stop) };
        let (container, _mounted) = tokio::select! {
            biased;
            Some(stop) = stopped => return Err(stop.failure()),
            prepared = self.prepare(&command.volumes) => prepared?,
        };
        let process = self.process(&command);
        let running = container.start(&process).await.map_err(of_sandbox(code::START))?;
        let pump = Pump {
            client: &self.shared.client,
            lease: self.held.lease.unwrap_or_default(),
            terms: &mut self.terms,
            log: &mut self.log,
            timeout: process.limits.time,
            stdout_limit: command.keep_stdout.then_some(self.limits.value_bytes),
        };
        let (exit, stdout) = pump.attend(running).await?;
        judge(&exit, &process)?;
        let output_file = self.read_output_file(&container)?;
        self.collect_artifacts(&container).await?;
        Ok(Completed { stdout, output_file })
    }

    fn note(&mut self, line: &str) {
        if let Err(cause) = self.log.note(line) {
            tracing::warn!(%cause, "cannot write a task's log");
        }
    }
}

fn judge(exit: &Exit, process: &Process) -> Result<(), Failure> {
    let exited = |code, exit_code, message| Failure { exit_code: Some(exit_code), ..Failure::new(code, message) };
    let program = process.argv.first().map_or("", String::as_str);
    Err(match *exit {
        Exit::Code(0) => return Ok(()),
        Exit::Code(status) => exited(code::EXIT, status, format!("exited with code {status}")),
        Exit::Signal(signal) => {
            exited(code::EXIT, 128 + signal, format!("was killed by signal {signal} (exit code {})", 128 + signal))
        }
        Exit::OutOfMemory => {
            let limit = bytesize::ByteSize(process.limits.memory_bytes);
            exited(code::OUT_OF_MEMORY, 137, format!("ran out of its {limit} of memory; raise `resources.memory`"))
        }
        Exit::DeadlinePassed => abandoned("its lease was not renewed in time"),
        Exit::NotStarted(errno) => Failure::new(
            code::START,
            match Errno::from_raw_os_error(errno) {
                Errno::NOENT if program.contains('/') => format!(
                    "the program {program:?}, or the interpreter that it names, is not in the image; the workflow's own files are under /src"
                ),
                Errno::NOENT => {
                    format!("the program {program:?} is not in the image's PATH; set `image` to one that has it")
                }
                Errno::ACCESS | Errno::NOEXEC => format!(
                    "the program {program:?} is not executable; `chmod +x` it, or start it through its interpreter"
                ),
                Errno::TOOBIG => {
                    "its arguments and variables are too large for Linux (128 KiB each); pass large values in `with`"
                        .to_owned()
                }
                _ => format!("the program {program:?} cannot start: {}", io::Error::from_raw_os_error(errno)),
            },
        ),
    })
}
