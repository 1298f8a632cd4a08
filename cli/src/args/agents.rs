use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;

use super::{EngineArgs, Given, pair};

const MODES: [&str; 3] = ["manual", "plan", "auto"];

#[derive(clap::Args)]
pub struct NewSession {
    /// A workflow whose one node is an agent named `agent` [default: an agent with the usual tools]
    #[arg(value_name = "FILE")]
    pub workflow: Option<PathBuf>,
    /// With no FILE: the model [default: the worker's OPENAI_MODEL]
    #[arg(long, conflicts_with = "workflow")]
    pub model: Option<String>,
    /// With no FILE: the image in which tools run
    #[arg(long, conflicts_with = "workflow", default_value = "base")]
    pub image: String,
    /// With no FILE: a folder whose copy the workspace starts as
    #[arg(long, conflicts_with = "workflow", value_name = "DIR")]
    pub workspace: Option<String>,
    /// With no FILE: let it search your other sessions
    #[arg(long, conflicts_with = "workflow")]
    pub recall: bool,
    #[command(flatten)]
    pub given: Given,
    /// How long it is kept when it is idle
    #[arg(long, default_value = "7d", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub ttl: Duration,
}

#[derive(clap::Args)]
pub struct AgentArgs {
    #[command(flatten)]
    pub new: NewSession,
    /// Go on with this session. With --model, your next message changes its model
    #[arg(long, value_name = "ID", conflicts_with_all = ["workflow", "image", "workspace", "recall", "ttl"])]
    pub resume: Option<String>,
    /// Ask before each write, once for a plan, or never [default: the agent's]
    #[arg(long, value_parser = MODES)]
    pub mode: Option<String>,
    #[command(flatten)]
    pub engine: EngineArgs,
}

#[derive(clap::Args)]
pub struct Target {
    /// A session, or a run
    pub id: String,
    /// The agent's path in the run
    #[arg(long, default_value = "agent")]
    pub node: String,
}

#[derive(Subcommand)]
pub enum SessionCommand {
    /// Create a session, and print its id
    Create(NewSession),
    /// Start a turn, or steer the one that is under way
    Send {
        #[command(flatten)]
        target: Target,
        /// - reads stdin
        text: String,
        #[arg(long, value_parser = MODES)]
        mode: Option<String>,
        /// The model, from now on
        #[arg(long)]
        model: Option<String>,
        /// A PNG, JPEG, GIF or WebP file to send with it; give it once for each
        #[arg(long = "attach", value_name = "FILE")]
        images: Vec<PathBuf>,
        /// Print the events until the agent waits again. With no server, it always does
        #[arg(long)]
        wait: bool,
    },
    /// Show its state, its queue and the request that is waiting
    Get(Target),
    /// Print its events
    Watch {
        #[command(flatten)]
        target: Target,
        /// The id of the last event that you have
        #[arg(long, default_value_t = 0, value_name = "ID")]
        after: u64,
        /// Go on with new ones
        #[arg(short, long)]
        follow: bool,
    },
    /// Decide the approval, plan or question that is waiting. What is not approved is rejected
    Answer {
        #[command(flatten)]
        target: Target,
        /// Approve all, or the items with these ids
        #[arg(long, num_args = 0.., value_name = "ITEM")]
        approve: Option<Vec<String>>,
        /// Tell the model why the rest is rejected
        #[arg(long, value_name = "REASON", required_unless_present_any = ["approve", "choose", "text"])]
        reject: Option<String>,
        /// An option of a question
        #[arg(long, value_name = "OPTION")]
        choose: Vec<String>,
        /// A free answer to a question
        #[arg(long)]
        text: Option<String>,
        /// Refuse unless this request is the one that is waiting
        #[arg(long, value_name = "APPROVAL_ID")]
        request: Option<String>,
    },
    /// Edit, remove or reorder the messages that the agent has not read
    Queue {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_name = "ID=TEXT", value_parser = pair, group = "change")]
        edit: Option<(String, String)>,
        #[arg(long, value_name = "ID", group = "change")]
        remove: Option<String>,
        #[arg(long, value_name = "ID,...", value_delimiter = ',', group = "change", required_unless_present_any = ["edit", "remove"])]
        order: Vec<String>,
    },
    /// Stop the turn and its sub-agents
    Stop {
        #[command(flatten)]
        target: Target,
        /// Start a new turn from the queue
        #[arg(long)]
        flush: bool,
    },
    /// Save the workspace as the last whole turn left it
    Files {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
    /// List your sessions, latest activity first
    List {
        /// Only those whose title or messages hold this
        query: Option<String>,
        /// Those of all owners, for an administrator
        #[arg(long)]
        all: bool,
        /// The most to show
        #[arg(long, default_value_t = 50)]
        most: u32,
    },
    /// Copy an idle session, with its conversation and its workspace, and print the id of the copy
    Fork { id: String },
    /// Remove a session and its workspace
    Delete { id: String },
}

#[derive(Subcommand)]
pub enum StagesCommand {
    /// Run .aether/workflows/NAME/NAME.workflow.yaml
    Run {
        name: String,
        /// A variable for its prompts
        #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
        vars: Vec<(String, String)>,
        #[command(flatten)]
        engine: EngineArgs,
    },
}

#[derive(clap::Args)]
pub struct ScriptedArgs {
    /// A list of replies, in YAML or JSON
    pub file: PathBuf,
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDR")]
    pub listen: SocketAddr,
    /// Append each request to this file, as a line of JSON
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Run this with the variables that point at it, and end with it
    #[arg(last = true)]
    pub command: Vec<String>,
}
