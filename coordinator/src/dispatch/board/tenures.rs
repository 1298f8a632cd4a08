//! How a namespace comes and goes: [`Board::load_namespace`], its restored tasks, and [`Board::open_namespace`]; and
//! later [`Board::close_namespace`], the last commits of its runs, and [`Board::drop_namespace`].

use droveway_proto::v1::RollCall;
use droveway_proto::v1::coordinator_message::Kind as ToWorker;

use super::state::{Board, Entry, Phase, State, Tenure};
use crate::dispatch::roster::WorkerId;
use crate::dispatch::time::Now;
use crate::namespace::Namespace;

fn is_queued_in(entry: &Entry, namespace: &Namespace) -> bool {
    entry.job.namespace() == namespace && matches!(entry.state(), State::Queued)
}

impl Board {
    pub fn load_namespace(&mut self, namespace: &Namespace, tenure: Tenure) {
        self.tenures.insert(namespace.clone(), (tenure, Phase::Loading));
        self.accounts.insert(namespace.clone(), Default::default());
    }

    /// All of its active runs are restored.
    pub fn open_namespace(&mut self, namespace: &Namespace, now: Now) {
        self.enter_phase(namespace, Phase::Open);
        // Before any ticket, so that a task whose start was never recorded is adopted, and not granted again.
        self.call_the_roll();
        let end = now + self.await_ms_in(namespace);
        for number in self.numbers_where(|entry| entry.job.namespace() == namespace) {
            let entry = self.entry_mut(number);
            match entry.state() {
                State::Awaited { .. } => entry.extend(end),
                State::Queued if entry.gates().next().is_none() => self.advance(number, now),
                _ => {}
            }
        }
        for key in self.gates.keys_of(namespace) {
            self.admit(&key, now);
        }
    }

    pub fn close_namespace(&mut self, namespace: &Namespace, now: Now) {
        self.enter_phase(namespace, Phase::Closing);
        self.remove_where(|entry| is_queued_in(entry, namespace), now);
    }

    /// No task begins from now on, in any namespace. The grants that are owed still go out.
    pub fn stop_granting(&mut self) {
        self.is_stopping = true;
    }

    /// Whether a claim still waits for its task's start to be on disk.
    pub fn owes_a_grant(&self) -> bool {
        !self.numbers_where(|entry| matches!(entry.state(), State::Leased { owed: Some(_), .. })).is_empty()
    }

    /// The workers keep its tasks, for its next owner.
    pub fn drop_namespace(&mut self, namespace: &Namespace, now: Now) {
        self.tenures.remove(namespace);
        self.remove_where(|entry| entry.job.namespace() == namespace, now);
        self.accounts.remove(namespace);
        self.run_keys.retain(|_, key| key.namespace() != namespace);
        self.gates.drop_namespace(namespace);
    }

    /// Call it before anything else, whenever the coordinator's authority may have lapsed or come back.
    pub fn set_fenced(&mut self, is_fenced: bool, now: Now) {
        let was_fenced = std::mem::replace(&mut self.is_fenced, is_fenced);
        if was_fenced && !is_fenced {
            self.outlast_absence(now);
            for lease in std::mem::take(&mut self.confirmed_while_fenced) {
                self.confirm(lease, now);
            }
            self.call_the_roll();
            self.resize_lanes(now);
        }
    }

    fn enter_phase(&mut self, namespace: &Namespace, next: Phase) {
        if let Some((_, phase)) = self.tenures.get_mut(namespace) {
            *phase = next;
        }
    }

    fn call_the_roll(&mut self) {
        for worker in self.workers.0.keys().cloned().collect::<Vec<_>>() {
            self.call_on(&worker);
        }
    }

    /// The answer speaks for the tasks that are on the board by now.
    pub(super) fn call_on(&mut self, worker: &WorkerId) {
        self.send(worker, ToWorker::RollCall(RollCall { number: self.last_number }));
    }
}
