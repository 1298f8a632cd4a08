//! The writer of a coordinator that is alone.

use super::process::Process;
use super::state::Simulation;
use super::world::at_once;
use crate::lock;
use crate::store::CommitGroup;

impl Simulation {
    /// Returns whether the process survives.
    pub(super) fn write_to_disk(&mut self, process: &mut Process) -> bool {
        // Workers begin tasks meanwhile, and a crash then leaves the next process unaware of them.
        if self.now < process.disk_stalled_until {
            return !self.fault(25, "the coordinator crashes while its disk stalls");
        }
        let waiting = lock(&process.shared).unwritten.len();
        if waiting == 0 || self.rng.u32(..3) == 0 {
            return !self.fault(1000, "the coordinator crashes between commits");
        }
        if self.fault(40, "the disk stalls") {
            process.disk_stalled_until = self.now + self.rng.u64(..600);
            return true;
        }
        if self.fault(120, "the coordinator crashes before a commit") {
            return false;
        }
        let group = self.gather(process);
        let mut callbacks = at_once(process.writer.write(group));
        let crashes = self.fault(120, "the coordinator crashes after a commit");
        if crashes {
            callbacks.truncate(self.rng.usize(..=callbacks.len()));
        }
        for callback in callbacks {
            callback();
        }
        !crashes
    }

    /// Some of the commits that are waiting, or all.
    pub(super) fn gather(&mut self, process: &Process) -> CommitGroup {
        let unwritten = &mut lock(&process.shared).unwritten;
        let waiting = unwritten.len();
        let count = if waiting == 0 || self.rng.bool() { waiting } else { self.rng.usize(1..=waiting) };
        let mut group = CommitGroup::default();
        for commit in unwritten.drain(..count) {
            group.add(commit);
        }
        group
    }
}
