//! The one loop that joins the links, the tickets and the tasks. The worker is the judge of its own free room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use droveway_proto::Error;
use droveway_proto::v1::coordinator_message::Kind as Heard;
use droveway_proto::v1::task_result::Outcome;
use droveway_proto::v1::worker_message::Kind as Said;
use droveway_proto::v1::{Elsewhere, Grant, Hello, Lease, Limits, Room, TaskResult};
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::task::JoinError;
use tokio_stream::StreamMap;

use super::directory::{ALONE, Directory, members_of};
use super::holdings::Holdings;
use super::link::{Event, Events, Link, Stream};
use super::turns::{Contender, Turns};
use crate::Shared;
use crate::lease::{LeaseState, Stop};
use crate::tickets::{Delivery, Free, Tickets, Transport};

const TICK: Duration = Duration::from_millis(100);
/// For tasks to stop and for their results to be confirmed.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    /// It takes no new task.
    Finishing,
    Stopping,
}

pub async fn serve(
    shared: &Arc<Shared>,
    hello: Hello,
    mut transport: Transport,
    grace: Duration,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (enter, phase) = watch::channel(Phase::Working);
    let mut worker = Working {
        shared,
        holdings: Holdings::new(shared, hello.slots as usize, hello.capacity.unwrap_or_default()),
        hello,
        directory: Directory::default(),
        has_warned: false,
        links: BTreeMap::new(),
        events: StreamMap::new(),
        tickets: Tickets::new(&mut transport),
        turns: Turns::default(),
        phase,
    };
    let served = tokio::select! {
        served = worker.work() => served,
        () = async {
            shutdown.await;
            enter.send_replace(Phase::Finishing);
            tokio::time::sleep(grace).await;
            enter.send_replace(Phase::Stopping);
            tokio::time::sleep(SHUTDOWN_PATIENCE).await;
        } => Ok(()),
    };
    worker.holdings.running.shutdown().await;
    served
}

struct Working<'a> {
    shared: &'a Arc<Shared>,
    hello: Hello,
    holdings: Holdings<'a>,
    directory: Directory,
    /// That no coordinator answers.
    has_warned: bool,
    /// Both are by the coordinator's epoch.
    links: BTreeMap<u64, Link>,
    events: StreamMap<u64, Events>,
    tickets: Tickets<'a>,
    turns: Turns,
    phase: watch::Receiver<Phase>,
}

fn is_a_refusal(error: &Error) -> bool {
    matches!(error, Error::Denied(_) | Error::Invalid(_))
}

impl Working<'_> {
    /// Returns `Ok` once the worker has shut down, and fails only if a coordinator refuses it.
    async fn work(&mut self) -> Result<(), Error> {
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let phase = *self.phase.borrow_and_update();
            if phase == Phase::Stopping {
                self.holdings.by_lease.values().for_each(|holding| holding.stop(Stop::Shutdown));
            }
            self.holdings.start_those_that_fit();
            self.shared.metrics.running.set(self.holdings.running.len() as i64);
            if self.may_end(phase) {
                return Ok(());
            }
            let free = if self.takes_tasks() { self.free() } else { Free { slots: 0, room: Room::default() } };
            tokio::select! {
                biased;
                _ = tick.tick() => self.tick(),
                Some(ended) = self.holdings.running.join_next() => self.report(ended),
                Some((epoch, event)) = self.events.next() => self.handle(epoch, event)?,
                answer = self.directory.answer() => self.learn(answer)?,
                taken = self.tickets.take(free) => self.claim(taken),
                Ok(()) = self.phase.changed() => {
                    if *self.phase.borrow() == Phase::Finishing && !self.holdings.running.is_empty() {
                        tracing::info!(tasks = self.holdings.running.len(), "shutting down once the running tasks have ended");
                    }
                }
            }
        }
    }

    fn takes_tasks(&self) -> bool {
        *self.phase.borrow() == Phase::Working && self.holdings.rests_until <= Instant::now()
    }

    fn may_end(&self, phase: Phase) -> bool {
        let is_idle =
            || self.holdings.by_lease.is_empty() && self.streams().all(|(_, stream)| stream.claims.is_empty());
        match phase {
            Phase::Working => false,
            Phase::Finishing => is_idle(),
            // With no coordinator to tell, there is nothing to wait for.
            Phase::Stopping => is_idle() || !self.links.values().any(Link::is_open),
        }
    }

    fn streams(&self) -> impl Iterator<Item = (u64, &Stream)> + Clone {
        self.links.iter().filter_map(|(epoch, link)| Some((*epoch, link.stream.as_ref()?)))
    }

    /// What each claim and each unfinished task reserves, with its coordinator.
    fn uses(&self) -> impl Iterator<Item = (Option<u64>, Room)> {
        let of_tasks = self.holdings.unfinished().map(|holding| (holding.coordinator, holding.reserves));
        of_tasks.chain(self.claims().map(|(epoch, claim)| (Some(epoch), claim.reserves)))
    }

    /// Those at a coordinator that has gone silent do not count, if there are others.
    fn claims(&self) -> impl Iterator<Item = (u64, &Delivery)> {
        let counted = self.streams().filter(|(_, stream)| self.links.len() == 1 || !stream.is_silent());
        counted.flat_map(|(epoch, stream)| stream.claims.iter().map(move |(_, claim)| (epoch, claim)))
    }

    fn free(&self) -> Free {
        let room = self.uses().map(|(_, reserves)| reserves).fold(self.hello.capacity.unwrap_or_default(), Room::less);
        let used_slots = self.holdings.used_slots() + self.claims().count();
        Free { slots: (self.hello.slots as usize).saturating_sub(used_slots), room }
    }

    fn tell_of_elsewhere(&mut self, epoch: u64) {
        if epoch == ALONE {
            return;
        }
        let others = self.uses().filter(|(coordinator, _)| *coordinator != Some(epoch));
        let (slots, reserved) =
            others.fold((0, Room::default()), |(slots, sum), (_, room)| (slots + 1, sum.plus(room)));
        if let Some(stream) = self.stream(epoch) {
            stream.tell_of(Elsewhere { slots, reserved: Some(reserved) });
        }
    }

    fn stream(&mut self, epoch: u64) -> Option<&mut Stream> {
        self.links.get_mut(&epoch)?.open()
    }

    fn tick(&mut self) {
        if !self.links.contains_key(&ALONE) {
            let lacks_a_link = self.links.is_empty() || !self.links.values().all(Link::is_open);
            self.directory.ask_if_due(&self.shared.client, lacks_a_link);
        }
        let faults: Vec<_> =
            self.streams().filter_map(|(epoch, stream)| Some((epoch, stream.check().err()?))).collect();
        for (epoch, fault) in faults {
            self.reconnect(epoch, &fault);
        }
        self.send_heartbeats();
        for epoch in self.links.keys().copied().collect::<Vec<_>>() {
            self.tell_of_elsewhere(epoch);
        }
    }

    fn send_heartbeats(&mut self) {
        let now = Instant::now();
        let oldest_claim_at = self.streams().filter_map(|(_, stream)| Some(stream.claims.front()?.0)).min();
        for (epoch, link) in &mut self.links {
            let Some(stream) = link.open() else { continue };
            let answers = stream.take_roll_call(oldest_claim_at);
            if answers.is_none() && now < stream.heartbeat_due_at {
                continue;
            }
            let (own, others): (Vec<_>, Vec<_>) =
                self.holdings.by_lease.values().partition(|holding| holding.coordinator == Some(*epoch));
            let leases = own.iter().filter_map(|holding| holding.held.lease).collect();
            stream.send_heartbeat(leases, others.iter().map(|holding| holding.held.clone()).collect(), answers);
        }
    }

    fn learn(&mut self, answer: Result<(), Error>) -> Result<(), Error> {
        match answer {
            Err(error) if is_a_refusal(&error) => return Err(error),
            Err(error) => {
                if self.links.is_empty() && !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!("{error}; trying again until it answers");
                }
            }
            Ok(()) if self.directory.members.is_none() => self.set_links([(ALONE, String::new())].into()),
            Ok(()) => self.follow_members(),
        }
        Ok(())
    }

    fn follow_members(&mut self) {
        let lists = self.streams().filter_map(|(_, stream)| stream.members.as_ref()).chain(&self.directory.members);
        self.set_links(members_of(lists));
    }

    fn set_links(&mut self, addresses: BTreeMap<u64, String>) {
        for (epoch, _) in self.links.extract_if(.., |epoch, _| !addresses.contains_key(epoch)) {
            self.events.remove(&epoch);
            self.holdings.disown(epoch);
        }
        for (epoch, address) in addresses {
            self.links.entry(epoch).or_insert_with(|| {
                let link = Link::new(address);
                self.events.insert(epoch, link.reach(&self.shared.client, epoch));
                link
            });
        }
        self.follow_links();
    }

    fn saver(&self) -> Option<u64> {
        self.streams().find(|(_, stream)| stream.lanes.is_saving).map(|(epoch, _)| epoch)
    }

    /// It pulls from every lane that a coordinator names. While one saves room for a task, only its lanes may reserve any.
    fn follow_links(&mut self) {
        let saver = self.saver();
        let mut lanes = Vec::new();
        for (epoch, stream) in self.streams() {
            let may_reserve = saver.is_none_or(|saver| saver == epoch);
            let named = stream.lanes.lanes.iter();
            lanes.extend(
                named.filter(|lane| may_reserve || lane.reserves.unwrap_or_default() == Room::default()).cloned(),
            );
        }
        self.tickets.set_lanes(lanes);
        self.shared.metrics.connected.set(self.links.values().any(Link::is_open).into());
    }

    fn reconnect(&mut self, epoch: u64, error: &Error) {
        let Some(link) = self.links.get_mut(&epoch) else { return };
        if link.pause.is_zero() {
            tracing::warn!("{error}; trying again until it answers");
        }
        link.disconnect();
        self.events.insert(epoch, link.reach(&self.shared.client, epoch));
        self.holdings.disown(epoch);
        self.follow_links();
    }

    fn handle(&mut self, epoch: u64, event: Event) -> Result<(), Error> {
        match event {
            Event::Reached(client) => {
                let held = self.holdings.by_lease.values().map(|holding| holding.held.clone()).collect();
                let now_ms = jiff::Timestamp::now().as_millisecond() as u64;
                self.hello.sent_at_ms = now_ms.max(self.hello.sent_at_ms + 1);
                if let Some(link) = self.links.get_mut(&epoch) {
                    self.events.insert(epoch, link.connect(client, Hello { held, ..self.hello.clone() }));
                }
            }
            Event::Heard(messages) => {
                for message in messages {
                    match message {
                        Ok(heard) => self.hear(epoch, heard),
                        Err(error) if is_a_refusal(&error) && self.stream(epoch).is_none() => return Err(error),
                        Err(error) => {
                            self.reconnect(epoch, &error);
                            break;
                        }
                    }
                }
                self.send_heartbeats();
            }
        }
        Ok(())
    }

    fn hear(&mut self, epoch: u64, heard: Heard) {
        let Some(link) = self.links.get_mut(&epoch) else { return };
        let Some(stream) = &mut link.stream else { return };
        match heard {
            Heard::Welcome(welcome) => {
                let address = Some(&*link.address).filter(|address| !address.is_empty());
                tracing::info!(address, "connected to the coordinator");
                stream.welcome = Some(welcome);
                link.pause = Duration::ZERO;
                self.follow_links();
            }
            Heard::Members(members) => {
                stream.members = Some(members);
                self.follow_members();
            }
            Heard::Lanes(lanes) => {
                stream.lanes = lanes;
                self.follow_links();
            }
            Heard::Offer(offer) => self.tickets.add(offer),
            Heard::Grant(grant) => self.take_grant(epoch, grant),
            Heard::Renewed(number) => {
                let Some(sent) = stream.take_heartbeat(number) else { return };
                let held = sent.leases.iter().filter_map(|lease| self.holdings.by_lease.get(lease));
                for holding in held.filter(|holding| holding.coordinator == Some(epoch)) {
                    holding.lease_state.send_modify(|lease_state| lease_state.deadline = sent.at + stream.lease());
                }
            }
            Heard::RollCall(roll_call) => {
                stream.roll_call = Some((Instant::now(), roll_call));
                stream.heartbeat_due_at = Instant::now();
            }
            Heard::Adopted(lease) => {
                let Some(holding) = self.holdings.by_lease.get_mut(&lease) else { return };
                if holding.coordinator.replace(epoch) != Some(epoch) {
                    holding.lease_state.send_modify(|lease_state| lease_state.adoptions += 1);
                    holding.result.iter().for_each(|result| stream.say(Said::Result(result.clone())));
                }
            }
            Heard::NotMine(lease) => self.look_for_the_owner(epoch, lease),
            Heard::Stop(lease) => {
                self.holdings.by_lease.get(&lease).iter().for_each(|holding| holding.stop(Stop::Cancelled))
            }
            Heard::Release(lease) => self.holdings.release(lease),
            Heard::Drain(draining) => self.set_draining(draining),
        }
    }

    fn take_grant(&mut self, epoch: u64, Grant { task, ticket }: Grant) {
        let Some(stream) = self.links.get_mut(&epoch).and_then(Link::open) else { return };
        let claim = stream.claims.iter().position(|(_, claim)| Some(claim.ticket) == ticket);
        let Some((claimed_at, claim)) = claim.and_then(|index| stream.claims.remove(index)) else { return };
        if task.is_none() && Turns::is_its_own(claim.ticket) {
            // The coordinator says so again if tasks still wait there.
            stream.lanes.lanes.iter_mut().filter(|lane| lane.name == claim.lane).for_each(|lane| lane.weight = 0);
        }
        self.tickets.acknowledge(claim.reply);
        let (Some(task), Some(welcome)) = (task, stream.welcome) else { return };
        let freeze_max = Duration::from_millis(welcome.freeze_ms);
        let lease_state = LeaseState { deadline: claimed_at + stream.lease(), freeze_max, stop: None, adoptions: 0 };
        self.holdings.add(epoch, task, welcome.limits.unwrap_or(Limits::USUAL), lease_state);
    }

    fn look_for_the_owner(&mut self, former: u64, lease: Lease) {
        let Some(holding) = self.holdings.by_lease.get_mut(&lease) else { return };
        if holding.coordinator.take_if(|own| *own == former).is_some() {
            for stream in self.links.values_mut().filter_map(Link::open) {
                stream.heartbeat_due_at = Instant::now();
            }
        }
    }

    fn set_draining(&mut self, draining: bool) {
        if std::mem::replace(&mut self.hello.draining, draining) != draining {
            tracing::info!("{}", if draining { "draining: no new task is taken" } else { "taking tasks again" });
        }
        for (_, link) in self.links.iter_mut().filter(|(epoch, _)| **epoch != ALONE) {
            link.stream.iter_mut().for_each(|stream| stream.say(Said::Draining(draining)));
        }
    }

    /// `None` unless tasks wait at the ticket's coordinator, and it is another's turn.
    fn turn_before(&mut self, delivery: &Delivery, free: Free) -> Option<(u64, Delivery)> {
        let saver = self.saver();
        let contender = |(epoch, stream): (u64, &Stream)| {
            let room = if saver.is_none_or(|saver| saver == epoch) { free.room } else { Room::default() };
            let lane = stream.lanes.waiting_beside(&delivery.lane, room).filter(|_| !stream.is_silent())?.clone();
            let running = self.uses().filter(|(coordinator, _)| *coordinator == Some(epoch)).count();
            Some(Contender { epoch, lane, running })
        };
        let contenders = self.streams().filter_map(contender).collect();
        self.turns.before(delivery, contenders)
    }

    /// A ticket names its coordinator. Where tasks wait at several, their weights decide whose the slot is.
    fn claim(&mut self, mut taken: Vec<Delivery>) {
        let claimed_at = Instant::now();
        let is_alone = self.links.contains_key(&ALONE);
        let has_others = self.links.len() > 1;
        taken.sort_by_key(|delivery| delivery.ticket.epoch);
        let mut told = None;
        let mut has_taken_a_turn = false;
        for mut delivery in taken {
            let mut epoch = if is_alone { ALONE } else { delivery.ticket.epoch };
            // An offer cannot be given back.
            if has_others
                && delivery.reply.is_some()
                && self.stream(epoch).is_some_and(|stream| stream.has_tasks_waiting())
            {
                let free = self.free();
                if has_taken_a_turn && free.fits(delivery.reserves) == 0 {
                    self.tickets.pass_over(delivery.reply);
                    continue;
                }
                if let Some((other, turn)) = self.turn_before(&delivery, free) {
                    self.tickets.pass_over(std::mem::replace(&mut delivery, turn).reply);
                    epoch = other;
                    has_taken_a_turn = true;
                }
            }
            if told.replace(epoch) != Some(epoch) {
                self.tell_of_elsewhere(epoch);
            }
            match self.links.get_mut(&epoch).map(Link::open) {
                // A coordinator offers no more until its offers are claimed, so those are claimed though it is silent.
                Some(Some(stream)) if !(has_others && stream.is_silent() && delivery.reply.is_some()) => {
                    stream.say(Turns::claim_of(&delivery, None));
                    stream.claims.push_back((claimed_at, delivery));
                }
                Some(_) => self.tickets.put_back(delivery.reply),
                // Its coordinator has gone.
                None => self.tickets.acknowledge(delivery.reply),
            }
        }
    }

    /// One that no coordinator answers for is sent when one adopts it.
    fn report(&mut self, ended: Result<TaskResult, JoinError>) {
        let Some(holding) = self.holdings.finish(ended) else { return };
        let stream = holding.coordinator.and_then(|epoch| self.links.get_mut(&epoch)?.open());
        let (Some(stream), Some(result)) = (stream, &holding.result) else { return };
        stream.say(Said::Result(result.clone()));
        // What has failed here is better tried again by any worker.
        if let (Some(Outcome::Success(_)), Some(lease)) = (&result.outcome, result.lease) {
            self.claim_after(lease);
        }
    }

    /// Asks for the next task in the same trip. With several coordinators or lanes, only tickets say whose turn it is.
    fn claim_after(&mut self, result: Lease) {
        if !self.takes_tasks() || self.links.len() > 1 {
            return;
        }
        let free = self.free();
        let Some(stream) = self.links.values_mut().find_map(Link::open) else { return };
        let [lane] = &stream.lanes.lanes[..] else { return };
        if free.fits(lane.reserves.unwrap_or_default()) == 0 {
            return;
        }
        let claim = self.turns.own_ticket(lane.clone());
        stream.say(Turns::claim_of(&claim, Some(result)));
        stream.claims.push_back((Instant::now(), claim));
    }
}
