//! How two namespaces share one worker's slots, when one coordinator owns both and when each has its own.

use std::collections::HashMap;
use std::time::Duration;

use droveway_proto::Client;
use droveway_proto::v1::{Event, Status, Workflow};
use droveway_tests::Cluster;
use futures_util::{TryStreamExt, stream};
use serde_json::json;

use crate::{NAMESPACES, cluster_on_postgres};

const SLOTS: &str = "4";
const BACKLOG: usize = 100_000;
const PROBES: u64 = 20;
const WARMING: Duration = Duration::from_secs(2);
const SHARING: Duration = Duration::from_secs(12);

/// An attempt's time in a slot, by its coordinator's clock.
struct Span {
    from_ms: u64,
    to_ms: u64,
}

fn start(coordinators: usize) -> Cluster {
    let mut cluster = if coordinators == 1 { Cluster::on_sled(0, &[]) } else { cluster_on_postgres(coordinators) };
    cluster.add_worker(&["--slots", SLOTS]);
    cluster
}

fn client_of(cluster: &Cluster, team: usize) -> Client {
    cluster.client().in_namespace(NAMESPACES[team]).unwrap()
}

/// One run with so many tasks, which are all queued at once.
fn flood(cluster: &Cluster, team: usize, tasks: usize, seconds: f64) -> String {
    let node = json!({"map": format!("${{{{ range({tasks}) }}}}"), "parallel": tasks, "run": ["sleep", seconds]});
    cluster.write("w.json", json!({"priority": 100, "nodes": {"a": node}}).to_string());
    cluster.cli(&["submit", "w.json", "--namespace", NAMESPACES[team]]).ok().stdout.trim().to_owned()
}

async fn events(client: &Client, id: &str) -> Vec<Event> {
    client.events(id).await.unwrap().try_collect().await.unwrap()
}

fn is_in_a_slot(event: &Event) -> bool {
    event.node.as_ref().is_some_and(|node| node.status() == Status::Running && node.attempts > 0)
}

async fn spans(client: &Client, id: &str) -> Vec<Span> {
    let mut spans = HashMap::<String, Span>::new();
    for event in events(client, id).await {
        let path = event.node.clone().unwrap_or_default().path;
        if is_in_a_slot(&event) {
            spans.insert(path, Span { from_ms: event.at_ms, to_ms: u64::MAX });
        } else if let Some(span) = spans.get_mut(&path) {
            span.to_ms = event.at_ms;
        }
    }
    spans.into_values().collect()
}

fn now_ms() -> u64 {
    jiff::Timestamp::now().as_millisecond() as u64
}

/// Runs one task of the second team at a time. Returns how long each was queued.
async fn probe(cluster: &Cluster) -> Vec<Span> {
    let client = client_of(cluster, 1);
    let mut waits = Vec::new();
    for number in 0..PROBES {
        tokio::time::sleep(Duration::from_millis(200 + 13 * number)).await;
        let run = client.execute(&Workflow::from_text("nodes: {a: {echo: 1}}"), &json!({})).await.unwrap();
        let started_at_ms = spans(&client, run.id()).await[0].from_ms;
        waits.push(Span { from_ms: run.summary.unwrap().created_at_ms, to_ms: started_at_ms });
    }
    waits
}

/// How many slots went to the first team's backlog while a task of the second was queued.
async fn behind_a_backlog(coordinators: usize) -> String {
    let cluster = start(coordinators);
    let client = client_of(&cluster, 0);
    let id = flood(&cluster, 0, BACKLOG, 1.0);
    while client.get(&id).await.unwrap().nodes[0].items_succeeded < 8 {
        tokio::time::sleep(WARMING).await;
    }
    let waits = probe(&cluster).await;
    let others = spans(&client, &id).await;
    let overtakers =
        |wait: &Span| others.iter().filter(|other| wait.from_ms < other.from_ms && other.from_ms < wait.to_ms).count();
    format!("{} in {PROBES} waits", waits.iter().map(overtakers).sum::<usize>())
}

/// The median wait beside runs whose queue has no worker, and with none.
async fn beside_stuck_runs(coordinators: usize) -> String {
    let cluster = start(coordinators);
    let median_ms = |waits: Vec<Span>| crate::median(waits.iter().map(|it| (it.to_ms - it.from_ms) as f64).collect());
    let alone = median_ms(probe(&cluster).await);
    let stuck = Workflow::from_text("nodes: {a: {echo: 1, queue: nobody}}");
    for _ in 0..100 {
        let rows = stream::iter((0..BACKLOG / 100).map(|_| json!({})));
        client_of(&cluster, 0).batch(&stuck, rows).try_for_each(async |_| Ok(())).await.unwrap();
    }
    tokio::time::sleep(WARMING).await;
    format!("{} ({alone})", median_ms(probe(&cluster).await))
}

/// The first team's time in slots over the second's. The lighter team has tasks that take twice as long.
async fn ratio_of_shares(coordinators: usize) -> String {
    let cluster = start(coordinators);
    cluster.cli(&["quota", "set", NAMESPACES[0], "--weight", "3"]).ok();
    let ids = [flood(&cluster, 0, 2000, 0.05), flood(&cluster, 1, 2000, 0.1)];
    tokio::time::sleep(WARMING).await;
    let from_ms = now_ms();
    tokio::time::sleep(SHARING).await;
    let to_ms = now_ms();
    let mut used = [0, 0];
    for (team, id) in ids.iter().enumerate() {
        let spans = spans(&client_of(&cluster, team), id).await;
        used[team] = spans.iter().map(|span| span.to_ms.min(to_ms).saturating_sub(span.from_ms.max(from_ms))).sum();
    }
    format!("{:.2} to 1", used[0] as f64 / used[1] as f64)
}

async fn print_row(name: &str, cell: impl AsyncFn(usize) -> String) {
    println!("{name:52}{:>20}{:>20}", cell(1).await, cell(2).await);
}

pub async fn run() {
    println!("\n{:52}{:>20}{:>20}", "Fairness", "one coordinator", "two");
    print_row("slots that went to 100,000 queued tasks instead", behind_a_backlog).await;
    print_row("ms queued beside 100,000 stuck runs (beside none)", beside_stuck_runs).await;
    print_row("time in slots, with weights of 3 to 1", ratio_of_shares).await;
}
