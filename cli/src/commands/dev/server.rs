//! Another program that a local cluster needs.

use std::fs::File;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};

const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub struct Server(pub Child);

impl Server {
    /// It gets `if_orphaned` when this process dies.
    #[allow(unsafe_code)]
    pub fn start(mut command: Command, log: File, if_orphaned: Signal) -> io::Result<Self> {
        // In a group of its own, it outlasts Ctrl-C until its clients have gone.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).process_group(0).kill_on_drop(true);
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(rustix::process::set_parent_process_death_signal(Some(if_orphaned))?)) };
        command.spawn().map(Self)
    }

    pub async fn stop(mut self) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = rustix::process::kill_process(pid, Signal::INT);
            let _ = tokio::time::timeout(STOP_PATIENCE, self.0.wait()).await;
        }
    }
}
