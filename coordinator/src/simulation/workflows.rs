//! The random workflows of one case, and when they are submitted.

use std::collections::BTreeMap;
use std::sync::Arc;

use droveway_proto::v1::{self, Quota};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::content::workflows::Compiled;
use crate::namespace::Namespace;

pub const SEATS_MAX: usize = 3;
pub const BEGINNING_MS: u64 = 1_800_000_000_000;
pub const FAULTS_END_MS: u64 = BEGINNING_MS + 12_000;
pub const SCHEDULE: &str = "clock";
/// The last time that the schedule must have.
pub const SCHEDULE_ENDS_MS: u64 = BEGINNING_MS + 8000;
pub const RATE_LIMIT: usize = 2;
pub const RATE_PERIOD_MS: u64 = 700;
pub const MEMORY_UNIT: u64 = 1 << 20;
const FIRST_CALLEE: usize = 4;

pub struct Case {
    /// Each beside the JSON that it was read from.
    pub workflows: Vec<(Arc<Compiled>, Value)>,
    pub scheduled: (Arc<Compiled>, Value),
    /// One for each of `workflows` to call.
    pub callees: Vec<(Arc<Compiled>, Value)>,
    pub namespaces: Vec<Namespace>,
    pub quotas: BTreeMap<Namespace, Quota>,
    /// The latest first.
    pub submissions: Vec<u64>,
}

/// A key is named after its limit.
fn keyed(rng: &mut Rng) -> Value {
    let limit = rng.u32(1..=2);
    json!({"key": format!("at most {limit}"), "limit": limit})
}

fn task(rng: &mut Rng) -> Value {
    let mut node = match rng.u32(..4) {
        0 if rng.u32(..3) == 0 => json!({"shell": "true", "resources": {"memory": "${{ 1 + attempt % 3 }}MiB"}}),
        0 => json!({"shell": "true", "resources": {"memory": format!("{}MiB", rng.u32(1..=3))}}),
        _ => json!({"echo": 1}),
    };
    let guard = match rng.u32(..3) {
        0 => ("at_most_once", json!(true)),
        _ => ("retry", json!({"attempts": rng.u32(1..=3), "backoff": "100ms"})),
    };
    let options = [
        (1, guard),
        (3, ("concurrency", keyed(rng))),
        (6, ("rate", json!({"key": "rate", "limit": RATE_LIMIT, "per": format!("{RATE_PERIOD_MS}ms")}))),
        (4, ("queue", json!("other"))),
        (4, ("priority", json!(rng.i32(-1..=1)))),
        (3, ("map", json!((0..rng.u32(..5)).collect::<Vec<_>>()))),
        (10, ("loop", json!({"until": "${{ iteration == 1 }}"}))),
    ];
    options.into_iter().filter(|(times, _)| rng.u32(..times) == 0).for_each(|(_, (key, value))| node[key] = value);
    if node.get("map").is_some() && rng.bool() {
        node["parallel"] = json!(2);
    }
    node
}

fn quota(rng: &mut Rng) -> Quota {
    Quota {
        weight: Some(rng.u64(1..=3)),
        running_tasks: (rng.u32(..3) == 0).then(|| rng.u64(1..=3)),
        // The largest task then fails.
        memory_bytes: (rng.u32(..4) == 0).then(|| MEMORY_UNIT * rng.u64(2..=4)),
        ..Quota::default()
    }
}

/// A call names its workflow by its digest.
fn workflow(rng: &mut Rng, callee: Option<usize>) -> Value {
    let mut workflow = json!({"nodes": {}, "fail_fast": rng.u32(..5) == 0});
    for index in 0..rng.u32(1..=if callee.is_some() { 5 } else { 2 }) {
        let mut node = match rng.u32(..10) {
            0 => json!({"sleep": "300ms"}),
            1 => json!({"approval": {"timeout": "3s"}}),
            2 if callee.is_some() => {
                json!({"call": callee.unwrap().to_string(), "map": (0..rng.u32(1..=2)).collect::<Vec<_>>()})
            }
            _ => task(rng),
        };
        node["needs"] = (0..index).filter(|_| rng.bool()).map(|need| format!("n{need}")).collect();
        node["allow_failure"] = json!(rng.bool());
        workflow["nodes"][format!("n{index}")] = node;
    }
    let options =
        [(4, ("concurrency", keyed(rng))), (4, ("finally", json!({"last": task(rng)}))), (8, ("timeout", json!("4s")))];
    options.into_iter().filter(|(times, _)| rng.u32(..times) == 0).for_each(|(_, (key, value))| workflow[key] = value);
    if callee.is_none() {
        // Its parent may hold the key.
        workflow.as_object_mut().unwrap().remove("concurrency");
    }
    workflow
}

/// A workflow's digest is its index here.
fn compiled(index: usize, namespace: &Namespace, json: Value) -> (Arc<Compiled>, Value) {
    let name = (namespace.clone(), index.to_string());
    let compiled = Compiled::new(name, v1::Workflow::from_text(json.to_string()), &Default::default(), false);
    (Arc::new(compiled.unwrap()), json)
}

impl Case {
    pub fn new(rng: &mut Rng, is_alone: bool) -> Self {
        let names = if is_alone || rng.u32(..3) == 0 { ["a", "a", "b", "b"] } else { ["a", "b", "c", "d"] };
        let mut namespaces = names.map(Namespace::stored).to_vec();
        let workflows = (0..3)
            .map(|index| compiled(index, &namespaces[index], workflow(rng, Some(FIRST_CALLEE + index))))
            .collect();
        let callees =
            (0..3).map(|index| compiled(FIRST_CALLEE + index, &namespaces[index], workflow(rng, None))).collect();
        let overlap = rng.choice(["allow", "allow", "skip", "cancel"]);
        let schedule = json!({"cron": "*/2 * * * * *", "overlap": overlap, "catch_up": "all"});
        let scheduled =
            compiled(3, &namespaces[3], json!({"name": SCHEDULE, "schedule": schedule, "nodes": {"n0": task(rng)}}));
        let mut submissions: Vec<_> =
            (0..rng.usize(4..=12)).map(|_| rng.u64(BEGINNING_MS..FAULTS_END_MS - 3000)).collect();
        submissions.sort_by(|a, b| b.cmp(a));
        namespaces.dedup();
        let quotas = namespaces.iter().map(|namespace| (namespace.clone(), quota(rng))).collect();
        Self { workflows, scheduled, callees, namespaces, quotas, submissions }
    }

    pub fn named(&self, digest: &str) -> &(Arc<Compiled>, Value) {
        let mut all = self.workflows.iter().chain([&self.scheduled]).chain(&self.callees);
        all.nth(digest.parse().unwrap()).unwrap()
    }
}
