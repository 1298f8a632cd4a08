//! Namespaces that always have tasks waiting share a worker through the real board, each seed with other weights, quotas,
//! priorities and lengths of tasks.

use std::collections::BTreeMap;
use std::time::Duration;

use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::worker_message::Kind as Said;
use droveway_proto::v1::{Grant, Hello, Lease, Quota, Room, TaskResult, Ticket};
use fastrand::Rng;

use crate::dispatch::{Action, Board, Leasing, Tenure, WorkerId, first_job, worker_id};
use crate::namespace::Namespace;

const GRANTS: usize = 1500;

struct Team {
    namespace: Namespace,
    quota: Quota,
    text: String,
    task_ms: u64,
    running: u64,
    used_ms: u64,
}

struct Cluster {
    board: Board,
    worker: WorkerId,
    slots: usize,
    teams: Vec<Team>,
    tickets: Vec<Ticket>,
    /// By when they end.
    running: BTreeMap<(u64, u64), (Lease, usize)>,
    runs: u64,
    now: u64,
}

impl Cluster {
    fn new(slots: usize) -> Self {
        let lease = Duration::from_secs(1 << 30);
        let mut board = Board::new(Leasing { epoch: 1, is_alone: true, lease, longest_lease: None });
        let worker = worker_id("one", "worker");
        let capacity = Some(Room { memory_bytes: u64::MAX, cpu_millis: u64::MAX });
        let protocol = droveway_proto::WORKER_PROTOCOL;
        board.connect(&worker, Hello { slots: slots as u32, capacity, protocol, ..Hello::default() }, 0);
        Self { board, worker, slots, teams: Vec::new(), tickets: Vec::new(), running: BTreeMap::new(), runs: 0, now: 0 }
    }

    fn add_team(&mut self, quota: Quota, priority: i32, task_ms: u64) {
        let namespace = Namespace::stored(&format!("team-{}", self.teams.len()));
        self.board.load_namespace(&namespace, Tenure { epoch: 1, ..Tenure::default() });
        self.board.set_quota(&namespace, quota.clone(), self.now);
        self.board.open_namespace(&namespace, self.now);
        let text = format!("nodes: {{a: {{echo: 1, priority: {priority}}}}}");
        self.teams.push(Team { namespace, quota, text, task_ms, running: 0, used_ms: 0 });
        (0..2 * self.slots).for_each(|_| self.submit(self.teams.len() - 1));
    }

    fn submit(&mut self, team: usize) {
        self.runs += 1;
        let run = format!("{:011}-aaaaaa", self.runs).parse().unwrap();
        self.board.add(first_job(&self.teams[team].namespace, &run, &self.teams[team].text), self.now);
    }

    fn take_actions(&mut self) -> Option<Grant> {
        let mut answer = None;
        while let Some(action) = self.board.next_action() {
            match action {
                Action::Publish { ticket, .. } => self.tickets.push(ticket),
                Action::Send { message: ToWorker::Grant(grant), .. } => answer = Some(grant),
                _ => {}
            }
        }
        answer
    }

    fn end_the_next_task(&mut self) {
        let ((ends, _), (lease, team)) = self.running.pop_first().expect("nothing runs, and nothing can start");
        self.now = ends;
        self.teams[team].running -= 1;
        self.board.receive(&self.worker, Said::Result(TaskResult { lease: Some(lease), ..Default::default() }), ends);
        self.board.recorded(lease, ends);
    }

    /// Returns the team that gets the next slot.
    fn grant(&mut self, rng: &mut Rng) -> usize {
        loop {
            self.take_actions();
            let Some(ticket) = self.tickets.pop_if(|_| self.running.len() < self.slots) else {
                self.end_the_next_task();
                continue;
            };
            self.board.receive(&self.worker, Said::Claim(ticket), self.now);
            let Some(held) = self.take_actions().unwrap().task.and_then(|task| task.held) else { continue };
            let index = self.teams.iter().position(|team| *team.namespace == held.namespace).unwrap();
            let team = &mut self.teams[index];
            let length = team.task_ms / 2 + rng.u64(..team.task_ms);
            team.running += 1;
            team.used_ms += length;
            assert!(team.quota.running_tasks.is_none_or(|most| team.running <= most), "a quota was exceeded");
            self.running.insert((self.now + length, self.runs), (held.lease.unwrap(), index));
            self.submit(index);
            return index;
        }
    }
}

fn for_each_seed(case: impl Fn(&mut Rng, &mut Cluster, u64)) {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let cluster = &mut Cluster::new(rng.usize(1..=12));
        case(rng, cluster, seed);
    }
}

#[test]
fn namespaces_share_the_slots_by_weight_and_a_newcomer_gets_the_next() {
    for_each_seed(|rng, cluster, seed| {
        for _ in 0..rng.usize(2..=3) {
            cluster.add_team(
                Quota { weight: Some(rng.u64(1..=4)), ..Quota::default() },
                rng.i32(0..9),
                rng.u64(100..400),
            );
        }
        for _ in 0..GRANTS {
            cluster.grant(rng);
        }
        let weights: u64 = cluster.teams.iter().filter_map(|team| team.quota.weight).sum();
        let used_ms: u64 = cluster.teams.iter().map(|team| team.used_ms).sum();
        for team in &cluster.teams {
            let due_ms = used_ms * team.quota.weight.unwrap() / weights;
            assert!(team.used_ms.abs_diff(due_ms) < due_ms / 10, "seed {seed}: {} ms of {due_ms}", team.used_ms);
        }
        cluster.add_team(Quota::default(), -9, 100);
        assert_eq!(cluster.grant(rng), cluster.teams.len() - 1, "seed {seed}");
    });
}

#[test]
fn the_slots_that_a_quota_leaves_go_to_the_others() {
    for_each_seed(|rng, cluster, seed| {
        let most = rng.u64(1..=2);
        cluster.add_team(Quota { weight: Some(1000), running_tasks: Some(most), ..Quota::default() }, 9, 200);
        cluster.add_team(Quota::default(), 0, 200);
        for _ in 0..GRANTS {
            cluster.grant(rng);
        }
        let slots_of = |team: &Team| team.used_ms as f64 / cluster.now as f64;
        let limited = most.min(cluster.slots as u64) as f64;
        assert!((slots_of(&cluster.teams[0]) - limited).abs() < 0.1, "seed {seed}");
        assert!((slots_of(&cluster.teams[1]) + limited - cluster.slots as f64).abs() < 0.2, "seed {seed}");
    });
}
