//! The cost of an item at two sizes. Each round has a new cluster, and the sizes take turns.

use std::time::Duration;

use droveway_proto::Client;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::engine::{chain, checked, fan};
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

async fn compare(name: &str, work: impl AsyncFn(&Client, usize) -> Option<f64>) {
    let (mut costs, mut peak, mut latecomer) = ([Vec::new(), Vec::new()], 0, None::<f64>);
    for _ in 0..ROUNDS {
        for (size, costs) in SIZES.into_iter().zip(&mut costs) {
            let cluster = cluster();
            let (client, mut took) = (cluster.client().with_patience(Duration::ZERO), None);
            costs.push(seconds(async { took = work(&client, size).await }).await * 1e6 / size as f64);
            peak = peak.max(cluster.coordinator.peak_memory_bytes());
            latecomer = latecomer.into_iter().chain(took.filter(|_| size == SIZES[1])).reduce(f64::max);
        }
    }
    let [small, large] = costs.map(median);
    println!("{name:16}{small:>9.0} µs{large:>9.0} µs{:>7.2}x{:>16.0} MiB", large / small, mebibytes(peak));
    latecomer.inspect(|took| {
        println!("  a run submitted in the middle of the large batch ended in {:.0} ms at worst", took * 1000.0)
    });
}

pub async fn run(wanted: &impl Fn(&str) -> bool) {
    if ["batch", "map"].into_iter().any(wanted) {
        println!(
            "\n{:16}{:>12}{:>12}{:>8}{:>20}",
            "Cost of an item", "10,000", "100,000", "ratio", "coordinator's peak"
        );
    }
    if wanted("batch") {
        compare("batch", batch).await;
    }
    if wanted("map") {
        let map = async |client: &Client, items| {
            checked(client, &fan(), items, items).await;
            None
        };
        compare("map", map).await;
    }
}
