//! The cost of the engine alone, with `echo` nodes.

use droveway_proto::Client;
use droveway_proto::v1::Workflow;
use droveway_tests::Cluster;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{ROUNDS, cluster, mebibytes, median, seconds};

/// Each step adds one to the output of the step before.
pub fn chain(steps: usize) -> Workflow {
    let step = |index: usize| match index.checked_sub(1) {
        None => json!({"echo": "${{ inputs.n + 1 }}"}),
        Some(last) => json!({"needs": format!("s{last}"), "echo": format!("${{{{ nodes.s{last}.output + 1 }}}}")}),
    };
    let nodes: Value = (0..steps).map(|index| (format!("s{index}"), step(index))).collect();
    let outputs = json!({"n": format!("${{{{ nodes.s{}.output }}}}", steps - 1)});
    Workflow::from_text(json!({"inputs": {"n": {"type": "integer"}}, "nodes": nodes, "outputs": outputs}).to_string())
}

/// `n` steps side by side, and a join that adds up their outputs.
pub fn fan() -> Workflow {
    Workflow::from_text(
        r#"
inputs: {n: {type: integer}}
nodes:
  each: {map: "${{ range(inputs.n) }}", echo: 1}
  join: {needs: each, echo: "${{ nodes.each.output | sum }}"}
outputs: {n: "${{ nodes.join.output }}"}"#,
    )
}

pub async fn checked(client: &Client, workflow: &Workflow, input: usize, output: usize) {
    let run = client.wait(&client.submit(workflow, &json!({"n": input})).await.unwrap()).await.unwrap();
    assert_eq!(client.json(run.outputs.as_ref()).await.unwrap(), json!({"n": output}), "{:?}", run.error);
}

async fn measure<F: Future<Output = ()>>(
    cluster: &Cluster,
    name: &str,
    figure: impl Fn(f64) -> String,
    work: impl Fn() -> F,
) {
    let cpu = || [&cluster.coordinator, &cluster.nats, &cluster.workers[0]].map(|part| part.cpu_seconds());
    let (before, mut samples) = (cpu(), Vec::new());
    for _ in 0..ROUNDS {
        samples.push(seconds(work()).await);
    }
    let [coordinator, nats, worker] = std::array::from_fn(|part| (cpu()[part] - before[part]) / ROUNDS as f64);
    println!("{name:8}{:>20}{coordinator:>14.2}{nats:>8.2}{worker:>8.2}", figure(median(samples)));
}

pub async fn run(wanted: &impl Fn(&str) -> bool) {
    if !["burst", "chain", "fan"].into_iter().any(wanted) {
        return;
    }
    let cluster = cluster();
    let (client, short, long, wide) = (&cluster.client(), &chain(3), &chain(200), &fan());
    let burst = |runs| stream::iter(0..runs).for_each_concurrent(256, move |n| checked(client, short, n, n + 3));
    burst(50).await;
    println!(
        "\n{:28}{:>30}\n{:8}{:>20}{:>14}{:>8}{:>8}",
        "", "CPU seconds a round", "Engine", "", "coordinator", "NATS", "worker"
    );
    if wanted("burst") {
        measure(&cluster, "burst", |time| format!("{:.0} steps/s", 6000.0 / time), || burst(2000)).await;
    }
    if wanted("chain") {
        measure(
            &cluster,
            "chain",
            |time| format!("{:.2} ms a step", time * 1000.0 / 200.0),
            || checked(client, long, 0, 200),
        )
        .await;
    }
    if wanted("fan") {
        measure(&cluster, "fan", |time| format!("{time:.3} s"), || checked(client, wide, 1000, 1000)).await;
    }
    let [coordinator, nats, worker] =
        [&cluster.coordinator, &cluster.nats, &cluster.workers[0]].map(|part| mebibytes(part.peak_memory_bytes()));
    println!("{:28}{coordinator:>14.0}{nats:>8.0}{worker:>8.0}", "peak memory, MiB");
}
