//! Conveniences on the generated messages.

use crate::v1::{
    Blob, Lanes, Lease, Limits, Role, Room, Run, RunSummary, Status, Stopping, Submission, Value, Workflow, lanes,
    value,
};

impl Value {
    pub fn json(json: impl Into<String>) -> Self {
        Self { form: Some(value::Form::Json(json.into())) }
    }
}

impl From<Blob> for Value {
    fn from(blob: Blob) -> Self {
        Self { form: Some(value::Form::Blob(blob)) }
    }
}

impl Workflow {
    /// A workflow that needs no source folder.
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { text: text.into(), file_name: "workflow".to_owned(), ..Self::default() }
    }
}

impl From<&Workflow> for Submission {
    fn from(workflow: &Workflow) -> Self {
        Self { workflow: Some(workflow.clone()), ..Self::default() }
    }
}

impl From<&Submission> for Submission {
    fn from(submission: &Submission) -> Self {
        submission.clone()
    }
}

impl Run {
    pub fn status(&self) -> Status {
        self.summary.as_ref().map_or(Status::Unspecified, |summary| summary.status())
    }

    pub fn id(&self) -> &str {
        self.summary.as_ref().map_or("", |summary| &summary.id)
    }
}

impl RunSummary {
    /// How long it has been under way, without the time between an end and a resume.
    pub fn elapsed_ms(&self, now_ms: u64) -> u64 {
        let until_ms = if self.ended_at_ms == 0 { now_ms } else { self.ended_at_ms };
        until_ms.saturating_sub(self.created_at_ms).saturating_sub(self.idle_ms)
    }

    /// For people: its status, or that it is winding down.
    pub fn state(&self) -> String {
        match self.stopping() {
            Stopping::Unspecified => self.status().name(),
            Stopping::TimedOut => "stopping".to_owned(),
            Stopping::Cancelled | Stopping::Forced => "cancelling".to_owned(),
        }
    }
}

impl Stopping {
    /// In lower case, such as `timed_out`.
    pub fn name(self) -> Option<String> {
        (self != Self::Unspecified).then(|| self.as_str_name().trim_start_matches("STOPPING_").to_lowercase())
    }
}

impl Status {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Skipped | Self::Cancelled)
    }

    /// In lower case, such as `succeeded`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("STATUS_").to_lowercase()
    }
}

impl Role {
    /// In lower case, such as `admin`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("ROLE_").to_lowercase()
    }
}

#[doc(hidden)]
impl Lease {
    pub fn from_metadata(text: &str) -> Option<Self> {
        let (epoch, number) = text.split_once('-')?;
        Some(Self { epoch: epoch.parse().ok()?, number: number.parse().ok()? })
    }
}

impl Limits {
    /// What a coordinator has unless its operator says otherwise.
    pub const USUAL: Self = Self {
        workflow_bytes: 8 << 20,
        nodes: 20_000,
        depth: 16,
        map_items: 1_000_000,
        value_bytes: 64 << 20,
        source_bytes: 1 << 30,
        artifact_bytes: 20 << 30,
        image_bytes: 50 << 30,
        log_bytes: 64 << 20,
        task_memory_bytes: 1 << 30,
        task_disk_bytes: 40 << 30,
        task_pids: 512,
        task_time_ms: 3_600_000,
    };
}

#[doc(hidden)]
impl Lanes {
    /// One of the same queue as `lane` in which tasks wait that fit into this room.
    pub fn waiting_beside(&self, lane: &str, room: Room) -> Option<&lanes::Lane> {
        let is_beside = |own: &lanes::Lane| crate::subjects::queue_of(&own.name) == crate::subjects::queue_of(lane);
        let open = self
            .lanes
            .iter()
            .filter(|own| own.weight > 0 && is_beside(own) && room.fits(own.reserves.unwrap_or_default()) > 0);
        open.min_by_key(|own| own.name != lane)
    }
}

#[doc(hidden)]
impl Room {
    /// How many times `share` fits into this.
    pub fn fits(self, share: Self) -> usize {
        let times = |whole: u64, part| whole.checked_div(part).map_or(usize::MAX, |times| times as usize);
        times(self.memory_bytes, share.memory_bytes).min(times(self.cpu_millis, share.cpu_millis))
    }

    pub fn plus(self, other: Self) -> Self {
        self.with(other, u64::saturating_add)
    }

    pub fn less(self, other: Self) -> Self {
        self.with(other, u64::saturating_sub)
    }

    pub fn at_most(self, other: Self) -> Self {
        self.with(other, u64::min)
    }

    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            memory_bytes: combine(self.memory_bytes, other.memory_bytes),
            cpu_millis: combine(self.cpu_millis, other.cpu_millis),
        }
    }
}
