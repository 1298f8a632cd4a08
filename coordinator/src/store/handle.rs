//! The handle on a store, and the thread of its writer.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use super::commit::Commit;
use super::fence::{AUTHORITY, BEAT};
use super::mutation::CommitId;
use super::storage::{Identity, Storage};
use super::writer::{CommitGroup, Progress, Writer};
use crate::{Error, Result, lock};

/// How long a commit that nobody waits for may wait for one that somebody does.
const DEFERRAL: Duration = Duration::from_millis(25);
/// After a group of so many commits, the next begins a moment late: under load, a sync costs more than that wait.
const BUSY_COMMITS: usize = 12;
const BUSY_PAUSE: Duration = Duration::from_millis(1);
const BUSY_PAUSES_MAX: usize = 5;
/// While so many commits wait for the writer, [`Store::wait_for_room`] holds back those who would make more.
const QUEUED_MAX: usize = 16_384;
const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_millis(5);

/// Who else uses the store, and so what its writer does beside the commits that it is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Nobody. No events are published.
    Embedded,
    /// It keeps a journal for the publisher of events.
    Alone,
    /// It also commits a beat whenever it has been idle.
    Member,
}

#[derive(Clone)]
pub struct Store {
    storage: Arc<dyn Storage>,
    progress: Arc<Progress>,
    /// `None` asks the writer to stop.
    commits: mpsc::Sender<Option<Commit>>,
    queued: Arc<AtomicUsize>,
    /// Set when the writer has stopped.
    stopped: watch::Receiver<Option<Result<(), Arc<Error>>>>,
    /// When the last durable commit was begun. `None` unless the store is shared.
    confirmed_at: Option<Arc<Mutex<Instant>>>,
    /// Whether this handle and its clones still take commits. See [`Store::revocable`].
    is_open: Arc<Mutex<bool>>,
}

impl Store {
    pub fn start(storage: Arc<dyn Storage>, sharing: Sharing) -> Result<Self> {
        let writer = Writer::new(Arc::clone(&storage), sharing != Sharing::Embedded);
        let (commits, inbox) = mpsc::channel();
        let (stop, stopped) = watch::channel(None);
        let store = Self {
            storage,
            progress: Arc::clone(&writer.progress),
            commits,
            queued: Arc::default(),
            stopped,
            // It has no authority before its first beat.
            confirmed_at: (sharing == Sharing::Member).then(|| Arc::new(Mutex::new(Instant::now() - AUTHORITY))),
            is_open: Arc::new(Mutex::new(true)),
        };
        let thread = WriterThread {
            writer,
            inbox,
            queued: Arc::clone(&store.queued),
            confirmed_at: store.confirmed_at.clone(),
            runtime: Handle::current(),
        };
        std::thread::Builder::new()
            .name("store".to_owned())
            .spawn(move || stop.send_replace(Some(thread.run().map_err(Arc::new))))
            .map_err(|cause| Error::Io { action: "start the store's writer".to_owned(), cause })?;
        Ok(store)
    }

    /// A read may see a commit a moment before it is durable: [`Store::settle`] waits that moment out.
    pub fn read(&self) -> &(dyn Storage + 'static) {
        &*self.storage
    }

    pub fn identity(&self) -> &Identity {
        self.storage.identity()
    }

    /// A handle on the same store for one namespace's work, which may go on for a moment after it was stopped.
    pub fn revocable(&self) -> Self {
        Self { is_open: Arc::new(Mutex::new(true)), ..self.clone() }
    }

    /// This handle and its clones drop every later commit, so none can follow the namespace's release.
    pub fn revoke(&self) {
        *lock(&self.is_open) = false;
    }

    /// Whether no other coordinator can have taken over yet. Only then may anything be promised from memory.
    pub fn has_authority(&self) -> bool {
        self.confirmed_at.as_ref().is_none_or(|at| lock(at).elapsed() < AUTHORITY)
    }

    /// It never waits, so that it can be called under a lock. Call [`Store::wait_for_room`] before.
    pub fn commit(&self, commit: Commit) {
        let is_open = lock(&self.is_open);
        if !*is_open {
            return;
        }
        self.queued.fetch_add(1, Ordering::Relaxed);
        // If the writer has stopped, so will the coordinator; the commit's callbacks never run.
        let _ = self.commits.send(Some(commit));
    }

    pub async fn wait_for_room(&self) {
        while self.queued.load(Ordering::Relaxed) >= QUEUED_MAX && self.stopped.borrow().is_none() {
            tokio::time::sleep(LOOK_FOR_ROOM_EVERY).await;
        }
    }

    /// Returns once this and all earlier commits are durable.
    pub async fn commit_and_wait(&self, mut commit: Commit) -> Result<()> {
        commit.is_urgent = true;
        self.commit_deferred_and_wait(commit).await
    }

    pub async fn commit_deferred_and_wait(&self, mut commit: Commit) -> Result<()> {
        let (done, durable) = oneshot::channel();
        commit.then_deferred(move || done.send(()).unwrap_or_default());
        self.wait_for_room().await;
        self.commit(commit);
        durable.await.map_err(|_| Error::Stopping)
    }

    /// Returns once all earlier commits are durable.
    pub async fn flush(&self) -> Result<()> {
        self.commit_and_wait(Commit::default()).await
    }

    /// Returns once all that has been read so far is durable.
    pub async fn settle(&self) -> Result<()> {
        let begun = self.progress.begun.load(Ordering::SeqCst);
        let mut durable = self.follow_durable();
        tokio::select! {
            biased;
            _ = durable.wait_for(|number| *number >= begun) => Ok(()),
            _ = self.failure() => Err(Error::Stopping),
        }
    }

    pub fn last_durable(&self) -> CommitId {
        CommitId { epoch: self.identity().epoch, number: *self.progress.durable.borrow() }
    }

    /// Follows the number of the last durable commit.
    pub fn follow_durable(&self) -> watch::Receiver<u64> {
        self.progress.durable.subscribe()
    }

    /// Completes when nothing can be written any more.
    pub async fn failure(&self) -> Error {
        match self.stopped.clone().wait_for(Option::is_some).await.as_deref() {
            Ok(Some(Ok(()))) => Error::Stopping,
            Ok(Some(Err(cause))) => match &**cause {
                Error::Stopping => Error::Stopping,
                Error::Evicted => Error::Evicted,
                Error::GoneBack(message) => Error::GoneBack(message.clone()),
                Error::Store(message) => Error::Store(message.clone()),
                other => Error::Store(other.to_string()),
            },
            _ => Error::Store("its writer has panicked".to_owned()),
        }
    }

    pub async fn close(&self) {
        let _ = self.commits.send(None);
        self.failure().await;
    }
}

struct WriterThread {
    writer: Writer,
    inbox: mpsc::Receiver<Option<Commit>>,
    queued: Arc<AtomicUsize>,
    confirmed_at: Option<Arc<Mutex<Instant>>>,
    runtime: Handle,
}

impl WriterThread {
    fn run(self) -> Result<()> {
        let mut is_open = true;
        while is_open {
            let mut group = CommitGroup::default();
            match self.inbox.recv_timeout(self.until_the_next_beat()) {
                Ok(Some(first)) => {
                    group.add(first);
                    is_open = self.gather(&mut group);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Ok(None) | Err(RecvTimeoutError::Disconnected) => break,
            }
            group.is_a_beat = self.until_the_next_beat().is_zero();
            self.queued.fetch_sub(group.commits, Ordering::Relaxed);
            let is_busy = group.commits >= BUSY_COMMITS && !group.is_full();
            self.write(group)?;
            if is_busy {
                self.pause_while_commits_come();
            }
        }
        self.runtime.block_on(self.writer.close())
    }

    /// It sleeps, since waiting on the inbox would wake it for each.
    fn pause_while_commits_come(&self) {
        for _ in 0..BUSY_PAUSES_MAX {
            let before = self.queued.load(Ordering::Relaxed);
            std::thread::sleep(BUSY_PAUSE);
            if self.queued.load(Ordering::Relaxed) == before {
                break;
            }
        }
    }

    fn until_the_next_beat(&self) -> Duration {
        self.confirmed_at.as_ref().map_or(Duration::MAX, |at| BEAT.saturating_sub(lock(at).elapsed()))
    }

    fn write(&self, group: CommitGroup) -> Result<()> {
        let began = group.needs_applying().then(Instant::now);
        let callbacks = self.runtime.block_on(self.writer.write(group))?;
        if let (Some(confirmed_at), Some(began)) = (&self.confirmed_at, began) {
            *lock(confirmed_at) = began;
        }
        for callback in callbacks {
            callback();
        }
        Ok(())
    }

    /// Adds the commits that are waiting. Returns false if the writer is asked to stop.
    fn gather(&self, group: &mut CommitGroup) -> bool {
        let deferral_ends = Instant::now() + DEFERRAL;
        while !group.is_full() {
            let wait =
                if group.is_urgent { Duration::ZERO } else { deferral_ends.saturating_duration_since(Instant::now()) };
            match self.inbox.recv_timeout(wait) {
                Ok(Some(next)) => group.add(next),
                Ok(None) => return false,
                Err(_) => break,
            }
        }
        true
    }
}
