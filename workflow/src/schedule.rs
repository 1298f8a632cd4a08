//! When a scheduled workflow runs. Zones come from the database in the binary, so every host agrees.

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use crate::machine::Millis;

pub struct Schedule {
    /// A time that several of them have is one time.
    pub(crate) lines: Vec<Cron>,
    pub(crate) zone: TimeZone,
    pub(crate) overlap: Overlap,
    pub(crate) catch_up: CatchUp,
    pub cron_text: String,
    pub zone_name: String,
    pub inputs: Map<String, Value>,
}

/// What happens to a time that comes while the last run is active.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overlap {
    Skip,
    Queue,
    Allow,
    Cancel,
}

/// Which of the times that passed while the coordinator was down still run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CatchUp {
    None,
    Latest,
    All,
}

#[derive(Debug, PartialEq)]
pub enum Due {
    Nothing,
    /// Start the run of this time, which is then the last one handled.
    Start(Millis),
    /// Count every time up to this one as handled, with no run.
    Pass(Millis),
    CancelLast,
}

impl Schedule {
    pub fn next_after(&self, time: Millis) -> Option<Millis> {
        let time = self.zoned(time)?;
        let times = self.lines.iter().filter_map(|line| line.find_next_occurrence(&time, false).ok());
        times.map(|next| next.timestamp().as_millisecond() as Millis).min()
    }

    fn last_until(&self, time: Millis) -> Option<Millis> {
        let time = self.zoned(time)?;
        let times = self.lines.iter().filter_map(|line| line.find_previous_occurrence(&time, true).ok());
        times.map(|last| last.timestamp().as_millisecond() as Millis).max()
    }

    /// Both ends count.
    pub fn times_between(&self, from: Millis, to: Millis) -> impl Iterator<Item = Millis> {
        let times = std::iter::successors(self.next_after(from.saturating_sub(1)), |time| self.next_after(*time));
        times.take_while(move |time| *time <= to)
    }

    pub fn allows_overlap(&self) -> bool {
        self.overlap == Overlap::Allow
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    fn zoned(&self, time: Millis) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second((time / 1000) as i64).ok()?.to_zoned_datetime(self.zone.clone()))
    }

    /// The next thing to do, when every time up to `handled` has been dealt with and the coordinator came up at `up_since`.
    pub fn due(&self, handled: Millis, up_since: Millis, now: Millis, last_run_is_active: bool) -> Due {
        let Some(next) = self.next_after(handled).filter(|next| *next <= now) else { return Due::Nothing };
        let was_missed = next <= up_since;
        // The run of an older time would be cancelled as soon as it began.
        let newer = self.last_until(now).filter(|latest| next.max(up_since) < *latest);
        if let (Overlap::Cancel, Some(latest)) = (self.overlap, newer) {
            return Due::Pass(latest - 1);
        }
        match (self.catch_up, self.last_until(up_since)) {
            (CatchUp::None, _) if was_missed => return Due::Pass(up_since),
            (CatchUp::Latest, Some(latest)) if next < latest => return Due::Pass(latest - 1),
            _ => {}
        }
        match self.overlap {
            _ if !last_run_is_active => Due::Start(next),
            Overlap::Allow => Due::Start(next),
            // Missed times are all due at once, and would otherwise skip or cancel each other.
            _ if was_missed => Due::Nothing,
            Overlap::Queue => Due::Nothing,
            Overlap::Skip => Due::Pass(now),
            Overlap::Cancel => Due::CancelLast,
        }
    }
}
