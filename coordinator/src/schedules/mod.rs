//! Starts the runs of scheduled workflows. A run and the note that its time was handled share one commit, so each time
//! fires once, whatever crashes. A workflow that is registered for webhooks alone is a schedule with no times.

mod by_hand;
mod scheduler;
mod timetable;

pub use scheduler::{LABEL, Registration, Scheduler};
#[cfg(test)]
pub use timetable::{Launcher, Timetable};
