//! A shard's turn around the broker's own logic, and the checks of what a queue's owner does.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringmq::broker::Budget;
use ringmq::broker::api::{Caller, Error, Reply, RequestTag, Send};
use ringmq::broker::features::deferred::{CheckPolicy, DelayLevels, Policy};
use ringmq::broker::features::filter::recent::RecentFilters;
use ringmq::broker::features::groups::subscriptions::Subscriptions;
use ringmq::broker::features::queues::{
    Effect, Operation, Queues, Request, Reset, Update, offset_records,
};
use ringmq::broker::features::routing::{AutoCreate, Route, Tables};
use ringmq::broker::features::send::{Admission, Settings, Submitted};
use ringmq::message::QueueKey;
use ringmq::store::Config;
use ringmq::store::catalog::GroupOffset;
use ringmq::store::commit_log::Batch;

use super::offsets::{Served, Version};
use super::process::Process;
use super::request::{Command, Response};
use crate::verdict::{Verdict, ensure};
use crate::workload::host;

/// A parked pull is answered within this time of the end of its wait.
const LATEST_WAKE: Duration = Duration::from_millis(40);
const AUTO_CREATE: AutoCreate = AutoCreate { topics: true, groups: true };

pub enum Event {
    Update(Update),
    Request(Caller, Request),
    Reset(Reset),
    Reply(Reply),
    Appended(Batch),
}

enum Append {
    /// With the number of its request.
    Send(u64, QueueKey),
    Offsets(Vec<Version>),
}

pub struct Shard {
    /// A reset's reply address is the versions that it has made.
    pub queues: Queues<Vec<Version>>,
    pub inbox: VecDeque<Event>,
    /// The numbers of the requests that have arrived on this shard's connections.
    pub arrived: VecDeque<u64>,
    admission: Admission,
    filters: RecentFilters,
    batch: Batch,
    /// The appends that have not come back, in order.
    appends: VecDeque<Append>,
    /// For each record of offsets among those, the reset that waits for it.
    pub watched: VecDeque<Option<Vec<Version>>>,
}

impl Shard {
    pub fn new(
        queues: Queues<Vec<Version>>,
        budget: &'static Budget,
        store: &Config,
        random: Rng,
    ) -> Self {
        let checks = CheckPolicy { timeout: Duration::ZERO, interval: Duration::ZERO, limit: 0 };
        let settings = Settings {
            store_host: host(),
            max_body_bytes: 4 << 20,
            segment_bytes: store.segment_bytes,
            deferred: Policy { levels: DelayLevels::USUAL.parse().unwrap(), checks },
        };
        let admission = Admission::new(settings, "cluster", random);
        let filters = RecentFilters::new(&budget.requests, budget.recent_filter_bytes());
        let (inbox, arrived, batch, appends, watched) = Default::default();
        Self { queues, inbox, arrived, admission, filters, batch, appends, watched }
    }

    pub fn forget_filters(&mut self, budget: &'static Budget) {
        self.filters = RecentFilters::new(&budget.requests, 0);
    }
}

impl Process<'_> {
    /// A shard sleeps until it has an event, a request or a deadline. False if it sleeps on.
    pub fn turn(&mut self, at: usize) -> Verdict<bool> {
        let (shard, now, clocks) = (&self.shards[at], self.instant, self.now());
        let is_due = shard.queues.deadline(now).is_some_and(|deadline| deadline <= now);
        let has_work = is_due || !shard.inbox.is_empty() || !shard.arrived.is_empty();
        if has_work {
            while let Some(event) = self.shards[at].inbox.pop_front() {
                self.handle(at, event)?;
                self.carry_out_effects(at)?;
            }
            self.shards[at].queues.poll(clocks);
            self.carry_out_effects(at)?;
            for _ in 0..self.world.random.u8(1..8) {
                let Some(number) = self.shards[at].arrived.pop_front() else { break };
                self.serve_arrived(at, number)?;
                self.carry_out_effects(at)?;
            }
            let batch = std::mem::take(&mut self.shards[at].batch);
            if !batch.is_empty() {
                self.log.writer.append(at, batch, self.world.wall);
            }
        }
        self.check_parked(at, now)?;
        Ok(has_work)
    }

    /// A shard that is about to sleep has no pull that a message or the clock should have woken.
    fn check_parked(&self, at: usize, now: Instant) -> Verdict {
        let queues = &self.shards[at].queues;
        if queues.deadline(now) == Some(now) {
            self.world.disk.note("a pull is postponed");
            return Ok(());
        }
        for (number, request) in &self.clients.requests {
            let (Some((queue, since)), Some((from, wait))) = (request.at_owner, request.pull())
            else {
                continue;
            };
            if self.owners.of(queue) != at || request.peer.is_closed() {
                continue;
            }
            let end = queues.stats(queue, None, now).bounds.end;
            let matches = self.world.messages.matching(queue, request.wants, from..end);
            ensure!(matches.is_empty(), "pull {number} of {queue:?} sleeps through {matches:?}");
            ensure!(now <= since + wait + LATEST_WAKE, "pull {number} outwaits its {wait:?}");
        }
        Ok(())
    }

    fn handle(&mut self, at: usize, event: Event) -> Verdict {
        let (now, queues) = (self.now(), &mut self.shards[at].queues);
        match event {
            Event::Update(update) => _ = queues.apply(&update, self.log.reader.indexed(), now),
            Event::Request(caller, request) => return self.serve_own(at, caller, request),
            Event::Reset(reset) => {
                let Reset { group, ref offsets, is_running, .. } = reset;
                let versions = Vec::from_iter(offsets.iter().map(|&(queue, target)| {
                    self.world.offsets.reset((queue, group), target, is_running)
                }));
                self.clients.unapplied_resets -= 1;
                queues.reset(reset, versions, now);
            }
            Event::Reply(reply) => self.write_reply(reply),
            Event::Appended(batch) => {
                queues.appended(&batch, now);
                // A reset that the operator hears of as done must outlast a crash.
                for outcome in batch.watched_outcomes() {
                    match (self.shards[at].watched.pop_front().flatten(), outcome) {
                        (Some(reset), Ok(())) => {
                            reset.into_iter().for_each(|it| self.world.offsets.logged(it))
                        }
                        (Some(_), Err(_)) => self.world.disk.note("a reset is refused"),
                        (None, _) => {}
                    }
                }
                for outcome in batch.outcomes() {
                    match (self.shards[at].appends.pop_front().ok_or("a stray outcome")?, outcome) {
                        (Append::Send(number, queue), Ok(placed)) => self
                            .clients
                            .respond(number, Response::Stored(queue, placed.queue_offset)),
                        (Append::Send(number, _), Err(refused)) => {
                            self.world.messages.refuse(self.clients.requests[&number].serials())?;
                            self.clients.respond(number, Response::Refused(refused.clone().into()))
                        }
                        (Append::Offsets(versions), Ok(_)) => {
                            versions.into_iter().for_each(|it| self.world.offsets.logged(it))
                        }
                        (Append::Offsets(_), Err(_)) => {
                            self.world.disk.note("the log refuses offsets")
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Serves a request on its connection's shard.
    fn serve_arrived(&mut self, at: usize, number: u64) -> Verdict {
        let (request, shard) = (&self.clients.requests[&number], &mut self.shards[at]);
        if request.peer.is_closed() {
            self.clients.requests.remove(&number);
            return Ok(());
        }
        let subscriptions = Subscriptions::default();
        let tables = Tables::new(&self.catalog, &subscriptions, AUTO_CREATE);
        let missing = match &request.command {
            Command::Send { topic, queue, serials, properties, body } => {
                let (topic, queue, is_batch) = (topic.as_bytes(), *queue, properties.is_empty());
                let send = Send { topic, queue, properties, is_batch, body, ..Send::default() };
                match shard.admission.submit(
                    &send,
                    &tables,
                    &host(),
                    &mut shard.batch,
                    self.world.wall,
                ) {
                    Ok(Submitted::Admitted(admitted)) => {
                        let queue = QueueKey {
                            topic: tables.topic(topic).unwrap().id,
                            queue: admitted.queue,
                        };
                        self.world.messages.admit(serials.clone(), queue);
                        shard.appends.push_back(Append::Send(number, queue));
                        return Ok(());
                    }
                    Ok(Submitted::Create(create)) => Ok(create),
                    Ok(Submitted::UnknownTopic) => tables.missing_topic(topic, String::new(), 0),
                    Err(error) => Err(error),
                }
            }
            Command::Queue(command) => {
                match tables.route(command.clone(), request.peer.id, &mut shard.filters) {
                    Ok(Route::Owner(routed)) => {
                        let bytes = self.world.random.usize(256..8192);
                        let caller = Caller::new(
                            request.peer.clone(),
                            RequestTag(number),
                            bytes,
                            self.instant,
                        );
                        let owner = self.owners.of(routed.queue);
                        if owner == at {
                            return self.serve_own(at, caller, routed);
                        }
                        self.shards[owner].inbox.push_back(Event::Request(caller, routed));
                        return Ok(());
                    }
                    Ok(Route::Create(create)) => Ok(create),
                    Err(error) => Err(error),
                }
            }
        };
        let response = missing.map(|create| self.create(create));
        self.clients
            .respond(number, response.map_or_else(Response::Refused, |()| Response::AskAgain));
        Ok(())
    }

    /// Serves a request on its queue's shard.
    fn serve_own(&mut self, at: usize, caller: Caller, request: Request) -> Verdict {
        let (now, queues) = (self.now(), &mut self.shards[at].queues);
        let asked = self.clients.requests.get_mut(&caller.reply_to.request.0).unwrap();
        let Request { queue, commit, .. } = request;
        let is_pull = matches!(request.operation, Operation::Pull(..));
        let key = self.catalog.group(asked.group).map(|group| (queue, group.id));
        (asked.key, asked.at_owner) = (key, Some((queue, now.instant)));
        (asked.queue, asked.end_then) =
            (Some(queue), queues.stats(queue, None, now.instant).bounds.end);
        queues.serve(caller, request, self.log.reader.indexed(), now);

        let (Some(key), offsets) = (key, &mut self.world.offsets) else { return Ok(()) };
        if let Some((_, offset)) =
            commit.filter(|_| !self.world.messages.doomed.contains(&queue.topic))
        {
            let stats = queues.stats(queue, Some(key.1), now.instant);
            let (queue_end, stored) = (stats.bounds.end, stats.committed);
            let served =
                Served { offset, resets_followed: asked.resets_followed, queue_end, stored };
            offsets.commit(key, served, &self.world.disk)?;
        }
        asked.stored_then = offsets.current(key);
        if is_pull {
            offsets.pull(key);
        }
        Ok(())
    }

    fn carry_out_effects(&mut self, at: usize) -> Verdict {
        for effect in Vec::from_iter(self.shards[at].queues.effects()) {
            match effect {
                Effect::Reply(reply) => {
                    self.leave_owner(&reply.caller)?;
                    match reply.caller.reply_to.shard as usize {
                        shard if shard == at => self.write_reply(reply),
                        shard => self.shards[shard].inbox.push_back(Event::Reply(reply)),
                    }
                }
                Effect::Read(job) => {
                    self.leave_owner(&job.caller)?;
                    self.jobs.push_back(job);
                }
                Effect::Log(offsets, reset) => self.log_offsets(at, &offsets, reset)?,
                Effect::Refuse(_, error) => return Err(format!("a reset fails: {error}").into()),
                Effect::Hand(..) | Effect::Append(_) | Effect::Create(_) => {
                    return Err("there is an effect of POP, and nobody POPs".into());
                }
            }
        }
        Ok(())
    }

    fn leave_owner(&mut self, caller: &Caller) -> Verdict {
        let number = caller.reply_to.request.0;
        let request = self.clients.requests.get_mut(&number).filter(|it| it.at_owner.is_some());
        let request = request.ok_or_else(|| format!("request {number} is answered twice"))?;
        request.at_owner = None;
        request.resets_then = request.key.map_or(0, |key| self.world.offsets.resets(key).len());
        Ok(())
    }

    fn log_offsets(
        &mut self,
        at: usize,
        offsets: &[GroupOffset],
        reset: Option<Vec<Version>>,
    ) -> Verdict {
        let shard = &mut self.shards[at];
        let promised =
            offsets.iter().filter(|it| !self.world.messages.doomed.contains(&it.queue.topic));
        let versions = promised.map(|it| self.world.offsets.version(it)).collect::<Verdict<_>>()?;
        let records = offset_records(offsets);
        assert!(records.len() <= 1, "the clients have too few offsets for a second record");
        if records.is_empty() {
            // The reset is answered at once, and so promises that its offsets are logged.
            reset.into_iter().flatten().for_each(|it| self.world.offsets.logged(it));
            return Ok(());
        }
        shard.appends.push_back(Append::Offsets(versions));
        shard.batch.push_watched(records);
        shard.watched.push_back(reset);
        Ok(())
    }

    fn write_reply(&mut self, mut reply: Reply) {
        let answer = std::mem::replace(&mut reply.answer, Error::shutting_down().into());
        self.clients.respond(reply.caller.reply_to.request.0, Response::Answer(answer));
        reply.settle();
    }
}
