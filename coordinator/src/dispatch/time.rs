use std::time::Duration;

pub const TICK: Duration = Duration::from_millis(50);

/// Milliseconds of a clock that never goes back.
pub type Now = u64;
