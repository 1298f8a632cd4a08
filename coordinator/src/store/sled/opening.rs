//! Opens sled, which answers some kinds of damage with a panic.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Once;

use super::integrity::Ledger;
use super::keys::{self, CURRENT_FORMAT};
use crate::{Error, Result};

/// sled counts the size on disk, and takes several times as much.
pub const CACHE_BYTES: u64 = 8 << 20;

impl From<sled::Error> for Error {
    fn from(cause: sled::Error) -> Self {
        match cause {
            // What the system itself reports, such as a full disk, is no damage.
            sled::Error::Io(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => Self::Store(cause.to_string()),
            sled::Error::Unsupported(cause) => Self::Store(cause),
            _ => unreadable(cause),
        }
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::damaged_store(format!("records are missing or changed ({cause})"))
}

/// sled syncs neither its settings nor its folder.
pub fn sync_entries(path: &Path) -> Result<()> {
    [path.join("conf"), path.to_owned(), path.join("..")].iter().try_for_each(|created| {
        std::fs::File::open(created).and_then(|entry| entry.sync_all()).map_err(Error::at("sync", created))
    })
}

pub fn open_and_verify(path: &Path) -> Result<(sled::Db, Ledger)> {
    remove_unfinished_snapshots(path).map_err(Error::at("clean", path))?;
    log_panics_of_sled();
    let open = || {
        let db = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open().map_err(of_opening)?;
        let format = db.get(keys::FORMAT).map_err(of_opening)?.map(|value| keys::number_in(&value));
        if let Some(found) = format.filter(|found| *found > CURRENT_FORMAT) {
            return Err(Error::NewerStore { path: path.to_owned(), found, known: CURRENT_FORMAT });
        }
        Ledger::verify(&db, path).map(|ledger| (db, ledger))
    };
    let opened = catch_unwind(AssertUnwindSafe(open));
    opened.unwrap_or_else(|_| Err(unreadable("sled cannot read it"))).map_err(|error| match error {
        Error::Damaged(message) => Error::Damaged(format!("{}: {message}", path.display())),
        other => other,
    })
}

/// What the system itself reports, such as a full disk, is no damage.
fn of_opening(error: sled::Error) -> Error {
    match error {
        sled::Error::Unsupported(cause) => unreadable(cause),
        other => other.into(),
    }
}

/// The caller reports them as damage, and a backtrace would only hide that message.
fn log_panics_of_sled() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match panic.location() {
            Some(place) if place.file().contains("/sled-") => {
                tracing::error!(cause = panic.payload_as_str(), "sled cannot go on")
            }
            _ => usual(panic),
        }));
    });
}

/// sled writes a snapshot as it opens. If a kill or a full disk cuts that short, it takes the stub for its newest snapshot
/// and never opens again. The one before is still there, and so is the log since.
fn remove_unfinished_snapshots(folder: &Path) -> io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}
