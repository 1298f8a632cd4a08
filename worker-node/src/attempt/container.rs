//! An attempt's container: what goes into it, its process, and what comes out.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use droveway_proto::v1::Held;
use droveway_runtime_api::{Command, Completed};
use droveway_sandbox::{Container, Exit, Leftover, Process};
use droveway_workflow::task::Container as Settings;
use droveway_workflow::{Failure, code};
use rustix::io::Errno;
use rustix::process::Signal;

use super::Attempt;
use super::mounts::Mounts;
use super::variables::{check_no_self_reference, missing_zone_file};
use crate::Shared;
use crate::egress::{PROXY_PORT, proxy_variables};
use crate::failures::{abandoned, of_disk, of_sandbox, of_transfer, off_runtime};
use crate::lease::{LeaseState, expiry};
use crate::pump::{Ending, Pump};
use crate::spares::Mounted;

const WORK_FOLDER: &str = "/droveway/work";
const INPUT_FILE: &str = "/droveway/input.json";
const OUTPUT_FILE: &str = "/droveway/output.json";
const NO_INPUT: &str = "{}";
pub const COMMON_FILES: &[(&str, &str)] =
    &[("/src/", ""), ("/in/", ""), ("/out/", ""), ("/droveway/", ""), ("/droveway/work/", ""), (INPUT_FILE, NO_INPUT)];
const BROKEN_PIPE: i32 = 141;
const BROKEN_PIPE_MESSAGE: &str = "exited with code 141: a command wrote to a pipe whose reader had ended (SIGPIPE), as \
    `yes` does in `yes | head`. If that is meant, write `{ yes || [ $? = 141 ]; } | head`";
const DISK_INTERVAL: Duration = Duration::from_millis(250);
/// No task writes this much between two looks, so under a larger limit none is needed at its end.
const DISK_BYTES_AN_INTERVAL: u64 = 4 << 30;

impl Attempt {
    pub(super) async fn run_in_container(&mut self, command: Command) -> Result<Completed, Failure> {
        let Command { argv, container: settings, keep_stdout } = command;
        let mounted = self.unless_stopped(self.prepare(true)).await?;
        let container = &mounted.container;
        let mut process = self.process(argv, &settings)?;
        process.env.extend(self.own_variables());
        let mut running = container.start(&process).await.map_err(of_sandbox(code::START))?;
        let disk_bytes = process.limits.file_bytes;
        let stdout_limit = keep_stdout.then_some(self.limits.value_bytes);
        let pump = Pump { stdout_limit, ..self.pump(&settings, process.limits.time) };
        let ending = match pump.attend(&mut running, watch_disk(container, disk_bytes)).await {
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
        let collected = self.collect_out(container).await;
        if let (Err(_), Err(failure)) = (&ending, &collected) {
            self.warn(&format!("/out is not kept: {failure}"));
        }
        let stdout = ending?.stdout;
        collected?;
        Ok(Completed { stdout, output_file: self.read_output_file(container)? })
    }

    async fn collect_out(&mut self, container: &Container) -> Result<(), Failure> {
        match container.open_folder("/out").map_err(of_sandbox(code::OUTPUT))? {
            Some(folder) => self.archive = self.collector().upload(folder).await?,
            None if container.has_changed("/out") => self.warn("/out is no longer a folder, so there are no artifacts"),
            None => {}
        }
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

    pub(super) fn pump(&mut self, settings: &Settings, timeout: Duration) -> Pump<'_> {
        Pump {
            guard: self.guard(Some(&settings.network)),
            client: &self.client,
            lease: self.held.lease.unwrap_or_default(),
            lease_state: &mut self.lease_state,
            log: self.log.get_mut().unwrap_or_else(PoisonError::into_inner),
            timeout,
            stdout_limit: None,
        }
    }

    /// A container with all in place but its process.
    pub(super) async fn prepare(&self, with_input: bool) -> Result<Mounted, Failure> {
        self.prepare_with(self.mounts().await?, with_input).await
    }

    pub(super) async fn prepare_with(&self, mounts: &Mounts, with_input: bool) -> Result<Mounted, Failure> {
        let Shared { sandbox, spares, content, .. } = &*self.shared;
        let client = &self.client;
        let rootfs = content.image(client, &self.task.image, &self.limits).await?;
        let zone_file = self.zone.as_deref().map(|zone| missing_zone_file(&rootfs.path, zone)).transpose()?.flatten();
        let Mounts { binds, held, empty_folders } = mounts;
        let input = match with_input {
            true => client.json_text(self.task.input.as_ref()).await.map_err(of_transfer)?,
            false => NO_INPUT.to_owned(),
        };
        let unusable = of_sandbox(code::START);
        let mounted = spares.container(sandbox, rootfs, binds.clone(), held.clone()).await.map_err(&unusable)?;
        let container = &mounted.container;
        empty_folders.iter().try_for_each(|folder| container.add_folder(folder)).map_err(&unusable)?;
        let input_file = (input != NO_INPUT).then(|| (INPUT_FILE.to_owned(), input.into_bytes()));
        for (path, content) in self.files.iter().chain(&zone_file).chain(&input_file) {
            let folders: Vec<&str> = Path::new(path).ancestors().skip(1).filter_map(Path::to_str).collect();
            folders.iter().rev().skip(1).try_for_each(|folder| container.add_folder(folder)).map_err(&unusable)?;
            container.add_file(path).map_err(&unusable)?.write_all(content).map_err(of_disk)?;
        }
        Ok(mounted)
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

    pub(super) fn process(&self, argv: Vec<String>, settings: &Settings) -> Result<Process, Failure> {
        let limits = droveway_sandbox::Limits {
            memory_bytes: settings.resources.memory_bytes.unwrap_or(self.limits.task_memory_bytes),
            pids: settings.resources.pids.unwrap_or(self.limits.task_pids),
            cpu_millis: settings.resources.cpu_millis,
            file_bytes: settings.resources.disk_bytes.unwrap_or(self.limits.task_disk_bytes),
            time: settings.timeout.unwrap_or(Duration::from_millis(self.limits.task_time_ms)),
        };
        let listen = (!settings.network.is_empty()).then_some(PROXY_PORT);
        let mut env = listen.map(|_| proxy_variables(&self.guard(Some(&settings.network)))).unwrap_or_default();
        check_no_self_reference(&settings.env)?;
        env.retain(|(name, _)| !settings.unset.contains(name));
        env.extend_from_slice(&settings.env);
        for name in &settings.secrets {
            env.push((name.clone(), self.secret(name)?.to_owned()));
        }
        let LeaseState { deadline, freeze_max, .. } = *self.lease_state.borrow();
        Ok(Process {
            env,
            unset: settings.unset.clone(),
            cwd: WORK_FOLDER.to_owned(),
            deadline: Some(deadline),
            freeze_max,
            listen,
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

/// A rootless worker can set no quota, so it looks. Counting many files takes a fifth of the time at most.
pub async fn watch_disk(container: &Container, limit: u64) -> Failure {
    let mut took = Duration::ZERO;
    loop {
        tokio::time::sleep(DISK_INTERVAL.max(took * 4)).await;
        let began = Instant::now();
        if let Err(failure) = check_disk(container, limit).await {
            return failure;
        }
        took = began.elapsed();
    }
}

pub async fn check_disk_at_the_end(container: &Container, limit: u64, has_succeeded: bool) -> Result<(), Failure> {
    if limit < DISK_BYTES_AN_INTERVAL || !has_succeeded { check_disk(container, limit).await } else { Ok(()) }
}

async fn check_disk(container: &Container, limit: u64) -> Result<(), Failure> {
    let measure = container.disk_use(limit);
    off_runtime(move || if measure() > limit { Err(out_of_disk(limit)) } else { Ok(()) }).await
}

fn out_of_disk(limit: u64) -> Failure {
    Failure::new(code::OUT_OF_DISK, format!("wrote more than its {} of disk; raise `resources.disk`", ByteSize(limit)))
}

pub fn judge(exit: &Exit, process: &Process) -> Result<(), Failure> {
    let exited = |code, exit_code, message| Failure { exit_code: Some(exit_code), ..Failure::new(code, message) };
    let program = process.argv.first().map_or("", String::as_str);
    Err(match *exit {
        Exit::Code(0) => return Ok(()),
        Exit::Code(BROKEN_PIPE) => exited(code::EXIT, BROKEN_PIPE, BROKEN_PIPE_MESSAGE.to_owned()),
        Exit::Code(status) => exited(code::EXIT, status, format!("exited with code {status}")),
        Exit::Signal(signal) => {
            exited(code::EXIT, 128 + signal, format!("was killed by signal {signal} (exit code {})", 128 + signal))
        }
        Exit::OutOfMemory => {
            let limit = ByteSize(process.limits.memory_bytes);
            exited(code::OUT_OF_MEMORY, 137, format!("ran out of its {limit} of memory; raise `resources.memory`"))
        }
        Exit::DeadlinePassed => expiry(),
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
