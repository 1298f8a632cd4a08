//! Commands. Each has a keeper process and a folder, so that a later call can look at one that has gone on.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use droveway_runtime_api::Refusal;
use droveway_workflow::conversation::text;
use droveway_workflow::mask::{Mask, Pending};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use super::{ROOT, Result, ToolServer, fork};
use crate::history::strings;

const COMMANDS: &str = "/droveway/commands";
const BASH: &str = "/bin/bash";
const RUNNING_MAX: usize = 50;
const KEPT_BYTES: usize = 1 << 20;
const CUSTOM_BYTES_MAX: usize = 4 << 20;
/// Of each end.
const SHOWN_BYTES: usize = 8 << 10;
const TIMEOUT_MS: u64 = 120_000;
/// For what a command has left running, with its output still open.
const DRAIN: Duration = Duration::from_millis(50);
const FIXED_VARIABLES: [&str; 7] = ["PATH", "HOME", "IFS", "ENV", "BASH_ENV", "SHELL", "TMPDIR"];
const DENIALS: [&str; 5] = [
    "Read-only file system",
    "Network is unreachable",
    "Network unreachable",
    "Temporary failure in name resolution",
    "bad address",
];

impl ToolServer<'_> {
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.env.iter().map(|(name, value)| (name, value)))
            .current_dir(ROOT)
            .stdin(Stdio::null());
        command
    }

    pub fn run_command(&self, arguments: &Value) -> Result {
        // Models write for bash. Also, busybox's shell prefers its own small programs to those of the image.
        let mut command = self.command(if Path::new(BASH).exists() { BASH } else { "/bin/sh" });
        command
            .arg("-c")
            .arg(text(arguments, "command"))
            .current_dir(Path::new(ROOT).join(self.folder.resolved(text(arguments, "cwd"))?));
        for name in self.setup.secrets.iter().filter(|_| arguments[".without_secrets"] == true) {
            command.env_remove(name);
        }
        for pair in strings(&arguments["env"]) {
            let allowed =
                pair.split_once('=').filter(|(name, _)| !FIXED_VARIABLES.contains(name) && !name.starts_with("LD_"));
            let (name, value) = allowed
                .ok_or_else(|| Refusal(format!("{pair:?} is not NAME=VALUE, or that variable cannot be set")))?;
            command.env(name, value);
        }
        let began = Instant::now();
        let timeout = Duration::from_millis(arguments["timeout_ms"].as_u64().unwrap_or(TIMEOUT_MS));
        let (id, folder) = start(command, self.mask)?;
        if arguments["background"] == true {
            return Ok(json!({"task_id": id, "status": "running"}));
        }
        let mut result = wait(&folder, timeout, arguments["tail_lines"].as_u64());
        result["duration_ms"] = json!(began.elapsed().as_millis() as u64);
        if result["status"] == "running" && arguments[".must_end"] == true {
            result = look(&id, true)?;
            result["note"] = json!("It passed its timeout, and was ended.");
        } else if result["status"] == "running" {
            result["task_id"] = json!(id);
            result["note"] = json!("It passed its timeout, and goes on in the background.");
        } else if result["exit_code"] != 0 && DENIALS.iter().any(|denial| text(&result, "output").contains(denial)) {
            result["note"] = json!("The sandbox seems to have denied this. Trying again will not help; ask the user.");
        }
        if result["task_id"].is_null() {
            fs::remove_dir_all(&folder).map_err(Refusal::of_io("remove", &folder))?;
        }
        Ok(result)
    }

    /// A tool of the user's own: the arguments are its input, and its output is the result.
    pub fn run_custom(&self, call: &Value) -> Result {
        let argv: Vec<_> = strings(&call["run"]).collect();
        let mut command = self.command(argv.first().map_or("", String::as_str));
        command.args(argv.iter().skip(1)).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|cause| Refusal(format!("cannot start {argv:?}: {cause}")))?;
        let input = child.stdin.take();
        let arguments = call["arguments"].to_string();
        std::thread::spawn(move || input.map(|mut input| input.write_all(arguments.as_bytes())));
        let output = child.wait_with_output().map_err(Refusal::new)?;
        if !output.status.success() {
            return Err(Refusal(format!(
                "it ended with {}: {}",
                output.status,
                ends(&self.mask.take(&mut Pending::default(), &[output.stdout, output.stderr].concat(), true))
            )));
        }
        if output.stdout.len() > CUSTOM_BYTES_MAX {
            let size = output.stdout.len();
            return Err(Refusal(format!("it ran, but printed {size} bytes, and the limit is {CUSTOM_BYTES_MAX}")));
        }
        let text = String::from_utf8_lossy(&output.stdout);
        // As text, a long number keeps its digits.
        let parsed = serde_json::from_str(&text).ok().filter(|_| droveway_workflow::json::check_digits(&text).is_ok());
        Ok(json!({"output": parsed.unwrap_or_else(|| json!(text))}))
    }
}

fn start(mut command: Command, mask: &Mask) -> Result<(String, PathBuf)> {
    let running =
        fs::read_dir(COMMANDS).into_iter().flatten().flatten().filter(|task| !task.path().join("exit").exists());
    if running.count() >= RUNNING_MAX {
        return Err(Refusal(format!(
            "{RUNNING_MAX} commands are running, which is the limit; stop one with task_stop"
        )));
    }
    fs::create_dir_all(COMMANDS).map_err(Refusal::of_io("make", COMMANDS))?;
    let is_taken = |id: &String| {
        fs::create_dir(Path::new(COMMANDS).join(id)).is_err_and(|cause| cause.kind() == io::ErrorKind::AlreadyExists)
    };
    let id = (1..).map(|number| format!("t{number}")).find(|id| !is_taken(id)).unwrap_or_default();
    let folder = Path::new(COMMANDS).join(&id);
    let keeper = fork(|| {
        if let Err(cause) = keep(&mut command, &folder, mask) {
            let _ = fs::write(folder.join("output"), format!("cannot start the command: {cause}"))
                .and(fs::write(folder.join("exit"), "127"));
        }
    });
    keeper.map(|_| (id, folder)).ok_or_else(|| Refusal::new("the container has reached its limit of processes"))
}

fn keep(command: &mut Command, folder: &Path, mask: &Mask) -> io::Result<()> {
    let (output, writer) = io::pipe()?;
    let file = File::create(folder.join("output"))?;
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).process_group(0).spawn()?;
    // Closes this process's ends of the pipe.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    fs::write(folder.join("pid"), child.id().to_string())?;
    std::thread::scope(|scope| {
        let copying = scope.spawn(move || copy_ends(output, &file, mask));
        let status = child.wait()?;
        let ended = Instant::now();
        while !copying.is_finished() && ended.elapsed() < DRAIN {
            std::thread::sleep(Duration::from_millis(1));
        }
        fs::write(folder.join("ending"), status.code().unwrap_or(128 + status.signal().unwrap_or(0)).to_string())?;
        fs::rename(folder.join("ending"), folder.join("exit"))
    })
}

/// Keeps the beginning and the end of the output in the file, masked.
fn copy_ends(mut output: impl Read, file: &File, mask: &Mask) -> io::Result<()> {
    let mut kept = Vec::new();
    let mut pending = Pending::default();
    let mut piece = vec![0; 64 << 10];
    loop {
        let count = output.read(&mut piece)?;
        let mut from = kept.len();
        kept.extend(mask.take(&mut pending, &piece[..count], count == 0));
        if kept.len() > KEPT_BYTES {
            kept.drain(SHOWN_BYTES..kept.len() - KEPT_BYTES / 2);
            from = SHOWN_BYTES;
        }
        file.write_all_at(&kept[from..], from as u64)?;
        file.set_len(kept.len() as u64)?;
        if count == 0 {
            return Ok(());
        }
    }
}

fn ends(output: &[u8]) -> String {
    match output.len().checked_sub(2 * SHOWN_BYTES) {
        Some(1..) => String::from_utf8_lossy(
            &[&output[..SHOWN_BYTES], b"\n[the middle is left out]\n", &output[output.len() - SHOWN_BYTES..]].concat(),
        )
        .into_owned(),
        _ => String::from_utf8_lossy(output).into_owned(),
    }
}

fn wait(folder: &Path, timeout: Duration, last_lines: Option<u64>) -> Value {
    let began = Instant::now();
    let exit = || fs::read_to_string(folder.join("exit")).ok()?.parse::<i32>().ok();
    while exit().is_none() && began.elapsed() < timeout {
        std::thread::sleep((began.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    let exit = exit();
    let output = fs::read(folder.join("output")).unwrap_or_default();
    let output = last_lines.map_or_else(
        || ends(&output),
        |count| {
            let lines: Vec<_> = output.split_inclusive(|byte| *byte == b'\n').collect();
            String::from_utf8_lossy(&lines[lines.len().saturating_sub(count as usize)..].concat()).into_owned()
        },
    );
    json!({"status": if exit.is_some() { "exited" } else { "running" }, "exit_code": exit, "output": output})
}

pub fn look(id: &str, stops: bool) -> Result {
    let folder =
        Some(Path::new(COMMANDS).join(id)).filter(|folder| id.starts_with('t') && !id.contains('/') && folder.is_dir());
    let folder = folder.ok_or_else(|| {
        Refusal(format!("there is no task {id}; commands end whenever the agent pauses or changes workers"))
    })?;
    let began = Instant::now();
    // One that has only just been started may have no id yet.
    while stops && !folder.join("exit").exists() && began.elapsed() < Duration::from_secs(5) {
        let group =
            fs::read_to_string(folder.join("pid")).ok().and_then(|pid| Pid::from_raw(pid.parse::<i32>().ok()?.max(0)));
        let _ = group.map(|group| rustix::process::kill_process_group(group, Signal::KILL));
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(wait(&folder, Duration::ZERO, None))
}
