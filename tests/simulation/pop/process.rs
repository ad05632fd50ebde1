//! One life of a broker. Shards, the log, the store's threads, readers, the control thread and
//! clients take turns in an order that the seed picks.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use ringmq::broker::api::{CreateRequest, PopAction};
use ringmq::broker::features::fanout::Fanout;
use ringmq::broker::features::filter::recent::RecentFilters;
use ringmq::broker::features::owners::Owners;
use ringmq::broker::features::queues::{Concluded, Job, Queues, Update};
use ringmq::broker::features::replication::Output;
use ringmq::broker::features::topics;
use ringmq::broker::{Budget, Now};
use ringmq::message::QueueKey;
use ringmq::message::perm::{READ, WRITE};
use ringmq::store::catalog::{self, Catalog, Change};
use ringmq::store::commit_log::{Bar, Batch};
use ringmq::store::{Config, Opened};

use super::World;
use super::consumers::Asked;
use super::model::{Group, Held, MAX_DELIVERIES, QUEUES, TOPIC};
use super::shards::{Event, Shard};
use crate::shard_log::{Log, deal_lots};
use crate::verdict::{Verdict, ensure};

/// A broker with no new requests that is still busy after this many rounds never will be idle.
const MAX_IDLE_ROUNDS: usize = 5000;

/// Takes one turn, and says whether it had anything to do.
type Party<'a> = fn(&mut Process<'a>) -> Verdict<bool>;

pub struct Process<'a> {
    pub(super) world: &'a mut World,
    pub instant: Instant,
    pub budget: &'static Budget,
    pub owners: Owners,
    pub shards: Vec<Shard>,
    pub log: Log,
    fanout: Fanout,
    pub jobs: VecDeque<Job>,
    pub catalog: Catalog,
    is_editing: bool,
    pub filters: RecentFilters,
    /// Numbers requests and connections.
    pub counter: u64,
    pub asked: BTreeMap<u64, Asked>,
    pub held: Vec<Held>,
}

impl Drop for Process<'_> {
    /// Consumers outlive the broker, and keep their handles.
    fn drop(&mut self) {
        self.world.held = std::mem::take(&mut self.held);
    }
}

impl<'a> Process<'a> {
    pub(super) fn new(world: &'a mut World, config: Config, opened: Opened) -> Verdict<Self> {
        let (instant, random, budget) = (Instant::now(), &mut world.random, Budget::new(64 << 20));
        let owners = Owners { shards: random.u32(1..=3) };
        let in_flight =
            &Budget::new(if random.u8(..4) == 0 { 16 << 10 } else { 8 << 20 }).in_flight;
        let (bounds, offsets) = (opened.queues.clone(), opened.offsets.clone());
        let queues = Queues::for_shards(owners, bounds, offsets, (1000, in_flight), false);
        let shard = |queues| Shard { queues, inbox: VecDeque::new(), batch: Batch::default() };
        let mut process = Self {
            shards: queues.map(shard).collect(),
            fanout: Fanout::new(owners, 1 << random.u32(10..20)),
            catalog: opened.catalog.clone(),
            log: Log::new(opened, config.flush, instant)?,
            held: std::mem::take(&mut world.held),
            filters: RecentFilters::new(&budget.requests, 1 << 16),
            world,
            instant,
            budget,
            owners,
            jobs: VecDeque::new(),
            is_editing: false,
            counter: 0,
            asked: BTreeMap::new(),
        };
        process.lead()?;
        Ok(process)
    }

    /// The shards take over what the log has.
    fn lead(&mut self) -> Verdict {
        self.world.model.scan(&self.log.reader, &self.catalog, &self.world.disk)?;
        self.world.model.check_order()?;
        self.world.model.begin_reign();
        let lots = self.owners.deal(self.log.reader.pops().into_iter(), |it| it.queue);
        for (shard, lot) in self.shards.iter_mut().zip(lots) {
            shard.inbox.push_back(Event::Update(Update::Lead(lot)));
        }
        Ok(())
    }

    pub fn now(&self) -> Now {
        Now { instant: self.instant, wall: self.world.wall }
    }

    pub fn post_all(&mut self, update: Update) {
        self.shards.iter_mut().for_each(|it| it.inbox.push_back(Event::Update(update.clone())));
    }

    pub fn serve(&mut self, turns: u32) -> Verdict {
        let parties: [(Party, usize); 13] = [
            (Self::any_shard, 60),
            (Self::write, 40),
            (Self::post, 40),
            (Self::index, 8),
            (Self::maintain, 4),
            (Self::read, 16),
            (Self::produce, 8),
            (Self::pop_anything, 20),
            (Self::settle_one, 40),
            (Self::wait, 10),
            (Self::catch_up, 2),
            (Self::leave, 1),
            (Self::disturb, 3),
        ];
        let lots = deal_lots(&parties, &mut self.world.random);
        (0..turns).try_for_each(|_| lots[self.world.random.usize(..lots.len())](self).map(drop))
    }

    /// The broker does all that it can while the clock stands still.
    fn work(&mut self) -> Verdict {
        for _ in 0..MAX_IDLE_ROUNDS {
            let mut has_worked = false;
            for party in [Self::write, Self::post, Self::index, Self::maintain, Self::read] {
                has_worked |= party(self)?;
            }
            for shard in 0..self.shards.len() {
                has_worked |= self.turn(shard)?;
            }
            if !has_worked {
                return Ok(());
            }
        }
        Err("the broker never comes to rest".into())
    }

    /// Once the broker has nothing left to do, no POP sleeps through a message.
    fn catch_up(&mut self) -> Verdict<bool> {
        self.end_shortages();
        self.work()?;
        let is_idle = self.log.writer.batches().next().is_none();
        for asked in self.asked.values().filter(|_| is_idle) {
            let Asked::Pop { group, queue, topic, peer, .. } = asked else { continue };
            let is_current = self.catalog.topic(TOPIC).is_some_and(|it| it.id == topic.topic);
            let queues =
                queue.map_or(0..QUEUES, |it| it..it + 1).map(|queue| QueueKey { queue, ..*topic });
            for key in queues.filter(|_| is_current && !peer.is_closed()) {
                let id = self.catalog.group(group.name()).map(|it| it.id);
                let stats = self.shards[self.owners.of(key)].queues.stats(key, id, self.instant);
                if *group != Group::Ordered || stats.pop.is_none_or(|it| it.in_flight == 0) {
                    ensure!(stats.ready() == 0, "a POP of {group:?} sleeps through {key:?}");
                    let min = self.log.reader.bounds(key).start;
                    self.world.model.check_returned(*group, key, min, self.world.wall)?;
                }
            }
        }
        Ok(true)
    }

    /// Until the log has all that it has taken, and the index too.
    fn rest(&mut self) -> Verdict {
        self.work()?;
        while let Some(deadline) = self.log.writer.deadline() {
            self.pass(
                deadline.min(self.log.threads.due_at).saturating_duration_since(self.instant),
            );
            self.work()?;
        }
        Ok(())
    }

    /// The master is fenced, and one takes over that has its log and nothing of its memory.
    fn promote(&mut self) -> Verdict {
        self.world.disk.note("a promotion");
        self.world.disk.free();
        self.log.writer.bar(Some(Bar::Everything("fenced")), self.world.wall);
        self.post_all(Update::Resign);
        self.rest()?;
        self.lead()?;
        self.end_shortages();
        Ok(())
    }

    /// Consumers acknowledge all that they get. Then no message is left that its group has not had.
    pub fn drain(&mut self) -> Verdict {
        self.end_shortages();
        let take = PopAction::Take {
            max_records: 32,
            invisible: Duration::from_secs(60),
            from_first: true,
        };
        let mut quiet_rounds = 0;
        for _ in 0..MAX_IDLE_ROUNDS {
            self.held.clear();
            self.pass(Duration::from_millis(if quiet_rounds > 0 { 3100 } else { 1 }));
            Group::ALL
                .into_iter()
                .try_for_each(|it| self.pop(it, None, take, Duration::ZERO).map(drop))?;
            self.rest()?;
            quiet_rounds =
                if self.held.is_empty() && self.lag() == 0 { quiet_rounds + 1 } else { 0 };
            if self.held.is_empty() && self.lag() > 0 {
                self.pass(Duration::from_millis(600));
            }
            for held in std::mem::take(&mut self.held) {
                self.acknowledge(vec![held], None)?;
            }
            self.rest()?;
            if quiet_rounds == 3 {
                return self.check_nothing_is_left();
            }
        }
        Err(format!("the groups never finish, with a lag of {}", self.lag()).into())
    }

    fn queues(&self) -> Vec<QueueKey> {
        let topic = self.catalog.topic(TOPIC).into_iter();
        topic.flat_map(|it| (0..QUEUES).map(|queue| QueueKey { topic: it.id, queue })).collect()
    }

    fn lag(&self) -> u64 {
        let lag = |key, id| {
            self.shards[self.owners.of(key)].queues.stats(key, Some(id), self.instant).lag()
        };
        let of_queue = |key| self.catalog.groups().map(|group| lag(key, group.id)).sum::<u64>();
        self.queues().into_iter().map(of_queue).sum()
    }

    fn check_nothing_is_left(&mut self) -> Verdict {
        self.world.model.check_order()?;
        for (key, group) in self.queues().into_iter().flat_map(|key| Group::ALL.map(|it| (key, it)))
        {
            let owed = self.world.model.owed(group, key, self.log.reader.bounds(key).start).next();
            ensure!(owed.is_none(), "{group:?} has lost {owed:?} of {key:?}");
        }
        let is_closed = |it: &Asked| matches!(it, Asked::Pop { peer, .. } if peer.is_closed());
        ensure!(self.asked.values().all(is_closed), "a request is never answered");
        Ok(())
    }

    fn pass(&mut self, time: Duration) {
        // Whole milliseconds keep the two clocks together.
        let time = Duration::from_millis(time.as_micros().div_ceil(1000) as u64);
        (self.instant, self.world.wall) = (self.instant + time, self.world.wall.after(time));
    }

    fn end_shortages(&mut self) {
        self.world.disk.free();
        self.log.writer.bar(None, self.world.wall);
    }

    /// Has the control thread log a change, unless it is busy with another.
    fn edit(&mut self, change: Option<Change>) {
        let Some(change) = change.filter(|_| !self.is_editing) else { return };
        let mut batch = Batch::default();
        batch.push_change(change);
        self.log.writer.append(self.shards.len(), batch, self.world.wall);
        self.is_editing = true;
    }

    /// Creates the next of the groups and the topic that is missing.
    pub fn prepare(&mut self) -> Verdict<bool> {
        let missing = Group::ALL.into_iter().find(|it| self.catalog.group(it.name()).is_none());
        let decision = match missing.map(|it| topics::usual_group(it.name(), self.world.wall)) {
            Some(usual) => topics::put_group(
                &self.catalog,
                catalog::Group { max_retries: MAX_DELIVERIES.into(), ..usual },
            ),
            None => {
                let kind = if self.world.random.bool() { "+message.type=PRIORITY" } else { "" };
                topics::put_topic(
                    &self.catalog,
                    topics::plain_topic(TOPIC, QUEUES, READ | WRITE),
                    kind,
                )
            }
        };
        self.edit(decision.unwrap());
        Ok(true)
    }

    pub fn create(&mut self, request: CreateRequest) {
        let decision = match request {
            CreateRequest::PopFormat => topics::ensure_pop_format(&self.catalog),
            CreateRequest::DeadLetters(group) => {
                topics::ensure_dead_letter_topic(&self.catalog, &group)
            }
            request => panic!("nobody needs {request:?}"),
        };
        self.edit(decision.unwrap());
    }

    fn any_shard(&mut self) -> Verdict<bool> {
        let shard = self.world.random.usize(..self.shards.len());
        self.turn(shard)
    }

    fn write(&mut self) -> Verdict<bool> {
        self.log.write((&self.world.disk, &mut self.world.random), self.instant, |_| Ok(()))
    }

    /// Posts one of the log's outputs, so that shards may run between any two.
    fn post(&mut self) -> Verdict<bool> {
        match self.log.outputs.pop_front() {
            None => return Ok(false),
            Some(Output::Commit(commit)) => {
                for (shard, update) in self.fanout.committed(&commit, self.instant) {
                    self.shards[shard].inbox.push_back(Event::Update(update));
                }
            }
            Some(Output::Answer(origin, batch)) if origin == self.shards.len() => {
                self.is_editing = false;
                batch
                    .change(0)
                    .filter(|_| batch.outcomes()[0].is_ok())
                    .inspect(|it| self.catalog.apply(it));
            }
            Some(Output::Answer(origin, batch)) => {
                if let Some(shard) = self.shards.get_mut(origin) {
                    shard.inbox.push_back(Event::Appended(batch));
                }
            }
            Some(_) => return Err("the log answers a slave, and has none".into()),
        }
        Ok(true)
    }

    fn index(&mut self) -> Verdict<bool> {
        let has_worked = self.log.threads.index(self.instant, self.world.wall)?;
        self.world.model.scan(&self.log.reader, &self.catalog, &self.world.disk)?;
        Ok(has_worked)
    }

    fn maintain(&mut self) -> Verdict<bool> {
        let now = self.now();
        let has_worked = self.log.maintain(&self.world.disk, &mut self.world.random, now)?;
        for minimums in self.log.minimums.drain(..) {
            let lots = self.owners.deal(minimums.into_iter(), |(queue, _)| *queue);
            for (shard, lot) in self.shards.iter_mut().zip(lots) {
                shard.inbox.push_back(Event::Update(Update::Minimums(lot)));
            }
        }
        Ok(has_worked)
    }

    /// A reader runs any one job, so some jobs are very late.
    fn read(&mut self) -> Verdict<bool> {
        let at = self.world.random.choice(0..self.jobs.len());
        let Some(mut job) = at.and_then(|at| self.jobs.remove(at)) else { return Ok(false) };
        let answer = job.run(&self.log.reader).map_err(|_| "a POP waits for the index")?;
        let Concluded::ToOwner(queue, handoff) = job.conclude(answer) else {
            return Err("a reader answers a POP by itself".into());
        };
        self.world.disk.note("a reader goes back to the owner");
        self.shards[self.owners.of(queue)].inbox.push_back(Event::Handoff(handoff));
        Ok(true)
    }

    fn wait(&mut self) -> Verdict<bool> {
        let longest = if self.world.random.u8(..8) == 0 { 3000 } else { 60 };
        let pause = Duration::from_millis(self.world.random.u64(..longest));
        self.pass(pause);
        Ok(true)
    }

    fn disturb(&mut self) -> Verdict<bool> {
        match self.world.random.u8(..40) {
            0..3 => self.world.disk.fill(0),
            3..9 => self.log.writer.bar(Some(Bar::Everything("no writes")), self.world.wall),
            9..11 => self.log.writer.bar(Some(Bar::Messages("no messages")), self.world.wall),
            11 => self.edit(topics::delete_topic(&self.catalog, TOPIC).unwrap()),
            12..14 => _ = self.reset()?,
            14..16 => self.promote()?,
            _ => self.end_shortages(),
        }
        Ok(true)
    }
}
