//! One life of a broker. Shards, the log, the store's threads, readers, the control thread and
//! clients take turns in an order that the seed picks.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringmq::broker::api::{Answer, CreateRequest, Error, PullResult, Pulled};
use ringmq::broker::features::fanout::Fanout;
use ringmq::broker::features::owners::Owners;
use ringmq::broker::features::queues::{Job, Queues, Update};
use ringmq::broker::features::replication::Output;
use ringmq::broker::features::topics;
use ringmq::broker::{Budget, Now};
use ringmq::message::perm::{READ, WRITE};
use ringmq::store::catalog::{Catalog, Change};
use ringmq::store::commit_log::{Bar, Batch};
use ringmq::store::{Config, Opened};

use super::World;
use super::clients::{Clients, QUEUES, TOPICS};
use super::shard::{Event, Shard};
use crate::shard_log::{Log, deal_lots};
use crate::verdict::{Verdict, ensure};

/// A broker with no new requests that is still busy after this many rounds never will be idle.
const MAX_IDLE_ROUNDS: usize = 2000;

/// Takes one turn, and says whether it had anything to do.
type Party<'a> = fn(&mut Process<'a>) -> Verdict<bool>;

pub struct Process<'a> {
    pub(super) world: &'a mut World,
    /// Only distances between instants reach the broker, so they do not spoil a replay.
    pub instant: Instant,
    pub budget: &'static Budget,
    /// Whether the budget is so small that requests may be refused for lack of memory.
    pub is_tight: bool,
    pub owners: Owners,
    pub shards: Vec<Shard>,
    pub log: Log,
    fanout: Fanout,
    pub jobs: VecDeque<Job>,
    /// What the control thread has published.
    pub catalog: Catalog,
    /// Whether the control thread has a batch on its way, and that batch once it is back.
    is_editing: bool,
    edited: Option<Batch>,
    pub clients: Clients,
}

impl<'a> Process<'a> {
    pub(super) fn new(world: &'a mut World, config: Config, opened: Opened) -> Verdict<Self> {
        let (instant, random) = (Instant::now(), &mut world.random);
        let (owners, is_tight) = (Owners { shards: random.u32(1..=3) }, random.u8(..4) == 0);
        let budget = Budget::new(if is_tight { 256 << 10 } else { 64 << 20 });
        let (bounds, offsets) = (opened.queues.clone(), opened.offsets.clone());
        let limits = (budget.max_offsets(), &budget.in_flight);
        let queues = Queues::for_shards(owners, bounds, offsets, limits, false);
        let shards = queues.map(|it| Shard::new(it, budget, &config, random.fork())).collect();
        Ok(Self {
            fanout: Fanout::new(owners, 1 << random.u32(10..20)),
            catalog: opened.catalog.clone(),
            log: Log::new(opened, config.flush, instant)?,
            world,
            instant,
            budget,
            is_tight,
            owners,
            shards,
            jobs: VecDeque::new(),
            is_editing: false,
            edited: None,
            clients: Clients::default(),
        })
    }

    pub fn now(&self) -> Now {
        Now { instant: self.instant, wall: self.world.wall }
    }

    pub fn post_all(&mut self, update: Update) {
        self.shards.iter_mut().for_each(|it| it.inbox.push_back(Event::Update(update.clone())));
    }

    pub fn serve(&mut self, turns: u32) -> Verdict {
        let parties: [(Party, usize); 13] = [
            (Self::any_shard, 40),
            (Self::write, 30),
            (Self::post, 30),
            (Self::index, 6),
            (Self::maintain, 4),
            (Self::read, 10),
            (Self::control, 6),
            (Self::deliver, 30),
            (Self::produce, 12),
            (Self::consume, 30),
            (Self::administer, 3),
            (Self::wait, 6),
            (Self::disturb, 1),
        ];
        let lots = deal_lots(&parties, &mut self.world.random);
        (0..turns).try_for_each(|_| lots[self.world.random.usize(..lots.len())](self).map(drop))
    }

    /// Once nothing is lacking, all requests must be answered, all offsets logged, and all memory
    /// given back.
    pub fn settle(&mut self) -> Verdict {
        self.end_shortages();
        for _ in 0..MAX_IDLE_ROUNDS {
            let parties: [Party; 7] = [
                Self::write,
                Self::post,
                Self::index,
                Self::maintain,
                Self::read,
                Self::control,
                Self::deliver,
            ];
            let mut has_worked = false;
            for party in parties {
                has_worked |= party(self)?;
            }
            for shard in 0..self.shards.len() {
                has_worked |= self.turn(shard)?;
            }
            if has_worked {
                continue;
            }
            let shards = self.shards.iter().filter_map(|it| it.queues.deadline(self.instant));
            let writer = self.log.writer.deadline();
            let Some(deadline) = shards.chain(writer).min() else { return self.check_at_rest() };
            self.pass(
                deadline.min(self.log.threads.due_at).saturating_duration_since(self.instant),
            );
        }
        Err("the broker never comes to rest".into())
    }

    fn check_at_rest(&mut self) -> Verdict {
        self.clients.check_all_answered()?;
        ensure!(self.shards.iter().all(|it| it.watched.is_empty()), "a reset is never answered");
        self.world.offsets.check_all_logged(&self.world.messages)?;
        for peer in self.clients.open_peers() {
            let charged = peer.request_bytes.load(Relaxed) + peer.in_transit.load(Relaxed);
            ensure!(charged == 0, "{:?} is left with a charge of {charged} bytes", peer.id);
        }
        self.shards.iter_mut().for_each(|shard| shard.forget_filters(self.budget));
        let free = [self.budget.requests.free(), self.budget.output.free()];
        ensure!(free == [self.budget.bytes / 8; 2], "the pools are left with {free:?} free");
        Ok(())
    }

    fn pass(&mut self, time: Duration) {
        self.instant += time;
        self.world.wall = self.world.wall.after(time);
    }

    fn end_shortages(&mut self) {
        self.world.disk.free();
        self.log.writer.bar(None, self.world.wall);
    }

    /// Has the control thread log a change, unless it is busy with another.
    pub fn edit(&mut self, change: Option<Change>) {
        let Some(change) = change.filter(|_| !self.is_editing) else { return };
        if let Change::DeleteTopic { id, .. } = change {
            self.world.messages.doomed.insert(id);
        }
        let mut batch = Batch::default();
        batch.push_change(change);
        self.log.writer.append(self.shards.len(), batch, self.world.wall);
        self.is_editing = true;
    }

    pub fn create(&mut self, request: CreateRequest) {
        let decision = match request {
            CreateRequest::Group(name) => {
                topics::ensure_group(&self.catalog, &name, self.world.wall)
            }
            CreateRequest::Topic { name, .. } => topics::ensure_topic(
                &self.catalog,
                topics::plain_topic(&name, QUEUES, READ | WRITE),
            ),
            request => panic!("nobody needs {request:?}"),
        };
        self.edit(decision.unwrap());
    }

    fn any_shard(&mut self) -> Verdict<bool> {
        let shard = self.world.random.usize(..self.shards.len());
        self.turn(shard)
    }

    fn write(&mut self) -> Verdict<bool> {
        let World { disk, random, messages, .. } = self.world;
        self.log.write((disk, random), self.instant, |commit| messages.commit(commit))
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
            Some(Output::Answer(origin, batch)) => match self.shards.get_mut(origin) {
                Some(shard) => shard.inbox.push_back(Event::Appended(batch)),
                None => self.edited = Some(batch),
            },
            Some(_) => return Err("the log answers a slave, and has none".into()),
        }
        Ok(true)
    }

    fn index(&mut self) -> Verdict<bool> {
        Ok(self.log.threads.index(self.instant, self.world.wall)?)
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
        let World { random, disk, .. } = self.world;
        let at = random.choice(0..self.jobs.len());
        let Some(mut job) = at.and_then(|at| self.jobs.remove(at)) else { return Ok(false) };
        if job.caller.peer.is_closed() {
            return Ok(true);
        }
        let gives_up = random.u8(..4) == 0;
        let answer = job.run(&self.log.reader).ok();
        let Some(answer) = answer.or_else(|| gives_up.then(|| Error::index_is_behind().into()))
        else {
            disk.note("a search waits for the index");
            self.jobs.push_back(job);
            return Ok(true);
        };
        match &answer {
            Answer::Pulled(Pulled { result: PullResult::Found(_), .. }) => {
                let wants = self.clients.requests[&job.caller.reply_to.request.0].wants;
                disk.note(format_args!("a reader finds messages for {wants:?}"))
            }
            Answer::Pulled(Pulled { result: PullResult::Moved, .. }) => {
                disk.note("a reader is overtaken by expiry")
            }
            _ => {}
        }
        let shard = job.caller.reply_to.shard as usize;
        self.shards[shard].inbox.push_back(Event::Reply(job.caller.answer(answer)));
        Ok(true)
    }

    /// Publishes a change that the log has taken.
    fn control(&mut self) -> Verdict<bool> {
        let Some(batch) = self.edited.take() else { return Ok(false) };
        self.is_editing = false;
        if let (Ok(_), Some(change)) = (&batch.outcomes()[0], batch.change(0)) {
            self.catalog.apply(change);
        }
        Ok(true)
    }

    fn wait(&mut self) -> Verdict<bool> {
        let longest = if self.world.random.u8(..8) == 0 { 3000 } else { 100 };
        let pause = Duration::from_millis(self.world.random.u64(..longest));
        self.pass(pause);
        Ok(true)
    }

    fn disturb(&mut self) -> Verdict<bool> {
        match self.world.random.u8(..16) {
            0 | 1 => self.world.disk.fill(0),
            2 | 3 => self.log.writer.bar(Some(Bar::Everything("no writes")), self.world.wall),
            4 => {
                let name = TOPICS[self.world.random.usize(..TOPICS.len())];
                self.edit(topics::delete_topic(&self.catalog, name).unwrap());
            }
            _ => self.end_shortages(),
        }
        Ok(true)
    }
}
