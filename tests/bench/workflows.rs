//! Workflows of `echo` nodes.

use droveway_proto::Client;
use droveway_proto::v1::Workflow;
use serde_json::{Value, json};

pub const LATTICE_WIDTH: usize = 20;

/// Each step adds one to the output of the step before.
pub fn chain(steps: usize) -> Workflow {
    rows(steps, 1)
}

/// Each node needs two of the row before, and adds one to the output of the first.
pub fn lattice(nodes: usize) -> Workflow {
    rows(nodes, LATTICE_WIDTH)
}

fn rows(count: usize, width: usize) -> Workflow {
    let step = |index: usize| match index.checked_sub(width) {
        None => json!({"echo": "${{ inputs.n + 1 }}"}),
        Some(above) => {
            let mut needs = vec![format!("s{above}"), format!("s{}", above / width * width + (above + 1) % width)];
            needs.dedup();
            json!({"needs": needs, "echo": format!("${{{{ nodes.s{above}.output + 1 }}}}")})
        }
    };
    let nodes: Value = (0..count).map(|index| (format!("s{index}"), step(index))).collect();
    let outputs = json!({"n": format!("${{{{ nodes.s{}.output }}}}", count - 1)});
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
    let run = client.execute(workflow, &json!({"n": input})).await.unwrap();
    assert_eq!(client.json(run.outputs.as_ref()).await.unwrap(), json!({"n": output}), "{:?}", run.error);
}
