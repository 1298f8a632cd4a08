//! What the end of a process means for its task.

use std::io;

use bytesize::ByteSize;
use droveway_sandbox::{Exit, Process};
use droveway_workflow::{Failure, code};
use rustix::io::Errno;

use crate::lease::expiry;

const BROKEN_PIPE: i32 = 141;
const BROKEN_PIPE_MESSAGE: &str = "exited with code 141: a command wrote to a pipe whose reader had ended (SIGPIPE), as \
    `yes` does in `yes | head`. If that is meant, write `{ yes || [ $? = 141 ]; } | head`";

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
        Exit::TooManyProcesses => {
            let limit = process.limits.pids;
            exited(code::EXIT, 137, format!("had more than its {limit} processes and threads; raise `resources.pids`"))
        }
        Exit::NoFolder(errno) => {
            let cause = io::Error::from_raw_os_error(errno);
            Failure::new(code::START, format!("the folder {:?} to start in cannot be made: {cause}", process.cwd))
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
