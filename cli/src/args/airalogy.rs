use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Subcommand;

use super::{EngineArgs, pair};

#[derive(Subcommand)]
pub enum ProtocolCommand {
    /// Print a package's fields, schema and assigners
    Parse { dir: PathBuf },
    /// Compute one variable with its assigner
    Assign {
        dir: PathBuf,
        var: String,
        /// A JSON object of the values that it depends on; - reads stdin
        #[arg(long, value_name = "FILE")]
        data: Option<PathBuf>,
    },
    /// Check values against the package's model
    Validate {
        dir: PathBuf,
        /// A JSON object of values; - reads stdin
        #[arg(long, value_name = "FILE")]
        data: PathBuf,
    },
    /// Turn a table in the package into records
    #[command(alias = "import")]
    ImportRecords {
        dir: PathBuf,
        /// Its path in the package
        file: String,
        #[arg(long, default_value = "auto", value_parser = ["auto", "csv", "tsv", "json", "jsonl"])]
        format: String,
        /// Take columns that the protocol does not have
        #[arg(long)]
        allow_extra_var_fields: bool,
        /// Refuse a row that lacks an answer
        #[arg(long)]
        require_complete_quiz: bool,
        /// Leave out the defaults of steps and checks
        #[arg(long)]
        no_template_defaults: bool,
        /// Do not compare model.py with the AIMD
        #[arg(long)]
        no_validate_model_sync: bool,
    },
    /// Bring a record's data to another version of the protocol
    Migrate {
        dir: PathBuf,
        /// The record's data, as JSON; - reads stdin
        #[arg(long, value_name = "FILE")]
        data: PathBuf,
        /// The migration, as JSON
        #[arg(long, value_name = "FILE")]
        manifest: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum AimdCommand {
    /// Go through a workflow's transitions
    Run {
        /// A file, or a folder that holds workflow.aimd
        path: PathBuf,
        /// A JSON object of records by node; - reads stdin
        #[arg(long, value_name = "FILE")]
        records: Option<PathBuf>,
    },
    /// Execute one transition
    Transition {
        path: PathBuf,
        id: String,
        /// A JSON object of records by node; - reads stdin
        #[arg(long, value_name = "FILE")]
        records: Option<PathBuf>,
    },
    /// Print the normalised workflow, or its first problem
    Check { path: PathBuf },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of a call")]
pub struct CallArgs {
    /// A variable, which is stored with the run
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = pair)]
    pub env: Vec<(String, String)>,
    /// A secret variable: yours of this name, or else the server's
    #[arg(long = "secret", global = true, value_name = "NAME")]
    pub secrets: Vec<String>,
    /// A host that the package may reach, such as api.example.com:443
    #[arg(long, global = true, value_name = "HOST")]
    pub allow: Vec<String>,
    /// As a node's `image`, or the folder of an OCI layout [default: airalogy]
    #[arg(long, global = true)]
    pub image: Option<String>,
    /// airalogy-engine's options object, as JSON
    #[arg(long, global = true, value_name = "FILE")]
    pub options: Option<PathBuf>,
    /// Its fileBridge object, as JSON
    #[arg(long, global = true, value_name = "FILE")]
    pub file_bridge: Option<PathBuf>,
    /// For the call, or for each assigner, in seconds or with a unit [default: 300]
    #[arg(long, global = true, value_name = "TIME", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Such as 512MiB
    #[arg(long, global = true, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// Such as 0.5
    #[arg(long, global = true, value_name = "CORES")]
    pub cpus: Option<f64>,
    /// Add the arguments, printed lines, tracebacks and result to a log file
    #[arg(long, global = true)]
    pub debug: bool,
    /// For --debug [default: protocol_debug.log]
    #[arg(long, global = true, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
    /// Only workers that serve this queue take it
    #[arg(long, global = true)]
    pub queue: Option<String>,
    #[command(flatten)]
    pub engine: EngineArgs,
}

pub fn seconds(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(text).or_else(|error| humantime::parse_duration(&format!("{text}s")).map_err(|_| error))
}
