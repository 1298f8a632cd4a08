//! The time of day. A step of the host's clock counts only once it has lasted, since what is done by the wrong time
//! cannot be undone: runs are deleted, approvals expire, and schedules fire.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use crate::lock;

const STEP_MS_MIN: u64 = 5000;
const STEP_LASTS_MS: u64 = 30_000;

pub fn now_ms() -> u64 {
    static CLOCK: Mutex<Option<Clock>> = Mutex::new(None);
    let mut clock = lock(&CLOCK);
    let wall_ms = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
    // It cannot be set, and goes on while the host is suspended.
    let uptime_ms = Duration::try_from(clock_gettime(ClockId::Boottime)).map_or(0, |uptime| uptime.as_millis() as i64);
    clock.get_or_insert(Clock { boot_ms: wall_ms - uptime_ms, stepped_at_ms: None }).read(wall_ms, uptime_ms)
}

struct Clock {
    /// The time of day at which the host started, as far as that is believed.
    boot_ms: i64,
    /// The uptime since which the host's clock has disagreed.
    stepped_at_ms: Option<i64>,
}

impl Clock {
    fn read(&mut self, wall_ms: i64, uptime_ms: i64) -> u64 {
        let boot_ms = wall_ms - uptime_ms;
        let has_stepped = boot_ms.abs_diff(self.boot_ms) >= STEP_MS_MIN;
        if !has_stepped || self.stepped_at_ms.get_or_insert(uptime_ms).abs_diff(uptime_ms) >= STEP_LASTS_MS {
            *self = Self { boot_ms, stepped_at_ms: None };
        }
        (self.boot_ms + uptime_ms).max(0) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_counts_only_once_it_has_lasted() {
        const DAY: i64 = 86_400_000;
        let mut clock = Clock { boot_ms: 1000, stepped_at_ms: None };
        assert_eq!(clock.read(1200, 100), 1200);
        assert_eq!([clock.read(DAY, 200), clock.read(DAY + 4000, 4200)], [1300, 5300]);
        assert_eq!(clock.read(6100, 5000), 6100);
        assert_eq!([clock.read(DAY, 40_000), clock.read(DAY + 29_000, 69_000)], [41_100, 70_100]);
        assert_eq!(clock.read(DAY + 30_000, 70_000), (DAY + 30_000) as u64);
    }
}
