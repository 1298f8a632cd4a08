//! The worker's side of the container in which tools run. It is opened when a tool first needs it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use droveway_runtime_api::{Draft, Host, ServiceContainer, ServiceSpec};
use droveway_workflow::conversation::{Event, data};
use droveway_workflow::{Failure, code};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::built_in::BuiltIn;
use crate::history::strings;
use crate::tool_server::{LAYER_FILE, Setup};
use crate::{PROGRAM, Result};

const ANSWER_BYTES_MAX: u64 = 32 << 20;
/// With more, the next checkpoint is of the whole workspace.
const LAYERS_MAX: usize = 32;

/// What a tool gave, or why it did not.
pub type Answer = Result<Value, String>;
/// `None` once the container has ended.
type Waiting = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Answer>>>>>;

/// What a container's commands can do.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Full,
    /// The workspace is a read-only copy.
    ReadOnly,
    /// So it is, and there is no network either.
    Confined,
}

/// What has been saved; or the protected path that has changed, and then nothing is kept.
pub type Checkpoint = Result<Option<Draft>, String>;

pub struct ToolClient {
    input: tokio::sync::Mutex<Box<dyn AsyncWrite + Send + Unpin>>,
    waiting: Waiting,
    calls: AtomicU64,
    container: Box<dyn ServiceContainer>,
    _reader: AbortOnDropHandle<()>,
}

async fn read_answers(output: impl AsyncRead + Unpin, waiting: Waiting) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut output).take(ANSWER_BYTES_MAX).read_until(b'\n', &mut line).await
        && let Ok((id, answer)) = serde_json::from_slice::<(u64, Answer)>(&std::mem::take(&mut line))
    {
        let caller = waiting.lock().ok().and_then(|mut waiting| waiting.as_mut()?.remove(&id));
        // The caller may have given up.
        let _ = caller.map(|caller| caller.send(answer));
    }
    let _ = waiting.lock().map(|mut waiting| waiting.take());
}

impl ToolClient {
    async fn open(host: &dyn Host, setup: &Setup, layers: &[String], spec: ServiceSpec) -> Result<Arc<Self>> {
        let files =
            layers.iter().enumerate().map(|(index, digest)| (format!("layer-{index}"), digest.clone())).collect();
        let argv = vec![PROGRAM.to_owned(), json!(setup).to_string()];
        let is_frozen = spec.frozen.is_some();
        let opened = host.open(ServiceSpec { argv, files, ..spec }).await?;
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let _reader = AbortOnDropHandle::new(tokio::spawn(read_answers(opened.output, Arc::clone(&waiting))));
        let tool_client = Self {
            input: opened.input.into(),
            waiting,
            calls: AtomicU64::new(0),
            container: opened.container,
            _reader,
        };
        if !is_frozen {
            tool_client.must(BuiltIn::Restore, json!({"layers": layers.len()}), code::CONFIG).await?;
        }
        Ok(Arc::new(tool_client))
    }

    fn has_ended(&self) -> bool {
        !self.waiting.lock().is_ok_and(|waiting| waiting.is_some())
    }

    pub async fn call(&self, tool: BuiltIn, arguments: Value) -> Answer {
        let id = self.calls.fetch_add(1, Ordering::Relaxed);
        let (caller, answer) = oneshot::channel();
        let _ = self.waiting.lock().map(|mut waiting| waiting.as_mut().map(|waiting| waiting.insert(id, caller)));
        // If it cannot be sent, the container has ended.
        let _ =
            self.input.lock().await.write_all(format!("{}\n", json!([id, tool.as_str(), arguments])).as_bytes()).await;
        match answer.await {
            Ok(answer) => answer,
            Err(_) => {
                let cause = tokio::time::timeout(std::time::Duration::from_secs(1), self.container.ended()).await;
                let cause = cause.map_or("its answer was too large".to_owned(), |failure| failure.message);
                Err(format!("the container has ended, and what this call changed is lost: {cause}"))
            }
        }
    }

    /// For Droveway's own calls, without which the task cannot go on.
    pub async fn must(&self, tool: BuiltIn, arguments: Value, code: &str) -> Result<Value> {
        self.call(tool, arguments).await.map_err(|cause| Failure::new(code, format!("the workspace: {cause}")))
    }
}

pub struct Workspace<'a> {
    host: &'a dyn Host,
    pub setup: Setup,
    /// With the layers that its files amount to.
    open: Option<(Arc<ToolClient>, Vec<String>)>,
    frozen: Vec<(Access, Arc<ToolClient>, Vec<String>)>,
    /// A sub-agent's layers are applied to its parent's workspace, so none may replace others.
    pub may_compact: bool,
}

impl<'a> Workspace<'a> {
    pub fn new(host: &'a dyn Host, setup: Setup) -> Self {
        let secrets = host.mask().names().to_vec();
        let setup = Setup { secrets, ..setup };
        Self { host, setup, open: None, frozen: Vec::new(), may_compact: true }
    }

    /// Ends its commands, and forgets what no checkpoint holds.
    pub fn close(&mut self) {
        self.open = None;
        self.frozen.clear();
    }

    pub async fn tool_client(&mut self, layers: &[String]) -> Result<Arc<ToolClient>> {
        if let Some((tool_client, _)) =
            self.open.as_ref().filter(|(tool_client, own)| own == layers && !tool_client.has_ended())
        {
            return Ok(Arc::clone(tool_client));
        }
        self.open = None;
        let tool_client = ToolClient::open(self.host, &self.setup, layers, ServiceSpec::default()).await?;
        self.open = Some((Arc::clone(&tool_client), layers.to_vec()));
        Ok(tool_client)
    }

    pub async fn tool_client_with(&mut self, access: Access, layers: &[String]) -> Result<Arc<ToolClient>> {
        if access == Access::Full {
            return self.tool_client(layers).await;
        }
        self.frozen.retain(|(_, tool_client, own)| own == layers && !tool_client.has_ended());
        if let Some((_, tool_client, _)) = self.frozen.iter().find(|(own, ..)| *own == access) {
            return Ok(Arc::clone(tool_client));
        }
        let copy = ToolClient::open(self.host, &self.setup, layers, ServiceSpec::default()).await?;
        // An empty folder has no archive.
        if copy.must(BuiltIn::ListDir, json!({}), code::OUTPUT).await?["entries"] == json!([]) {
            copy.must(BuiltIn::Put, json!({"spill/.keep": ""}), code::OUTPUT).await?;
        }
        let archive = copy.container.collect().await?;
        // A worker may fetch only the blobs that its task names.
        let named = Draft { event: Event::Frozen, blobs: vec![archive.clone()], subagent: 0 };
        self.host.exchange(vec![named], false, u64::MAX).await?;
        let spec =
            ServiceSpec { frozen: Some(archive), is_offline: access == Access::Confined, ..ServiceSpec::default() };
        let tool_client = ToolClient::open(self.host, &self.setup, &[], spec).await?;
        self.frozen.push((access, Arc::clone(&tool_client), layers.to_vec()));
        Ok(tool_client)
    }

    /// Makes one of Droveway's own changes, and returns the event that saves it.
    pub async fn change(&mut self, layers: &[String], tool: BuiltIn, arguments: Value) -> Result<Option<Draft>> {
        self.tool_client(layers).await?.must(tool, arguments.clone(), code::OUTPUT).await?;
        if let Ok(saved) = self.checkpoint().await? {
            return Ok(saved);
        }
        // A command in the background has touched a protected path. A new container has no such command.
        self.tool_client(layers).await?.must(tool, arguments, code::OUTPUT).await?;
        let refused = |path| Failure::new(code::CONFIG, format!("{path} is protected, and Droveway needs to write it"));
        self.checkpoint().await?.map_err(refused)
    }

    pub async fn put(&mut self, layers: &[String], files: Value) -> Result<Option<Draft>> {
        self.change(layers, BuiltIn::Put, files).await
    }

    /// Of what has changed since the last.
    pub async fn checkpoint(&mut self) -> Result<Checkpoint> {
        self.checkpoint_allowing(None).await
    }

    /// `exempt` is a folder that may have changed though it is protected.
    pub async fn checkpoint_allowing(&mut self, exempt: Option<String>) -> Result<Checkpoint> {
        let Some((tool_client, layers)) = self.open.as_mut().filter(|(tool_client, _)| !tool_client.has_ended()) else {
            return Ok(Ok(None));
        };
        let is_whole = self.may_compact && layers.len() >= LAYERS_MAX;
        let taken =
            tool_client.must(BuiltIn::Snapshot, json!({"whole": is_whole, "exempt": exempt}), code::OUTPUT).await?;
        if let Some(path) = taken["protected"].as_str() {
            self.open = None;
            return Ok(Err(path.to_owned()));
        }
        if taken["has_changed"] != true {
            return Ok(Ok(None));
        }
        let layer = tool_client.container.take(LAYER_FILE).await?;
        let replaces = is_whole.then(|| std::mem::take(layers).len());
        layers.push(layer.clone());
        let changed = strings(&taken["changed"]).collect();
        let event = Event::Workspace(data::Workspace { layers: vec![layer.clone()], replaces, changed });
        Ok(Ok(Some(Draft { event, blobs: vec![layer], subagent: 0 })))
    }

    /// Ends its commands, and returns the digest of an archive of its files but the spilled ones.
    pub async fn collect(&mut self, layers: &[String]) -> Result<String> {
        if layers.is_empty() && self.setup.seed.is_none() && self.open.is_none() {
            return Ok(String::new());
        }
        if !self.setup.protected.is_empty() {
            // Or a command in the background could write between the last checkpoint and the archive.
            self.close();
        }
        let tool_client = self.tool_client(layers).await?;
        self.close();
        tool_client.must(BuiltIn::Unspill, json!({}), code::OUTPUT).await?;
        tool_client.container.collect().await
    }
}
