//! A [`Host`] for tests, which has no containers, no network and no coordinator.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use droveway_workflow::conversation::Event;
use droveway_workflow::mask::Mask;
use droveway_workflow::{Failure, code};
use reqwest::Url;
use tokio::sync::Notify;

use crate::{
    Call, Called, Command, Completed, Draft, EarlierSession, Host, NewEvents, Origin, Request, Response, ServiceSpec,
    StartedService,
};

type Result<T> = std::result::Result<T, Failure>;

const VALUE_BYTES: u64 = 1 << 20;
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

/// The answers that a test has queued for one method, and what that method was asked.
pub struct Stub<Question, Answer> {
    pub answers: VecDeque<Result<Answer>>,
    pub asked: Vec<Question>,
}

impl<Question, Answer> Default for Stub<Question, Answer> {
    fn default() -> Self {
        Self { answers: VecDeque::new(), asked: Vec::new() }
    }
}

impl<Question, Answer> Stub<Question, Answer> {
    fn answer(&mut self, method: &str, question: Question) -> Result<Answer> {
        self.asked.push(question);
        self.answers.pop_front().unwrap_or_else(|| Err(cannot(&format!("answer `{method}`: no answer is queued"))))
    }
}

#[derive(Default)]
pub struct FakeHost {
    pub runs: Stub<Command, Completed>,
    pub calls: Stub<Call, Called>,
    pub requests: Stub<Request, Response>,
    /// By their paths in a container.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    pub checkpoints: Vec<String>,
    pub operator_variables: BTreeMap<String, String>,
    pub task_variables: BTreeMap<String, String>,
    notes: Mutex<Vec<String>>,
    history: Mutex<History>,
    event_added: Notify,
}

/// Events are numbered from 1.
#[derive(Default)]
struct History {
    events: Vec<Event>,
    /// The number of the last that the test added, since `listen` ignores the task's own.
    last_from_outside: u64,
}

fn cannot(what: &str) -> Failure {
    Failure::new(code::INTERNAL, format!("the fake host cannot {what}"))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl FakeHost {
    pub fn notes(&self) -> Vec<String> {
        locked(&self.notes).clone()
    }

    pub fn events(&self) -> Vec<Event> {
        locked(&self.history).events.clone()
    }

    /// As a person would: it wakes [`Host::listen`].
    pub fn add_event(&self, event: Event) {
        let mut history = locked(&self.history);
        history.events.push(event);
        history.last_from_outside = history.events.len() as u64;
        self.event_added.notify_waiters();
    }

    fn last_from_outside(&self) -> u64 {
        locked(&self.history).last_from_outside
    }
}

#[async_trait]
impl Host for FakeHost {
    async fn run(&mut self, command: Command) -> Result<Completed> {
        self.runs.answer("run", command)
    }

    async fn call(&mut self, call: Call) -> Result<Called> {
        self.calls.answer("call", call)
    }

    async fn has_file(&mut self, path: &Path) -> Result<bool> {
        Ok(self.files.contains_key(path))
    }

    async fn read_file(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        Ok(self.files.get(path).cloned())
    }

    async fn record(&mut self, entry: String) -> Result<()> {
        self.checkpoints.push(entry);
        Ok(())
    }

    async fn recorded(&mut self) -> Result<Vec<String>> {
        Ok(self.checkpoints.clone())
    }

    async fn yield_now(&mut self) -> Result<()> {
        tokio::task::yield_now().await;
        Ok(())
    }

    fn value_bytes(&self) -> u64 {
        VALUE_BYTES
    }

    fn usual_timeout(&self) -> Duration {
        USUAL_TIMEOUT
    }

    async fn request(&mut self, request: Request) -> Result<Response> {
        self.requests.answer("request", request)
    }

    fn names(&self) -> (&str, &str) {
        ("fake-run", "fake-task")
    }

    fn mask(&self) -> Arc<Mask> {
        Arc::default()
    }

    fn withheld_from(&self) -> Option<&str> {
        None
    }

    fn variables(&self, origin: Origin) -> &BTreeMap<String, String> {
        match origin {
            Origin::Operator => &self.operator_variables,
            Origin::Task => &self.task_variables,
        }
    }

    async fn client(&self, url: &Url, _origin: Origin) -> Result<reqwest::Client> {
        Err(cannot(&format!("connect to {url}")))
    }

    async fn fetch(&self, url: &str) -> Result<reqwest::Response> {
        Err(cannot(&format!("fetch {url}")))
    }

    async fn open(&self, spec: ServiceSpec) -> Result<StartedService> {
        Err(cannot(&format!("start the service {:?}", spec.argv)))
    }

    /// Nobody queues messages here, so there is nothing to drain. An event's time is its number.
    async fn exchange(&self, drafts: Vec<Draft>, _drain: bool, after: u64) -> Result<NewEvents> {
        if drafts.iter().any(|draft| draft.subagent != 0) {
            return Err(cannot("add to the conversation of a subagent"));
        }
        let mut history = locked(&self.history);
        history.events.extend(drafts.into_iter().map(|draft| draft.event));
        let numbered = history.events.iter().cloned().zip(1_u64..);
        let events = numbered.filter(|(_, number)| *number > after).collect();
        Ok(NewEvents { events, last: history.events.len() as u64, owner: String::new() })
    }

    async fn earlier_sessions(&self, _query: &str) -> Result<Vec<EarlierSession>> {
        Err(cannot("search sessions"))
    }

    async fn listen(&self, after: u64) -> Result<()> {
        loop {
            // Made before the check, or an event between the two would be missed.
            let added = self.event_added.notified();
            if self.last_from_outside() > after {
                return Ok(());
            }
            added.await;
        }
    }

    fn note(&self, line: &str) {
        locked(&self.notes).push(line.to_owned());
    }
}
