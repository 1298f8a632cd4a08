//! `--limit NAME=VALUE`.

use droveway_proto::v1::Limits;

type Field = fn(&mut Limits) -> &mut u64;
type Unit = fn(&str) -> Result<u64, String>;

const SETTINGS: [(&str, Field, Unit); 13] = [
    ("workflow", |limits| &mut limits.workflow_bytes, bytes),
    ("nodes", |limits| &mut limits.nodes, count),
    ("depth", |limits| &mut limits.depth, count),
    ("map-items", |limits| &mut limits.map_items, count),
    ("value", |limits| &mut limits.value_bytes, bytes),
    ("source", |limits| &mut limits.source_bytes, bytes),
    ("artifacts", |limits| &mut limits.artifact_bytes, bytes),
    ("image", |limits| &mut limits.image_bytes, bytes),
    ("log", |limits| &mut limits.log_bytes, bytes),
    ("task-memory", |limits| &mut limits.task_memory_bytes, bytes),
    ("task-disk", |limits| &mut limits.task_disk_bytes, bytes),
    ("task-pids", |limits| &mut limits.task_pids, count),
    ("task-time", |limits| &mut limits.task_time_ms, millis),
];

#[derive(clap::Args, Clone)]
pub struct LimitArgs {
    /// Change a limit of the coordinator that this starts, as in value=128MiB: workflow, nodes, depth, map-items, value,
    /// source, artifacts, image, log, task-memory, task-disk, task-pids or task-time
    #[arg(long = "limit", global = true, value_name = "NAME=VALUE", value_parser = setting)]
    changes: Vec<(Field, u64)>,
}

impl LimitArgs {
    pub fn are_given(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn limits(&self) -> Limits {
        let mut limits = Limits::USUAL;
        self.changes.iter().for_each(|(field, value)| *field(&mut limits) = *value);
        limits
    }
}

fn setting(text: &str) -> Result<(Field, u64), String> {
    let (name, value) = crate::args::pair(text)?;
    let unknown = || format!("the limits are {}", SETTINGS.map(|setting| setting.0).join(", "));
    let (_, field, unit) = SETTINGS.into_iter().find(|setting| setting.0 == name).ok_or_else(unknown)?;
    Some((field, unit(&value)?))
        .filter(|(_, value)| (1..1 << 50).contains(value))
        .ok_or_else(|| "it is out of range".to_owned())
}

pub fn bytes(text: &str) -> Result<u64, String> {
    text.parse().map(|size: bytesize::ByteSize| size.as_u64())
}

fn count(text: &str) -> Result<u64, String> {
    text.parse().map_err(|_| "expected a whole number".to_owned())
}

fn millis(text: &str) -> Result<u64, String> {
    humantime::parse_duration(text)
        .map(|time| time.as_millis().try_into().unwrap_or(u64::MAX))
        .map_err(|cause| cause.to_string())
}
