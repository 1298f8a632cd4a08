//! What a worker offers to the runtime of a node kind. A runtime reaches the world through its [`Host`] alone.

use std::time::Duration;

use droveway_workflow::Failure;
use droveway_workflow::task::Resources;

/// A process in a new container of the task's image, with the task's source, input and artifacts in their places.
pub struct Command {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The name of each, and where it is mounted.
    pub volumes: Vec<(String, String)>,
    pub resources: Resources,
    pub timeout: Option<Duration>,
    /// Return stdout, as well as logging it.
    pub keep_stdout: bool,
}

/// What a process that exited with 0 has left.
pub struct Completed {
    pub stdout: Vec<u8>,
    /// The file `$DROVEWAY_OUTPUT`.
    pub output_file: Option<Vec<u8>>,
}

pub trait Host: Send {
    /// Runs the command to its end. What it leaves in `/out` becomes the task's artifacts.
    fn run(&mut self, command: Command) -> impl Future<Output = Result<Completed, Failure>> + Send;

    /// Adds a line of Droveway's own to the task's log.
    fn note(&mut self, line: &str);
}
