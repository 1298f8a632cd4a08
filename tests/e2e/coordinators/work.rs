//! Work that goes on while a test disturbs the cluster, and the checks that it came to no harm.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use droveway_proto::Client;
use droveway_proto::v1::{Status, Workflow};
use droveway_tests::{Cluster, Daemon, PATIENCE, eventually};
use rustix::process::{Pid, Signal};
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::{event_types, sleeping, unique_seconds};

/// A container that logs for some seconds and then sleeps, with a `logs -f` and a `wait` for each server.
pub struct LongTask {
    id: String,
    seconds: String,
    followers: Vec<Daemon>,
    waiters: Vec<Daemon>,
}

impl LongTask {
    /// Each coordinator is the first choice of one follower and one waiter.
    pub fn start(cluster: &Cluster) -> Self {
        let servers: Vec<_> = (0..cluster.addresses().len()).map(|first| cluster.addresses_from(first)).collect();
        Self::watched_through(cluster, &servers)
    }

    pub fn watched_through(cluster: &Cluster, servers: &[String]) -> Self {
        let seconds = unique_seconds();
        let ticking = "for n in $(seq 101 140); do echo $n; sleep 0.1; done";
        let script = format!("seq 100; {ticking}; sleep {seconds} || seq 141 200");
        let id = cluster.submit(&json!({"nodes": {"a": {"shell": script}}}).to_string());
        cluster.until(&id, "a", "running");
        let start = |args: &[&str]| -> Vec<_> {
            servers.iter().map(|server| cluster.place.start(&[args, &["--server", server]].concat())).collect()
        };
        let waiters = start(&["wait", &id]);
        let mut followers = start(&["logs", "-f", &id, "a"]);
        followers.iter_mut().for_each(|follower| follower.until_it_says("99\n100\n"));
        Self { id, seconds, followers, waiters }
    }

    /// Until it has logged all that comes before its sleep, and every follower has shown that.
    pub fn until_quiet(&mut self) {
        self.followers.iter_mut().for_each(|follower| follower.until_it_says("140\n"));
    }

    pub fn end_its_sleep(&self) {
        rustix::process::kill_process(Pid::from_raw(sleeping(&self.seconds)).unwrap(), Signal::TERM).unwrap();
    }

    pub fn finish(mut self, cluster: &Cluster) {
        self.until_quiet();
        self.end_its_sleep();
        self.check(cluster);
    }

    /// It ran once, and everyone saw its whole log once.
    pub fn check(mut self, cluster: &Cluster) {
        for client in self.waiters.iter_mut().chain(&mut self.followers) {
            assert_eq!(client.exit_code(), Some(0));
        }
        let stored = cluster.cli(&["logs", &self.id, "a"]).ok().stdout;
        for log in self.followers.iter().map(Daemon::output).chain([stored]) {
            assert!(log.lines().filter_map(|line| line.parse::<u32>().ok()).eq(1..=200), "{log}");
        }
        assert_eq!(event_types(cluster, &self.id, "a"), ["node.queued", "node.started", "node.succeeded"]);
    }
}

/// The claims of the last two are committed before they are answered, and that of the first is not.
const STEPS: &str = r#"
inputs: {n: {type: integer}}
nodes:
  plain: {echo: "${{ inputs.n + 1 }}"}
  once: {needs: plain, echo: "${{ nodes.plain.output + 1 }}", at_most_once: true}
  keyed: {needs: once, echo: "${{ nodes.once.output + 1 }}", concurrency: {key: shared, limit: 1}}
outputs: {n: "${{ nodes.keyed.output }}"}
"#;
const CALLERS_A_NAMESPACE: usize = 2;

/// Short runs, one after the other. Each must succeed with no task repeated.
pub struct Load {
    callers: Vec<(JoinHandle<()>, Arc<AtomicUsize>)>,
    is_over: Arc<AtomicBool>,
    runtime: Runtime,
}

impl Load {
    pub fn start(cluster: &Cluster, namespaces: &[&str]) -> Self {
        let (runtime, is_over) = (Runtime::new().unwrap(), Arc::new(AtomicBool::new(false)));
        let client = runtime.block_on(async { cluster.client().with_patience(PATIENCE) });
        let caller = |namespace: &&str| {
            let ended = Arc::new(AtomicUsize::new(0));
            let calls = keep_calling(client.in_namespace(namespace).unwrap(), Arc::clone(&ended), Arc::clone(&is_over));
            (runtime.spawn(calls), ended)
        };
        let callers = namespaces.repeat(CALLERS_A_NAMESPACE).iter().map(caller).collect();
        let load = Self { callers, is_over, runtime };
        load.until_it_goes_on();
        load
    }

    /// Until each caller has had a whole run from now.
    #[track_caller]
    pub fn until_it_goes_on(&self) {
        for (caller, ended) in &self.callers {
            let before = ended.load(Ordering::Relaxed);
            eventually("runs end", || {
                assert!(!caller.is_finished(), "a caller has failed");
                ended.load(Ordering::Relaxed) >= before + 2
            });
        }
    }

    #[track_caller]
    pub fn finish(self) {
        self.until_it_goes_on();
        self.is_over.store(true, Ordering::Relaxed);
        for (caller, _) in self.callers {
            self.runtime.block_on(async { tokio::time::timeout(PATIENCE, caller).await }).unwrap().unwrap();
        }
    }
}

async fn keep_calling(client: Client, ended: Arc<AtomicUsize>, is_over: Arc<AtomicBool>) {
    let workflow = Workflow::from_text(STEPS);
    while !is_over.load(Ordering::Relaxed) {
        let n = ended.load(Ordering::Relaxed);
        let id = client.submit(&workflow, &json!({"n": n})).await.unwrap();
        let run = client.wait(&id).await.unwrap();
        assert!(run.status() == Status::Succeeded && run.nodes.iter().all(|node| node.attempts == 1), "{run:?}");
        assert_eq!(client.json(run.outputs.as_ref()).await.unwrap(), json!({"n": n + 3}));
        ended.fetch_add(1, Ordering::Relaxed);
    }
}
