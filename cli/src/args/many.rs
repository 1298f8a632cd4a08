//! The arguments of commands about many runs.

use clap::{Subcommand, ValueEnum};
use droveway_proto::v1::{ListRequest, Status};

use super::{EngineArgs, pair};
use crate::output::now_ms;

#[derive(clap::Args, Default)]
#[group(id = "filter", multiple = true)]
pub struct Filter {
    #[arg(long, value_parser = ["running", "succeeded", "failed", "cancelled"])]
    pub status: Option<String>,
    /// Only runs of the workflow with this name
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// Only the runs of this batch, by its id or its key
    #[arg(long, value_name = "BATCH", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub batch: Option<String>,
    /// Only runs with this label; give it once for each
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = pair)]
    pub labels: Vec<(String, String)>,
    /// Only runs that were created since then: such as 2h, 2026-03-01 or 2026-03-01T12:00Z
    #[arg(long, value_name = "TIME", value_parser = time_ms)]
    pub since: Option<u64>,
}

impl Filter {
    pub fn request(&self) -> ListRequest {
        let status =
            self.status.as_ref().and_then(|name| Status::from_str_name(&format!("STATUS_{}", name.to_uppercase())));
        ListRequest {
            status: status.unwrap_or_default().into(),
            name: self.name.clone().unwrap_or_default(),
            batch: self.batch.clone().unwrap_or_default(),
            labels: self.labels.iter().cloned().collect(),
            since_ms: self.since.unwrap_or(0),
            ..ListRequest::default()
        }
    }
}

/// A time with no offset is local.
fn time_ms(text: &str) -> Result<u64, &'static str> {
    if let Ok(ago) = humantime::parse_duration(text) {
        return Ok(now_ms().saturating_sub(ago.as_millis().try_into().unwrap_or(u64::MAX)).max(1));
    }
    let local = |_| jiff::tz::TimeZone::system().to_timestamp(text.parse()?);
    let time = text.parse::<jiff::Timestamp>().or_else(local);
    time.map(|time| time.as_millisecond().max(1) as u64)
        .map_err(|_| "expected a duration such as 2h, a date such as 2026-03-01, or a time such as 2026-03-01T12:00Z")
}

#[derive(clap::Args)]
#[command(next_help_heading = "In place of an id, for all the runs that match")]
pub struct Many {
    #[command(flatten)]
    pub filter: Filter,
    /// Only say how many they are
    #[arg(long, requires = "filter")]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub enum BatchCommand {
    /// List batches, newest first
    List {
        /// The most to show
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show how many runs have each status, and the failures by cause
    Get(NamedBatch),
    /// Wait for all of its runs to end
    Wait {
        #[command(flatten)]
        named: NamedBatch,
        #[command(flatten)]
        engine: EngineArgs,
    },
    /// Stop its runs that have not ended
    Cancel {
        #[command(flatten)]
        named: NamedBatch,
        /// Stop the nodes of `finally` too
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        engine: EngineArgs,
    },
    /// Go on with its runs that have failed or were cancelled
    Resume {
        #[command(flatten)]
        named: NamedBatch,
        #[command(flatten)]
        engine: EngineArgs,
    },
    /// Remove all of its runs, once they have ended
    Delete(NamedBatch),
    /// Print each row with its inputs and its result, in order
    Export(ExportArgs),
}

#[derive(clap::Args)]
pub struct NamedBatch {
    /// Its id, or the key that it was submitted under
    #[arg(value_name = "BATCH", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub id: String,
}

#[derive(clap::Args)]
pub struct ExportArgs {
    #[command(flatten)]
    pub named: NamedBatch,
    #[arg(long, value_enum, default_value = "jsonl")]
    pub format: ExportFormat,
    /// In CSV, give each input and each output a column of its own
    #[arg(long)]
    pub flatten: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    Jsonl,
    Csv,
}
