//! What a worker offers to a runtime whose loop runs on the worker, and does several things at a time.

use std::collections::BTreeMap;
use std::path::Path;

use async_trait::async_trait;
use droveway_workflow::Failure;
use droveway_workflow::conversation::Event;
use reqwest::{Client, Response, Url};
use tokio::io::{AsyncRead, AsyncWrite};

type Result<T> = std::result::Result<T, Failure>;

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
    /// If not 0, it is for the conversation of this helper.
    pub helper: u32,
}

impl From<Event> for Draft {
    fn from(event: Event) -> Self {
        Self { event, blobs: Vec::new(), helper: 0 }
    }
}

/// The events that a conversation has gained, each with its time and with secrets masked.
#[derive(Default)]
pub struct News {
    pub events: Vec<(Event, u64)>,
    pub last: u64,
    /// Of the session, if the run is one.
    pub owner: String,
}

/// A program that serves on its standard input and output, in a new container of the task's image.
#[derive(Default)]
pub struct Opening {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Blobs to put under /droveway, by name and digest.
    pub files: Vec<(String, String)>,
    /// An archive that is /out, read-only.
    pub frozen: Option<String>,
}

pub struct Opened {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    pub room: Box<dyn Room>,
}

/// Its container. Dropping it ends every process there.
#[async_trait]
pub trait Room: Send + Sync {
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

#[async_trait]
pub trait Desk: Sync {
    /// The id of the run, and the path of the task.
    fn names(&self) -> (&str, &str);

    /// The worker's settings for models and MCP, or the task's variables and secrets.
    fn variables(&self, origin: Origin) -> &BTreeMap<String, String>;

    /// For this URL's origin alone. It follows no redirect.
    async fn client(&self, url: &Url, origin: Origin) -> Result<Client>;

    /// The guard checks each redirect.
    async fn fetch(&self, url: &str) -> Result<Response>;

    async fn open(&self, opening: Opening) -> Result<Opened>;

    /// A file of /src, /in or a volume, if it is no larger than a workflow may be.
    async fn read_file(&self, path: &Path) -> Result<Option<Vec<u8>>>;

    /// Adds events, and with `drain` then empties the queue. Returns all that came after `after`, once it is on disk.
    async fn exchange(&self, drafts: Vec<Draft>, drain: bool, after: u64) -> Result<News>;

    /// Waits until someone else has added an event after `after`.
    async fn listen(&self, after: u64) -> Result<()>;

    /// Adds a line to the task's log.
    fn note(&self, line: &str);
}
