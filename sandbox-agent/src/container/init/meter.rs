//! Measures a task as a whole, and holds it to the limits that no cgroup enforces.

use std::time::Duration;

use super::deleted_files::Search;
use super::memory::Sample;
use super::{processes, system};
use crate::container::wire::{Start, monotonic_now};
use crate::container::{Exit, Reading, Usage};

const INTERVAL_MIN: Duration = Duration::from_millis(10);
const INTERVAL_MAX: Duration = Duration::from_millis(100);
/// However long a look takes.
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// About as fast as a core can touch new pages. The next look comes before a task can have filled its room.
const BYTES_A_SECOND: f64 = 4e9;
/// Looks take at most one part in so many of the time; and those that only serve the peak, one in so many.
const SHARE_OF_LOOKS: u32 = 10;
const SHARE_OF_EXACT_LOOKS: u32 = 100;

pub struct Meter {
    pub reading: Reading,
    deleted_files: Search,
    /// The limits that are this meter's to enforce.
    memory_limit: Option<u64>,
    threads_limit: Option<u64>,
    pub next_look: Duration,
    next_exact_look: Duration,
    /// The CPU time that [`Meter::take_usage`] has given out.
    cpu_taken: Duration,
}

impl Meter {
    pub fn new(start: &Start) -> Self {
        let Start { limits, enforcement, .. } = start;
        let mut meter = Self {
            reading: Reading::default(),
            deleted_files: Search::default(),
            memory_limit: (!enforcement.memory).then_some(limits.memory_bytes),
            threads_limit: (!enforcement.pids).then_some(limits.pids),
            next_look: Duration::ZERO,
            next_exact_look: Duration::ZERO,
            cpu_taken: Duration::ZERO,
        };
        meter.next_look = monotonic_now() + meter.interval(0);
        meter
    }

    fn interval(&self, used_bytes: u64) -> Duration {
        let Some(limit) = self.memory_limit else { return INTERVAL_MAX };
        let until_full = limit.saturating_sub(used_bytes) as f64 / BYTES_A_SECOND;
        Duration::from_secs_f64(until_full).clamp(INTERVAL_MIN, INTERVAL_MAX)
    }

    /// Returns how the task is to end, if it is past a limit. A look is cut short at the time `until`.
    pub fn check(&mut self, until: Duration) -> Option<Exit> {
        // Processes come and go during a look, and one look can count memory twice that passes between them.
        self.look(until)?;
        self.look(until)
    }

    fn look(&mut self, until: Duration) -> Option<Exit> {
        let began = monotonic_now();
        let sample = Sample::take(self.threads_limit.unwrap_or(u64::MAX));
        if self.threads_limit.is_some_and(|limit| sample.threads > limit) {
            return Some(Exit::TooManyProcesses);
        }
        self.deleted_files.go_on(sample.folders());
        self.reading.deleted_bytes = self.deleted_files.found.disk_bytes;
        self.note_cpu(processes::cpu_time());
        let memory_bytes = self.note_memory(&sample, until);
        let now = monotonic_now();
        self.next_look = now + self.interval(memory_bytes).max((now - began) * SHARE_OF_LOOKS).min(PAUSE_MAX);
        self.memory_limit.filter(|limit| memory_bytes > *limit).map(|_| Exit::OutOfMemory)
    }

    /// Returns the task's memory, or a larger figure that is within its limit.
    fn note_memory(&mut self, sample: &Sample, until: Duration) -> u64 {
        let at_most = sample.memory_bytes_at_most(&self.deleted_files.found);
        let began = monotonic_now();
        let peak = &mut self.reading.usage.peak_memory_bytes;
        let may_be_past_limit = self.memory_limit.is_some_and(|limit| at_most > limit);
        if !may_be_past_limit && (at_most <= *peak || began < self.next_exact_look) {
            return at_most;
        }
        let exact = sample.memory_bytes(&self.deleted_files.found, until);
        *peak = exact.max(*peak);
        self.next_exact_look = began + (monotonic_now() - began) * SHARE_OF_EXACT_LOOKS;
        exact
    }

    fn note_cpu(&mut self, of_the_living: Duration) {
        let all = of_the_living + system::usage_of_children().cpu;
        self.reading.usage.cpu = all.saturating_sub(self.cpu_taken).max(self.reading.usage.cpu);
    }

    /// What the task has used since the last call.
    pub fn take_usage(&mut self, until: Duration) -> Usage {
        self.next_exact_look = Duration::ZERO;
        self.look(until);
        self.cpu_taken += self.reading.usage.cpu;
        std::mem::take(&mut self.reading.usage)
    }

    /// Call it once every process is reaped. The kernel knows the peak of each, even of one that no look has seen.
    pub fn finish(&mut self, exit: &Exit) {
        self.note_cpu(Duration::ZERO);
        let peak = &mut self.reading.usage.peak_memory_bytes;
        *peak = system::usage_of_children().peak_memory_bytes.max(*peak);
        self.reading.deleted_bytes = 0;
        self.reading.had_no_route = !exit.is_success() && processes::had_no_route();
    }
}
