//! The way of a task from its dispatch to its claim.

use droveway_proto::subjects::queue_of;
use droveway_proto::v1::coordinator_message::Kind as ToWorker;
use droveway_proto::v1::{Lanes, Ticket, lanes};
use droveway_workflow::machine::Attempt;

use super::state::{Action, Board, Number, Phase, State};
use crate::dispatch::gates::{Key, Party};
use crate::dispatch::job::RunPermit;
use crate::dispatch::lane::{Lane, STARVED_MS};
use crate::dispatch::notice::Notice;
use crate::dispatch::roster::WorkerId;
use crate::dispatch::shape::Shape;
use crate::dispatch::time::Now;
use crate::namespace::Namespace;
use crate::run_id::RunId;
use crate::store::RateStart;

/// How long workers go on pulling from an empty lane that is not a queue's own.
const LANE_IDLE_MS: u64 = 60_000;

impl Board {
    pub fn acquire(&mut self, run: &RunId, request: RunPermit, now: Now) {
        let RunPermit { namespace, permit, is_held, priority, group } = request;
        if self.phase(&namespace).is_none() {
            return;
        }
        let key = Key::Runs(namespace.clone(), permit.key);
        let party = Party::Run(run.clone());
        if is_held || self.gates.holds(&key, &party) {
            self.gates.hold(&key, party);
            self.notify(namespace, run.clone(), Notice::Permitted);
        } else {
            self.gates.line_up(&key, party, permit.limit, priority, &group);
            self.admit(&key, now);
        }
        self.run_keys.insert(run.clone(), key);
    }

    pub fn release_run(&mut self, run: &RunId, now: Now) {
        if let Some(key) = self.run_keys.remove(run) {
            self.gates.leave(&key, &Party::Run(run.clone()));
            self.admit(&key, now);
        }
    }

    /// A start from before a restart, which still counts against its rate limit. `time_ms` is the time of day.
    pub fn note_start(&mut self, start: RateStart, time_ms: u64, now: Now) {
        let key = Key::Rate(Namespace::stored(&start.namespace), start.key);
        self.gates.cool(&key, now + start.until_ms.saturating_sub(time_ms));
    }

    pub(super) fn admit(&mut self, key: &Key, now: Now) {
        if self.phase(key.namespace()) != Some(Phase::Open) {
            return;
        }
        while let Some(party) = self.gates.admit(key, now) {
            match party {
                Party::Run(run) => self.notify(key.namespace().clone(), run, Notice::Permitted),
                Party::Task(number) => self.advance(number, now),
            }
        }
    }

    /// Lines a task up at the next gate that it has not passed, or in its lane.
    pub(super) fn advance(&mut self, number: Number, now: Now) {
        let entry = self.entry(number);
        let party = Party::Task(number);
        let priority = entry.job.assignment.node.placement().priority;
        let group = entry.job.group.clone();
        if let Some((key, limit)) = entry.gates().find(|(key, _)| !self.gates.holds(key, &party)) {
            self.gates.line_up(&key, party, limit, priority, &group);
            return self.admit(&key, now);
        }
        if self.phase(entry.job.namespace()) != Some(Phase::Open) {
            return;
        }
        let namespace = entry.job.namespace().clone();
        let name = entry.shape.lane_name();
        if !self.lanes.contains_key(&name) {
            self.add_lane(entry.shape.clone(), now);
            // Otherwise the transport and the workers hear of it when one comes that can serve it.
            if self.lanes[&name].slots > 0 {
                self.actions.push_back(Action::Declare { lane: name.clone() });
                self.tell_all_their_lanes();
            }
        }
        let Some(lane) = self.lanes.get_mut(&name) else { return };
        lane.push(&namespace, number, priority, &group, now);
        // Its ticket is behind those of the other coordinators, and must not wait for the next tick to overtake them.
        let is_news = !self.is_alone && lane.told_weight == Some(0) && !self.is_fenced;
        let is_crowded_out = is_news && !self.workers.0.values().any(|worker| worker.has_room_for(&lane.shape));
        if is_crowded_out && self.weigh_lanes() {
            self.tell_all_their_lanes();
        }
        self.publish(&name, now);
    }

    /// Takes a task that is queued out of its lane.
    pub(super) fn leave_lane(&mut self, number: Number) {
        let queued = self.entries.get(&number).filter(|entry| matches!(entry.state(), State::Queued));
        if let Some(entry) = queued
            && let Some(lane) = self.lanes.get_mut(&entry.shape.lane_name())
        {
            lane.remove(entry.job.namespace(), number);
        }
    }

    /// Spends a ticket, and takes the next task of its queue that this worker has room for.
    pub(super) fn redeem(&mut self, id: &WorkerId, ticket: Ticket, now: Now) -> Option<Number> {
        let number = (ticket.epoch == self.epoch).then_some(ticket.number)?;
        let name = self.take_offer(id, number).or_else(|| self.take_published(number, now))?;
        let number = self.take_next(queue_of(&name), id, now);
        // Otherwise that follows the lease, which changes what the quota allows.
        if number.is_none_or(|number| self.entry(number).shape.lane_name() != name) {
            self.publish(&name, now);
        }
        number
    }

    /// The same, for a worker that has passed another coordinator's ticket over.
    pub(super) fn take_turn(&mut self, id: &WorkerId, name: &str, now: Now) -> Option<Number> {
        let number = self.take_next(queue_of(name), id, now);
        // The lane may have closed meanwhile, and the task be from another.
        if let Some(lane) = self.lanes.get_mut(name) {
            lane.note_turn(now);
            lane.told_weight = lane.told_weight.filter(|_| number.is_some());
        }
        number
    }

    /// Returns the ticket's lane, unless it is stale.
    fn take_published(&mut self, ticket: u64, now: Now) -> Option<String> {
        let (name, lane) =
            self.lanes.iter_mut().find_map(|(name, lane)| lane.redeem(ticket, now).then_some((name, lane)))?;
        if std::mem::take(&mut lane.is_stalled) {
            self.actions.push_back(Action::Recovered { lane: name.clone() });
        }
        Some(name.clone())
    }

    pub(super) fn publish(&mut self, name: &str, now: Now) {
        let claims_due = self.claims_due_in(name);
        let Some(lane) = self.lanes.get_mut(name).filter(|_| !self.is_fenced && !self.is_stopping) else { return };
        for _ in claims_due..lane.tickets_lacking(&self.accounts) {
            self.last_number += 1;
            lane.note_ticket(self.last_number, now);
            let ticket = Ticket { epoch: self.epoch, number: self.last_number };
            self.actions.push_back(Action::Publish { lane: name.to_owned(), ticket });
        }
    }

    fn add_lane(&mut self, shape: Shape, now: Now) {
        let slots = self.workers.slots_for(&shape);
        self.lanes.entry(shape.lane_name()).or_insert_with(|| Lane::new(shape, now)).slots = slots;
    }

    pub(super) fn welcome_to_lanes(&mut self, id: &WorkerId, now: Now) {
        let queues = self.workers.0.get(id).map(|worker| worker.queues.clone()).unwrap_or_default();
        queues.into_iter().for_each(|queue| self.add_lane(Shape { queue, ..Shape::default() }, now));
        let Some(lanes) = self.lanes_of(id) else { return };
        self.actions.extend(lanes.lanes.iter().map(|lane| Action::Declare { lane: lane.name.clone() }));
        self.send(id, ToWorker::Lanes(lanes));
        self.resize_lanes(now);
    }

    fn lanes_of(&self, id: &WorkerId) -> Option<Lanes> {
        let worker = self.workers.0.get(id)?;
        let served = self
            .lanes
            .iter()
            .filter(|(_, lane)| worker.slots_for(&lane.shape) > 0 && !worker.is_saving_against(&lane.shape));
        let lanes = served
            .map(|(name, lane)| lanes::Lane {
                name: name.clone(),
                reserves: Some(worker.share(&lane.shape)),
                weight: lane.told_weight.unwrap_or(0),
            })
            .collect();
        Some(Lanes { lanes, is_saving: worker.saving_for.is_some() })
    }

    fn tell_all_their_lanes(&mut self) {
        let told: Vec<_> = self
            .workers
            .0
            .keys()
            .filter_map(|id| Some(Action::Send { worker: id.clone(), message: ToWorker::Lanes(self.lanes_of(id)?) }))
            .collect();
        self.actions.extend(told);
    }

    pub(super) fn resize_lanes(&mut self, now: Now) {
        self.lanes.values_mut().for_each(|lane| lane.slots = self.workers.slots_for(&lane.shape));
        self.lanes.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| self.publish(name, now));
    }

    /// Replaces the tickets that the transport seems to have lost, and closes the lanes that have gone out of use.
    pub(super) fn tend_lanes(&mut self, now: Now) {
        let has_room = |shape: &Shape| {
            self.workers.0.values().any(|worker| worker.has_room_for(shape) && now < worker.heard_at + self.lease_ms)
        };
        let mut short = Vec::new();
        for (name, lane) in &mut self.lanes {
            let was_stalled = lane.is_stalled;
            short.extend(lane.write_off_lost(now, has_room).then(|| name.clone()));
            self.actions.extend((lane.is_stalled != was_stalled).then(|| Action::Stalled { lane: name.clone() }));
        }
        for name in short {
            self.actions.push_back(Action::Declare { lane: name.clone() });
            self.publish(&name, now);
        }
        let before = self.lanes.len();
        self.lanes.retain(|_, lane| {
            !lane.lines.is_empty() || (lane.slots > 0 && (lane.shape.is_plain() || now < lane.used_at + LANE_IDLE_MS))
        });
        self.shares.retain(|queue, _| self.lanes.contains_key(queue));
        self.save_quota(now);
        let have_weights_changed = self.weigh_lanes();
        if self.save_room(now) || have_weights_changed || self.lanes.len() < before {
            self.tell_all_their_lanes();
        }
    }

    /// Has one worker save its room for each lane that is starved of it. Returns whether anything changed.
    fn save_room(&mut self, now: Now) -> bool {
        let accounts = &self.accounts;
        let idle = self.lanes.values_mut().filter(|lane| lane.ready(accounts).next().is_none());
        idle.for_each(|lane| lane.waiting_since = now);
        let reserving = || self.lanes.values().filter(|lane| lane.shape.reserves_room());
        // Priority counts only within a namespace.
        let is_outranked = |lane: &Lane, namespace, priority| {
            let beside = reserving().filter(|other| other.shape.queue == lane.shape.queue);
            beside.filter_map(|other| other.lines.get(namespace)).any(|line| line.priority() > priority)
        };
        let starved: Vec<&Shape> = reserving()
            .filter(|lane| now >= lane.waiting_since + STARVED_MS)
            .filter(|lane| {
                lane.ready(accounts).any(|(namespace, line, _)| !is_outranked(lane, namespace, line.priority()))
            })
            .map(|lane| &lane.shape)
            .collect();
        let mut has_changed = false;
        for worker in self.workers.0.values_mut() {
            let is_over = |shape: &mut Shape| worker.draining || !starved.contains(&&*shape);
            has_changed |= worker.saving_for.take_if(is_over).is_some();
        }
        for shape in starved {
            if self.workers.0.values().all(|worker| worker.saving_for.as_ref() != Some(shape))
                && let Some(worker) = self
                    .workers
                    .0
                    .values_mut()
                    .find(|worker| worker.saving_for.is_none() && worker.slots_for(shape) > 0)
            {
                worker.saving_for = Some(shape.clone());
                has_changed = true;
            }
        }
        has_changed
    }

    /// Why a queued attempt has not started.
    pub fn reason(&self, run: RunId, attempt: Attempt) -> Option<String> {
        let number = self.by_attempt.get(&(run, attempt))?;
        let entry = self.entries.get(number).filter(|entry| matches!(entry.state(), State::Queued))?;
        entry
            .gates()
            .find_map(|(key, _)| self.gates.reason(&key, &Party::Task(*number)))
            .or_else(|| self.accounts.get(entry.job.namespace())?.reason(&entry.shape))
            .or_else(|| Some(self.workers.reason(&entry.shape)))
    }

    pub fn reason_of_run(&self, run: &RunId) -> Option<String> {
        self.gates.reason(self.run_keys.get(run)?, &Party::Run(run.clone()))
    }
}
