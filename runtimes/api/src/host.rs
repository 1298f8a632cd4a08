//! The [`Host`] of a runtime, and what passes between the two.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use droveway_workflow::Failure;
use droveway_workflow::conversation::Event;
use droveway_workflow::mask::Mask;
use droveway_workflow::network::Rule;
use droveway_workflow::task::{Container, Header};
use reqwest::Url;
use tokio::io::{AsyncRead, AsyncWrite};

type Result<T> = std::result::Result<T, Failure>;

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
    /// A folder outside /droveway that it writes to, whoever its user is.
    pub own_folder: &'static str,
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

/// Who has named an address. A key goes only to an address of the same origin.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// In the worker's settings.
    Operator,
    /// In a workflow, so the egress guard checks it.
    Task,
}

/// An event to add to the task's conversation.
pub struct Draft {
    pub event: Event,
    /// Those that it names, which are then kept and may be fetched.
    pub blobs: Vec<String>,
    /// If not 0, it is for the conversation of this sub-agent.
    pub subagent: u32,
}

impl From<Event> for Draft {
    fn from(event: Event) -> Self {
        Self { event, blobs: Vec::new(), subagent: 0 }
    }
}

/// Another session of the same owner.
pub struct EarlierSession {
    pub id: String,
    pub title: String,
    pub active_at_ms: u64,
    pub excerpts: Vec<String>,
}

/// The events that a conversation has gained, each with its time.
#[derive(Default)]
pub struct NewEvents {
    pub events: Vec<(Event, u64)>,
    pub last: u64,
    /// Of the session, if the run is one.
    pub owner: String,
}

/// A program that serves on its standard input and output, in a new container of the task's image.
#[derive(Default)]
pub struct ServiceSpec {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Blobs to put under /droveway, by name and digest.
    pub files: Vec<(String, String)>,
    /// An archive that is /out, read-only.
    pub frozen: Option<String>,
    /// It has no network, whatever the node allows.
    pub is_offline: bool,
}

pub struct StartedService {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    pub container: Box<dyn ServiceContainer>,
}

/// The container of a [`StartedService`]. Dropping it ends every process there.
#[async_trait]
pub trait ServiceContainer: Send + Sync {
    /// Uploads a file of the container, and returns its digest.
    async fn take(&self, path: &str) -> Result<String>;

    /// Ends every process, and returns the digest of an archive of /out; empty if that is.
    async fn collect(&self) -> Result<String>;

    /// Waits for the program's end, and says what brought it about.
    async fn ended(&self) -> Failure;
}

pub enum Ending {
    /// The output as JSON, and the digest of the artifacts.
    Done(String, String),
    /// Until the conversation has work; or, if `briefly`, only to change workers.
    Paused { briefly: bool },
}

/// What takes `&self` can be done several times at once, as an agent does.
#[async_trait]
pub trait Host: Send + Sync {
    /// Runs the command to its end. What it leaves in `/out` becomes the task's artifacts.
    async fn run(&mut self, command: Command) -> Result<Completed>;

    async fn call(&mut self, call: Call) -> Result<Called>;

    /// Whether the task's containers see a regular file at this path, in /src, /in or a volume.
    async fn has_file(&mut self, path: &Path) -> Result<bool>;

    /// Such a file, if it is no larger than a workflow may be.
    async fn read_file(&self, path: &Path) -> Result<Option<Vec<u8>>>;

    /// Adds JSON to the task's checkpoints, and returns once it is on the coordinator's disk.
    async fn record(&mut self, entry: String) -> Result<()>;

    /// The checkpoints of earlier attempts at the same task. Call it before [`Host::record`].
    async fn recorded(&mut self) -> Result<Vec<String>>;

    /// Lets other tasks go on. Fails if this one is to stop.
    async fn yield_now(&mut self) -> Result<()>;

    /// The limit on the task's output.
    fn value_bytes(&self) -> u64;

    /// How long a task may take if its node does not say.
    fn usual_timeout(&self) -> Duration;

    async fn request(&mut self, request: Request) -> Result<Response>;

    /// The id of the run, and the path of the task.
    fn names(&self) -> (&str, &str);

    /// Finds the task's secrets.
    fn mask(&self) -> Arc<Mask>;

    /// The task's namespace, if the worker's settings for models and MCP are withheld from it.
    fn withheld_from(&self) -> Option<&str>;

    /// Those settings, or the task's variables and secrets.
    fn variables(&self, origin: Origin) -> &BTreeMap<String, String>;

    /// For this URL's origin alone. It follows no redirect.
    async fn client(&self, url: &Url, origin: Origin) -> Result<reqwest::Client>;

    /// The guard checks each redirect.
    async fn fetch(&self, url: &str) -> Result<reqwest::Response>;

    async fn open(&self, spec: ServiceSpec) -> Result<StartedService>;

    /// Adds events, and with `drain` then empties the queue. Returns all that came after `after`, once it is on disk.
    async fn exchange(&self, drafts: Vec<Draft>, drain: bool, after: u64) -> Result<NewEvents>;

    /// Searches the other sessions of the owner of the task's session.
    async fn earlier_sessions(&self, query: &str) -> Result<Vec<EarlierSession>>;

    /// Waits until someone else has added an event after `after`.
    async fn listen(&self, after: u64) -> Result<()>;

    /// Adds a line to the task's log.
    fn note(&self, line: &str);
}
