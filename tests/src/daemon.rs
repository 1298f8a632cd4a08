use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Pid, Signal};

use crate::eventually;

/// A process that ends with the test, which prints its output if it fails.
pub struct Daemon {
    command: Command,
    child: Child,
    log: PathBuf,
    /// Where the present process's output begins in the log.
    log_start: usize,
}

impl Daemon {
    pub fn start(mut command: Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file);
        Self {
            child: command.spawn().unwrap_or_else(|cause| panic!("{command:?}: {cause}")),
            command,
            log,
            log_start: 0,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()[self.log_start..]).into_owned()
    }

    /// With that of the processes before its restarts.
    pub fn whole_output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn until_it_says(&mut self, text: &str) {
        eventually(&format!("{} says {text:?}", self.log.display()), || {
            let has_ended = self.has_ended();
            let has_said = self.output().contains(text);
            assert!(has_said || !has_ended, "it ended before it said {text:?}");
            has_said
        });
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another's.
        if !self.has_ended() {
            rustix::process::kill_process(self.pid(), signal).unwrap();
        }
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process ends", || self.has_ended());
        self.child.wait().unwrap().code()
    }

    /// Kills it if it runs, and starts the same command again.
    pub fn restart(&mut self) {
        self.kill();
        self.log_start = fs::metadata(&self.log).unwrap().len() as usize;
        self.child = self.command.spawn().unwrap();
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        status_bytes(self.pid().as_raw_pid() as u32, "VmHWM").unwrap()
    }

    /// Of its own threads.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        stat.rsplit(") ")
            .next()
            .unwrap()
            .split(' ')
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum::<f64>()
            / 100.0
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.whole_output();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
    }
}

/// From below the range that the kernel hands out, so that it stays free over a restart.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..30_000)));
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// An amount of memory in `/proc/ID/status`, unless the process has ended.
pub fn status_bytes(process: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let amount = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(amount.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

pub fn children_of(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
}

/// The processes on this host that have exactly this argument.
pub fn process_ids_with(argument: &str) -> Vec<i32> {
    let has_it = |line: Vec<u8>| line.split(|byte| *byte == 0).any(|word| word == argument.as_bytes());
    let ids = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.filter(|id| fs::read(format!("/proc/{id}/cmdline")).is_ok_and(has_it)).collect()
}

pub fn processes_with(argument: &str) -> usize {
    process_ids_with(argument).len()
}

/// As `ps` shows it: `S` for asleep, `T` for stopped.
pub fn process_state(id: i32) -> Option<char> {
    fs::read_to_string(format!("/proc/{id}/stat")).ok()?.rsplit(") ").next()?.chars().next()
}

pub fn is_stopped(id: i32) -> bool {
    process_state(id).expect("the process has ended") == 'T'
}
