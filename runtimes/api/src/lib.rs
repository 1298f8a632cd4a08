//! What a worker offers to the runtime of a node kind. A runtime reaches the world through its [`Host`] alone.

use std::time::Duration;

use droveway_workflow::Failure;
use droveway_workflow::network::Rule;
use droveway_workflow::task::{Header, Resources};

/// A process in a new container of the task's image, with the task's source, input and artifacts in their places.
pub struct Command {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The name of each, and where it is mounted.
    pub volumes: Vec<(String, String)>,
    /// The names of those that become variables.
    pub secrets: Vec<String>,
    /// What it may reach through the proxy. With none, there is no proxy.
    pub network: Vec<Rule>,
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

    fn request(&mut self, request: Request) -> impl Future<Output = Result<Response, Failure>> + Send;

    /// Adds a line of Droveway's own to the task's log.
    fn note(&mut self, line: &str);
}
