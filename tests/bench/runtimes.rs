//! The runtimes on a running cluster, beside a new process that does the same with no sandbox. The two take turns.

use std::path::Path;

use droveway_proto::airalogy::{Call, Options, Package};
use droveway_proto::v1::Workflow;
use droveway_sandbox::{ImageStore, Rootfs};
use droveway_tests::{Cluster, shared_folder, tool};
use serde_json::json;

use crate::{ROUNDS, cluster, median, seconds};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/bench/peers");
const CALLS: usize = 50;
const COLD_CALLS: usize = 10;

/// Its digest on the cluster, and its files.
fn pushed(cluster: &Cluster, name: &str) -> (String, Rootfs) {
    cluster.cli(&["image", "push", name]).ok();
    let store = ImageStore::open(&shared_folder().join("home/images")).unwrap();
    let image = store.named(name).unwrap().unwrap();
    (image.digest.to_string(), store.unpack(&image, u64::MAX).unwrap())
}

async fn compare(name: &str, ours: impl AsyncFn(), theirs: impl Fn()) {
    let (mut droveway, mut peer) = (Vec::new(), Vec::new());
    ours().await;
    for _ in 0..ROUNDS {
        let all = async {
            for _ in 0..CALLS {
                ours().await;
            }
        };
        droveway.push(seconds(all).await * 1000.0 / CALLS as f64);
        peer.push(seconds(async { (0..COLD_CALLS).for_each(|_| theirs()) }).await * 1000.0 / COLD_CALLS as f64);
    }
    let (droveway, peer) = (median(droveway), median(peer));
    println!("{name:44}{droveway:>11.1} ms{peer:>11.1} ms{:>7.1}x", peer / droveway);
}

/// The peer is the image's own Python, with the same runner.
async fn assign(cluster: &Cluster) {
    let ((image, rootfs), project) = (pushed(cluster, "airalogy"), cluster.path("project"));
    let (folder, data) =
        (project.join("examples/airalogy/titration"), json!({"volume_ml": 20, "titrant_molarity": 0.1}));
    let package = Package::upload(&cluster.client(), &folder, &image).await.unwrap();
    let ours = async || {
        let call = Call::Assign { var: "molarity".to_owned(), data: data.clone() };
        let result = package.call(call, &Options::default()).await.unwrap();
        assert_eq!(result["data"]["assigned_fields"]["molarity"], 0.08, "{result}");
    };
    let (root, runner) =
        (project.join("root"), concat!(env!("CARGO_MANIFEST_DIR"), "/../runtimes/airalogy/droveway_runner"));
    let text = |path: &Path| path.display().to_string();
    tool(&project, &["cp", "-a", &text(&rootfs.path), "root"]);
    tool(&project, &["cp", "-r", runner, "root/"]);
    tool(&project, &["cp", "-r", &text(&folder), "root/protocol"]);
    let program = format!(
        "import pathlib; from droveway_runner import protocol; print(protocol.answer(pathlib.Path('/protocol'), {}))",
        json!({"call": "assign", "var": "molarity", "data": data})
    );
    let theirs = || assert!(tool(&project, &["chroot", &text(&root), "python3", "-c", &program]).contains("0.08"));
    compare("assign, against a new Python process", ours, theirs).await;
}

/// The peer is Node, with the same builds of the libraries and the scripts of examples/report.
async fn documents(cluster: &Cluster) {
    let ((image, rootfs), client) = (pushed(cluster, "office"), cluster.client());
    let (folder, libraries) = (cluster.path("project/examples/report"), rootfs.path.join("usr/local/lib/office"));
    let input = json!({"rows": [{"region": "Beijing", "local": "北京", "units": 120, "price": 9.5}]});
    tool(&folder, &["tar", "-cf", "../source.tar", "."]);
    let source = client.upload_file(&folder.join("../source.tar")).await.unwrap().digest;
    for (name, kind) in [("workbook", "xlsx"), ("document", "docx"), ("deck", "pptx"), ("handout", "pdf")] {
        let (script, file) = (format!("{name}.js"), format!("sales.{kind}"));
        let text = json!({"nodes": {"a": {"script": {"path": script}, "with": input}}}).to_string();
        let images = [("office".to_owned(), image.clone())].into();
        let workflow = Workflow { images, source: source.clone(), ..Workflow::from_text(text) };
        let ours = async || {
            let run = client.execute(&workflow, &json!({})).await.unwrap();
            assert_eq!(client.json(run.nodes[0].output.as_ref()).await.unwrap(), file, "{run:?}");
        };
        let argv =
            ["node", &format!("{PEERS}/documents.cjs"), &libraries.display().to_string(), &script, &input.to_string()];
        compare(&format!("{kind}, against a new Node process"), ours, || assert_eq!(tool(&folder, &argv).trim(), file))
            .await;
    }
}

/// Scripts that compute for long, by their CPU time. The peer is Node again.
async fn scripts(cluster: &Cluster) {
    let (libraries, folder) = (pushed(cluster, "office").1.path.join("usr/local/lib/office"), cluster.path("project"));
    for (script, file) in [("protect.js", "locked.xlsx"), ("form.js", "form.pdf")] {
        cluster.write(script, std::fs::read(format!("{PEERS}/{script}")).unwrap());
        let workflow = json!({"nodes": {"a": {"script": {"path": script}}}}).to_string();
        let (mut droveway, mut node) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let run = cluster.run(&workflow, &[]).ok().json();
            assert_eq!(run["nodes"]["a"]["output"], file);
            let run = cluster.client().get(run["id"].as_str().unwrap()).await.unwrap();
            droveway.push(run.nodes[0].usage.unwrap().cpu_ms as f64);
            let peer = format!("{PEERS}/documents.cjs");
            let said = tool(&folder, &["node", &peer, &libraries.display().to_string(), script, "{}", "--cpu"]);
            node.push(said.strip_prefix(file).unwrap().trim().parse().unwrap());
        }
        let (droveway, node) = (median(droveway), median(node));
        let name = format!("{script}, CPU time against Node's");
        println!("{name:44}{droveway:>11.1} ms{node:>11.1} ms{:>7.2} times as much", droveway / node);
    }
}

/// Each is a chain of tasks, and the peer is a `run` node that starts the same interpreter and does nothing.
async fn python_tasks(cluster: &Cluster) {
    let ((image, _), client) = (pushed(cluster, "python"), cluster.client());
    cluster.write("steps/steps.py", "from droveway import task\n\n@task\ndef add(n: int) -> int:\n    return n + 1\n");
    tool(&cluster.path("project/steps"), &["tar", "-cf", "../steps.tar", "."]);
    let source = client.upload_file(&cluster.path("project/steps.tar")).await.unwrap().digest;
    let repeat = json!({"state": 0, "until": format!("${{{{ state == {CALLS} }}}}"), "max": CALLS});
    let task = json!({"python": "steps:add", "with": {"n": "${{ state }}"}, "loop": repeat});
    let mut bare = json!({"run": ["python3", "-c", "pass"], "image": "python", "loop": repeat});
    bare["loop"]["update"] = json!("${{ state + 1 }}");
    let mut times = [Vec::new(), Vec::new()];
    for (side, node) in [task, bare].iter().enumerate().cycle().take(2 * (ROUNDS + 1)) {
        let text = json!({"nodes": {"a": node}}).to_string();
        let images = [("python".to_owned(), image.clone())].into();
        let workflow = Workflow { images, source: source.clone(), ..Workflow::from_text(text) };
        let chain = async {
            let run = client.execute(&workflow, &json!({})).await.unwrap();
            assert_eq!(client.json(run.nodes[0].output.as_ref()).await.unwrap(), CALLS, "{run:?}");
        };
        times[side].push(seconds(chain).await * 1000.0 / CALLS as f64);
    }
    // The first round has fetched the image.
    let [task, bare] = times.map(|times| median(times[1..].to_vec()));
    println!(
        "{:44}{task:>11.1} ms{bare:>11.1} ms{:>+8.1} ms",
        "a Python task, against a bare interpreter",
        task - bare
    );
}

pub async fn run(wanted: &impl Fn(&str) -> bool) {
    if !["assign", "documents", "scripts", "python"].into_iter().any(wanted) {
        return;
    }
    let cluster = cluster();
    cluster.add_examples();
    println!("\n{:44}{:>14}{:>14}{:>8}", "Runtimes", "Droveway", "peer", "ratio");
    if wanted("assign") {
        assign(&cluster).await;
    }
    if wanted("documents") {
        documents(&cluster).await;
    }
    if wanted("scripts") {
        scripts(&cluster).await;
    }
    if wanted("python") {
        python_tasks(&cluster).await;
    }
}
