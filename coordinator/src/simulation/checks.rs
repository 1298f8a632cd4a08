//! The promises. They are judged by what workers really ran, and by what is on the disk.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use droveway_proto::v1::{RunSummary, Status, Task, value};
use serde_json::Value;

use super::process::Process;
use super::state::{Simulation, Weather};
use super::tenant::Tenant;
use super::worker_state::Execution;
use super::workflows::{BEGINNING_MS, RATE_LIMIT, RATE_PERIOD_MS, SCHEDULE_ENDS_MS};
use super::world::at_once;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::{Change, CommitId, Storage};

pub const AT_ITS_QUOTA: &str = "a namespace runs as many tasks as its quota allows";

/// Its beginning, its end and its share.
type Holding = (u64, u64, u64);

/// What each limit is shared by.
#[derive(Default)]
struct Usage(BTreeMap<(String, u64), Vec<Holding>>);

impl Usage {
    fn add(&mut self, what: String, limit: u64, (began, ended): (u64, u64), share: u64) {
        self.0.entry((what, limit)).or_default().push((began, ended, share));
    }

    fn add_under_key(&mut self, what: &str, keyed: &Value, time: (u64, u64)) {
        keyed["limit"]
            .as_u64()
            .into_iter()
            .for_each(|limit| self.add(format!("{what} {}", keyed["key"]), limit, time, 1));
    }

    /// Returns the limits that were reached.
    fn check(&self) -> BTreeSet<&str> {
        let mut reached = BTreeSet::new();
        for ((what, limit), holders) in &self.0 {
            for (at, ..) in holders {
                let in_use: u64 = holders
                    .iter()
                    .filter(|(began, ended, _)| (began..ended).contains(&at))
                    .map(|holder| holder.2)
                    .sum();
                assert!(
                    in_use <= *limit,
                    "a limit was exceeded: {what} has {in_use} of {limit} at {}",
                    at - BEGINNING_MS
                );
                reached.extend((in_use == *limit).then_some(what.as_str()));
            }
        }
        reached
    }
}

/// Once its task has begun elsewhere, an execution never runs again, frozen though it may have been.
///
/// If a crash took the record of its start, the next coordinator cannot know of it. It may then run on until it is
/// next frozen.
fn check_that_it_gave_way(execution: &Execution, later: &[&Execution], was_recorded: bool) {
    let has_run = |(from, to): &(u64, u64)| from < to;
    let epoch = |execution: &Execution| execution.held.lease.unwrap().epoch;
    for other in later.iter().filter(|other| other.held.path == execution.held.path) {
        let began = other.stretches().find(has_run).map_or(u64::MAX, |(from, _)| from);
        let begun_before = execution.stretches().filter(|(from, _)| *from <= began).count();
        let excused = if !was_recorded && epoch(execution) != epoch(other) { begun_before.max(1) } else { 0 };
        let ended = execution.stretches().skip(excused).filter(has_run).last().map_or(0, |(_, to)| to);
        assert!(
            ended <= began,
            "a task went on after it was given away: {:?}, beside {:?}",
            execution.held,
            other.held
        );
    }
}

impl Simulation {
    pub(super) fn changes(&self, run: &RunId) -> Vec<Change> {
        let mut numbered = Vec::new();
        at_once(self.storage().visit_changes(run, 0, |sequence, change| numbered.push((sequence, change))));
        assert!(
            numbered.iter().map(|(sequence, _)| *sequence).eq(1..=numbered.len() as u64),
            "the changes of {run} have a gap"
        );
        numbered.into_iter().map(|(_, change)| change).collect()
    }

    pub(super) fn is_at_rest(&self) -> bool {
        let is_served = |namespace: &Namespace| self.processes().any(|process| self.serves(process, namespace));
        self.seats.iter().all(|seat| seat.process.as_ref().is_some_and(Process::is_at_rest))
            && self.case.namespaces.iter().all(is_served)
            && self.database.calls.is_empty()
            && self.case.submissions.is_empty()
            && self.workers.iter().all(|worker| worker.held.is_empty())
            && at_once(self.disk.journal(CommitId { epoch: u64::MAX, number: 0 }, 1)).is_empty()
    }

    fn serves(&self, process: &Process, namespace: &Namespace) -> bool {
        self.owns(process, namespace) && process.tenants.get(namespace).is_some_and(Tenant::is_open)
    }

    pub(super) fn what_is_left(&self) -> String {
        let open = self
            .case
            .namespaces
            .iter()
            .flat_map(|namespace| at_once(self.disk.active_runs(namespace)))
            .flat_map(|run| {
                let latest =
                    at_once(self.storage().latest(&run.id)).0.into_iter().filter(|change| !change.status().has_ended());
                latest.map(move |change| format!("{} `{}` is {}", run.id, change.path, change.status().name()))
            });
        format!("the board or a worker holds something, and {:?}", open.collect::<Vec<_>>())
    }

    pub(super) fn check_grant(&self, task: &Task) {
        let held = task.held.as_ref().unwrap();
        let queues_it = |change: &Change| {
            change.path == held.path && change.status() == Status::Queued && change.attempts + 1 == held.attempt
        };
        assert!(
            self.changes(&held.run.parse().unwrap()).iter().any(queues_it),
            "dispatched before its commit: {held:?}"
        );
    }

    pub(super) fn check_history(&mut self) {
        let mut usage = Usage::default();
        let stored = self.disk.all_runs();
        for run in &self.witness.accepted {
            assert!(stored.iter().any(|summary| summary.id == run.as_str()), "the accepted run {run} is lost");
        }
        let mut last_published = self.check_events();
        for summary in &stored {
            let run: RunId = summary.id.parse().unwrap();
            let changes = self.changes(&run);
            assert!(summary.status().has_ended(), "{run} has not ended");
            assert_eq!(last_published.remove(&summary.id), Some(changes.len() as u64), "events of {run} are missing");
            self.check_results(&run, &changes);
            self.check_children(summary, &changes, &stored);
            self.add_usage(&run, &changes, &mut usage);
        }
        assert!(last_published.is_empty(), "events were published of runs that are not stored");
        if usage.check().iter().any(|what| what.starts_with("the quota of tasks")) {
            self.count(AT_ITS_QUOTA);
        }
        self.check_tallies(&stored);
        self.check_schedule();
        self.check_that_handovers_repeated_nothing();
    }

    fn storage(&self) -> &(dyn Storage + 'static) {
        &*self.disk
    }

    fn check_tallies(&self, stored: &[RunSummary]) {
        let tallies = self.case.namespaces.iter().flat_map(|namespace| at_once(self.disk.tallies(namespace, None)));
        let mut counted = BTreeMap::<_, i64>::new();
        for tally in tallies {
            *counted.entry((tally.batch, tally.status)).or_default() += tally.runs;
        }
        let mut real = BTreeMap::<_, i64>::new();
        for run in stored.iter().filter(|run| !run.batch.is_empty()) {
            for status in [Status::Unspecified.into(), run.status] {
                *real.entry((run.batch.clone(), status)).or_default() += 1;
            }
        }
        assert_eq!(counted, real, "the tallies of the batches are wrong");
    }

    fn check_schedule(&self) {
        let time_of = |run: &RunSummary| at_once(self.disk.header(&run.id.parse().unwrap())).scheduled_at_ms;
        let times: Vec<u64> = self.disk.all_runs().iter().filter_map(time_of).collect();
        assert!(times.is_sorted_by(|earlier, later| earlier < later), "a time of the schedule fired twice: {times:?}");
        if self.case.scheduled.1["schedule"]["overlap"] == "allow"
            && let Some(last) = times.last()
        {
            let has_no_gap = times.windows(2).all(|pair| pair[1] - pair[0] == 2000);
            assert!(has_no_gap && *last >= SCHEDULE_ENDS_MS, "a time of the schedule was lost: {times:?}");
        }
    }

    /// Returns the last sequence number of each run.
    fn check_events(&self) -> HashMap<String, u64> {
        let mut last = HashMap::new();
        let mut seen = HashMap::new();
        for event in self.witness.published.iter().flat_map(|body| serde_json::from_str::<Vec<Value>>(body).unwrap()) {
            let run = event["data"]["run"].as_str().unwrap().to_owned();
            let sequence = event["data"]["sequence"].as_u64().unwrap();
            let last: &mut u64 = last.entry(run).or_default();
            assert!(sequence <= *last + 1, "the events have a gap before {event}");
            *last = sequence.max(*last);
            assert_eq!(
                *seen.entry(event["id"].to_string()).or_insert_with(|| event.clone()),
                event,
                "an event has changed"
            );
        }
        last
    }

    fn check_results(&self, run: &RunId, changes: &[Change]) {
        let mut ended = HashSet::new();
        let mut leases = HashMap::new();
        for change in changes {
            assert!(
                !ended.contains(&change.path) && !ended.contains(&String::new()),
                "{run} has {change:?} after its end"
            );
            ended.extend(change.status().has_ended().then(|| change.path.clone()));
            leases.extend(change.lease.map(|lease| ((&change.path, change.attempts), lease)));
            // A worker's output, or the message of its failure, is the number of the execution.
            let result = match (&change.output, &change.error) {
                (Some(output), _) if let Some(value::Form::Json(json)) = &output.form => json,
                (_, Some(error)) if error.code == "exit" => &error.message,
                _ => continue,
            };
            let Some(execution) = result
                .parse()
                .ok()
                .filter(|_| change.attempts > 0)
                .map(|number: usize| &self.witness.executions[number])
            else {
                continue;
            };
            let held = &execution.held;
            let is_its_own = held.run == run.as_str() && held.path == change.path && held.attempt == change.attempts;
            let was_current =
                leases.get(&(&change.path, change.attempts)).is_none_or(|lease| Some(*lease) == held.lease);
            assert!(
                is_its_own && was_current,
                "a result under a stale lease was recorded: {run} has {change:?} from {held:?}"
            );
        }
    }

    fn add_usage(&self, run: &RunId, changes: &[Change], usage: &mut Usage) {
        let (workflow, json) = self.case.named(&at_once(self.disk.header(run)).workflow);
        let mut executions: Vec<_> =
            self.witness.executions.iter().filter(|execution| execution.held.run == run.as_str()).collect();
        // In the order of their grants: that of an earlier owner may arrive later.
        executions.sort_by_key(|execution| execution.held.lease.map(|lease| (lease.epoch, lease.number)));
        let namespace = &workflow.namespace;
        if let Some(began) =
            changes.iter().find(|change| change.status() == Status::Running).filter(|_| !executions.is_empty())
        {
            usage.add_under_key(
                &format!("runs in {namespace} under"),
                &json["concurrency"],
                (began.at_ms, changes.last().unwrap().at_ms),
            );
        }
        for (position, execution) in executions.iter().enumerate() {
            let path = &execution.held.path;
            let was_recorded = changes.iter().any(|change| change.lease == execution.held.lease);
            check_that_it_gave_way(execution, &executions[position + 1..], was_recorded);
            let id = path.split('[').next().unwrap();
            let node = json["nodes"].get(id).unwrap_or(&json["finally"][id]);
            let hello = &self.workers[execution.worker].hello;
            for time in execution.stretches() {
                usage.add_under_key(&format!("tasks in {namespace} under"), &node["concurrency"], time);
                usage.add(format!("the slots of worker {}", hello.id), hello.slots.into(), time, 1);
                let memory = hello.capacity.unwrap().memory_bytes;
                usage.add(format!("the memory of worker {}", hello.id), memory, time, execution.reserves.memory_bytes);
                // After a crash, a task whose start was not recorded is adopted whatever the quota.
                if self.weather == Weather::Calm && was_recorded {
                    let quota = &self.case.quotas[namespace];
                    let memory = (quota.memory_bytes, execution.reserves.memory_bytes);
                    for (what, (limit, share)) in [("tasks", (quota.running_tasks, 1)), ("memory", memory)] {
                        usage.add(
                            format!("the quota of {what} in {namespace}"),
                            limit.unwrap_or(u64::MAX),
                            time,
                            share,
                        );
                    }
                }
            }
            if node.get("rate").is_some() {
                let claimed_at = self.witness.claimed_at[&execution.held.lease.unwrap()];
                usage.add(
                    format!("the rate in {namespace}"),
                    RATE_LIMIT as u64,
                    (claimed_at, claimed_at + RATE_PERIOD_MS),
                    1,
                );
            }
            let times = executions.iter().filter(|other| other.held.path == *path).count();
            assert!(
                times == 1 || node.get("at_most_once").is_none(),
                "`at_most_once` was broken: {run} `{path}` ran {times} times"
            );
        }
    }
}
