//! The cost of an item at two sizes. Each round has a new cluster, and the sizes take turns.

use std::cell::Cell;
use std::time::Duration;

use droveway_proto::Client;
use droveway_proto::v1;
use droveway_tests::{Cluster, PATIENCE};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::workflows::{LATTICE_WIDTH, chain, checked, fan, lattice};
use crate::{ROUNDS, cluster, mebibytes, median, seconds};

const SIZES: [usize; 2] = [10_000, 100_000];

/// One `echo` a run. Returns how long a run took that was submitted when half the batch had ended.
async fn batch(client: &Client, runs: usize) -> Option<f64> {
    let workflow = chain(1);
    let answers: Vec<_> =
        client.batch(&workflow, stream::iter((0..runs).map(|n| json!({"n": n})))).try_collect().await.unwrap();
    let all = stream::iter(answers.iter().enumerate()).for_each_concurrent(64, |(n, answer)| async move {
        let run = client.wait(&answer.id).await.unwrap();
        assert_eq!(client.json(run.outputs.as_ref()).await.unwrap(), json!({"n": n + 1}));
    });
    let latecomer = async {
        client.wait(&answers[runs / 2].id).await.unwrap();
        let took = seconds(checked(client, &workflow, 0, 1)).await;
        (!client.get(&answers[runs - 1].id).await.unwrap().status().has_ended()).then_some(took)
    };
    tokio::join!(all, latecomer).1
}

/// `work` gives the seconds that count. The ratio is that of an item's cost, or of the whole if `is_flat`.
async fn compare(name: &str, sizes: [usize; 2], is_flat: bool, work: impl AsyncFn(&mut Cluster, usize) -> f64) {
    let (mut costs, mut peaks) = ([Vec::new(), Vec::new()], [0; 2]);
    for _ in 0..ROUNDS {
        for (index, size) in sizes.into_iter().enumerate() {
            let mut cluster = cluster();
            costs[index].push(work(&mut cluster, size).await * if is_flat { 1e3 } else { 1e6 / size as f64 });
            peaks[index] = peaks[index].max(cluster.coordinator.peak_memory_bytes());
        }
    }
    let ([small, large], [low, high], unit) =
        (costs.map(median), peaks.map(mebibytes), if is_flat { "ms" } else { "µs" });
    println!("{name:32}{small:>8.0} {unit}{large:>8.0} {unit}{:>7.2}x{low:>12.0} and {high:.0} MiB", large / small);
}

fn client(cluster: &Cluster) -> Client {
    cluster.client().with_patience(Duration::ZERO)
}

/// The coordinator's CPU seconds for a map whose items each leave a file, and a mapped graph whose tasks see all of them.
fn mapped_graph(cluster: &Cluster, items: usize) -> f64 {
    let all = format!("${{{{ range({items}) }}}}");
    let inner = json!({
        "one": {"shell": "cp /in/make/$N/n /out", "env": {"N": "${{ inputs.n }}"}},
        "two": {"needs": "one", "shell": "test $(cat /in/one/n) = $N; test -f /in/make/0/n", "env": {"N": "${{ inputs.n }}"}},
    });
    let nodes = json!({
        "make": {"map": all, "shell": "echo $N > /out/n", "env": {"N": "${{ item }}"}},
        "use": {"needs": "make", "map": all, "with": {"n": "${{ item }}"}, "graph": {"nodes": inner}},
    });
    cluster.run("nodes: {warm: {shell: 'true'}}", &[]).ok();
    let before = cluster.coordinator.cpu_seconds();
    cluster.run(&json!({"nodes": nodes}).to_string(), &[]).ok();
    cluster.coordinator.cpu_seconds() - before
}

/// From a kill to the first answer about a run.
async fn restart(cluster: &mut Cluster, runs: usize) -> f64 {
    batch(&client(cluster), runs).await;
    let id = cluster.submit("nodes: {a: {echo: 1}}");
    cluster.wait(&id);
    cluster.coordinator.kill();
    let answered = async {
        cluster.coordinator.restart();
        while client(cluster).get(&id).await.is_err() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    seconds(tokio::time::timeout(PATIENCE, answered).map(Result::unwrap)).await
}

/// Each worker has two slots, and gets ten rounds of tasks that sleep for half a second.
async fn workers() {
    let mut rates = [1, 4, 16].map(|count| (count, Vec::new()));
    for _ in 0..ROUNDS {
        for (count, rates) in &mut rates {
            let mut cluster = Cluster::start(0, &[]);
            (0..*count).for_each(|_| cluster.add_worker(&["--slots", "2"]));
            let sleepers = |tasks: usize| {
                let nodes = json!({"nodes": {"each": {"map": vec![0; tasks], "run": ["sleep", "0.5"]}}});
                cluster.run(&nodes.to_string(), &[]).ok();
            };
            sleepers(2 * *count);
            rates.push(20.0 * *count as f64 / seconds(async { sleepers(20 * *count) }).await);
        }
    }
    let rates = rates.map(|(count, rates)| (count, median(rates)));
    println!();
    for (count, rate) in rates {
        let share = 100.0 * rate / count as f64 / rates[0].1;
        println!("{count:>3} workers on tasks that sleep {rate:>7.1} a second, {share:.0}% of linear");
    }
}

/// What workers cost the coordinator while they idle, and a map that they share.
async fn connected() {
    const IDLE: Duration = Duration::from_secs(10);
    println!();
    for count in [20, 200] {
        let (mut cluster, mut times) = (Cluster::start(0, &[]), Vec::new());
        (0..count).for_each(|_| cluster.add_worker(&["--slots", "2"]));
        let before = cluster.coordinator.cpu_seconds();
        tokio::time::sleep(IDLE).await;
        let idle = 100.0 * (cluster.coordinator.cpu_seconds() - before) / IDLE.as_secs_f64();
        let (memory, before) = (mebibytes(cluster.coordinator.peak_memory_bytes()), cluster.coordinator.cpu_seconds());
        for _ in 0..ROUNDS {
            times.push(seconds(checked(&client(&cluster), &fan(), 10_000, 10_000)).await * 100.0);
        }
        let (time, cpu) = (median(times), (cluster.coordinator.cpu_seconds() - before) * 100.0 / ROUNDS as f64);
        println!(
            "{count:>3} connected workers: idle, {idle:.1}% of a core and {memory:.0} MiB; \
             an item of a map takes {time:.0} µs, and {cpu:.0} µs of the coordinator's CPU"
        );
    }
}

/// Each waits for the approval of a command.
async fn sessions() {
    const SESSIONS: usize = 1000;
    let replies = json!([{"calls": [{"name": "run_command", "arguments": {"command": "touch a"}}], "times": SESSIONS}]);
    let mut cluster = Cluster::start(0, &[]);
    let _model = droveway_tests::Model::start(&mut cluster.place, replies);
    cluster.add_worker(&[]);
    let image = cluster.cli(&["image", "push", "base", "--json"]).ok().json()["digest"].as_str().unwrap().to_owned();
    let workflow = v1::Workflow {
        images: [("base".to_owned(), image)].into(),
        ..v1::Workflow::from_text("nodes: {agent: {agent: {prompt: go}}}")
    };
    let (client, request) =
        (client(&cluster), v1::CreateSessionRequest { submission: Some((&workflow).into()), ..Default::default() });
    for _ in 0..SESSIONS {
        client.create_session(request.clone()).await.unwrap();
    }
    let busy = || cluster.cli(&["workers", "list", "--json"]).ok().json()["running"].clone();
    let pending =
        || cluster.cli(&["session", "list", "--most", "9999"]).ok().stdout.matches("pending_approval").count();
    droveway_tests::eventually("all sessions wait", || pending() == SESSIONS && busy() == 0);
    let memory = mebibytes(cluster.coordinator.peak_memory_bytes());
    println!(
        "\n{SESSIONS} suspended sessions: {} worker slots, and a peak of {memory:.0} MiB in the coordinator",
        busy()
    );
}

pub async fn run(wanted: &impl Fn(&str) -> bool) {
    if ["batch", "map", "graph", "mapped-graph", "restart"].into_iter().any(wanted) {
        println!("\n{:32}{:>11}{:>11}{:>8}{:>24}", "Growth", "small", "large", "ratio", "coordinator's peak");
    }
    if wanted("batch") {
        let latecomer = Cell::new(0.0_f64);
        compare("batch of 10,000 or 100,000", SIZES, false, async |cluster, runs| {
            let mut took = None;
            let time = seconds(async { took = batch(&client(cluster), runs).await }).await;
            latecomer.set(latecomer.get().max(took.unwrap_or(0.0)));
            time
        })
        .await;
        println!("  a run submitted in the middle of a batch ended in {:.0} ms at worst", latecomer.get() * 1000.0);
    }
    if wanted("map") {
        let map = async |cluster: &mut Cluster, items| seconds(checked(&client(cluster), &fan(), items, items)).await;
        compare("map of 10,000 or 100,000", SIZES, false, map).await;
    }
    if wanted("graph") {
        let graph = async |cluster: &mut Cluster, nodes| {
            seconds(checked(&client(cluster), &lattice(nodes), 0, nodes / LATTICE_WIDTH)).await
        };
        compare("graph of 1,000 or 10,000", [1000, 10_000], false, graph).await;
    }
    if wanted("mapped-graph") {
        let cpu = async |cluster: &mut Cluster, items| mapped_graph(cluster, items);
        compare("mapped graph of 100 or 1,000", [100, 1000], false, cpu).await;
    }
    if wanted("restart") {
        compare("restart with 10,000 or 100,000", SIZES, true, restart).await;
    }
    if wanted("workers") {
        workers().await;
    }
    if wanted("sessions") {
        sessions().await;
    }
    if wanted("connected") {
        connected().await;
    }
}
