//! What a worker streams of a log while the task runs. The whole log comes with the result, and replaces it. If the
//! worker is lost, the live log is stored in its place.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirEntry, File};
use std::io::Write;
use std::path::PathBuf;

use bytes::Bytes;
use droveway_proto::INLINE_BYTES_MAX;
use droveway_proto::v1::{Log, log};
use droveway_workflow::machine::Attempt;

use super::blobs::Blobs;

use crate::run_id::RunId;
use crate::store::{Change, Storage, log_name};
use crate::{Error, Result};

pub struct LiveLogs(PathBuf);

impl LiveLogs {
    /// Removes what a crash has left: the logs that were replaced, and those of attempts whose start is not in the store.
    /// Such an attempt may start again elsewhere, and must not go on in the log of the first start.
    pub async fn open(folder: PathBuf, storage: &(dyn Storage + 'static)) -> Result<Self> {
        let logs = Self(folder);
        let mut by_run = BTreeMap::<_, Vec<_>>::new();
        for (run, name, file) in logs.files() {
            by_run.entry(run).or_default().push((name, file));
        }
        for (run, files) in by_run {
            // A run that has ended need not be read: it was active at the start that followed the crash.
            let has_ended = match storage.summary(&run).await {
                Err(Error::NotFound(_)) => false,
                summary => summary?.status().has_ended(),
            };
            let started = if has_ended { None } else { Some(started_logs(storage, &run).await?) };
            for (name, file) in files {
                let is_replaced = storage.log(&run, &name).await?.is_some();
                if is_replaced || started.as_ref().is_some_and(|started| !started.contains(&name)) {
                    std::fs::remove_file(file.path()).map_err(Error::at("remove", &file.path()))?;
                }
            }
        }
        Ok(logs)
    }

    pub fn path(&self, run: &RunId, attempt: &Attempt) -> PathBuf {
        self.0.join(format!("{run}-{}", log_name(&attempt.path, attempt.number)))
    }

    /// Each with its run and its log's name.
    fn files(&self) -> impl Iterator<Item = (RunId, String, DirEntry)> {
        std::fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(|file| {
            let whole_name = file.file_name().into_string().ok()?;
            let (run, name) = whole_name.split_at_checked(RunId::BYTES)?;
            Some((run.parse().ok()?, name.strip_prefix('-')?.to_owned(), file))
        })
    }

    /// Appends if the log is `offset` bytes long, and returns its length.
    pub async fn append(
        &self,
        storage: &dyn Storage,
        run: &RunId,
        attempt: &Attempt,
        offset: u64,
        data: Bytes,
    ) -> Result<u64> {
        let folder = self.0.clone();
        let path = self.path(run, attempt);
        let append = move || {
            std::fs::create_dir_all(folder)?;
            let mut file = File::options().create(true).append(true).open(path)?;
            file.lock()?;
            if file.metadata()?.len() == offset {
                file.write_all(&data)?;
            }
            Ok(file.metadata()?.len())
        };
        let length = tokio::task::spawn_blocking(append).await?;
        // The result can overtake a call that began while the task ran.
        if storage.log(run, &log_name(&attempt.path, attempt.number)).await?.is_some() {
            self.discard(run, attempt);
        }
        length.map_err(Error::at("write", &self.path(run, attempt)))
    }

    /// It fails if the attempt has no live log.
    pub async fn to_store(&self, blobs: Blobs<'_>, run: &RunId, attempt: &Attempt) -> Result<Log> {
        let path = self.path(run, attempt);
        let bytes = Bytes::from(tokio::fs::read(&path).await.map_err(Error::at("read", &path))?);
        let form = match bytes.len() {
            ..=INLINE_BYTES_MAX => log::Form::Inline(bytes),
            _ => log::Form::Blob(blobs.put(bytes).await?),
        };
        Ok(Log { form: Some(form) })
    }

    /// Removes the logs of other coordinators' runs, once they are replaced or their run is deleted.
    pub async fn sweep(&self, storage: &dyn Storage, is_own: impl Fn(&RunId) -> bool) -> Result<()> {
        for (run, name, file) in self.files().filter(|(run, ..)| !is_own(run)) {
            let is_replaced = storage.log(&run, &name).await?.is_some();
            if is_replaced || matches!(storage.summary(&run).await, Err(Error::NotFound(_))) {
                let _ = std::fs::remove_file(file.path());
            }
        }
        Ok(())
    }

    pub fn discard_runs(&self, is_discarded: impl Fn(&RunId) -> bool) {
        for (.., file) in self.files().filter(|(run, ..)| is_discarded(run)) {
            let _ = std::fs::remove_file(file.path());
        }
    }

    pub fn discard(&self, run: &RunId, attempt: &Attempt) {
        // A short task never had one.
        let _ = std::fs::remove_file(self.path(run, attempt));
    }
}

async fn started_logs(storage: &(dyn Storage + 'static), run: &RunId) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    let note = |_, change: Change| names.extend(change.lease.map(|_| log_name(&change.path, change.attempts)));
    storage.visit_changes(run, 0, note).await?;
    Ok(names)
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::run_id::Generator;
    use crate::store::memory::Memory;
    use crate::store::{Commit, Mutation, Sharing, Store};

    #[tokio::test]
    async fn an_append_that_the_result_has_overtaken_leaves_no_file() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::start(std::sync::Arc::new(Memory::default()), Sharing::Embedded).unwrap();
        let logs = LiveLogs::open(folder.path().join("logs"), store.read()).await.unwrap();
        let run = Generator::new("aaaaaa", None).next(1);
        let attempt = Attempt { path: "a[2]".into(), number: 1 };
        assert_eq!(logs.append(store.read(), &run, &attempt, 0, "one".into()).await.unwrap(), 3);
        assert_eq!(logs.files().count(), 1);

        let log = Log { form: Some(log::Form::Inline("one two".into())) };
        let commit = Commit::of([Mutation::PutLog { run: run.clone(), name: log_name(&attempt.path, 1), log }]);
        store.commit_and_wait(commit).await.unwrap();
        logs.discard(&run, &attempt);
        logs.append(store.read(), &run, &attempt, 3, " two".into()).await.unwrap();
        assert_eq!(logs.files().count(), 0);
    }

    #[tokio::test]
    async fn a_sweep_removes_the_log_that_another_coordinator_has_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::start(std::sync::Arc::new(Memory::default()), Sharing::Embedded).unwrap();
        let logs = LiveLogs::open(folder.path().join("logs"), store.read()).await.unwrap();
        let run = Generator::new("aaaaaa", None).next(1);
        let attempts = [1, 2].map(|number| Attempt { path: "a".into(), number });
        for attempt in &attempts {
            logs.append(store.read(), &run, attempt, 0, "one".into()).await.unwrap();
        }
        let mut commit = Commit::default();
        commit.add_run(run.clone(), Default::default(), Default::default(), true);
        commit.add(Mutation::PutLog { run: run.clone(), name: log_name("a", 1), log: Log::default() });
        store.commit_and_wait(commit).await.unwrap();
        logs.sweep(store.read(), |_| false).await.unwrap();
        assert_eq!(attempts.map(|attempt| logs.path(&run, &attempt).exists()), [false, true]);
    }
}
