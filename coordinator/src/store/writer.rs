//! The one thread that writes. All commits that are waiting become one sled batch and one fsync.

use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::integrity::Ledger;
use super::{Commit, Shared};
use crate::{Result, lock};

/// How long a commit that nobody waits for may wait for one that somebody does.
const LEISURE: Duration = Duration::from_millis(25);
/// After a group of so many commits, the next begins a moment late: under load, a sync costs more than that wait.
const BUSY_COMMITS: usize = 12;
const BUSY_PAUSE: Duration = Duration::from_millis(4);
const GROUP_WRITES_MAX: usize = 8192;

/// `None` asks the writer to stop.
pub type Inbox = Receiver<Option<Commit>>;

pub fn run(shared: &Shared, inbox: &Inbox, ledger: &mut Ledger) -> Result<()> {
    while let Ok(Some(mut group)) = inbox.recv() {
        let (mut open, mut commits) = (true, 1);
        let leisure_ends = Instant::now() + LEISURE;
        while open && group.size() < GROUP_WRITES_MAX {
            let wait =
                if group.is_awaited { Duration::ZERO } else { leisure_ends.saturating_duration_since(Instant::now()) };
            match inbox.recv_timeout(wait) {
                Ok(Some(next)) => {
                    group.join(next);
                    commits += 1;
                }
                Ok(None) => open = false,
                Err(_) => break,
            }
        }
        let is_busy = commits >= BUSY_COMMITS && group.size() < GROUP_WRITES_MAX;
        write(shared, &mut group, ledger)?;
        group.then.into_iter().for_each(|action| action());
        if !open {
            break;
        }
        if is_busy {
            std::thread::sleep(BUSY_PAUSE);
        }
    }
    Ok(())
}

fn write(shared: &Shared, group: &mut Commit, ledger: &mut Ledger) -> Result<()> {
    if group.is_empty() {
        return Ok(());
    }
    let number = shared.begun.fetch_add(1, Ordering::SeqCst) + 1;
    let writes = group.seal(shared.epoch, number, shared.keeps_journal);
    {
        let mut tap = lock(&shared.tap);
        tap.iter_mut().for_each(|tapped| tapped.extend_from_slice(&writes));
        ledger.apply(writes)?;
    }
    ledger.sync()?;
    shared.durable.send_replace(number);
    Ok(())
}
