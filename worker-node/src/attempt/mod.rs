//! One attempt of one task, from its grant to its result. It is the [`Host`] of the task's runtime.

mod agent;
mod artifacts;
mod build;
mod container;
mod debugging;
mod disk;
mod exits;
mod image;
mod meters;
mod mounts;
mod programs;
mod python;
mod request;
pub mod resident;
mod service_log;
mod services;
mod tool_container;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use droveway_airalogy::{aimd, protocol};
use droveway_proto::v1::task_result::{Abandoned, Outcome, Paused, Success};
use droveway_proto::v1::{self, Held, Limits, TaskResult, Value};
use droveway_proto::{Client, INLINE_BYTES_MAX};
use droveway_runtime_api::{
    Call, Called, Command, Completed, Draft, EarlierSession, Host, NewEvents, Origin, Request, Response, ServiceSpec,
    StartedService,
};
use droveway_sandbox::Owner;
use droveway_workflow::network::Rule;
use droveway_workflow::task::Task;
use droveway_workflow::{Failure, code, json};
use futures_util::FutureExt;
use reqwest::Url;
use tokio::sync::{OnceCell, watch};

use self::agent::AgentState;
use self::artifacts::Warnings;
pub use self::container::COMMON_FILES;
pub use self::debugging::{DebugContainer, DebugRequest};
use self::image::Image;
use self::meters::Meters;
use crate::content::Mounts;
use crate::egress::{Guard, guarded_client, operators_client};
use crate::failures::{abandoned, of_transfer, off_runtime};
use crate::indexes::Indexes;
use crate::lease::{self, LeaseState, Stop};
use crate::log::Log;
use crate::{Shared, http};
use droveway_workflow::mask::Mask;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Attempt {
    shared: Arc<Shared>,
    /// Its calls name the lease, which is all that gives a worker a blob.
    client: Client,
    limits: Limits,
    held: Held,
    task: v1::Task,
    lease_state: watch::Receiver<LeaseState>,
    /// Behind a lock, because [`Host::note`] takes `&self`.
    log: Mutex<Log>,
    archive: String,
    warnings: Warnings,
    /// How long a server has asked it to wait before it tries again.
    retry_after: Duration,
    volumes: Vec<(String, String)>,
    /// The value of its variable `TZ`.
    zone: Option<String>,
    /// The paths and contents of more files for its container.
    files: Vec<(String, Vec<u8>)>,
    /// Its node's `user`.
    user: Option<String>,
    service_names: Vec<String>,
    image: OnceCell<Image>,
    mounts: Mutex<Vec<(Owner, Arc<Mounts>)>>,
    meters: Meters,
    checkpoints: u64,
    paused: Option<Paused>,
    /// Only while the agent runtime runs. Boxed, so that other tasks do not carry its size.
    agent: Option<Box<AgentState>>,
    /// Only for a build.
    indexes: Option<Arc<Indexes>>,
}

impl Attempt {
    pub fn new(shared: Arc<Shared>, limits: Limits, task: v1::Task, lease_state: watch::Receiver<LeaseState>) -> Self {
        let log = Log::new(shared.content.folder().to_owned(), limits.log_bytes);
        let held = task.held.clone().unwrap_or_default();
        // A task that is being debugged has no lease.
        let leased = held.lease.map(|lease| shared.client.under_lease(lease, &task.namespace).outlasting_any_outage());
        Self {
            client: leased.unwrap_or_else(|| shared.client.clone()),
            shared,
            limits,
            held,
            task,
            lease_state,
            log: Mutex::new(log),
            archive: String::new(),
            warnings: Warnings::default(),
            retry_after: Duration::ZERO,
            volumes: Vec::new(),
            zone: None,
            files: Vec::new(),
            user: None,
            service_names: Vec::new(),
            image: OnceCell::new(),
            mounts: Mutex::default(),
            meters: Meters::default(),
            checkpoints: 0,
            paused: None,
            agent: None,
            indexes: None,
        }
    }

    pub async fn run(mut self) -> TaskResult {
        let expired = lease::expired(self.lease_state.clone());
        let output = tokio::select! {
            output = self.perform() => output,
            failure = expired => Err(failure),
        };
        // If an agent was cut short, nobody reads its queue: the notes below must go straight to the log.
        self.agent = None;
        let output = output.map_err(|failure| Failure { message: self.mask().shortened(&failure.message), ..failure });
        let lease_state = *self.lease_state.borrow();
        // If its lease still counts after it has expired here, it is the coordinator that was away.
        let orderly = lease_state.has_expired() || matches!(lease_state.stop, Some(Stop::Shutdown));
        let mut warnings: Vec<String> =
            self.warnings.take().iter().map(|warning| self.mask().shortened(warning)).collect();
        warnings.iter().for_each(|warning| self.note(warning));
        if let Some(failure) = output.as_ref().err().filter(|failure| failure.code == code::WORKER_LOST) {
            tracing::warn!(run = self.held.run, node = self.held.path, "handing a task back: {failure}");
            self.note(&format!("this attempt was given up: {failure}"));
        }
        let log = self.log.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (output, log) = match log.finish(&self.client).await {
            Ok(log) => (output, log),
            Err(failure) if failure.code == code::QUOTA => {
                warnings.push(format!("its log was not kept: {}", failure.message));
                (output, None)
            }
            Err(failure) => (output.and(Err(failure)), None),
        };
        let archive_of_failure = if output.is_err() { std::mem::take(&mut self.archive) } else { String::new() };
        let outcome = match output {
            Ok(output) => self
                .paused
                .map_or(Outcome::Success(Success { output: Some(output), archive: self.archive }), Outcome::Paused),
            Err(failure) if failure.code == code::WORKER_LOST => Outcome::Abandoned(Abandoned { orderly }),
            Err(Failure { code, message, exit_code }) => Outcome::Failure(v1::Failure { code, message, exit_code }),
        };
        let retry_after_ms = self.retry_after.as_millis().try_into().unwrap_or(u64::MAX);
        let usage = self.meters.total();
        TaskResult {
            lease: self.held.lease,
            outcome: Some(outcome),
            log,
            archive_of_failure,
            retry_after_ms,
            warnings,
            usage,
        }
    }

    /// Also takes note of what all of its containers have in common.
    async fn read_task(&mut self) -> Result<Task, Failure> {
        if !self.task.secrets.is_empty() {
            let mask = Mask::new(&self.task.secrets).map_err(abandoned)?;
            self.log().mask = Arc::new(mask);
        }
        let task = self.client.json_text(self.task.task.as_ref()).await.map_err(of_transfer)?;
        let unknown =
            |cause| Failure::new(code::START, format!("this worker cannot read the task; upgrade it ({cause})"));
        let task: Task = serde_json::from_str(&task).map_err(unknown)?;
        if let Some(container) = task.container() {
            self.volumes = container.volumes.clone();
            self.zone = container.zone().map(str::to_owned);
            self.user = container.user.clone();
            self.service_names = container.services.iter().map(|service| service.name.clone()).collect();
        }
        Ok(task)
    }

    /// The table of runtimes.
    async fn perform(&mut self) -> Result<Value, Failure> {
        let json = match self.read_task().await? {
            Task::Echo => return Ok(self.task.input.take().unwrap_or_default()),
            Task::Program(program) => Box::pin(self.run_program(program)).await?,
            Task::Args(program) => Box::pin(self.run_args(program)).await?,
            Task::Shell(shell) => Box::pin(self.run_shell(shell)).await?,
            Task::Python(call) => Box::pin(self.run_python(call)).await?,
            Task::Build(build) => Box::pin(self.run_build(build)).await?,
            Task::Script(script) => Box::pin(droveway_script::run(script, self)).await?,
            Task::Agentic(task) => Box::pin(self.run_agent(task)).await?,
            Task::Http(request) => Box::pin(http::run(request, self.input().await?, self)).await?,
            Task::Protocol(task) => Box::pin(protocol::run(task, &self.input_to_parse().await?, self)).await?,
            Task::Aimd(task) => Box::pin(aimd::run(task, &self.input_to_parse().await?, self)).await?,
        };
        self.value(json).await
    }

    async fn input(&self) -> Result<String, Failure> {
        self.client.json_text(self.task.input.as_ref()).await.map_err(of_transfer)
    }

    /// For a runtime whose numbers have 64 bits.
    async fn input_to_parse(&self) -> Result<String, Failure> {
        let input = self.input().await?;
        json::check_digits(&input).map_err(|lost| Failure::new(code::INPUT, lost.to_string()))?;
        Ok(input)
    }

    /// A result for the coordinator to keep. It is never altered, so it must hold no secret.
    async fn value(&self, json: String) -> Result<Value, Failure> {
        let mask = self.mask();
        if mask.is_empty() {
            return self.store(json).await;
        }
        let check = move || match mask.secret_in_output(&json) {
            None => Ok(json),
            Some(name) => Err(Failure::new(
                code::SECRET_IN_OUTPUT,
                format!(
                    "the output holds the value of the secret {name}; give the nodes that need it `secrets: [{name}]`"
                ),
            )),
        };
        self.store(off_runtime(check).await?).await
    }

    async fn store(&self, json: String) -> Result<Value, Failure> {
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
        let indexes = self.indexes.as_ref().map(|indexes| indexes.hosts().into()).unwrap_or_default();
        Guard { opened: Arc::clone(&self.shared.opened), rules: rules.map(Arc::from), indexes }
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }

    fn warn(&self, warning: &str) {
        self.warnings.add(warning.to_owned());
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        lease::obeying(self.lease_state.clone(), work).await
    }

    /// The same, with a timeout.
    async fn within<T>(&self, timeout: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            done = self.unless_stopped(work) => done,
            failure = lease::time_out(self.lease_state.clone(), timeout) => Err(failure),
        }
    }
}

#[async_trait]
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

    async fn read_file(&self, path: &Path) -> Result<Option<Vec<u8>>, Failure> {
        self.read_host_file(path).await
    }

    async fn record(&mut self, entry: String) -> Result<(), Failure> {
        let lease = self.held.lease.unwrap_or_default();
        let index = self.checkpoints;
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

    async fn yield_now(&mut self) -> Result<(), Failure> {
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

    fn names(&self) -> (&str, &str) {
        (&self.held.run, &self.held.path)
    }

    fn mask(&self) -> Arc<Mask> {
        Arc::clone(&self.log().mask)
    }

    fn withheld_from(&self) -> Option<&str> {
        let namespace = self.task.namespace.as_str();
        let is_served = self.shared.model_namespaces.iter().any(|served| served == namespace || served == "*");
        (!is_served).then_some(namespace)
    }

    fn variables(&self, origin: Origin) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        match (origin, &self.agent) {
            (Origin::Operator, _) if self.withheld_from().is_some() => &NONE,
            (Origin::Operator, _) => &self.shared.variables,
            (Origin::Task, Some(agent)) => &agent.variables,
            (Origin::Task, None) => &NONE,
        }
    }

    async fn client(&self, url: &Url, origin: Origin) -> Result<reqwest::Client, Failure> {
        if origin == Origin::Operator {
            return operators_client();
        }
        let guard = self.agent_guard()?;
        guarded_client(url, &guard).await
    }

    async fn fetch(&self, url: &str) -> Result<reqwest::Response, Failure> {
        self.fetch_for_agent(url).await
    }

    async fn open(&self, spec: ServiceSpec) -> Result<StartedService, Failure> {
        let agent = self.agent_state()?;
        self.start_tool_container(spec, &agent.task.container, agent.notes.clone()).await
    }

    async fn exchange(&self, drafts: Vec<Draft>, drain: bool, after: u64) -> Result<NewEvents, Failure> {
        self.exchange_events(drafts, drain, after).await
    }

    async fn earlier_sessions(&self, query: &str) -> Result<Vec<EarlierSession>, Failure> {
        self.recall_sessions(query).await
    }

    async fn listen(&self, after: u64) -> Result<(), Failure> {
        self.wait_for_event(after).await
    }

    fn note(&self, line: &str) {
        if let Some(agent) = &self.agent {
            // Through the same queue as the stderr of its containers, so that the two keep their order.
            let _ = agent.notes.try_send(format!("{line}\n").into());
            return;
        }
        let written = self.log().note(line);
        if let Err(cause) = written {
            tracing::warn!(%cause, "cannot write a task's log");
        }
    }
}
