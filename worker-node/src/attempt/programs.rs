//! The attempts of `run`, `args` and `shell` nodes, and the mistakes that their errors would not name.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use droveway_sandbox::{Exit, Limits, Process};
use droveway_workflow::task::{Program, Shell as ShellTask};
use droveway_workflow::{Failure, code};

use super::Attempt;
use super::container::WORK_FOLDER;
use crate::content::Mounts;
use crate::failures::{abandoned, of_sandbox};
use crate::program;
use crate::shell::{self, Interpreter, SCRIPT_FILE, Shell};

/// How many of the files that a command names are looked at, and how much of each.
const SCRIPTS_MAX: usize = 16;
const HEAD_BYTES: u64 = 1024;
const PROBE_PATIENCE: Duration = Duration::from_secs(60);

impl Attempt {
    pub(super) async fn run_shell(&mut self, task: ShellTask) -> Result<String, Failure> {
        let ShellTask { script, capture, container } = task;
        let argv = match shell::interpreter(&script) {
            Interpreter::Usual(options) => self.unless_stopped(self.shell_of_image()).await?.argv(&script, &options)?,
            Interpreter::Named(argv) => {
                self.files.push((SCRIPT_FILE.to_owned(), script.clone().into()));
                argv.into_iter().map(str::to_owned).collect()
            }
        };
        self.run_program(Program { argv, capture, container }).await
    }

    /// It is asked once for each image, in a container of its own.
    pub(super) async fn shell_of_image(&self) -> Result<Shell, Failure> {
        let probe = async {
            let rootfs = &self.image().await?.rootfs;
            let mounted = self.shared.spares.container(&self.shared.sandbox, rootfs, &Mounts::default()).await;
            let mounted = mounted.map_err(of_sandbox(code::START))?;
            let deadline = Some(Instant::now() + PROBE_PATIENCE);
            let process = Process { deadline, ..Process::new(shell::probe(), Limits::default()) };
            let mut running = mounted.container.start(&process).await.map_err(of_sandbox(code::START))?;
            Ok(match running.controls.wait().await.map_err(abandoned)? {
                Exit::Code(status) => Shell::of_probe(status),
                // The task will fail in the same way, and say why.
                Exit::NotStarted(_) => Shell::WithPipefail,
                exit => return Err(Failure::new(code::START, format!("the image's /bin/sh does not work: {exit:?}"))),
            })
        };
        self.shared.shells.get_or_insert_async(&self.task.image, probe).await
    }

    pub(super) async fn run_args(&mut self, mut program: Program) -> Result<String, Failure> {
        let image = self.unless_stopped(self.image()).await?;
        program.argv = image.entrypoint_with(&program.argv)?;
        // An ENTRYPOINT may be relative to the root, where any other runtime would start it.
        program.container.workdir = Some(image.workdir(program.container.workdir.as_deref(), "/"));
        self.run_program(program).await
    }

    pub(super) async fn run_program(&mut self, mut program: Program) -> Result<String, Failure> {
        let image = self.unless_stopped(self.image()).await?;
        program.container.workdir = Some(image.workdir(program.container.workdir.as_deref(), WORK_FOLDER));
        let command = program.argv.join(" ");
        let done = program::run(program, self).await;
        match done {
            Err(failure) if [code::EXIT, code::START].contains(&&*failure.code) => {
                let Some(path) = self.script_with_crlf(&command, |_| true).await else { return Err(failure) };
                let message = format!("{failure}. {}", crlf_advice(&path));
                Err(Failure { exit_code: failure.exit_code, ..Failure::new(&failure.code, message) })
            }
            // A shell takes each CR for part of a word, and often carries on.
            Ok(_) if let Some(path) = self.script_with_crlf(&command, |path| path.ends_with(".sh")).await => {
                self.warn(&crlf_advice(&path));
                done
            }
            _ => done,
        }
    }

    async fn script_with_crlf(&self, command: &str, is_wanted: fn(&str) -> bool) -> Option<String> {
        let words = command.split(|c: char| c.is_whitespace() || "\"';&|<>()".contains(c));
        let paths = words.filter(|word| word.contains(['/', '.']) && is_wanted(word)).take(SCRIPTS_MAX);
        for path in paths.map(|word| Path::new("/src").join(word.trim_start_matches("./"))) {
            let Ok(Some(file)) = self.host_file(&path).await else { continue };
            let mut head = Vec::new();
            std::fs::File::open(file).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).ok()?;
            let is_a_script = head.starts_with(b"#!") || path.extension().is_some_and(|ending| ending == "sh");
            if is_a_script && head.windows(2).any(|pair| pair == b"\r\n") {
                return Some(path.display().to_string());
            }
        }
        None
    }
}

fn crlf_advice(path: &str) -> String {
    format!("{path} has Windows line endings (CRLF), which Linux reads as part of each line; save it with LF")
}
