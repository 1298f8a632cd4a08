//! Random workflows, and a plain recursive interpreter that says how each must end.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use droveway_workflow::machine::Status;
use fastrand::Rng;
use serde_json::{Value, json};

pub struct Node {
    needs: Vec<usize>,
    join: &'static str,
    when: bool,
    assertion: bool,
    allow_failure: bool,
    /// Items, how many may fail, and `parallel`.
    pub map: Option<(usize, usize, usize)>,
    /// The rounds that it needs, and its `max`.
    repeat: Option<(usize, usize)>,
    body: Body,
}

enum Body {
    Echo { attempts: u32 },
    Value,
    Sleep,
    Approval,
    Graph(Vec<Node>),
}

pub fn random_graph(rng: &mut Rng, depth: usize) -> Vec<Node> {
    let node = |index: usize| Node {
        needs: (0..index).filter(|_| rng.u8(..3) == 0).collect(),
        join: ["all", "all", "any", "always"][rng.usize(..4)],
        when: rng.u8(..8) > 0,
        assertion: rng.u8(..30) > 0,
        allow_failure: rng.u8(..5) == 0,
        map: (rng.u8(..4) == 0).then(|| (rng.usize(..5), rng.usize(..3), rng.usize(1..4))),
        repeat: (rng.u8(..6) == 0).then(|| (rng.usize(1..4), rng.usize(2..5))),
        body: match rng.u8(..10) {
            0 => Body::Value,
            1 => Body::Sleep,
            2 => Body::Approval,
            3 | 4 if depth < 2 => Body::Graph(random_graph(rng, depth + 1)),
            _ => Body::Echo { attempts: rng.u32(1..4) },
        },
    };
    let size = if depth == 0 { 7 } else { 3 };
    (0..size).map(node).collect()
}

/// Each body computes a number from all that it can see, so a wrong value anywhere shows downstream.
pub fn to_json(graph: &[Node]) -> Value {
    let describe = |(index, node): (usize, &Node)| {
        let needs: Vec<String> = node.needs.iter().map(|need| format!("n{need}")).collect();
        let terms = needs.iter().map(|need| format!("(nodes.{need}.output | tojson | length)"));
        let terms =
            terms.chain(node.map.map(|_| "item * 7".to_owned())).chain(node.repeat.map(|_| "state * 3".to_owned()));
        let number =
            format!("${{{{ {} }}}}", terms.fold(format!("inputs.x + {index}"), |sum, term| format!("{sum} + {term}")));
        let mut keys = match &node.body {
            Body::Echo { attempts } => json!({"echo": number, "retry": {"attempts": attempts}}),
            Body::Value => json!({"value": number}),
            Body::Sleep => json!({"sleep": "1s"}),
            Body::Approval => json!({"approval": {"payload": number}}),
            Body::Graph(inner) => {
                json!({"graph": {"nodes": to_json(inner), "outputs": {"last": "${{ nodes.n2.output }}"}}, "with": {"x": number}})
            }
        };
        keys["needs"] = json!(needs);
        keys["join"] = json!(node.join);
        keys["when"] = json!(node.when);
        keys["assert"] = json!({"that": node.assertion});
        keys["allow_failure"] = json!(node.allow_failure);
        if let Some((items, tolerate, parallel)) = node.map {
            keys["map"] = (0..items).collect();
            keys["tolerate"] = json!(tolerate);
            keys["parallel"] = json!(parallel);
        }
        if let Some((rounds, max)) = node.repeat {
            keys["loop"] = json!({"state": 0, "update": "${{ state + 1 }}", "until": format!("${{{{ state == {rounds} }}}}"), "max": max});
        }
        (format!("n{index}"), keys)
    };
    graph.iter().enumerate().map(describe).collect()
}

/// What the world does, fixed by the seed so that the interpreter and the machine meet the same one.
#[derive(Default)]
pub struct World {
    pub seed: u64,
    /// How each path had ended before a resume. After one nothing fails any more, and what had succeeded stands if its
    /// needs end as they did.
    pub before: Option<HashMap<String, Ending>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub status: Status,
    pub output: Value,
}

const FAILED: Ending = Ending { status: Status::Failed, output: Value::Null };

fn succeeded(output: Value) -> Ending {
    Ending { status: Status::Succeeded, output }
}

impl World {
    /// How many tries fail before one succeeds. An approval is rejected if any would.
    pub fn failures(&self, path: &str) -> u32 {
        let mut hasher = DefaultHasher::new();
        (self.seed, path).hash(&mut hasher);
        if self.before.is_some() { 0 } else { [1, 2, 3].get((hasher.finish() % 12) as usize).copied().unwrap_or(0) }
    }

    /// The ending of each node, and whether the graph succeeds.
    pub fn graph(&self, graph: &[Node], prefix: &str, x: usize) -> (Vec<Ending>, bool) {
        let (mut endings, mut is_bad): (Vec<Ending>, Vec<bool>) = (Vec::new(), Vec::new());
        for (index, node) in graph.iter().enumerate() {
            let path = format!("{prefix}n{index}");
            let passed = |need: &usize| endings[*need].status != Status::Skipped && !is_bad[*need];
            let after_failure = node.needs.iter().any(|need| is_bad[*need]);
            let starts = match node.join {
                "all" => node.needs.iter().all(passed),
                "any" => node.needs.is_empty() || (node.needs.iter().any(passed) && !after_failure),
                _ => true,
            };
            let number =
                x + index + node.needs.iter().map(|need| endings[*need].output.to_string().len()).sum::<usize>();
            let is_as_before = |need: &usize| self.ending_before(&format!("{prefix}n{need}")) == Some(&endings[*need]);
            let afresh = Self { seed: self.seed, before: self.before.as_ref().map(|_| HashMap::new()) };
            let world = if node.needs.iter().all(is_as_before) { self } else { &afresh };
            let ending = world.unless_kept(&path, || match (starts && node.when, node.assertion) {
                (false, _) => Ending { status: Status::Skipped, output: Value::Null },
                (true, false) => FAILED,
                (true, true) => world.items(node, &path, number),
            });
            is_bad.push(match ending.status {
                Status::Failed => !node.allow_failure,
                Status::Skipped => !starts && after_failure,
                _ => false,
            });
            endings.push(ending);
        }
        (endings, !is_bad.contains(&true))
    }

    fn ending_before(&self, path: &str) -> Option<&Ending> {
        self.before.as_ref()?.get(path)
    }

    fn unless_kept(&self, path: &str, run: impl FnOnce() -> Ending) -> Ending {
        self.ending_before(path).filter(|ending| ending.status == Status::Succeeded).cloned().unwrap_or_else(run)
    }

    fn items(&self, node: &Node, path: &str, number: usize) -> Ending {
        let Some((items, tolerate, _)) = node.map else { return self.rounds(node, path, number) };
        let item = |item| {
            self.unless_kept(&format!("{path}[{item}]"), || {
                self.rounds(node, &format!("{path}[{item}]"), number + item * 7)
            })
        };
        let endings: Vec<Ending> = (0..items).map(item).collect();
        if endings.iter().filter(|ending| **ending == FAILED).count() > tolerate {
            FAILED
        } else {
            succeeded(endings.into_iter().map(|ending| ending.output).collect())
        }
    }

    fn rounds(&self, node: &Node, path: &str, number: usize) -> Ending {
        let Some((rounds, max)) = node.repeat else { return self.body(node, path, number) };
        let round = |round| {
            self.unless_kept(&format!("{path}[{round}]"), || {
                self.body(node, &format!("{path}[{round}]"), number + round * 3)
            })
        };
        if rounds > max || (0..rounds).any(|index| round(index) == FAILED) { FAILED } else { succeeded(json!(rounds)) }
    }

    fn body(&self, node: &Node, path: &str, number: usize) -> Ending {
        match &node.body {
            Body::Echo { attempts } if self.failures(path) >= *attempts => FAILED,
            Body::Echo { .. } | Body::Value => succeeded(json!(number)),
            Body::Sleep => succeeded(Value::Null),
            Body::Approval if self.failures(path) > 0 => FAILED,
            Body::Approval => {
                let digest = hex::encode(ring::digest::digest(&ring::digest::SHA256, number.to_string().as_bytes()));
                succeeded(json!({"actor": "test", "payload": number, "digest": digest}))
            }
            Body::Graph(inner) => match self.graph(inner, &format!("{path}."), number) {
                (endings, true) => succeeded(json!({"last": endings[2].output})),
                (_, false) => FAILED,
            },
        }
    }
}
