use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use droveway_sandbox::Platform;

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

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The coordinator, such as http://127.0.0.1:7420
    #[arg(long, global = true, env = "DROVEWAY_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// A file that holds the token [env: DROVEWAY_TOKEN holds the token itself]
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Print results as JSON, one line each
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a workflow to its end, and print its outputs
    Run(RunArgs),
    /// Start a run, and print its id
    Submit {
        #[command(flatten)]
        run: RunArgs,
        /// Wait for the run to end
        #[arg(long)]
        wait: bool,
    },
    /// Show a run and its nodes
    Get { id: String },
    /// Wait for runs to end
    Wait {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// List runs, newest first
    List {
        /// The most to show
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
    },
    /// Print a task's stdout and stderr
    Logs {
        id: String,
        /// A node, or a path such as 'count[17]'
        node: String,
        /// Go on until the node has ended
        #[arg(short, long)]
        follow: bool,
        /// An earlier attempt, counted from 1
        #[arg(long, value_name = "N")]
        attempt: Option<u32>,
    },
    /// Save the files that a run's tasks left in /out
    Artifacts {
        id: String,
        /// Files land in DIR/<node>/
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
    /// Stop a run
    Cancel { id: String },
    /// Validate a workflow file without running it
    Check {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Say what this host supports
    Doctor,
    /// Build, import, pull, list and prune images
    #[command(subcommand)]
    Image(ImageCommand),
    /// Start a local cluster: NATS, a coordinator and workers
    Dev(DevArgs),
    /// Hold runs and serve the API
    Coordinator(CoordinatorArgs),
    /// Run tasks for a coordinator
    Worker(WorkerArgs),
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// A workflow in YAML or JSON
    #[arg(value_name = "FILE")]
    pub workflow: PathBuf,
    /// An input: text if its type is string, else JSON
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = pair)]
    pub input: Vec<(String, String)>,
    /// A JSON object of inputs, which -i overrides
    #[arg(long, value_name = "FILE.json")]
    pub inputs: Option<PathBuf>,
    /// Which build of a multi-platform image the workers need
    #[arg(long, default_value_t = Platform::host(), value_name = "OS/ARCH")]
    pub platform: Platform,
    /// With no server: tasks to run at a time
    #[arg(long, default_value_t = usual_slots(), value_parser = slots(), value_name = "N")]
    pub slots: u32,
    #[command(flatten)]
    pub limits: LimitArgs,
}

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Build a built-in image from Debian's packages
    Build {
        #[arg(value_parser = crate::images::built_in_names())]
        name: String,
    },
    /// Copy an OCI layout or archive into the store
    Import {
        /// oci:PATH[:TAG], oci-archive:PATH[:TAG], or a plain path to either
        source: String,
        /// What workflows will call it [default: the file's name]
        #[arg(long)]
        name: Option<String>,
        #[arg(long, default_value_t = Platform::host(), value_name = "OS/ARCH")]
        platform: Platform,
    },
    /// Pull an image from a registry, with the credentials in Docker's config.json
    Pull {
        reference: String,
        /// What workflows will call it [default: the reference]
        #[arg(long)]
        name: Option<String>,
        #[arg(long, default_value_t = Platform::host(), value_name = "OS/ARCH")]
        platform: Platform,
    },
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

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The address of the gRPC API
    #[arg(long, default_value = "127.0.0.1:7420", value_name = "ADDR")]
    pub listen: SocketAddr,
    /// The address of the HTTP server, which answers /healthz
    #[arg(long, value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    /// How long a worker may be silent before its tasks go to another
    #[arg(long, default_value = "30s", value_parser = lease, value_name = "TIME")]
    pub lease: Duration,
    #[command(flatten)]
    pub limits: LimitArgs,
}

#[derive(clap::Args)]
pub struct CoordinatorArgs {
    #[command(flatten)]
    pub serve: ServeArgs,
    /// NATS servers with JetStream, separated by commas
    #[arg(
        long,
        env = "DROVEWAY_NATS",
        hide_env_values = true,
        default_value = "nats://127.0.0.1:4222",
        value_name = "URL"
    )]
    pub nats: String,
    /// For the store, and the files admin.token and worker.token [default: DROVEWAY_HOME/coordinator]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// NATS servers with JetStream, separated by commas
    #[arg(
        long,
        env = "DROVEWAY_NATS",
        hide_env_values = true,
        default_value = "nats://127.0.0.1:4222",
        value_name = "URL"
    )]
    pub nats: String,
    /// For images and the files of running tasks [default: DROVEWAY_HOME/worker]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Tasks to run at a time
    #[arg(long, default_value_t = usual_slots(), value_parser = slots(), value_name = "N")]
    pub slots: u32,
    /// A queue to serve; give it once for each
    #[arg(long = "queue", default_value = "default", value_name = "Q")]
    pub queues: Vec<String>,
    /// What `get` calls this worker [default: the host's name]
    #[arg(long)]
    pub name: Option<String>,
}

#[derive(clap::Args)]
pub struct DevArgs {
    #[command(flatten)]
    pub serve: ServeArgs,
    /// [default: DROVEWAY_HOME/dev]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// How many workers to start
    #[arg(long, default_value_t = 2, value_name = "N")]
    pub workers: u8,
    /// Tasks that each runs at a time
    #[arg(long, default_value_t = usual_slots(), value_parser = slots(), value_name = "N")]
    pub slots: u32,
    /// A queue for them to serve; give it once for each
    #[arg(long = "queue", default_value = "default", value_name = "Q")]
    pub queues: Vec<String>,
}

/// Tasks wait for files and for each other's start, so a core keeps several busy.
pub fn usual_slots() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32).saturating_mul(2).max(8)
}

fn slots() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=10_000)
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    let allowed = Duration::from_secs(1)..=Duration::from_secs(86_400);
    allowed.contains(&lease).then_some(lease).ok_or_else(|| "a lease lasts from 1s to 24h".to_owned())
}
