//! The file in which a coordinator notes its last acknowledged commit. It tells when the database has gone back in time.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::store::mutation::CommitId;
use crate::{Error, Result};

const FILE: &str = "database.commit";

pub struct LastCommit {
    file: File,
    path: PathBuf,
}

/// As `--accept-loss` takes it.
pub fn name_of(CommitId { epoch, number }: CommitId) -> String {
    format!("{epoch}-{number}")
}

impl LastCommit {
    pub fn open(data: &Path) -> Result<Self> {
        let path = data.join(FILE);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        Ok(Self { file: file.map_err(Error::at("open", &path))?, path })
    }

    /// `None` if there has been none, or a power cut has spoiled the note.
    pub fn read(&self) -> Option<CommitId> {
        let text = std::fs::read_to_string(&self.path).ok()?;
        let (epoch, number) = text.trim().split_once('-')?;
        Some(CommitId { epoch: epoch.parse().ok()?, number: number.parse().ok()? })
    }

    /// It follows the commit and is not synced, so it may be behind the database, which refuses nothing.
    pub fn note(&self, commit: CommitId) {
        if let Err(cause) = self.file.write_all_at(format!("{:<41}\n", name_of(commit)).as_bytes(), 0) {
            tracing::debug!(%cause, "cannot note the last commit");
        }
    }

    pub fn forget(&self) -> Result<()> {
        self.file.set_len(0).and_then(|()| self.file.sync_all()).map_err(Error::at("write", &self.path))
    }

    /// Makes sure that the next start refuses the database too.
    pub fn report_loss(&self, commit: CommitId) -> Error {
        self.note(commit);
        if let Err(cause) = self.file.sync_all() {
            tracing::error!(%cause, "cannot record the loss in {}", self.path.display());
        }
        let name = name_of(commit);
        Error::GoneBack(format!(
            "the database has gone back in time, or is another one: it lacks the commit {name}, which it had \
             acknowledged. Bring back the database that has it. To go on without it, so that runs may be missing and \
             tasks may run again, start this coordinator once with --accept-loss {name}"
        ))
    }
}
