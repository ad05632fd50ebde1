//! One life of a broker's store. The log role, the upkeep, the readers and the disk take turns in
//! an order that the seed picks.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringmq::message::{LogOffset, QueueOffset, Timestamp};
use ringmq::store::commit_log::{Effect, IoId, Writer};
use ringmq::store::{Chore, FlushMode, Opened, Reader, Report, Upkeep};

use crate::audit::check_range;
use crate::run::World;
use crate::verdict::{Verdict, ensure};

/// Under `async`, what is written is synced within this time.
const SYNC_PROMISE: Duration = Duration::from_millis(500);
/// A store with no new input that is still busy after this many turns never will be idle.
const MAX_IDLE_TURNS: usize = 10_000;

pub struct Process<'a> {
    world: &'a mut World,
    flush: FlushMode,
    writer: Writer,
    upkeep: Upkeep,
    reader: Reader,
    effects: Vec<Effect>,
    chores: VecDeque<Chore>,
    reports: VecDeque<Report>,
    /// Only distances from it reach the store, so it does not spoil a replay.
    started: Instant,
    now: Instant,
}

impl<'a> Process<'a> {
    pub fn new(world: &'a mut World, flush: FlushMode, opened: Opened) -> Self {
        let Opened { writer, upkeep, reader, .. } = opened;
        let (effects, chores, reports, now) =
            (Vec::new(), VecDeque::new(), VecDeque::new(), Instant::now());
        Self { world, flush, writer, upkeep, reader, effects, chores, reports, started: now, now }
    }

    /// The shares of the turns differ from life to life, so any party may fall far behind.
    pub fn serve(&mut self, turns: u32) -> Verdict {
        let parties: [fn(&mut Self) -> Verdict<bool>; 6] =
            [Self::append, Self::complete, Self::chore, Self::report, Self::wait, Self::read];
        let mut lots = Vec::new();
        for (party, most) in parties.into_iter().zip([6, 12, 6, 6, 4, 1]) {
            lots.extend(std::iter::repeat_n(party, self.world.random.usize(1..=most)));
        }
        for _ in 0..turns {
            lots[self.world.random.usize(..lots.len())](self)?;
            // The log role may take several inputs before it polls.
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
            self.now = self.now.max(deadline);
        }
        Err("the store never syncs".into())
    }

    pub fn shut_down(&mut self) -> Verdict {
        self.writer.close();
        self.finish_work()?;
        ensure!(self.writer.is_closed(), "the writer does not close");
        ensure!(self.world.model.is_all_durable(), "the writer closed with work undone");
        Ok(self.upkeep.close()?)
    }

    /// Does all that needs no time to pass.
    fn finish_work(&mut self) -> Verdict {
        for _ in 0..MAX_IDLE_TURNS {
            self.poll()?;
            if !(self.complete()? | self.chore()? | self.report()?) {
                return Ok(());
            }
        }
        Err("the store never comes to rest".into())
    }

    fn poll(&mut self) -> Verdict {
        let World { disk, model, log_reach, .. } = self.world;
        self.writer.poll(self.now, &mut self.effects);
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Io(io) => disk.submit(io),
                Effect::Commit(commit) => {
                    disk.note(format_args!("commit {:?}", commit.contents.end));
                    model.commit(&commit)?;
                    if self.flush == FlushMode::Sync {
                        model.synced(commit.contents.end.offset);
                    }
                }
                Effect::Answer(_, batch) => model.answer(&batch)?,
                Effect::Chore(chore) => {
                    if let Chore::Prepare(base) = chore {
                        *log_reach = LogOffset::max(*log_reach, base);
                    }
                    self.chores.push_back(chore);
                }
            }
        }
        Ok(())
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp(1_700_000_000_000) + (self.now - self.started).as_millis() as u64
    }

    // Each party says whether it had anything to do.

    fn append(&mut self) -> Verdict<bool> {
        let (batch, appends) = self.world.workload.batch(&self.world.model.latest.summary);
        self.world.model.submit(appends);
        self.writer.append(0, batch, self.wall_clock());
        Ok(true)
    }

    fn complete(&mut self) -> Verdict<bool> {
        let World { disk, model, random, .. } = self.world;
        let Some((id, result)) = disk.complete(random) else { return Ok(false) };
        self.writer.complete(id, result, self.now, &mut self.effects)?;
        if let IoId::Sync(offset) = id {
            model.synced(offset);
        }
        Ok(true)
    }

    fn chore(&mut self) -> Verdict<bool> {
        let Some(chore) = self.chores.pop_front() else { return Ok(false) };
        self.upkeep.run(chore, &mut |report| self.reports.push_back(report))?;
        Ok(true)
    }

    fn report(&mut self) -> Verdict<bool> {
        match self.reports.pop_front() {
            None => return Ok(false),
            Some(Report::Segment(segment)) => self.writer.next_segment(segment, self.wall_clock()),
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
        Ok(true)
    }

    fn wait(&mut self) -> Verdict<bool> {
        let random = &mut self.world.random;
        let longest = if random.u8(..8) == 0 { 3000 } else { 150 };
        self.now += Duration::from_millis(random.u64(..longest));
        Ok(true)
    }

    fn read(&mut self) -> Verdict<bool> {
        let World { model, random, .. } = self.world;
        let Some((&queue, sent)) = random.choice(&model.latest.queues) else { return Ok(false) };
        let bounds = self.reader.bounds(queue);
        let from = QueueOffset(random.u64(bounds.start.0..=bounds.end.0));
        check_range(&self.reader, queue, from..bounds.end.min(from + 8), sent)?;
        Ok(true)
    }
}
