//! The arguments of `quota`.

use bytesize::ByteSize;
use clap::Subcommand;
use droveway_proto::v1::quota::Names;

#[derive(Subcommand)]
pub enum QuotaCommand {
    /// Change a namespace's quota. What is not given stays as it is, and `unlimited` lifts a limit
    Set(Box<QuotaArgs>),
    /// List the namespaces that have a quota
    List,
}

/// `None` lifts it.
#[derive(Clone)]
pub struct Limit<T>(pub Option<T>);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct QuotaArgs {
    /// [default: that of --namespace]
    #[arg(value_name = "NAMESPACE")]
    pub name: Option<String>,
    /// Its share of each queue beside other namespaces, which have 1 unless it is set
    #[arg(long, group = "change", value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1000))]
    pub weight: Option<u64>,
    /// Tasks at a time; more wait
    #[arg(long, group = "change", value_name = "N", value_parser = count)]
    pub running_tasks: Option<Limit<u64>>,
    /// What its running tasks may reserve together; more wait
    #[arg(long, group = "change", value_name = "SIZE", value_parser = size)]
    pub memory: Option<Limit<u64>>,
    /// The same, in cores
    #[arg(long, group = "change", value_name = "CORES", value_parser = cores)]
    pub cpu: Option<Limit<u64>>,
    /// What one task may reserve; a larger one is refused
    #[arg(long, group = "change", value_name = "SIZE", value_parser = size)]
    pub task_memory: Option<Limit<u64>>,
    /// The same, in cores
    #[arg(long, group = "change", value_name = "CORES", value_parser = cores)]
    pub task_cpu: Option<Limit<u64>>,
    /// Runs that have not ended; more are refused
    #[arg(long, group = "change", value_name = "N", value_parser = count)]
    pub active_runs: Option<Limit<u64>>,
    /// Sources, images, artifacts, and large values and logs; more are refused
    #[arg(long, group = "change", value_name = "SIZE", value_parser = size)]
    pub stored_bytes: Option<Limit<u64>>,
    /// The only queues that it may use, separated by commas
    #[arg(long, group = "change", value_name = "NAMES", value_parser = names)]
    pub queues: Option<Limit<Names>>,
    /// The only volumes that it may use; '' allows none
    #[arg(long, group = "change", value_name = "NAMES", value_parser = names)]
    pub volumes: Option<Limit<Names>>,
}

fn limit<T>(text: &str, read: impl FnOnce() -> Option<T>, example: &str) -> Result<Limit<T>, String> {
    if text == "unlimited" {
        return Ok(Limit(None));
    }
    read().map(|value| Limit(Some(value))).ok_or_else(|| format!("expected {example}, or `unlimited`"))
}

fn count(text: &str) -> Result<Limit<u64>, String> {
    limit(text, || text.parse().ok(), "a whole number")
}

fn size(text: &str) -> Result<Limit<u64>, String> {
    limit(text, || text.parse::<ByteSize>().ok().map(|size| size.as_u64()), "a size such as 64GiB")
}

fn cores(text: &str) -> Result<Limit<u64>, String> {
    let cores = text.parse::<f64>().ok().filter(|cores| (0.0..1e9).contains(cores));
    limit(text, || cores.map(|cores| (cores * 1000.0).round() as u64), "a number of cores such as 0.5")
}

fn names(text: &str) -> Result<Limit<Names>, String> {
    let names = text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
    limit(text, || Some(Names { names }), "names")
}
