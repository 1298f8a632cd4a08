//! Runs random graphs through the state machine, with random failures, lost workers, repeated messages, restarts,
//! cancellations and a resume, and compares each ending with a plain interpreter's. `SEED=n` runs one case.

mod model;

use std::collections::{BTreeMap, VecDeque};

use droveway_workflow::machine::*;
use droveway_workflow::{Data, Failure, Limits, Workflow};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::model::{Ending, Node, World};

const SEEDS: u64 = 600;

/// Stands in for the coordinator and the workers.
struct Harness<'a> {
    workflow: &'a Workflow,
    graph: &'a [Node],
    world: World,
    rng: Rng,
    now: Millis,
    /// The store.
    records: BTreeMap<String, Record>,
    evaluations: VecDeque<Evaluation>,
    tasks: Vec<Assignment>,
    finished: Vec<Attempt>,
    /// The top-level nodes that had ended when the run was cancelled.
    cancelled_after: Option<Vec<String>>,
}

impl Harness<'_> {
    fn start(&mut self) -> Run {
        (self.evaluations, self.tasks) = Default::default();
        let start = Start {
            id: "run".to_owned(),
            inputs: Data::inline(r#"{"x":1}"#),
            files: BTreeMap::new(),
            mounts: Vec::new(),
            scheduled_at: None,
            limits: Limits::default(),
        };
        let (mut run, effects) = Run::start(self.workflow, start, self.records.values().cloned().collect(), self.now);
        self.perform(effects);
        while let Some(evaluation) = self.evaluations.pop_front_if(|_| run.is_restoring()) {
            self.perform(run.apply(Event::Evaluated(evaluation.run()), self.now));
        }
        run
    }

    fn perform(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::SubagentEnded { .. } | Effect::ForgetConversation(_) => {
                    unreachable!("no graph here has an agent")
                }
                Effect::Record(record) => {
                    // After a resume, work inside a node whose needs have changed begins anew.
                    let before = self.records.insert(record.path.to_string(), (*record).clone());
                    let before = before.filter(|before| before.generation == record.generation);
                    assert!(
                        !before.as_ref().is_some_and(|before| before.status.has_ended()),
                        "{record:?} came after {before:?}"
                    );
                    let begins =
                        !record.status.has_ended() && before.is_none_or(|before| before.status == Status::Pending);
                    assert!(
                        !(begins && self.cancelled_after.is_some() && record.path.starts_with('n')),
                        "{record:?} began after the cancellation"
                    );
                }
                Effect::Evaluate(evaluation) => self.evaluations.push_back(evaluation),
                Effect::Dispatch(assignment) => self.tasks.push(assignment),
                Effect::Stop { attempt, running } => self.tasks.retain(|task| running || task.attempt != attempt),
                Effect::FollowChild(_) | Effect::CancelChild { .. } => unreachable!("no graph here has a call"),
                Effect::Acquire { .. } => unreachable!("no workflow here has a key"),
            }
        }
        for (index, (items, _, parallel)) in
            self.graph.iter().enumerate().filter_map(|(index, node)| Some((index, node.map?)))
        {
            let is_open = |item: &usize| {
                self.records
                    .get(&format!("n{index}[{item}]"))
                    .is_some_and(|record| record.status != Status::Pending && !record.status.has_ended())
            };
            assert!((0..items).filter(is_open).count() <= parallel, "n{index} has too many items under way");
        }
    }

    fn drive(&mut self, mut cancel_at: Option<usize>) {
        let mut run = self.start();
        for step in 0..200_000 {
            if run.has_ended() {
                assert!(
                    self.tasks.is_empty()
                        && self
                            .records
                            .values()
                            .all(|record| record.status.has_ended() || record.status == Status::Pending)
                );
                return;
            }
            if cancel_at.take_if(|at| *at == step).is_some()
                && (0..self.graph.len()).any(|index| !self.ending(&format!("n{index}")).status.has_ended())
            {
                self.cancelled_after = Some(
                    self.records
                        .iter()
                        .filter(|(_, record)| record.status.has_ended())
                        .map(|(path, _)| path.clone())
                        .collect(),
                );
                self.perform(run.apply(Event::Cancel { force: false }, self.now));
            }
            if self.rng.u8(..40) == 0 {
                run = self.start();
            } else if let Some(effects) = self.happen(&mut run) {
                self.perform(effects);
            }
        }
        panic!("the run is stuck: {:#?}", self.records);
    }

    fn happen(&mut self, run: &mut Run) -> Option<Vec<Effect>> {
        let event = match self.rng.u8(..12) {
            0..5 => Event::Evaluated(self.evaluations.pop_front()?.run()),
            5 => {
                self.now = self.now.max(run.next_wake()?);
                Event::Wake
            }
            6 => Event::Finished(
                self.rng.choice(&self.finished)?.clone(),
                Outcome::Succeeded { output: Data::inline("\"stale\""), produced: Produced::default() },
            ),
            7 => {
                let waiting: Vec<_> = self
                    .records
                    .values()
                    .filter(|record| record.status == Status::Waiting && record.approval.is_some())
                    .collect();
                let path = self.rng.choice(waiting)?.path.to_string();
                let decision = Decision {
                    approves: self.world.failures(&path) == 0,
                    path,
                    actor: "test".to_owned(),
                    digest: None,
                    comment: String::new(),
                    value: None,
                };
                return Some(run.decide(decision, self.now).unwrap());
            }
            8 => Event::Started(self.rng.choice(&self.tasks)?.attempt.clone()),
            _ => {
                let Assignment { attempt, plan, .. } = self.tasks.swap_remove(self.rng.choice(0..self.tasks.len())?);
                let record = &self.records[&*attempt.path];
                let outcome = match self.rng.u8(..10) {
                    0 if record.losses < 2 => Outcome::Lost,
                    1 => Outcome::HandedBack,
                    _ if attempt.path.starts_with('n') && record.failures < self.world.failures(&attempt.path) => {
                        let failure = Failure::new("exit", "");
                        Outcome::Failed { failure, produced: Produced::default(), retry_after: Default::default() }
                    }
                    _ => Outcome::Succeeded { output: plan.input, produced: Produced::default() },
                };
                self.finished.push(attempt.clone());
                Event::Finished(attempt, outcome)
            }
        };
        Some(run.apply(event, self.now))
    }

    fn ending(&self, path: &str) -> Ending {
        let record = self.records.get(path).cloned().unwrap_or_default();
        Ending {
            status: record.status,
            output: record.output.map_or(Value::Null, |output| serde_json::from_str(output.identity()).unwrap()),
        }
    }

    /// Returns the run's status.
    fn compare(&self, fail_fast: bool) -> Status {
        let (wanted, succeeds) = self.world.graph(self.graph, "", 1);
        for (path, wanted) in wanted.into_iter().enumerate().map(|(index, wanted)| (format!("n{index}"), wanted)) {
            let found = self.ending(&path);
            let is_cut = matches!(found.status, Status::Skipped | Status::Cancelled);
            let was_open_at_the_cancellation =
                self.cancelled_after.as_ref().is_some_and(|ended| !ended.contains(&path));
            let may_be_cut = (fail_fast && !succeeds) || was_open_at_the_cancellation;
            assert!(found == wanted || (is_cut && may_be_cut), "{path} is {found:?}, not {wanted:?}");
        }
        let status = match (&self.cancelled_after, succeeds) {
            (Some(_), _) => Status::Cancelled,
            (None, true) => Status::Succeeded,
            (None, false) => Status::Failed,
        };
        assert_eq!((self.ending("").status, self.ending("last").output), (status, json!(status.name())));
        status
    }
}

fn case(seed: u64) -> Status {
    let mut rng = Rng::with_seed(seed);
    let graph = model::random_graph(&mut rng, 0);
    let fail_fast = rng.u8(..4) == 0;
    let text = json!({"inputs": {"x": {}}, "fail_fast": fail_fast, "nodes": model::to_json(&graph), "finally": {"last": {"echo": "${{ run.status }}"}}});
    let workflow = Workflow::parse(&text.to_string(), "random", &Limits::default(), &mut |_| unreachable!())
        .unwrap_or_else(|invalid| panic!("{invalid}"));
    let cancel_at = (rng.u8(..3) == 0).then(|| rng.usize(..80));
    let world = World { seed, before: None };
    let records = BTreeMap::new();
    let evaluations = VecDeque::new();
    let mut harness = Harness {
        workflow: &workflow,
        graph: &graph,
        world,
        rng,
        now: 0,
        records,
        evaluations,
        tasks: Vec::new(),
        finished: Vec::new(),
        cancelled_after: None,
    };
    harness.drive(cancel_at);
    let status = harness.compare(fail_fast);

    if status != Status::Succeeded {
        harness.world.before = Some(harness.records.keys().map(|path| (path.clone(), harness.ending(path))).collect());
        harness.cancelled_after = None;
        let resumption =
            Resumption { workflow: &workflow, before: &workflow, content_of: &|_| Content::Same, from: &[] };
        let reset = resumption.reset(&harness.records.values().cloned().collect::<Vec<_>>()).unwrap();
        harness.records.extend(reset.records.into_iter().map(|record| (record.path.to_string(), record)));
        harness.drive(None);
        harness.compare(fail_fast);
    }
    status
}

#[test]
fn random_graphs_end_as_the_interpreter_says() {
    let seeds = std::env::var("SEED").map_or(0..SEEDS, |seed| seed.parse().map(|seed: u64| seed..seed + 1).unwrap());
    let endings: Vec<Status> = seeds
        .map(|seed| std::panic::catch_unwind(|| case(seed)).unwrap_or_else(|_| panic!("replay it with SEED={seed}")))
        .collect();
    for status in [Status::Succeeded, Status::Failed, Status::Cancelled] {
        assert!(
            endings.iter().filter(|ending| **ending == status).count() >= endings.len() / 10,
            "too few runs are {status:?}"
        );
    }
}
