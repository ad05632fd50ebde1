//! The store's blocking work: index files, checkpoints, new segments and the expiry of old ones.
//!
//! The upkeep builds its own copy of the state from durable records, so a checkpoint is
//! consistent without pausing any other thread. It reads no clock, and never sleeps.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ages::Ages;
use super::catalog::{Change, Topic};
use super::checkpoint::{Checkpoint, Checkpoints};
use super::clock::{self, Reading};
use super::commit_log::Segment;
use super::commit_log::segment::{self, LogIdentity, Table};
use super::deferred::Space;
use super::disk::Disk;
use super::expiry::Expiry;
use super::reserve::Reserve;
use super::retention::span;
use super::shortage::{Shortage, lacks_space};
use super::spares::Spares;
use super::state::State;
use super::{Applied, Config, rebuild};
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp};

/// Nothing announces that a shortage has passed, or that the wall clock has been set.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub enum Chore {
    /// Frames that are durable, in order.
    Apply(Vec<Arc<Applied>>),
    /// Make the segment that starts here.
    Prepare(LogOffset),
    /// Make segments of this size from now on, as the master does.
    SegmentBytes(u64),
}

impl Chore {
    /// The memory that it holds.
    pub fn weight(&self) -> usize {
        match self {
            Self::Apply(frames) => frames.iter().map(|frame| frame.weight()).sum(),
            Self::Prepare(_) | Self::SegmentBytes(_) => 0,
        }
    }
}

pub enum Report {
    /// The next segment, or why there is none for now.
    Segment(Result<Arc<Segment>, Arc<str>>),
    /// Whether the log may take messages from now on, or why not.
    Admission(Result<(), Arc<str>>),
    /// The segment at this base is in use, and holds only messages that are due to expire.
    EndSegment(LogOffset),
    /// The new minimum offsets of queues whose oldest messages are about to expire.
    Minimums(Vec<(QueueKey, QueueOffset)>),
}

/// What the log adds up to at a start.
pub(super) struct Recovered {
    pub state: State,
    pub ages: Ages,
    pub reserve: Reserve,
    /// The position of the checkpoint that was loaded.
    pub checkpointed: LogOffset,
    pub rebuilt: bool,
}

pub struct Upkeep {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) config: Config,
    pub(super) log: LogIdentity,
    pub(super) segments: Arc<Table>,
    unapplied: VecDeque<Arc<Applied>>,
    pub(super) state: State,

    checkpoints: Checkpoints,
    /// The position of the newest checkpoint.
    pub(super) checkpointed: LogOffset,
    /// The files of deferred messages that it needs, or that one whose saving was cut short does.
    deferred_files: BTreeSet<u64>,
    /// The index has been rebuilt, and no checkpoint has it yet.
    rebuilt: bool,

    /// The base of a segment that the writer is waiting for.
    pub(super) wanted: Option<LogOffset>,
    /// That segment, while its name is not durable.
    built: Option<Arc<Segment>>,

    pub(super) ages: Ages,
    /// The ages have moved with the clock, and no checkpoint has them yet.
    pub(super) ages_moved: bool,
    pub(super) last_reading: Option<Reading>,
    pub(super) expiry: Option<Expiry>,
    /// The end of the last segment that the writer was told to leave.
    pub(super) ended: LogOffset,
    pub(super) spares: Spares,
    pub(super) release_at: Option<Instant>,
    pub(super) dropped_unread: u64,

    reserve: Reserve,
    is_short: bool,
    /// During a shortage, work that would only fail again waits until then.
    retry_at: Option<Instant>,
    admitting: bool,
}

/// The first shortage of a round of work, and its remark.
#[derive(Default)]
struct Setback(Option<(Shortage, Arc<str>)>);

impl Setback {
    /// Passes on only the errors that are final.
    fn absorb<T>(&mut self, result: io::Result<T>) -> io::Result<Option<T>> {
        result.map(Some).or_else(|error| {
            let Some(shortage) = Shortage::of(&error) else { return Err(error) };
            self.0.get_or_insert_with(|| (shortage, format!("{shortage}: {error}").into()));
            Ok(None)
        })
    }

    fn is(&self, shortage: Shortage) -> bool {
        self.0.as_ref().is_some_and(|(kind, _)| *kind == shortage)
    }
}

impl Upkeep {
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        config: Config,
        log: LogIdentity,
        segments: Arc<Table>,
        checkpoints: Checkpoints,
        Recovered { state, ages, reserve, checkpointed, rebuilt }: Recovered,
    ) -> io::Result<Self> {
        let deferred_files = state.deferred.table().files().collect();
        let mut upkeep = Self {
            deferred_files,
            disk,
            config,
            log,
            segments,
            unapplied: VecDeque::new(),
            state,
            checkpoints,
            checkpointed,
            rebuilt,
            wanted: None,
            built: None,
            ages,
            ages_moved: false,
            last_reading: None,
            expiry: None,
            ended: LogOffset(0),
            spares: Spares::default(),
            release_at: None,
            dropped_unread: 0,
            reserve,
            is_short: false,
            retry_at: None,
            admitting: true,
        };
        if rebuilt {
            Setback::default().absorb(upkeep.checkpoint())?;
        }
        Ok(upkeep)
    }

    /// Notes a chore for the next [`work`](Self::work).
    pub fn take(&mut self, chore: Chore) {
        match chore {
            Chore::Prepare(base) => (self.wanted, self.retry_at) = (Some(base), None),
            Chore::SegmentBytes(bytes) => self.config.segment_bytes = bytes,
            Chore::Apply(frames) => self.unapplied.extend(frames),
        }
    }

    /// Does what is due, and says when to call again if no chore comes first.
    ///
    /// An error is final. A shortage is not an error: the writer is told, and the work goes on
    /// later. One job's shortage does not hold up the others, since they may end it.
    pub fn work(
        &mut self,
        now: Instant,
        wall: Timestamp,
        report: &mut dyn FnMut(Report),
    ) -> io::Result<Instant> {
        let (mut setback, mut of_reserve) = (Setback::default(), Setback::default());
        self.follow_clock(Reading { instant: now, wall });
        setback.absorb(self.apply())?;
        if let Some(at) = self.retry_at.filter(|&at| now < at) {
            return Ok(at);
        }
        setback.absorb(self.prepare(wall, report))?;
        setback.absorb(self.expire(wall, report))?;
        // Until an expiry ends, the index lacks entries whose segments are still retained.
        if self.expiry.is_none()
            && (self.rebuilt || self.ages_moved || self.checkpoint_need() >= 1.0)
        {
            setback.absorb(self.checkpoint())?;
        }
        of_reserve.absorb(self.reserve.fill(&*self.disk))?;
        let is_reserve_short = of_reserve.is(Shortage::Space);
        if is_reserve_short || setback.0.is_none() {
            setback = of_reserve;
        }
        let released = self.release(now, setback.is(Shortage::Space));
        let again_at = setback.absorb(released)?.flatten().unwrap_or(now + LOOK_EVERY);

        let why = setback.0.map(|(_, why)| why);
        self.announce(why.as_ref(), is_reserve_short, report);
        self.retry_at = why.map(|_| again_at);
        Ok(again_at)
    }

    fn announce(
        &mut self,
        shortage: Option<&Arc<str>>,
        is_reserve_short: bool,
        report: &mut dyn FnMut(Report),
    ) {
        match (shortage, std::mem::replace(&mut self.is_short, shortage.is_some())) {
            (Some(why), false) => tracing::error!("{why}; trying again every second"),
            (None, true) => tracing::info!("the store has the space and descriptors it needs"),
            _ => {}
        }
        if let Some(why) = shortage.filter(|_| self.wanted.is_some()) {
            report(Report::Segment(Err(why.clone())));
        }
        // All that no checkpoint has takes memory now, and time at the next start.
        let is_overdue = self.checkpoint_need() >= 1.25;
        let refusal = shortage.filter(|_| is_reserve_short || is_overdue);
        if std::mem::replace(&mut self.admitting, refusal.is_none()) != refusal.is_none() {
            report(Report::Admission(refusal.cloned().map_or(Ok(()), Err)));
        }
    }

    /// At 1 a checkpoint is due, for the log that follows the newest or for the memory it frees.
    fn checkpoint_need(&self) -> f64 {
        let end = self.unapplied.back().map_or(self.state.position, |last| last.end).offset;
        let by_log = (end - self.checkpointed) as f64 / self.config.checkpoint_bytes as f64;
        let by_keys = self.state.keys.waiting() as f64;
        by_log
            .max(by_keys)
            .max(self.state.deferred.table().weight() as f64 / self.config.deferred_bytes as f64)
    }

    /// Writes every index entry to its file, and a checkpoint that leaves nothing to replay.
    /// A shortage only makes the next start slower, since the log holds everything.
    pub fn close(&mut self) -> io::Result<()> {
        let mut setback = Setback::default();
        let caught_up = self.finish_expiry(&mut drop);
        if setback.absorb(caught_up)?.is_some()
            && setback.absorb(self.save(0, self.log_start(), Space::Free))?.is_none()
        {
            setback.absorb(self.checkpoint())?;
        }
        setback.absorb(self.spares.discard(&*self.disk))?;
        if let Some((_, why)) = setback.0 {
            tracing::warn!("{why}; nothing is lost, and the next start does what is left");
        }
        Ok(())
    }

    pub(super) fn apply(&mut self) -> io::Result<()> {
        while let Some(frame) = self.unapplied.front() {
            if let Err(error) = self.state.apply(frame) {
                // The frame will be applied again, and only a known topic has its files removed.
                for change in &frame.changes {
                    if let Change::DeleteTopic { id, name } = change {
                        let topic = Topic { id: *id, name: name.clone(), ..Topic::default() };
                        self.state.index.add_topic(&topic);
                    }
                }
                return Err(error);
            }
            if frame.steps_back_from(self.ages.last_stored_at()) {
                tracing::warn!(
                    "store times go back by {} at log offset {}, since the clock was set back",
                    clock::distance(self.ages.last_stored_at(), frame.first_stored_at),
                    frame.messages[0].entry.log_offset
                );
            }
            self.ages.note(frame, &self.segments.read());
            self.reserve.count(frame);
            self.segments.settle(self.state.position.offset);
            self.unapplied.pop_front();
        }
        Ok(())
    }

    fn prepare(&mut self, wall: Timestamp, report: &mut dyn FnMut(Report)) -> io::Result<()> {
        let Some(base) = self.wanted else { return Ok(()) };
        let header = segment::Header { log: self.log, base, size: self.config.segment_bytes };
        if self.built.is_none() {
            // Recycling takes no more of the disk, so it need not wait for a backlog to clear.
            if !self.spares.has_backlog() && self.start_by_size() > self.log_start() {
                self.expire(wall, report)?;
                if !self.spares.has_backlog() {
                    // The records that would expire are not all durable yet. They soon will be.
                    return Ok(());
                }
            }
            self.reserve.fill(&*self.disk)?;
            self.built = Some(self.spares.recycle(&*self.disk, header)?);
        }
        self.disk.sync_dir(segment::DIRECTORY)?;
        self.segments.write().insert(base, header.end());
        self.wanted = None;
        report(Report::Segment(Ok(self.built.take().expect("it has just been built"))));
        Ok(())
    }

    pub(super) fn log_start(&self) -> LogOffset {
        span(&self.segments.read()).start
    }

    pub fn checkpoint(&mut self) -> io::Result<()> {
        self.checkpoint_from(self.log_start())
    }

    /// On a full disk it takes the reserve's space, and gives back what is left.
    pub(super) fn checkpoint_from(&mut self, log_start: LogOffset) -> io::Result<()> {
        match self.save(self.config.inline_entries, log_start, Space::Free) {
            Err(error) if lacks_space(&error) => self.reserve.release(&*self.disk)?,
            result => return result,
        }
        self.save(self.config.inline_entries, log_start, Space::Reserved)?;
        Setback::default().absorb(self.reserve.fill(&*self.disk)).map(drop)
    }

    fn save(&mut self, inline: usize, log_start: LogOffset, space: Space) -> io::Result<()> {
        // A frame that a shortage has stopped halfway would be in the checkpoint in part.
        self.apply()?;
        let State { position, history, catalog, offsets, index, keys, deferred } = &mut self.state;
        index.write_all(inline, self.config.all_inline_entries)?;
        index.sync()?;
        let checkpoint = Checkpoint {
            log_id: self.log.id,
            log_start,
            position: *position,
            catalog: catalog.clone(),
            offsets: offsets.table(catalog).clone(),
            queues: index.snapshot(),
            keys: keys.settle(log_start)?,
            ages: self.ages.clone(),
            history: history.clone(),
            deferred: deferred.settle(&self.config, space)?,
        };
        self.deferred_files.extend(checkpoint.deferred.files());
        self.checkpoints.save(&*self.disk, &checkpoint)?;
        (self.checkpointed, self.ages_moved) = (position.offset, false);
        self.reserve.count_from(&checkpoint);
        if self.rebuilt {
            rebuild::finish(&*self.disk)?;
            self.rebuilt = false;
        }
        let of_both =
            std::mem::replace(&mut self.deferred_files, checkpoint.deferred.files().collect());
        self.state.keys.remove_other_files()?;
        self.state.deferred.remove_files_but(&of_both)
    }
}
