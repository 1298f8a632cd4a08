//! `/bin/true` in the base image, beside `runc run` on the same files. The two take turns.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use droveway_proto::v1::{Status, Workflow};
use droveway_sandbox::{ImageStore, Limits, Process, Rootfs, Sandbox};
use droveway_tests::{Cluster, shared_folder, tool};
use serde_json::{Value, json};

use crate::{ROUNDS, cluster, median, seconds};

/// A bundle with runc's default configuration, which loads no seccomp filter and has no overlay.
struct Runc(PathBuf);

impl Runc {
    fn new(bundle: PathBuf, rootfs: &Rootfs) -> Self {
        std::fs::create_dir(&bundle).unwrap();
        tool(&bundle, &["cp", "-a", rootfs.path.to_str().unwrap(), "rootfs"]);
        tool(&bundle, &["runc", "spec"]);
        let mut config: Value = serde_json::from_slice(&std::fs::read(bundle.join("config.json")).unwrap()).unwrap();
        (config["process"]["terminal"], config["process"]["args"]) = (json!(false), json!(["/bin/true"]));
        std::fs::write(bundle.join("config.json"), config.to_string()).unwrap();
        Self(bundle)
    }

    /// Seconds a container, with this many loops side by side.
    async fn cost(&self, loops: usize, each: usize) -> f64 {
        let one = || {
            let id = format!("droveway-bench-{}", fastrand::u64(..));
            assert!(
                Command::new("runc")
                    .args(["run", &id])
                    .current_dir(&self.0)
                    .stdin(Stdio::null())
                    .status()
                    .unwrap()
                    .success()
            );
        };
        let all = async {
            std::thread::scope(|scope| (0..loops).for_each(|_| drop(scope.spawn(|| (0..each).for_each(|_| one())))))
        };
        seconds(all).await / (loops * each) as f64
    }

    async fn compare(&self, name: &str, loops: usize, each: usize, rounds: usize, ours: impl AsyncFn() -> f64) {
        let (mut droveway, mut runc) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            droveway.push(ours().await);
            runc.push(self.cost(loops, each).await);
        }
        let (droveway, runc) = (median(droveway), median(runc));
        let shown = |cost: f64| {
            if loops == 1 { format!("{:.1} ms", cost * 1000.0) } else { format!("{:.0} a second", 1.0 / cost) }
        };
        println!("{name:44}{:>14}{:>14}{:>7.1}x", shown(droveway), shown(runc), runc / droveway);
    }
}

/// Seconds a task.
async fn cost(cluster: &Cluster, image: &str, nodes: Value, tasks: usize) -> f64 {
    let workflow = Workflow {
        images: [("base".to_owned(), image.to_owned())].into(),
        ..Workflow::from_text(json!({"nodes": nodes}).to_string())
    };
    let client = cluster.client();
    let run = async {
        assert_eq!(
            client.wait(&client.submit(&workflow, &json!({})).await.unwrap()).await.unwrap().status(),
            Status::Succeeded
        )
    };
    seconds(run).await / tasks as f64
}

pub async fn run(wanted: &impl Fn(&str) -> bool) {
    if !["cold", "container-chain", "container-rate"].into_iter().any(wanted) {
        return;
    }
    let cluster = cluster();
    cluster.run("nodes: {warm: {run: [/bin/true]}}", &[]).ok();
    let store = ImageStore::open(&shared_folder().join("home/images")).unwrap();
    let image = store.named("base").unwrap().unwrap();
    let (rootfs, digest) = (store.unpack(&image, u64::MAX).unwrap(), image.digest.to_string());
    let runc = Runc::new(cluster.path("runc"), &rootfs);
    println!("\n{:44}{:>14}{:>14}{:>8}", "Containers", "Droveway", "runc run", "ratio");

    if wanted("cold") {
        let sandbox = Sandbox::start(&cluster.path("sandbox"), &store, &[], &[]).await.unwrap();
        let process = Process::new(vec!["/bin/true".to_owned()], Limits::default());
        let one = || async {
            let container = sandbox.create(&rootfs, &[]).await.unwrap();
            assert!(container.start(&process).await.unwrap().controls.wait().await.unwrap().is_success());
            drop(container);
            sandbox.idle().await;
        };
        runc.compare("cold start to clean-up (median of 101)", 1, 1, 101, async || seconds(one()).await).await;
        sandbox.shut_down().await;
    }
    if wanted("container-chain") {
        let step = |index: usize| {
            (
                format!("s{index}"),
                json!({"run": ["/bin/true"], "needs": index.checked_sub(1).map(|last| format!("s{last}")).as_slice()}),
            )
        };
        runc.compare("a step in a chain of 100, whole system", 1, 30, ROUNDS, async || {
            cost(&cluster, &digest, (0..100).map(step).collect(), 100).await
        })
        .await;
    }
    if wanted("container-rate") {
        let map = json!({"each": {"map": "${{ range(1000) }}", "run": ["/bin/true"]}});
        runc.compare("1,000 tasks, whole system; runc in 4 loops", 4, 30, ROUNDS, async || {
            cost(&cluster, &digest, map.clone(), 1000).await
        })
        .await;
    }
}
