//! A store that goes back in time, as when a standby that had fallen behind is promoted. No promise outlives that,
//! but that each member which has lost a commit notices.

use futures_util::FutureExt;

use super::process::Process;
use super::state::{Simulation, Weather};
use crate::store::fence::{Verdict, verdict};
use crate::store::{CommitId, Storage};

pub const GOES_BACK: &str = "the store goes back in time";
pub const NOTICED: &str = "a member notices that the store has gone back";

/// Of its next commit. Returns whether it says that the store has gone back.
fn check_the_verdict(process: &Process) -> bool {
    let last_with_data = process.committer.last_with_data;
    let has_lost_data = process.store.standing().last_number < last_with_data;
    let commit = CommitId { epoch: process.epoch, number: process.committer.last_number + 1 };
    let is_refused = process.store.apply(commit, Vec::new()).now_or_never().unwrap().is_err();
    let notices = is_refused && verdict(process.store.standing(), commit.number, last_with_data) == Verdict::GoneBack;
    assert!(notices || !has_lost_data, "the store has gone back, and {} does not notice", process.epoch);
    assert!(has_lost_data || !notices, "{} reports a loss, though it has lost nothing", process.epoch);
    notices
}

impl Simulation {
    /// If so, the case ends.
    pub(super) fn has_gone_back(&mut self) -> bool {
        if self.weather != Weather::GoingBack {
            return false;
        }
        if self.database.snapshot.is_none() {
            self.database.snapshot = self.fault(150, "the standby falls behind").then(|| self.disk.snapshot());
            return false;
        }
        if !self.fault(50, GOES_BACK) {
            return false;
        }
        self.disk.go_back_to(self.database.snapshot.take().unwrap());
        let noticing = self.processes().filter(|process| check_the_verdict(process)).count();
        (0..noticing).for_each(|_| self.count(NOTICED));
        true
    }
}
