//! One attempt of one task, from its grant to its result. It is the [`Host`] of the task's runtime.

mod container;
mod desk;
mod mounts;
mod request;
pub mod resident;
mod room;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use droveway_airalogy::{aimd, protocol};
use droveway_proto::v1::task_result::{Abandoned, Outcome, Paused, Success};
use droveway_proto::v1::{self, Held, Limits, TaskResult, Value};
use droveway_proto::{Client, INLINE_BYTES_MAX};
use droveway_runtime_api::{Call, Called, Command, Completed, Host, Request, Response};
use droveway_workflow::network::Rule;
use droveway_workflow::task::Task;
use droveway_workflow::{Failure, code};
use futures_util::FutureExt;
use tokio::sync::{OnceCell, watch};

pub use self::container::COMMON_FILES;
use self::mounts::Mounts;
use crate::egress::Guard;
use crate::failures::{abandoned, of_transfer, off_runtime};
use crate::log::Log;
use crate::mask::Mask;
use crate::{Shared, http, program};

/// What the session tells an attempt.
#[derive(Clone, Copy)]
pub struct Terms {
    /// When the lease ends, by this host's clock; never later than by the coordinator's.
    pub deadline: Instant,
    pub stop: Option<Stop>,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Cancelled,
    Shutdown,
}

impl Stop {
    pub fn failure(self) -> Failure {
        match self {
            Self::Cancelled => Failure::new(code::CANCELLED, "cancelled"),
            Self::Shutdown => abandoned("the worker is shutting down"),
        }
    }
}

pub struct Attempt {
    shared: Arc<Shared>,
    /// Its calls name the lease, which is all that gives a worker a blob.
    client: Client,
    limits: Limits,
    held: Held,
    task: v1::Task,
    terms: watch::Receiver<Terms>,
    log: Log,
    archive: String,
    volumes: Vec<(String, String)>,
    mounts: OnceCell<Mounts>,
    checkpoints: u64,
    paused: Option<Paused>,
}

impl Attempt {
    pub fn new(shared: Arc<Shared>, limits: Limits, task: v1::Task, terms: watch::Receiver<Terms>) -> Self {
        let log = Log::new(shared.content.folder().to_owned(), limits.log_bytes);
        let held = task.held.clone().unwrap_or_default();
        Self {
            client: shared.client.under_lease(held.lease.unwrap_or_default()),
            shared,
            limits,
            held,
            task,
            terms,
            log,
            archive: String::new(),
            volumes: Vec::new(),
            mounts: OnceCell::new(),
            checkpoints: 0,
            paused: None,
        }
    }

    pub async fn run(mut self) -> TaskResult {
        let output = self
            .perform()
            .await
            .map_err(|failure| Failure { message: self.log.mask.text(&failure.message), ..failure });
        if let Some(failure) = output.as_ref().err().filter(|failure| failure.code == code::WORKER_LOST) {
            tracing::warn!(run = self.held.run, node = self.held.path, "handing a task back: {failure}");
            self.note(&format!("this attempt was given up: {failure}"));
        }
        let (output, log) = match self.log.finish(&self.client).await {
            Ok(log) => (output, log),
            Err(failure) => (output.and(Err(failure)), None),
        };
        let outcome = match output {
            Ok(output) => self
                .paused
                .map_or(Outcome::Success(Success { output: Some(output), archive: self.archive }), Outcome::Paused),
            Err(failure) if failure.code == code::WORKER_LOST => {
                Outcome::Abandoned(Abandoned { orderly: matches!(self.terms.borrow().stop, Some(Stop::Shutdown)) })
            }
            Err(Failure { code, message, exit_code }) => Outcome::Failure(v1::Failure { code, message, exit_code }),
        };
        TaskResult { lease: self.held.lease, outcome: Some(outcome), log }
    }

    /// The table of runtimes.
    async fn perform(&mut self) -> Result<Value, Failure> {
        if !self.task.secrets.is_empty() {
            self.log.mask = Arc::new(Mask::new(self.task.secrets.values()).map_err(abandoned)?);
        }
        let task = self.client.json_text(self.task.task.as_ref()).await.map_err(of_transfer)?;
        let unknown =
            |cause| Failure::new(code::START, format!("this worker cannot read the task; upgrade it ({cause})"));
        let task: Task = serde_json::from_str(&task).map_err(unknown)?;
        self.volumes = task.container().map(|container| container.volumes.clone()).unwrap_or_default();
        let json = match task {
            Task::Echo => return Ok(self.task.input.take().unwrap_or_default()),
            Task::Program(program) => Box::pin(program::run(program, self)).await?,
            Task::Script(script) => Box::pin(droveway_script::run(script, self)).await?,
            Task::Agentic(task) => Box::pin(self.run_at_desk(task)).await?,
            Task::Http(request) => Box::pin(http::run(request, self.input().await?, self)).await?,
            Task::Protocol(task) => Box::pin(protocol::run(task, &self.input().await?, self)).await?,
            Task::Aimd(task) => Box::pin(aimd::run(task, &self.input().await?, self)).await?,
        };
        self.value(json).await
    }

    async fn input(&self) -> Result<String, Failure> {
        self.client.json_text(self.task.input.as_ref()).await.map_err(of_transfer)
    }

    /// For the coordinator to keep, so with no secret in it.
    async fn value(&self, mut json: String) -> Result<Value, Failure> {
        if !self.log.mask.is_empty() {
            let mask = Arc::clone(&self.log.mask);
            json = off_runtime(move || Ok(mask.json(&json).unwrap_or(json))).await?;
        }
        match json.len() {
            size if size as u64 > self.limits.value_bytes => {
                Err(Failure::too_large("the output", size as u64, self.limits.value_bytes))
            }
            size if size > INLINE_BYTES_MAX => {
                self.client.upload_bytes(json.into()).await.map(Value::from).map_err(of_transfer)
            }
            _ => Ok(Value::json(json)),
        }
    }

    fn secret(&self, name: &str) -> Result<&str, Failure> {
        let missing = || {
            Failure::new(
                code::START,
                format!("the secret {name} has been removed, or the coordinator cannot decrypt it"),
            )
        };
        self.task.secrets.get(name).map(String::as_str).ok_or_else(missing)
    }

    fn guard(&self, rules: Option<&[Rule]>) -> Guard {
        Guard { opened: Arc::clone(&self.shared.opened), rules: rules.map(Arc::from) }
    }

    /// For work outside a container, which no init would end when the lease does.
    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let (mut terms, mut work) = (self.terms.clone(), std::pin::pin!(work));
        loop {
            let Terms { deadline, stop } = *terms.borrow_and_update();
            if let Some(stop) = stop {
                return Err(stop.failure());
            }
            tokio::select! {
                biased;
                Ok(()) = terms.changed() => {}
                () = tokio::time::sleep_until(deadline.into()) => return Err(abandoned("its lease was not renewed in time")),
                done = &mut work => return done,
            }
        }
    }
}

impl Host for Attempt {
    async fn run(&mut self, command: Command) -> Result<Completed, Failure> {
        self.run_in_container(command).await
    }

    async fn call(&mut self, call: Call) -> Result<Called, Failure> {
        self.call_resident(call).await
    }

    async fn has_file(&mut self, path: &Path) -> Result<bool, Failure> {
        Ok(self.host_file(path).await?.is_some())
    }

    async fn read_file(&mut self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        self.read_host_file(path).await
    }

    async fn record(&mut self, entry: String) -> Result<(), Failure> {
        let (lease, index) = (self.held.lease.unwrap_or_default(), self.checkpoints);
        self.checkpoints += 1;
        let send = async { self.client.record(lease, index, self.value(entry).await?).await.map_err(of_transfer) };
        self.unless_stopped(send).await
    }

    async fn recorded(&mut self) -> Result<Vec<String>, Failure> {
        let fetch = async {
            let mut entries = Vec::new();
            for entry in self.client.recall(self.held.lease.unwrap_or_default()).await? {
                entries.push(self.client.json_text(Some(&entry)).await?);
            }
            Ok(entries)
        };
        let entries = self.unless_stopped(async { fetch.await.map_err(of_transfer) }).await?;
        self.checkpoints = entries.len() as u64;
        Ok(entries)
    }

    async fn pause(&mut self) -> Result<(), Failure> {
        self.unless_stopped(tokio::task::yield_now().map(Ok)).await
    }

    fn usual_timeout(&self) -> Duration {
        Duration::from_millis(self.limits.task_time_ms)
    }

    fn value_bytes(&self) -> u64 {
        self.limits.value_bytes
    }

    async fn request(&mut self, request: Request) -> Result<Response, Failure> {
        self.make_request(request).await
    }

    fn note(&mut self, line: &str) {
        if let Err(cause) = self.log.note(line) {
            tracing::warn!(%cause, "cannot write a task's log");
        }
    }
}
