//! The real scheduler as a party of its own, with the clients who ask things of it.

mod turns;
mod witness;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq::broker::features::deferred::{
    CheckPolicy, DeferredCommand, Effect, Scheduler, Verdict as Decision,
};
use ringmq::message::record::Record;
use ringmq::message::{LogOffset, Timestamp};
use ringmq::store::catalog::Catalog;
use ringmq::store::commit_log::Batch;
use ringmq::store::deferred::{DeferredId, Kind};
use ringmq::store::{Applied, Opened};
use tokio::sync::oneshot;

use self::witness::{Answer, Witness};
use crate::ledger::{Append, Ledger};
use crate::run::World;
use crate::verdict::Verdict;
use crate::workload::{PRODUCERS, host};

/// The scheduler's thread looks at the wall clock this often, while it waits for some time.
const LONGEST_SLEEP_MS: u64 = 1000;

pub type ReplyTo = oneshot::Sender<Answer>;

/// Runs one whole step, and returns its batch. `send` says whether a check has found a producer.
pub fn step(
    scheduler: &mut Scheduler<ReplyTo>,
    catalog: &Catalog,
    now: Timestamp,
    mut send: impl FnMut(DeferredId, &Record) -> bool,
) -> Option<Batch> {
    scheduler.step(catalog, now);
    let mut appended = None;
    while let Some(effect) = scheduler.next_effect() {
        match effect {
            Effect::Append(batch) => assert!(appended.replace(batch).is_none(), "a second batch"),
            Effect::Answer(to, answer) => _ = to.send(answer),
            Effect::Check(check) => {
                let was_sent = send(check.half, &check.message.record().unwrap());
                scheduler.checked(check, was_sent, catalog, now);
            }
        }
    }
    appended
}

enum Event {
    Committed(Arc<Applied>),
    Appended(Batch),
    DeferredCommand(DeferredCommand, ReplyTo),
    ProducerJoined,
}

pub struct SchedulerThread {
    scheduler: Scheduler<ReplyTo>,
    events: VecDeque<Event>,
    pub wake_at: Option<Instant>,
    /// Its batch on the way to the log, and what is in it.
    pub lane: Option<(Batch, Vec<Append>)>,
    /// As of the committed log, which ends here.
    catalog: Catalog,
    committed: LogOffset,
    /// It has heard of all holds before this.
    told: LogOffset,
    has_producer: bool,
    pub witness: Witness,
}

impl SchedulerThread {
    pub fn new(opened: &Opened, policy: CheckPolicy, ledger: &Ledger, now: Instant) -> Self {
        Self {
            scheduler: Scheduler::new(opened.deferred.clone(), host(), policy),
            events: VecDeque::new(),
            wake_at: Some(now),
            lane: None,
            catalog: opened.catalog.clone(),
            committed: opened.reader.indexed(),
            told: opened.reader.indexed(),
            has_producer: false,
            witness: Witness::new(policy.limit, ledger),
        }
    }

    pub fn commit(&mut self, frame: &Arc<Applied>) {
        frame.changes.iter().for_each(|change| self.catalog.apply(change));
        self.committed = frame.end.offset;
        if !frame.deferred.is_empty() {
            self.events.push_back(Event::Committed(frame.clone()));
        }
    }

    pub fn give_back(&mut self, batch: Batch) {
        self.events.push_back(Event::Appended(batch));
    }

    pub fn set_producer(&mut self, is_there: bool) {
        if !std::mem::replace(&mut self.has_producer, is_there) && is_there {
            self.events.push_back(Event::ProducerJoined);
        }
    }

    /// It still runs the commands that it has been sent.
    pub fn stop(&mut self) {
        self.scheduler.stop();
    }

    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle() && self.events.is_empty()
    }

    /// One round of the scheduler's thread. False if it sleeps on.
    pub fn turn(&mut self, world: &mut World, now: Instant) -> Verdict<bool> {
        if self.events.is_empty() && self.wake_at.is_none_or(|at| now < at) {
            return Ok(false);
        }
        let wall = world.wall;
        let arrived = world.random.usize(1..=8).min(self.events.len());
        for event in self.events.drain(..arrived) {
            match event {
                Event::Committed(frame) => {
                    self.scheduler.written(&frame.deferred);
                    self.told = frame.end.offset;
                }
                Event::Appended(batch) => self.scheduler.appended(batch, wall),
                Event::DeferredCommand(command, reply_to) => {
                    self.scheduler.submit(command, reply_to)
                }
                Event::ProducerJoined => self.scheduler.producer_joined(PRODUCERS, wall),
            }
        }
        let (mut checks, has_producer) = (Vec::new(), self.has_producer);
        let check = |deferred_id, record: &Record| {
            checks.extend(has_producer.then(|| (deferred_id, record.as_bytes().to_vec())));
            has_producer
        };
        let batch = step(&mut self.scheduler, &self.catalog, wall, check);
        let sleep_ms = self.scheduler.deadline().map(|at| LONGEST_SLEEP_MS.min(at - wall));
        self.wake_at = sleep_ms.map(|ms| now + Duration::from_millis(ms));

        let ledger = &world.model.latest;
        self.witness.hear_answers(ledger, &world.disk)?;
        let bytes = batch.as_ref().map_or(&[][..], Batch::bytes);
        let appends =
            self.witness.examine(bytes, &checks, (self.told, &self.catalog), wall, world)?;
        if let Some(batch) = batch {
            assert!(self.lane.replace((batch, appends)).is_none(), "the lane holds one batch");
        }
        for (deferred_id, _) in checks {
            if world.random.u8(..3) == 0 {
                self.speak_of(deferred_id, world);
            }
        }
        Ok(true)
    }

    /// A client does something that concerns the scheduler.
    pub fn request(&mut self, world: &mut World) {
        let World { random, model, workload, wall, .. } = world;
        let Ledger { summary, fates, .. } = &model.latest;
        let deferred_id = match random.u8(..8) {
            0 => return self.set_producer(random.bool()),
            1 | 2 => {
                let Some(topic) = random.choice(summary.topics.values()) else { return };
                let hold = workload.hold(topic, Kind::Timer, *wall);
                let due = random.bool().then_some(hold.due);
                return self.ask(DeferredCommand::Store { encoded: hold.encoded, due }, true);
            }
            // After the clock is set back, a timer that has been delivered seems not to be due yet.
            3 => fates.keys().find(|it| it.kind == Kind::Timer && it.due > *wall),
            4 => random.choice(fates.keys()),
            _ => random.choice(summary.held.keys()),
        };
        // Nobody can name a message before it has been acknowledged.
        if let Some(&deferred_id) =
            deferred_id.filter(|deferred_id| deferred_id.log_offset < self.committed)
        {
            (0..world.random.u8(1..=3)).for_each(|_| self.speak_of(deferred_id, world));
        }
    }

    /// Recalls a timer or decides a half message, now and then in a stranger's name.
    fn speak_of(&mut self, deferred_id: DeferredId, World { random, .. }: &mut World) {
        let is_genuine = random.u8(..8) != 0;
        let name = |right: String| if is_genuine { right } else { "stranger".into() };
        let command = match deferred_id.kind {
            Kind::Timer => DeferredCommand::Recall {
                timer: deferred_id,
                unique_key: name(deferred_id.due.to_string()),
                by: None,
            },
            Kind::Half => DeferredCommand::Decide {
                half: deferred_id,
                group: name(PRODUCERS.into()),
                verdict: if random.bool() { Decision::Commit } else { Decision::Rollback },
                by: None,
            },
        };
        self.ask(command, is_genuine);
    }

    fn ask(&mut self, command: DeferredCommand, is_genuine: bool) {
        let (reply_to, answer) = oneshot::channel();
        self.witness.expect(&command, is_genuine, answer);
        self.events.push_back(Event::DeferredCommand(command, reply_to));
    }
}
