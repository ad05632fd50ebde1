//! Keeps written frames from consumers, and answers from senders, until a slave has confirmed them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::output::Output;
use crate::message::LogOffset;
use crate::store::Applied;
use crate::store::commit_log::{Batch, Commit, Shortfall};

/// Java's producer gives a send 3 s, with its retries.
const SLAVE_TIMEOUT: Duration = Duration::from_secs(2);

struct Waiting {
    origin: usize,
    batch: Batch,
    /// The batch is committed with the record at this offset.
    last: Option<LogOffset>,
    until: Instant,
}

pub struct Gate {
    /// Whether frames wait for a slave. Otherwise all that is written is committed.
    pub waits: bool,
    /// Under controllers every frame waits, even one that holds no message.
    is_strict: bool,
    /// How long a batch waits.
    timeout: Duration,
    pub committed: LogOffset,
    written: LogOffset,
    /// The end of the last frame that waits for a slave.
    awaited: LogOffset,
    /// `awaited` as of the last shortfall.
    overdue: LogOffset,
    frames: VecDeque<Commit>,
    /// The memory that the waiting frames take, beside their blocks.
    pub weight: usize,
    batches: VecDeque<Waiting>,
    /// During a shortfall, batches do not wait, and frames wait without their blocks.
    shortfall: Option<Shortfall>,
    /// A send has been told of this shortfall, and so has the operator.
    has_warned: bool,
}

impl Gate {
    pub fn open(end: LogOffset) -> Self {
        let (frames, batches) = Default::default();
        let (committed, written, awaited, overdue) = (end, end, end, end);
        Self {
            waits: false,
            is_strict: false,
            timeout: SLAVE_TIMEOUT,
            committed,
            written,
            awaited,
            overdue,
            frames,
            weight: 0,
            batches,
            shortfall: None,
            has_warned: false,
        }
    }

    /// For a log that ends at `end`, in which `frames` lie beyond `committed`.
    pub fn closed(committed: LogOffset, frames: Vec<Applied>, end: LogOffset) -> Self {
        let awaited = frames.last().map_or(LogOffset(0), |last| last.end.offset);
        let commit = |contents: Applied| {
            let (offset, contents) = (contents.end.offset, Arc::new(contents));
            Commit { offset, blocks: Bytes::new(), frame: 0..0, contents }
        };
        Self {
            waits: true,
            committed: if frames.is_empty() { end } else { committed },
            awaited,
            overdue: awaited,
            weight: frames.iter().map(Applied::weight).sum(),
            frames: frames.into_iter().map(commit).collect(),
            shortfall: Some(Shortfall::NoSlave),
            ..Self::open(end)
        }
    }

    /// From now on nothing beyond `committed` is committed until it is [`copied`](Self::copied).
    pub fn make_strict(&mut self, committed: LogOffset, timeout: Duration) {
        (self.waits, self.is_strict, self.timeout) = (true, true, timeout);
        (self.committed, self.awaited) = (self.committed.min(committed), self.written);
    }

    pub fn relax(&mut self) {
        (self.is_strict, self.timeout) = (false, SLAVE_TIMEOUT);
    }

    /// Whether a batch would be answered with a shortfall at once.
    pub fn falls_short(&self) -> bool {
        self.shortfall.is_some()
    }

    /// Whether messages are overdue here, which a slave may already have shown to consumers.
    pub fn may_be_behind(&self) -> bool {
        self.committed < self.overdue
    }

    #[inline]
    pub fn written<C>(&mut self, mut commit: Commit, outputs: &mut Vec<Output<C>>) {
        assert!(commit.contents.end.offset >= self.written, "the log only grows");
        self.written = commit.contents.end.offset;
        if self.waits && (self.is_strict || commit.contents.awaits_slave()) {
            self.awaited = self.written;
        }
        if !self.waits || self.awaited <= self.committed {
            self.committed = self.written;
            outputs.push(Output::Commit(commit));
        } else if self.shortfall.is_none() || drop_blocks(&mut commit) {
            self.weight += commit.contents.weight();
            self.frames.push_back(commit);
        }
    }

    #[inline]
    pub fn answer<C>(
        &mut self,
        origin: usize,
        batch: Batch,
        now: Instant,
        outputs: &mut Vec<Output<C>>,
    ) {
        let last = self.waits.then(|| batch.last_to_copy()).flatten();
        if last.is_none() && self.batches.iter().all(|it| it.origin != origin) {
            return outputs.push(Output::Answer(origin, batch));
        }
        self.batches.push_back(Waiting { origin, batch, last, until: now + self.timeout });
    }

    /// A slave has the log up to `offset`.
    pub fn copied<C>(&mut self, offset: LogOffset, outputs: &mut Vec<Output<C>>) {
        assert!(offset <= self.written, "only what is written can be copied");
        if offset <= self.committed {
            return;
        }
        self.shortfall = None;
        if std::mem::take(&mut self.has_warned) {
            tracing::info!("sends are acknowledged again");
        }
        self.committed = if offset >= self.awaited { self.written } else { offset };
        while let Some(commit) =
            self.frames.pop_front_if(|it| it.contents.end.offset <= self.committed)
        {
            self.weight -= commit.contents.weight();
            outputs.push(Output::Commit(commit));
        }
    }

    /// Commits all that is written, now and from now on.
    pub fn stop_waiting<C>(&mut self, now: Instant, outputs: &mut Vec<Output<C>>) {
        self.copied(self.written, outputs);
        self.poll(true, now, outputs);
        assert!(self.batches.is_empty(), "a batch is answered after its frame is written");
        (self.waits, self.shortfall) = (false, None);
    }

    /// Answers the batches that are committed, or have waited in vain.
    pub fn poll<C>(&mut self, has_slave: bool, now: Instant, outputs: &mut Vec<Output<C>>) {
        if !self.waits {
            return;
        }
        if self.shortfall.is_some() {
            self.overdue = self.awaited;
        }
        self.shortfall.take_if(|it| has_slave && *it == Shortfall::NoSlave);
        if !has_slave {
            self.fall_short(Shortfall::NoSlave);
        }
        while let Some(&Waiting { last, until, .. }) = self.batches.front() {
            let is_committed = last.is_none_or(|last| last < self.committed);
            match self.shortfall {
                None if !is_committed && now < until => return,
                None if !is_committed => self.fall_short(Shortfall::SlaveIsLate),
                _ => {}
            }
            let Waiting { origin, mut batch, .. } = self.batches.pop_front().expect("it is there");
            batch.shortfall = self.shortfall.filter(|_| !is_committed);
            // The other shortfall names a cure that is for manual clusters.
            if self.is_strict {
                batch.shortfall = batch.shortfall.and(Some(Shortfall::SlaveIsLate));
            }
            if let Some(why) = batch.shortfall.filter(|_| !self.has_warned) {
                tracing::warn!("no send is acknowledged: {why}");
                self.has_warned = true;
            }
            batch.timeline.replicated = Some(now);
            outputs.push(Output::Answer(origin, batch));
        }
    }

    fn fall_short(&mut self, shortfall: Shortfall) {
        if self.shortfall.replace(shortfall).is_none() {
            self.overdue = self.awaited;
            self.frames.retain_mut(drop_blocks);
            self.weight = self.frames.iter().map(|it| it.contents.weight()).sum();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.batches.front().map(|it| it.until)
    }
}

/// Leaves a frame's records to the disk. False if nobody needs to hear of the frame at all.
fn drop_blocks(commit: &mut Commit) -> bool {
    commit.blocks = Bytes::new();
    commit.contents.awaits_slave() || commit.contents.deletes()
}
