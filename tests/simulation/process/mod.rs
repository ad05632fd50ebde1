//! One life of a broker's store. The log, the indexer, maintenance, the scheduler, the readers and
//! the disk take turns in an order that the seed picks.

mod scheduling;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringmq::message::QueueOffset;
use ringmq::store::commit_log::{Effect, IoId, Writer};
use ringmq::store::shortage::Shortage;
use ringmq::store::{FlushMode, Opened, ReadError, Reader, Report};

use crate::audit::{SlowPull, check_all, check_key, check_range};
use crate::deferred::SchedulerThread;
use crate::run::World;
use crate::store_threads::StoreThreads;
use crate::verdict::{Failure, Verdict, ensure};

/// Under `async`, what is written is synced within this time.
const SYNC_PROMISE: Duration = Duration::from_millis(500);
/// Maintenance that asks to be called sooner than this is in the middle of something.
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// A store with no new input that is still busy after this many turns never will be idle.
const MAX_IDLE_TURNS: usize = 10_000;
/// The origins of batches.
const SHARD: usize = 0;
const SCHEDULER: usize = 1;

pub struct Process<'a> {
    world: &'a mut World,
    flush: FlushMode,
    writer: Writer,
    threads: StoreThreads,
    reader: Reader,
    deferred: SchedulerThread,
    effects: Vec<Effect>,
    reports: VecDeque<Report>,
    slow_pull: Option<SlowPull>,
    /// Only distances between instants reach the store, so they do not spoil a replay.
    now: Instant,
    is_maintenance_busy: bool,
    /// The real maintenance reads the clocks as it starts, so no leap comes before that.
    has_read_clocks: bool,
}

impl<'a> Process<'a> {
    pub fn new(world: &'a mut World, flush: FlushMode, opened: Opened) -> Self {
        let now = Instant::now();
        let deferred = SchedulerThread::new(&opened, world.checks, &world.model.latest, now);
        let Opened { writer, indexer, maintenance, reader, .. } = opened;
        Self {
            world,
            flush,
            writer,
            threads: StoreThreads::new(indexer, maintenance, now),
            reader,
            deferred,
            effects: Vec::new(),
            reports: VecDeque::new(),
            slow_pull: None,
            now,
            is_maintenance_busy: false,
            has_read_clocks: false,
        }
    }

    /// The shares of the turns differ from life to life, so any party may fall far behind.
    pub fn serve(&mut self, turns: u32) -> Verdict {
        let parties: [fn(&mut Self) -> Verdict<bool>; 7] = [
            Self::append,
            Self::complete,
            Self::index,
            Self::maintain,
            Self::report,
            Self::wait,
            Self::read,
        ];
        let mut lots = Vec::new();
        for (party, most) in parties.into_iter().zip([6, 12, 6, 6, 6, 4, 1]) {
            lots.extend(std::iter::repeat_n(party, self.world.random.usize(1..=most)));
        }
        if self.world.workload.held_percent > 0 {
            let parties: [fn(&mut Self) -> Verdict<bool>; 3] =
                [Self::schedule, Self::take_lane, Self::ask_scheduler];
            for (party, most) in parties.into_iter().zip([6, 6, 4]) {
                lots.extend(std::iter::repeat_n(party, self.world.random.usize(1..=most)));
            }
        }
        for _ in 0..turns {
            if self.world.has_shortages && self.world.random.u8(..24) == 0 {
                self.world.change_supply();
            }
            lots[self.world.random.usize(..lots.len())](self)?;
            // The log may take several inputs before it polls.
            if self.world.random.u8(..4) != 0 {
                self.poll()?;
            }
        }
        Ok(())
    }

    /// On a prompt disk, all that was appended must be answered and made durable in time.
    pub fn settle(&mut self) -> Verdict {
        for _ in 0..MAX_IDLE_TURNS {
            self.finish_work()?;
            if self.world.model.is_all_durable() {
                return Ok(());
            }
            let deadline = self.writer.deadline().ok_or("the store is stuck")?;
            ensure!(deadline <= self.now + SYNC_PROMISE, "a sync is put off for too long");
            self.wait_until(deadline);
        }
        Err("the store never syncs".into())
    }

    /// Once the shortages end, the store must take appends again, and keep within its size.
    pub fn relieve(&mut self) -> Verdict {
        self.world.end_shortages();
        self.rest()?;
        let World { disk, policy, .. } = self.world;
        disk.faults(|faults| faults.was_short = false);
        let bytes = disk.bytes("commitlog") as u64;
        ensure!(bytes <= policy.most_bytes(), "the log takes {bytes} bytes, and exceeds its limit");
        self.append()?;
        self.settle()
    }

    /// An idle store must drop all that is too old. On a full disk it may lack a new segment, and
    /// so keep the one in use.
    pub fn outwait_retention(&mut self, on_full_disk: bool) -> Verdict {
        let Some(time) = self.world.policy.time else { return Ok(()) };
        self.relieve()?;
        self.rest()?;
        if on_full_disk {
            self.world.disk.fill(0);
        }
        self.wait_until(self.now + time + Duration::from_millis(1));
        self.rest()?;
        let World { model, policy, .. } = self.world;
        let in_use = policy.base_of(self.reader.indexed());
        for (&queue, sent) in &model.latest.queues {
            let oldest = sent.get(self.reader.bounds(queue).start.0 as usize);
            let oldest = oldest.and_then(|message| message.stamps.get());
            let is_due = oldest.is_some_and(|at| !on_full_disk || at.log_offset < in_use);
            ensure!(!is_due, "{queue:?} keeps the message with {oldest:?} past its time");
        }
        for deferred_id in model.latest.summary.held.keys() {
            let is_due = !on_full_disk || deferred_id.log_offset < in_use;
            let hold = self.reader.message_at(deferred_id.log_offset, self.reader.indexed())?;
            ensure!(!is_due || hold.is_none(), "{deferred_id:?} keeps its segment past its time");
        }
        check_all(&self.reader, &model.latest, policy)
    }

    /// Lets time pass until the store has nothing left to do.
    fn rest(&mut self) -> Verdict {
        self.wait_until(self.threads.due_at);
        for _ in 0..MAX_IDLE_TURNS {
            self.finish_work()?;
            let Some(deadline) = self.writer.deadline() else { return Ok(()) };
            self.wait_until(deadline);
        }
        Err("the writer never rests".into())
    }

    pub fn shut_down(&mut self) -> Verdict {
        self.stop_scheduler()?;
        self.writer.close();
        self.finish_work()?;
        ensure!(self.writer.is_closed(), "the writer does not close");
        ensure!(self.world.model.is_all_durable(), "the writer closed with work undone");
        self.threads.maintenance.close()?;
        self.world.check_syncs()
    }

    /// Does all that needs no time to pass but the pauses within maintenance's work.
    fn finish_work(&mut self) -> Verdict {
        for _ in 0..MAX_IDLE_TURNS {
            self.poll()?;
            if !(self.complete()? | self.maintain()? | self.index()? | self.report()?) {
                if !self.is_maintenance_busy {
                    return self.find_unindexed();
                }
                self.wait_until(self.threads.due_at);
            }
        }
        Err("the store never comes to rest".into())
    }

    /// A look-up finds each message that is written, before it is synced or indexed.
    fn find_unindexed(&self) -> Verdict {
        let (tail, World { disk, model, .. }) = (self.writer.unindexed(), &*self.world);
        let Some(end) = tail.frames.last().map(|last| last.end.offset) else { return Ok(()) };
        if disk.faults(|it| it.no_descriptor_percent > 0) || self.reader.indexed() < tail.start {
            return Ok(());
        }
        for written in tail.frames.iter().filter_map(|frame| frame.messages.last()) {
            if let Some(sent) = model.latest.queues.get(&written.queue) {
                let message = &sent[written.queue_offset.0 as usize];
                check_key(written.queue, message, |it| self.reader.find_with(it, end, &tail))?;
            }
        }
        Ok(())
    }

    fn poll(&mut self) -> Verdict {
        let World { disk, model, policy, .. } = self.world;
        self.writer.poll(self.now, &mut self.effects);
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Io(io) => disk.submit(io),
                Effect::Commit(commit) => {
                    disk.note(format_args!("commit {:?}", commit.contents.end));
                    model.commit(&commit)?;
                    policy.note_written(commit.contents.end.offset);
                    self.deferred.commit(&commit.contents);
                    if self.flush == FlushMode::Sync {
                        model.synced(commit.contents.end.offset);
                    }
                }
                Effect::Answer(origin, batch) => {
                    model.answer(&batch)?;
                    if origin == SCHEDULER {
                        self.deferred.give_back(batch);
                    }
                }
                Effect::Index(frames) => self.threads.index_later(frames),
                Effect::Prepare(request) => {
                    policy.add_segment(request.base);
                    self.threads.prepare(request);
                }
            }
        }
        Ok(())
    }

    fn wait_until(&mut self, at: Instant) {
        let pause = at.saturating_duration_since(self.now);
        self.now += pause;
        self.world.pass_time(pause);
    }

    fn learn_outcomes(&mut self) -> Verdict {
        let was_short = self.world.disk.faults(|faults| faults.was_short);
        self.world.model.place(self.writer.batches(), was_short)
    }

    // Each party says whether it had anything to do.

    fn append(&mut self) -> Verdict<bool> {
        let World { workload, model, wall, .. } = self.world;
        let (batch, appends) = workload.batch(&model.latest.summary, model.awaits_change(), *wall);
        model.submit(appends);
        self.writer.append(SHARD, batch, *wall);
        self.learn_outcomes()?;
        Ok(true)
    }

    fn complete(&mut self) -> Verdict<bool> {
        let World { disk, model, random, .. } = self.world;
        let Some((id, result)) = disk.complete(random) else { return Ok(false) };
        let is_done = result.is_ok();
        self.writer.complete(id, result, self.now, &mut self.effects)?;
        if let (IoId::Sync(offset), true) = (id, is_done) {
            model.synced(offset);
        }
        self.world.check_syncs()?;
        Ok(true)
    }

    fn index(&mut self) -> Verdict<bool> {
        Ok(self.threads.index(self.now, self.world.wall)?)
    }

    fn maintain(&mut self) -> Verdict<bool> {
        let World { disk, random, wall, .. } = self.world;
        if !self.threads.maintain((disk, random), (self.now, *wall), &mut self.reports)? {
            return Ok(false);
        }
        self.has_read_clocks = true;
        self.is_maintenance_busy = self.threads.due_at < self.now + IDLE_PAUSE;
        self.world.check_syncs()?;
        Ok(true)
    }

    fn report(&mut self) -> Verdict<bool> {
        match self.reports.pop_front() {
            None => return Ok(false),
            Some(Report::Segment(segment)) => self.writer.next_segment(segment, self.world.wall),
            Some(Report::Admission(admission)) => {
                self.world.disk.note(format_args!("admission {admission:?}"));
                self.writer.admit(admission, self.world.wall);
            }
            Some(Report::EndSegment(base)) => {
                self.world.disk.note(format_args!("end the segment at {base}"));
                self.writer.end_segment(base);
            }
            Some(Report::Minimums(minimums)) => {
                for (queue, min) in minimums {
                    // A queue that has been deleted since has no bounds.
                    let bounds = self.reader.bounds(queue);
                    ensure!(
                        bounds.end.0 == 0 || min <= bounds.start,
                        "{queue:?} is {bounds:?} after its minimum was announced as {min}"
                    );
                }
            }
        }
        self.learn_outcomes()?;
        Ok(true)
    }

    fn wait(&mut self) -> Verdict<bool> {
        let random = &mut self.world.random;
        let longest = if random.u8(..8) == 0 { 3000 } else { 150 };
        let (pause, sets_clock) =
            (Duration::from_millis(random.u64(..longest)), random.u8(..32) == 0);
        self.wait_until(self.now + pause);
        if sets_clock && (self.has_read_clocks || !self.world.is_unruly) {
            self.world.jolt_clock();
        }
        Ok(true)
    }

    fn read(&mut self) -> Verdict<bool> {
        match self.pull() {
            Err(Failure::Read(ReadError::Io(error)))
                if Shortage::of(&error) == Some(Shortage::Descriptors) => {}
            result => result?,
        }
        Ok(true)
    }

    fn pull(&mut self) -> Verdict {
        let World { model, random, .. } = self.world;
        self.slow_pull.take().map_or(Ok(()), |pull| pull.finish(&self.reader))?;
        let Some((&queue, sent)) = random.choice(&model.latest.queues) else { return Ok(()) };
        self.slow_pull = Some(SlowPull::begin(&self.reader, queue, sent)?);
        let bounds = self.reader.bounds(queue);
        let from = QueueOffset(random.u64(bounds.start.0..=bounds.end.0));
        check_range(&self.reader, queue, from..bounds.end.min(from + 8), sent)
    }
}
