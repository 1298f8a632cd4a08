mod agents;
mod airalogy;
mod cluster;
mod many;
mod quotas;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use droveway_sandbox::Platform;
use ipnet::IpNet;

pub use agents::{AgentArgs, NewSession, ScriptedArgs, SessionCommand, StagesCommand};
pub use airalogy::{AimdCommand, CallArgs, ProtocolCommand};
pub use cluster::{CoordinatorArgs, DevArgs, NatsArgs, ServeArgs, StoreArgs, WorkerArgs};
pub use many::{BatchCommand, ExportArgs, ExportFormat, Filter, Many, NamedBatch};
pub use quotas::{Limit, QuotaArgs, QuotaCommand};

use crate::limits::LimitArgs;

const AFTER_HELP: &str = "\
With no server set, work runs in this process and is kept in DROVEWAY_HOME.

Exit status: 0 success; 1 the work failed or was cancelled; 2 bad input or usage; 3 the server or host cannot serve.";

/// Durable workflows whose every step runs in a rootless container.
#[derive(Parser)]
#[command(name = "droveway", version, after_help = AFTER_HELP, max_term_width = 110)]
pub struct Args {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

impl Args {
    /// Any command may, if it has no server and so starts an embedded engine.
    pub fn handles_files_of_containers(&self) -> bool {
        match self.command {
            Command::Worker(_) | Command::Dev(_) | Command::Debug(_) | Command::Doctor(_) | Command::Image(_) => true,
            Command::Coordinator(_) | Command::Restore { .. } | Command::ScriptedModel(_) => false,
            Command::Check { .. } | Command::Graph { .. } | Command::Schema | Command::Completions { .. } => false,
            _ => self.global.server.as_ref().is_none_or(String::is_empty),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The coordinator, such as http://127.0.0.1:7420; or several of one cluster, separated by commas
    #[arg(long, global = true, env = "DROVEWAY_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// A file that holds the token [env: DROVEWAY_TOKEN holds the token itself]
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Authorities to trust for an https:// server, in PEM [default: the system's]
    #[arg(long, global = true, env = "DROVEWAY_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// The tenant [default: the token's own, or default]
    #[arg(long, global = true, env = "DROVEWAY_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,
    /// Print results, or a server's log, as JSON, one line each
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a workflow to its end, and print its outputs
    Run(RunArgs),
    /// Start a run or a batch of runs, and print their ids
    Submit(SubmitArgs),
    /// Show a run, its inputs and its nodes
    Get { id: String },
    /// Wait for runs to end
    Wait {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        engine: EngineArgs,
    },
    /// List runs, newest first
    List(ListArgs),
    /// See, wait for, export and act on batches
    #[command(subcommand)]
    Batch(BatchCommand),
    /// Print the events of a run, or of all runs
    Events {
        id: Option<String>,
        /// Go on until the run has ended; with no run, print only new events, for ever
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        nats: NatsArgs,
    },
    /// Print the stdout and stderr of a task, or of all of a run's tasks
    Logs(LogsArgs),
    /// Open a shell on this machine in a task's image, with its files and variables
    Debug(DebugArgs),
    /// Save the files that a run's tasks left in /out
    Artifacts {
        id: String,
        /// Files land in DIR/<node>/
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
    /// Stop a run, or all that match
    Cancel {
        #[arg(required_unless_present = "filter", conflicts_with = "filter")]
        id: Option<String>,
        /// Stop the nodes of `finally` too
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        engine: EngineArgs,
        #[command(flatten)]
        many: Many,
    },
    /// Go on with a run that has ended, from what did not succeed or has changed
    Resume(ResumeArgs),
    /// Let a node that waits for approval succeed
    Approve {
        #[command(flatten)]
        decision: DecisionArgs,
        /// For an approval with a `schema`. It goes into the node's output
        #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
        value: Option<String>,
        /// Goes into the node's output
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
    },
    /// Let a node that waits for approval fail
    Reject {
        #[command(flatten)]
        decision: DecisionArgs,
        /// Goes into the node's error
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
    },
    /// Remove runs that have ended, with their logs
    Delete {
        #[arg(required_unless_present = "filter", conflicts_with = "filter", value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        many: Many,
    },
    /// Make a call on an Airalogy protocol package, and print its result
    Protocol {
        #[command(subcommand)]
        command: ProtocolCommand,
        #[command(flatten)]
        args: CallArgs,
    },
    /// Run or check an AIMD workflow
    Aimd {
        #[command(subcommand)]
        command: AimdCommand,
        #[command(flatten)]
        args: CallArgs,
    },
    /// Run JavaScript with the Office libraries on a folder, and print its reply
    Script(ScriptArgs),
    /// Chat with an agent that outlives this terminal
    Agent(AgentArgs),
    /// Create, steer and read agents' sessions
    Session {
        #[command(subcommand)]
        command: SessionCommand,
        #[command(flatten)]
        engine: EngineArgs,
    },
    /// Run a staged agent workflow of an Aether project
    #[command(subcommand)]
    Stages(StagesCommand),
    /// Serve scripted replies as a model, to test workflows with no key
    ScriptedModel(ScriptedArgs),
    /// Validate a workflow file without running it
    Check {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Draw a workflow
    Graph {
        file: PathBuf,
        #[arg(long, value_enum, default_value = "text")]
        format: GraphFormat,
    },
    /// Print the JSON Schema of workflow files, for editors
    Schema,
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Serve the calls of an SDK, until stdin ends
    #[command(hide = true)]
    Bridge(EngineArgs),
    /// Say what this host supports
    Doctor(StoreArgs),
    /// Build, import, pull, list and prune images
    #[command(subcommand)]
    Image(ImageCommand),
    /// Run workflows at set times
    #[command(subcommand)]
    Schedule(ScheduleCommand),
    /// List, show and remove stored workflows
    #[command(subcommand)]
    Workflow(WorkflowCommand),
    /// Store the next version of a workflow, for `run @NAME`, for `call` and for POST /hooks/NAME
    Register {
        file: PathBuf,
        #[arg(long, default_value_t = Platform::host(), value_name = "OS/ARCH[/VARIANT]")]
        platform: Platform,
    },
    /// List and drain a cluster's workers
    #[command(subcommand)]
    Workers(WorkersCommand),
    /// List a cluster's coordinators
    #[command(subcommand)]
    Coordinators(CoordinatorsCommand),
    /// Set what each namespace may use of a cluster
    #[command(subcommand)]
    Quota(QuotaCommand),
    /// Store secrets for the tasks of a namespace
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Create, list, revoke and reinstate tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Show who did what, newest first
    Audit {
        /// Only what was done to this run
        id: Option<String>,
        /// The most to show
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Copy the state of a running coordinator into a file
    Backup {
        /// - writes to stdout
        file: PathBuf,
    },
    /// Make a coordinator's data folder, or fill a new database, from a backup
    Restore {
        /// - reads stdin
        file: PathBuf,
        /// It gets the store, or with --store only admin.token [default: DROVEWAY_HOME/coordinator]
        #[arg(long, value_name = "DIR")]
        data: Option<PathBuf>,
        #[command(flatten)]
        store: StoreArgs,
        /// Put the blobs in s3://BUCKET/PREFIX or file:///PATH [default: the data folder]
        #[arg(long, value_name = "URL")]
        blobs: Option<String>,
    },
    /// Start a local cluster: NATS, a coordinator and workers
    Dev(DevArgs),
    /// Hold runs and serve the API
    Coordinator(CoordinatorArgs),
    /// Run tasks for a coordinator
    Worker(WorkerArgs),
}

#[derive(clap::Args)]
pub struct SubmitArgs {
    #[command(flatten)]
    pub run: RunArgs,
    /// Sent again under the same key, it gives the same runs
    #[arg(long, value_name = "K", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub key: Option<String>,
    /// If the key has runs, go on with their source and images, whatever has changed since
    #[arg(long, requires = "key")]
    pub keep_source: bool,
    /// One run for each row of a CSV, JSON Lines or JSON file; - reads stdin
    #[arg(long, value_name = "FILE")]
    pub batch: Option<PathBuf>,
    /// A column of the batch that is no input; give it once for each
    #[arg(long = "ignore-column", value_name = "NAME", requires = "batch")]
    pub ignored_columns: Vec<String>,
    /// Wait for the runs to end
    #[arg(long)]
    pub wait: bool,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[arg(required_unless_present = "filter", conflicts_with = "filter")]
    pub id: Option<String>,
    /// A corrected workflow
    #[arg(long, value_name = "FILE", conflicts_with = "filter")]
    pub with: Option<PathBuf>,
    /// Run this node again though it has succeeded, with all that follows it; give it once for each
    #[arg(long, value_name = "NODE", conflicts_with = "filter")]
    pub from: Vec<String>,
    /// On a server: do not wait for its end
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub engine: EngineArgs,
    #[command(flatten)]
    pub many: Many,
}

#[derive(clap::Args)]
pub struct LogsArgs {
    pub id: String,
    /// A node, or a path such as 'count[17]' [default: all, each line after its node]
    pub node: Option<String>,
    /// Go on until the node, or the run, has ended
    #[arg(short, long)]
    pub follow: bool,
    /// An earlier attempt, counted from 1
    #[arg(long, value_name = "N", requires = "node")]
    pub attempt: Option<u32>,
    /// Start each line with the time at which it was written, in UTC
    #[arg(short, long)]
    pub timestamps: bool,
}

#[derive(clap::Args)]
pub struct DebugArgs {
    pub id: String,
    /// A node, or a path such as 'count[17]'
    pub node: String,
    /// Give the shell one of the node's secrets, from your variable of this name
    #[arg(long = "secret", value_name = "NAME")]
    pub secrets: Vec<String>,
    /// The folder for one of the node's volumes
    #[arg(long = "volume", value_name = "NAME=DIR", value_parser = volume)]
    pub volumes: Vec<(String, PathBuf)>,
    /// A private or local range that the node's `network` may reach
    #[arg(long, value_name = "CIDR", value_parser = range)]
    pub allow_net: Vec<IpNet>,
    /// A program to run in place of the shell
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// A workflow in YAML or JSON; or a stored one, as @NAME or @NAME:VERSION
    #[arg(value_name = "FILE")]
    pub workflow: PathBuf,
    #[command(flatten)]
    pub given: Given,
    #[command(flatten)]
    pub engine: EngineArgs,
}

#[derive(clap::Args, Default)]
pub struct Given {
    /// An input: text if its type is string, else JSON
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = pair)]
    pub input: Vec<(String, String)>,
    /// A JSON object of inputs, which -i overrides
    #[arg(long, value_name = "FILE.json")]
    pub inputs: Option<PathBuf>,
    /// A file or folder that tasks see as /in/NAME
    #[arg(long = "file", value_name = "NAME=PATH", value_parser = pair)]
    pub files: Vec<(String, String)>,
    /// Give the run a secret, from your variable of this name
    #[arg(long = "secret", value_name = "NAME")]
    pub secrets: Vec<String>,
    /// A label, by which `list` finds the run
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = pair)]
    pub labels: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct ScriptArgs {
    /// - reads stdin
    pub file: PathBuf,
    /// The folder that it may read and write
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub project: PathBuf,
    /// A JSON file, for the global `input`
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// In seconds, or with a unit
    #[arg(long, value_name = "TIME", default_value = "30", value_parser = airalogy::seconds)]
    pub timeout: Duration,
    /// Such as 512MiB [default: that of any task]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<bytesize::ByteSize>,
    #[command(flatten)]
    pub engine: EngineArgs,
}

#[derive(clap::Args)]
pub struct EngineArgs {
    /// Which build of a multi-platform image the workers need
    #[arg(long, global = true, default_value_t = Platform::host(), value_name = "OS/ARCH[/VARIANT]")]
    pub platform: Platform,
    /// With no server: tasks to run at a time
    #[arg(long, global = true, default_value_t = usual_slots(), value_parser = slots(), value_name = "N")]
    pub slots: u32,
    /// With no server: a folder that tasks may mount by name
    #[arg(long = "volume", global = true, value_name = "NAME=DIR", value_parser = volume)]
    pub volumes: Vec<(String, PathBuf)>,
    /// With no server: a private or local range that tasks may reach
    #[arg(long, global = true, value_name = "CIDR", value_parser = range)]
    pub allow_net: Vec<IpNet>,
    #[command(flatten)]
    pub limits: LimitArgs,
    /// Settings for models, beneath those of the environment.
    #[arg(skip)]
    pub variables: std::collections::BTreeMap<String, String>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    pub filter: Filter,
    /// The most to show
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    /// Only runs older than this one: the next page
    #[arg(long, value_name = "ID")]
    pub before: Option<String>,
}

#[derive(clap::Args)]
pub struct DecisionArgs {
    pub id: String,
    /// A node, or a path such as 'regions[2].gate'
    pub node: String,
    /// Refuse unless the waiting payload has this digest, as `get` shows it
    #[arg(long, value_name = "D", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub digest: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GraphFormat {
    Text,
    Mermaid,
}

#[derive(Subcommand)]
pub enum ScheduleCommand {
    /// Create or replace the schedule of a workflow that has the key `schedule`
    Apply {
        file: PathBuf,
        #[arg(long, default_value_t = Platform::host(), value_name = "OS/ARCH[/VARIANT]")]
        platform: Platform,
    },
    /// List the schedules and their next times
    List,
    /// Start a run of a schedule now, and print its id
    Run { name: String },
    /// Start a batch with a run for each of a schedule's times in a period, and print its id
    Backfill {
        name: String,
        /// A date or a time, in the schedule's zone unless it has an offset
        #[arg(long, value_name = "TIME")]
        from: String,
        /// The same. It counts too, and a date counts whole
        #[arg(long, value_name = "TIME")]
        to: String,
        /// The most runs at a time [default: 1, or any number with `overlap: allow`]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        parallel: Option<u32>,
        /// Sent again under the same key, it gives the same runs
        #[arg(long, value_name = "K")]
        key: Option<String>,
    },
    /// Start no runs for a schedule
    Pause {
        name: String,
        /// Start them again, from the next time on
        #[arg(long)]
        undo: bool,
    },
    /// Remove a schedule
    Rm { name: String },
}

#[derive(Subcommand)]
pub enum WorkflowCommand {
    /// List the newest version of each, or all versions of one
    List { name: Option<String> },
    /// Print the text of one
    Show {
        #[arg(value_name = "NAME[:VERSION]")]
        name: String,
    },
    /// Remove an earlier version of one, or all its versions and its schedule
    Rm {
        #[arg(value_name = "NAME[:VERSION]")]
        name: String,
    },
}

#[derive(Subcommand)]
pub enum WorkersCommand {
    /// List the connected workers
    List,
    /// Let a worker finish its tasks and take no new one
    Drain {
        /// Its name or id
        worker: String,
        /// Wait until it has no task left
        #[arg(long)]
        wait: bool,
        /// Let it take tasks again
        #[arg(long, conflicts_with = "wait")]
        undo: bool,
    },
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Create or replace a secret. Its value is stdin less one final newline, or is asked for
    Set { name: String },
    /// List the names of the secrets
    List,
    /// Remove a secret
    Rm { name: String },
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Create a token for the namespace, and print it. It cannot be shown again
    Create {
        /// What approvals and the audit record call its holder
        name: String,
        /// Give it once for each, or separate them by commas
        #[arg(long = "role", required = true, value_delimiter = ',', value_name = "ROLE", value_parser = ["admin", "submit", "approve", "read", "worker"])]
        roles: Vec<String>,
        /// For the whole cluster, as a worker's token always is
        #[arg(long)]
        all_namespaces: bool,
        /// How long it lasts [default: until it is revoked]
        #[arg(long, value_parser = humantime::parse_duration, value_name = "TIME")]
        ttl: Option<Duration>,
    },
    /// List the tokens
    List,
    /// End a token, and its open calls
    Revoke { name: String },
    /// Let tokens work again that a restore has suspended
    Reinstate {
        #[arg(value_name = "NAME", required_unless_present = "all")]
        names: Vec<String>,
        /// Every suspended token
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
}

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Build an image from Debian's packages
    Build {
        /// base, python, airalogy, office or agent; or with --apt or --pip, a name of your own
        name: String,
        #[command(flatten)]
        extras: crate::recipes::Extras,
    },
    /// Copy an OCI layout or archive, or what `docker save` wrote, into the store
    Import {
        /// oci:PATH[:TAG], oci-archive:PATH[:TAG], docker-archive:PATH[:NAME[:TAG]], or a plain path
        source: String,
        /// What workflows will call it [default: the file's name]
        #[arg(long)]
        name: Option<String>,
        #[arg(long, default_value_t = Platform::host(), value_name = "OS/ARCH[/VARIANT]")]
        platform: Platform,
    },
    /// Pull an image from a registry, with the credentials in Docker's config.json
    ///
    /// The mirrors in DROVEWAY_REGISTRY_MIRRORS, such as docker.io=mirror.example.com, are tried first. Private
    /// certificate authorities come from the certs.d folders of Docker and Podman.
    Pull {
        reference: String,
        /// What workflows will call it [default: the reference]
        #[arg(long)]
        name: Option<String>,
        #[arg(long, default_value_t = Platform::host(), value_name = "OS/ARCH[/VARIANT]")]
        platform: Platform,
    },
    /// Upload an image to the server and print its digest, for gRPC clients
    Push { name: String },
    /// List the named images
    List,
    /// Remove all that no name leads to
    Prune {
        /// Names to forget first
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Forget every name
        #[arg(long, conflicts_with = "names")]
        all: bool,
    },
}

/// Tasks wait for files and for each other's start, so a core keeps several busy.
fn usual_slots() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32).saturating_mul(2).max(8)
}

fn slots() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=10_000)
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "expected an address, or a range such as 10.1.0.0/16")
}

fn volume(text: &str) -> Result<(String, PathBuf), String> {
    let (name, folder) = pair(text)?;
    let path = std::fs::canonicalize(&folder).map_err(|cause| format!("cannot open {folder}: {cause}"))?;
    if path.is_dir() { Ok((name, path)) } else { Err(format!("{folder} is not a folder")) }
}

#[test]
fn no_two_options_clash() {
    <Args as clap::CommandFactory>::command().debug_assert();
}

#[derive(clap::Subcommand)]
pub enum CoordinatorsCommand {
    /// Show each with the namespaces that it owns
    List,
}
