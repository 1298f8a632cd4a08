//! What a worker offers to the runtime of a node kind. A runtime reaches the world through its [`Host`] alone.

pub mod desk;
mod folder;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use droveway_workflow::Failure;
use droveway_workflow::network::Rule;
use droveway_workflow::task::{Container, Header};

pub use folder::{Entry, Folder, Refusal};

/// A process in a new container of the task's image, with the task's source, input and artifacts in their places.
pub struct Command {
    pub argv: Vec<String>,
    pub container: Container,
    /// Return stdout, as well as logging it.
    pub keep_stdout: bool,
}

/// A request to a resident: a program that stays in its container between the tasks of one namespace that ask for just
/// the same, and serves each from a process of its own.
///
/// Its standard input is a socket. It writes `ready`, and is sent one line, `{"env": {...}, "request": ...}`. When all
/// processes of the call have ended, it writes the exit status. At the next line it removes the call's files, and
/// begins again. It is used again only if the container's files are then as they were at first.
pub struct Call {
    pub argv: Vec<String>,
    /// Their paths under /droveway, at most one folder deep, and their texts.
    pub files: &'static [(&'static str, &'static str)],
    pub container: Container,
    /// JSON on one line.
    pub request: String,
    /// Keep /out as the task's artifacts, and return the content of its small files whose names end with this.
    pub artifacts: Option<&'static str>,
}

pub struct Called {
    pub status: i32,
    pub ran_out_of_memory: bool,
    /// Its end.
    pub stderr: String,
    pub output_file: Option<Vec<u8>>,
    /// The regular files directly in /out.
    pub artifacts: BTreeMap<String, Artifact>,
}

pub struct Artifact {
    pub size: u64,
    pub content: Option<Vec<u8>>,
}

/// What a process that exited with 0 has left.
pub struct Completed {
    pub stdout: Vec<u8>,
    /// The file `$DROVEWAY_OUTPUT`.
    pub output_file: Option<Vec<u8>>,
}

/// An HTTP request, which the egress guard checks, with each of its redirects.
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<Header>,
    pub body: Option<Vec<u8>>,
    /// `None` leaves it to the operator's policy alone.
    pub network: Option<Vec<Rule>>,
    pub timeout: Option<Duration>,
    /// Keep the body of a 2xx answer as the task's one artifact, under this name.
    pub save: Option<String>,
}

pub struct Response {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// Empty if it was saved. Unless the status is 2xx, only its beginning.
    pub body: Vec<u8>,
}

pub trait Host: Send {
    /// Runs the command to its end. What it leaves in `/out` becomes the task's artifacts.
    fn run(&mut self, command: Command) -> impl Future<Output = Result<Completed, Failure>> + Send;

    fn call(&mut self, call: Call) -> impl Future<Output = Result<Called, Failure>> + Send;

    /// Whether the task's containers see a regular file at this path, in /src, /in or a volume.
    fn has_file(&mut self, path: &Path) -> impl Future<Output = Result<bool, Failure>> + Send;

    /// Such a file, if it is no larger than a workflow may be.
    fn read_file(&mut self, path: &Path) -> impl Future<Output = Result<Option<Vec<u8>>, Failure>> + Send;

    /// Adds JSON to the task's checkpoints, and returns once it is on the coordinator's disk.
    fn record(&mut self, entry: String) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The checkpoints of earlier attempts at the same task. Call it before [`Host::record`].
    fn recorded(&mut self) -> impl Future<Output = Result<Vec<String>, Failure>> + Send;

    /// Lets other tasks go on. Fails if this one is to stop.
    fn pause(&mut self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The limit on the task's output.
    fn value_bytes(&self) -> u64;

    /// How long a task may take if its node does not say.
    fn usual_timeout(&self) -> Duration;

    fn request(&mut self, request: Request) -> impl Future<Output = Result<Response, Failure>> + Send;

    /// Adds a line of Droveway's own to the task's log.
    fn note(&mut self, line: &str);
}
