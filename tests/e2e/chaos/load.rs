//! The runs that go on under the faults, and the checks of their results.

use std::collections::BTreeMap;

use droveway_proto::Client;
use droveway_proto::v1::{Event, Run, Status, Workflow};
use futures_util::TryStreamExt;
use serde_json::json;

/// Each gives `n + 3`. They retry, as a full disk rightly fails an attempt.
const CHAIN: &str = r#"
  a: {echo: "${{ inputs.n + 1 }}", retry: RETRY}
  b: {needs: a, echo: "${{ nodes.a.output + 1 }}", retry: RETRY}
  last: {needs: b, echo: "${{ nodes.b.output + 1 }}", retry: RETRY}"#;
const KEYED_MAP: &str = r#"
  each: {map: [1, 1, 1], echo: "${{ item }}", concurrency: {key: "k${{ inputs.n % 7 }}", limit: 2}, retry: RETRY}
  pause: {sleep: 200ms}
  last: {needs: [each, pause], value: "${{ inputs.n + nodes.each.output | sum }}"}"#;
const FILES: &str = r#"
  make: {env: {N: "${{ inputs.n }}"}, shell: "seq 20000; (sleep MARKER &); sleep 0.5; echo $N > /out/n", retry: RETRY}
  last: {needs: make, shell: "N=$(cat /in/make/n); echo $((N + 3))", capture: json, retry: RETRY}"#;
/// Long enough to be frozen.
const LONG: &str = r#"
  a: {run: [sh, -c, "for n in $(seq 60); do sleep 0.1; done", long-MARKER], retry: RETRY}
  last: {needs: a, value: "${{ inputs.n + 3 }}"}"#;
const ONCE: &str = r#"
  last: {echo: "${{ inputs.n + 3 }}", at_most_once: true}"#;

const LOST: &str = "worker_lost";

pub struct Load {
    pub client: Client,
    pub image: String,
    /// The argument of a process that each task leaves running.
    pub marker: String,
    /// One run in so many is long. They must leave most slots to the others.
    pub runs_per_long_one: usize,
}

impl Load {
    /// Returns the run's id, and whether it lost an attempt.
    pub async fn run_and_check(&self, n: usize) -> (String, bool) {
        let nodes = match n % 20 {
            0 => FILES,
            1 | 2 => KEYED_MAP,
            3 | 4 => ONCE,
            _ if n % self.runs_per_long_one == 5 => LONG,
            _ => CHAIN,
        };
        let own = nodes.replace("RETRY", "{attempts: 30, backoff: 200ms}").replace("MARKER", &self.marker);
        let workflow = Workflow {
            images: [FILES, LONG]
                .contains(&nodes)
                .then(|| ("base".to_owned(), self.image.clone()))
                .into_iter()
                .collect(),
            ..Workflow::from_text(format!(
                "inputs: {{n: {{}}}}\noutputs: {{n: '${{{{ nodes.last.output }}}}'}}\nnodes:{own}"
            ))
        };
        let id = self.client.submit(&workflow, &json!({"n": n})).await.unwrap();
        let (events, run) = self.follow_to_its_end(&id).await;
        let is_repeated = run.nodes.iter().any(|node| node.attempts > 1);
        match run.nodes[0].error.as_ref().filter(|_| nodes == ONCE) {
            Some(error) => assert_eq!(error.code, "outcome_unknown"),
            None => assert_eq!(self.client.json(run.outputs.as_ref()).await.unwrap(), json!({"n": n + 3}), "{run:?}"),
        }
        assert!(!(nodes == ONCE && is_repeated), "{run:?}");
        assert!(events.iter().map(|event| event.sequence).eq(1..=events.len() as u64), "{events:?}");
        let mut ends = BTreeMap::<_, u32>::new();
        for node in events.iter().filter_map(|event| event.node.as_ref()) {
            let was_resumed = node.error.as_ref().is_some_and(|error| error.code == LOST);
            let has_ended = node.status() == Status::Succeeded || (node.status() == Status::Failed && !was_resumed);
            *ends.entry(&node.path).or_default() += u32::from(has_ended);
        }
        assert!(ends.values().all(|count| *count == 1), "{events:?}");
        (id, is_repeated || run.nodes[0].error.is_some())
    }

    /// A task that has lost three workers rightly fails its run, which is then resumed.
    async fn follow_to_its_end(&self, id: &str) -> (Vec<Event>, Run) {
        let mut events = Vec::new();
        loop {
            let more: Vec<_> = self.client.watch(id, events.len() as u64).try_collect().await.unwrap();
            events.extend(more);
            let run = self.client.wait(id).await.unwrap();
            if run.error.as_ref().is_none_or(|error| error.code != LOST) {
                if events.last().and_then(|event| event.node.as_ref()).is_some_and(|last| last.status() == run.status())
                {
                    return (events, run);
                }
                // A resume whose answer was lost has taken effect after the events were read.
                continue;
            }
            assert!(run.nodes.iter().chain(&run.nested).any(|node| node.attempts >= 3), "{run:?}");
            if self.client.resume(id, None).await.is_err() {
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        }
    }
}
