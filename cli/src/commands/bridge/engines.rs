//! The server, or the local stores that the bridge has open.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::time::{Duration, Instant};

use droveway_coordinator::new_store_tag;
use droveway_proto::Client;
use droveway_proto::v1::{ListRequest, Node, Run, RunSummary, Status};
use tokio::sync::{Mutex, OnceCell};

use super::fault::{Fault, Kind};
use super::request::{Purpose, Target};
use crate::Result;
use crate::args::{EngineArgs, Global};
use crate::commands::runs::pages;
use crate::engine::{Embedded, Engine, Part, local_stores, random_store_tag, remove_old_stores};
use crate::output::tell;

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// A local store that is open in this process.
struct Store {
    /// Each call that uses it has a clone.
    engine: Rc<Engine>,
    /// `None` while its runs are only looked at.
    worker: Option<Part>,
}

impl Store {
    async fn close(self) -> Result<()> {
        let stopped = Part::stop_all(self.worker.into_iter().collect()).await;
        match Rc::into_inner(self.engine) {
            Some(engine) => engine.close(stopped).await,
            None => stopped,
        }
    }

    async fn an_unfinished_run(&self) -> Result<Option<String>> {
        Ok(self.engine.client.list(unfinished()).await?.runs.into_iter().next().map(|run| run.id))
    }
}

pub struct Engines<'a> {
    global: &'a Global,
    pub args: &'a EngineArgs,
    server: OnceCell<Option<Rc<Engine>>>,
    /// Of the store for all runs that have no key, which stays open to the end.
    own_tag: String,
    /// By their tags.
    stores: Mutex<BTreeMap<String, Store>>,
}

impl<'a> Engines<'a> {
    pub fn new(global: &'a Global, args: &'a EngineArgs) -> Self {
        Self { global, args, server: OnceCell::new(), own_tag: random_store_tag(), stores: Mutex::default() }
    }

    async fn server(&self) -> Result<Option<Rc<Engine>>> {
        let connect = async || self.global.remote().map(|client| client.map(Engine::remote).map(Rc::new));
        self.server.get_or_try_init(connect).await.cloned()
    }

    /// Drop it and call [`Engines::close_unused`] afterwards.
    pub async fn open(&self, target: Target<'_>) -> Result<Option<Rc<Engine>>, Fault> {
        if let Some(server) = self.server().await? {
            return Ok(Some(server));
        }
        let (tag, purpose) = match target {
            Target::Nothing => return Ok(None),
            Target::NewRuns(None) => (self.own_tag.clone(), Purpose::Work),
            Target::NewRuns(Some(key)) => (new_store_tag(key.as_bytes()), Purpose::Work),
            Target::Run(id, purpose) => {
                (Engine::store_of_run(id).map_err(|error| Fault::new(Kind::NotFound, error))?, purpose)
            }
            Target::Batch(id, purpose) => (self.store_of_batch(id).await?, purpose),
        };
        Ok(Some(self.open_store(&tag, purpose).await?))
    }

    async fn open_store(&self, tag: &str, purpose: Purpose) -> Result<Rc<Engine>> {
        let embedded = Embedded::working(self.args);
        let mut stores = self.stores.lock().await;
        let store = match stores.entry(tag.to_owned()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                if tag == self.own_tag {
                    remove_old_stores().await;
                }
                let engine = Rc::new(Engine::local(tag, &embedded.without_a_worker()).await?);
                if !engine.is_in_this_process() {
                    return Ok(engine);
                }
                place.insert(Store { engine, worker: None })
            }
        };
        if purpose == Purpose::Work && store.worker.is_none() {
            store.worker = store.engine.start_worker(&embedded).await?;
        }
        Ok(Rc::clone(&store.engine))
    }

    /// Closes the stores that no call uses, and that have no run for their worker.
    pub async fn close_unused(&self) -> Result<()> {
        let mut stores = self.stores.lock().await;
        let mut unused = Vec::new();
        for (tag, store) in stores.iter().filter(|(_, store)| Rc::strong_count(&store.engine) == 1) {
            if store.worker.is_none() || (*tag != self.own_tag && store.an_unfinished_run().await?.is_none()) {
                unused.push(tag.clone());
            }
        }
        for store in unused.iter().filter_map(|tag| stores.remove(tag)) {
            store.close().await?;
        }
        Ok(())
    }

    /// Those that are open come first, and then the newest.
    async fn store_of_batch(&self, id: &str) -> Result<String, Fault> {
        let open: Vec<String> = self.stores.lock().await.keys().cloned().collect();
        for tag in open.into_iter().chain(local_stores()?) {
            if self.open_store(&tag, Purpose::Look).await?.client.get_batch(id).await.is_ok() {
                return Ok(tag);
            }
            self.close_unused().await?;
        }
        Err(Fault::new(Kind::NotFound, format!("there is no batch {id:?} on this machine, and no server is set")))
    }

    /// Newest first.
    pub async fn list(&self, request: ListRequest) -> Result<Vec<RunSummary>> {
        if let Some(server) = self.server().await? {
            return pages(&server.client, request).await;
        }
        let limit = request.limit as usize;
        let open: Vec<String> = self.stores.lock().await.keys().cloned().collect();
        let mut runs = Vec::new();
        for tag in local_stores()? {
            // One that is open here may have runs that are newer than the stores after it.
            if runs.len() >= limit && !open.contains(&tag) {
                continue;
            }
            runs.extend(pages(&self.open_store(&tag, Purpose::Look).await?.client, request.clone()).await?);
            self.close_unused().await?;
        }
        runs.sort_by(|a, b| b.id.cmp(&a.id));
        runs.truncate(limit);
        Ok(runs)
    }

    pub async fn settle(&self) -> Result<()> {
        let began = Instant::now();
        let mut has_told = false;
        let with_a_worker = |store: &Store| store.worker.as_ref().map(|_| Rc::clone(&store.engine));
        let working: Vec<_> = self.stores.lock().await.values().filter_map(with_a_worker).collect();
        for engine in working {
            while has_work(&engine.client).await? {
                if began.elapsed() > QUIET_WAIT && !std::mem::replace(&mut has_told, true) {
                    tell!("no server is set, so this program stays until its runs have ended");
                }
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
        }
        Ok(())
    }

    pub async fn close(self) -> Result<()> {
        for store in self.stores.into_inner().into_values() {
            if let Some(id) = store.an_unfinished_run().await?.filter(|_| store.worker.is_some()) {
                tell!("not all runs have ended; `droveway wait {id}` goes on with them");
            }
            store.close().await?;
        }
        Ok(())
    }
}

fn unfinished() -> ListRequest {
    ListRequest { status: Status::Running.into(), ..ListRequest::default() }
}

fn only_waits_for_approval(run: &Run) -> bool {
    let nodes = || run.nodes.iter().chain(&run.nested);
    let waits_for_one = |node: &Node| node.status() == Status::Waiting && node.approval.is_some();
    // A map or graph is running too, but on no worker.
    let goes_on = |node: &Node| match node.status() {
        Status::Running => !node.worker.is_empty(),
        Status::Queued | Status::Waiting => !waits_for_one(node),
        _ => false,
    };
    nodes().any(waits_for_one) && !nodes().any(goes_on)
}

async fn has_work(client: &Client) -> Result<bool> {
    let mut request = unfinished();
    loop {
        let page = client.list(request.clone()).await?;
        for summary in page.runs {
            if !only_waits_for_approval(&client.get(&summary.id).await?) {
                return Ok(true);
            }
        }
        if page.next.is_empty() {
            // A run lists only some of its nested work.
            return Ok(client.list_workers().await?.iter().any(|worker| worker.running > 0));
        }
        request.before = page.next;
    }
}
