//! Cases that need exact times. The simulation covers the rest.

use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1;
use droveway_proto::v1::coordinator_message::Kind as Heard;
use droveway_proto::v1::worker_message::Kind as Said;
use droveway_workflow::Data;
use droveway_workflow::machine::{Effect, Event, Run, Start};

use super::state::{Action, Board, Leasing, Tenure};
use crate::content::workflows::Compiled;
use crate::dispatch::job::{Holder, Job, Origin};
use crate::dispatch::notice::Notice;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::RateStart;

/// The first task of a new run of this workflow.
pub fn first_job(namespace: &Namespace, run: &RunId, text: &str) -> Job {
    let name = (namespace.clone(), "digest".to_owned());
    let workflow = Arc::new(Compiled::new(name, v1::Workflow::from_text(text), &Default::default(), false).unwrap());
    let start = Start {
        id: run.to_string(),
        inputs: Data::inline("{}"),
        files: Default::default(),
        mounts: Vec::new(),
        scheduled_at: None,
        limits: Default::default(),
    };
    let (mut machine, mut effects) = Run::start(&workflow.workflow, start, Vec::new(), 0);
    let assignment = loop {
        match effects.remove(0) {
            Effect::Evaluate(evaluation) => effects.extend(machine.apply(Event::Evaluated(evaluation.run()), 0)),
            Effect::Dispatch(assignment) => break assignment,
            _ => {}
        }
    };
    let group = run.as_str().into();
    Job { run: run.clone(), group, workflow, assignment, origin: Origin::Fresh, secrets: Arc::default(), trace: None }
}

#[test]
fn a_task_that_is_cancelled_between_two_gates_leaves_both() {
    let text = "nodes: {a: {echo: 1, concurrency: {key: k}, rate: {key: r, limit: 1, per: 1s}}}";
    let namespace = Namespace::stored("a");
    let cancelled: RunId = "00000000001-aaaaaa".parse().unwrap();
    let next: RunId = "00000000002-aaaaaa".parse().unwrap();
    let lease = Duration::from_secs(10);
    let mut board = Board::new(Leasing { epoch: 1, is_alone: true, lease, longest_lease: None });
    board.load_namespace(&namespace, Tenure { epoch: 1, ..Tenure::default() });
    let earlier = RateStart { namespace: "a".to_owned(), key: "r".to_owned(), until_ms: 1000 };
    board.note_start(earlier, 0, 0);
    board.open_namespace(&namespace, 0);
    let first = first_job(&namespace, &cancelled, text);
    let attempt = first.assignment.attempt.clone();
    board.add(first, 0);
    board.add(first_job(&namespace, &next, text), 0);
    assert!(board.queues().is_empty());

    // The rate limit has a free place by now, and no tick has given it away.
    board.stop(cancelled, attempt, false, 1001);
    assert_eq!(board.queues()["default"].backlog, 1);
}

#[test]
fn a_task_whose_grant_died_with_its_coordinator_is_lost_once_its_worker_answers_the_roll_call() {
    let namespace = Namespace::stored("a");
    let lease = Duration::from_secs(30);
    let mut board = Board::new(Leasing { epoch: 2, is_alone: false, lease, longest_lease: Some(lease) });
    let (holder, another) = ("holder.token".into(), "another.token".into());
    let hello = v1::Hello { protocol: droveway_proto::WORKER_PROTOCOL, ..v1::Hello::default() };
    board.connect(&holder, hello.clone(), 0);
    board.connect(&another, hello, 0);
    board.load_namespace(&namespace, Tenure { epoch: 2, previous_epoch: 1, earlier_leases: lease });
    let mut restored = first_job(&namespace, &"00000000001-aaaaaa".parse().unwrap(), "nodes: {a: {echo: 1}}");
    restored.assignment.running = true;
    let recorded = Holder { worker: Arc::clone(&holder), lease: v1::Lease { epoch: 1, number: 7 } };
    restored.origin = Origin::Restored(Some(recorded));
    board.add(restored, 0);
    board.open_namespace(&namespace, 0);

    let mut is_lost_after = |worker, roll_call| {
        let heartbeat = v1::Heartbeat { roll_call, ..v1::Heartbeat::default() };
        board.receive(worker, v1::worker_message::Kind::Heartbeat(heartbeat), 1);
        let mut actions = std::iter::from_fn(|| board.next_action());
        actions.any(|action| matches!(action, Action::Notify { notice: Notice::Finished(_), .. }))
    };
    assert!(!is_lost_after(&another, 1));
    assert!(!is_lost_after(&holder, 0));
    assert!(is_lost_after(&holder, 1));
}

#[test]
fn a_lost_task_keeps_its_place_under_its_key_until_the_loss_is_on_disk() {
    let text = "nodes: {a: {echo: 1, concurrency: {key: k}}}";
    let namespace = Namespace::stored("a");
    let lease = Duration::from_secs(30);
    let mut board = Board::new(Leasing { epoch: 2, is_alone: false, lease, longest_lease: Some(lease) });
    let worker = "holder.token".into();
    board.connect(&worker, v1::Hello { protocol: droveway_proto::WORKER_PROTOCOL, ..v1::Hello::default() }, 0);
    board.load_namespace(&namespace, Tenure { epoch: 2, previous_epoch: 1, earlier_leases: lease });
    let held = v1::Lease { epoch: 1, number: 7 };
    let mut restored = first_job(&namespace, &"00000000001-aaaaaa".parse().unwrap(), text);
    restored.assignment.running = true;
    restored.origin = Origin::Restored(Some(Holder { worker: Arc::clone(&worker), lease: held }));
    board.add(restored, 0);
    board.open_namespace(&namespace, 0);
    board.add(first_job(&namespace, &"00000000002-aaaaaa".parse().unwrap(), text), 0);

    let holds_nothing = v1::Heartbeat { roll_call: 1, ..v1::Heartbeat::default() };
    board.receive(&worker, v1::worker_message::Kind::Heartbeat(holds_nothing), 1);
    let mut actions = std::iter::from_fn(|| board.next_action());
    assert!(actions.any(|action| matches!(action, Action::Notify { notice: Notice::Finished(_), .. })));
    let backlog = |board: &Board| board.queues().get("default").map_or(0, |load| load.backlog);
    assert_eq!(backlog(&board), 0);

    board.recorded(held, 2);
    assert_eq!(backlog(&board), 1);
}

#[test]
fn a_claim_that_comes_with_a_result_gets_the_task_that_follows_or_is_refused_with_that_commit() {
    let namespace = Namespace::stored("a");
    let job = |run: u64| first_job(&namespace, &format!("{run:011}-aaaaaa").parse().unwrap(), "nodes: {a: {echo: 1}}");
    let lease = Duration::from_secs(30);
    let mut board = Board::new(Leasing { epoch: 1, is_alone: true, lease, longest_lease: None });
    let worker = "worker.token".into();
    let hello = v1::Hello { protocol: droveway_proto::WORKER_PROTOCOL, slots: 1, ..v1::Hello::default() };
    board.connect(&worker, hello, 0);
    board.load_namespace(&namespace, Tenure { epoch: 1, ..Tenure::default() });
    board.open_namespace(&namespace, 0);
    board.add(job(1), 0);
    let claim = |board: &mut Board, after: Option<v1::Lease>| {
        if after.is_some() {
            board.receive(&worker, Said::Result(v1::TaskResult { lease: after, ..Default::default() }), 0);
        }
        board.receive(&worker, Said::Turn(v1::Turn { lane: "default".to_owned(), ticket: None, after }), 0);
    };
    let answers = |board: &mut Board| -> Vec<Option<v1::Lease>> {
        let answer = |action| match action {
            Action::Send { message: Heard::Grant(grant), .. } => Some(grant.task.and_then(|task| task.held?.lease)),
            _ => None,
        };
        std::iter::from_fn(|| board.next_action()).filter_map(answer).collect()
    };
    claim(&mut board, None);
    let [Some(first)] = answers(&mut board)[..] else { panic!() };

    claim(&mut board, Some(first));
    board.recorded(first, 0);
    board.add(job(2), 0);
    assert!(
        !std::iter::from_fn(|| board.next_action())
            .any(|action| { matches!(action, Action::Publish { .. } | Action::Send { message: Heard::Grant(_), .. }) })
    );
    board.answer_the_claim_after(first, 0);
    let [Some(second)] = answers(&mut board)[..] else { panic!() };

    claim(&mut board, Some(second));
    board.recorded(second, 0);
    board.answer_the_claim_after(second, 0);
    board.add(job(3), 0);
    assert_eq!(answers(&mut board), [None]);
}

#[test]
fn a_board_that_stops_sends_the_grant_that_it_owes_and_no_other() {
    let text = "nodes: {a: {echo: 1, at_most_once: true}}";
    let lease = Duration::from_secs(30);
    let mut board = Board::new(Leasing { epoch: 1, is_alone: true, lease, longest_lease: None });
    let worker = "worker.token".into();
    let hello = v1::Hello { protocol: droveway_proto::WORKER_PROTOCOL, slots: 2, ..v1::Hello::default() };
    board.connect(&worker, hello, 0);
    let claim_a_task_of = |board: &mut Board, namespace: &str, run: &str| -> Vec<Action> {
        let namespace = Namespace::stored(namespace);
        board.load_namespace(&namespace, Tenure { epoch: 1, ..Tenure::default() });
        board.open_namespace(&namespace, 0);
        board.add(first_job(&namespace, &run.parse().unwrap(), text), 0);
        board.receive(&worker, Said::Turn(v1::Turn { lane: "default".to_owned(), ticket: None, after: None }), 0);
        std::iter::from_fn(|| board.next_action()).collect()
    };
    let started = |action: Action| match action {
        Action::Notify { notice: Notice::Started(started), .. } => Some(started.holder.lease),
        _ => None,
    };
    let owed = claim_a_task_of(&mut board, "a", "00000000001-aaaaaa").into_iter().find_map(started).unwrap();

    board.stop_granting();
    assert_eq!(claim_a_task_of(&mut board, "b", "00000000002-aaaaaa").into_iter().find_map(started), None);
    assert!(board.owes_a_grant());
    board.confirm(owed, 0);
    assert!(!board.owes_a_grant());
    assert!(matches!(
        board.next_action(),
        Some(Action::Send { message: Heard::Grant(v1::Grant { task: Some(_), .. }), .. })
    ));
}
