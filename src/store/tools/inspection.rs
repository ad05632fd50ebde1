//! One pass over a store that finds every fault, and all that a repair needs to know.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::fault::Fault;
use super::index_check::IndexCheck;
use super::layout::{Layout, Slot};
use super::mend::{Kept, Mend};
use super::replay::Replay;
use super::stopped::{Progress, Stopped, Watch};
use super::walk::{Intact, Met, Walk};
use crate::message::record::Record;
use crate::message::{LogOffset, QueueKey, QueueOffset};
use crate::store::applied::Descriptor;
use crate::store::checkpoint::{self, Checkpoint};
use crate::store::commit_log::segment;
use crate::store::disk::Disk;
use crate::store::format::{Entry, Position};
use crate::store::rebuild;

pub struct Inspection {
    pub faults: Vec<Fault>,
    pub index_entries: u64,
    pub(super) disk: Arc<dyn Disk>,
    pub(super) layout: Layout,
    pub(super) replay: Replay,
    pub(super) mends: Vec<Mend>,
    pub(super) end: Position,
    pub(super) torn: bool,
}

/// The state of an inspection while the walk goes on.
struct Inspector<'a> {
    replay: Replay,
    index: IndexCheck<'a>,
    mends: Vec<Mend>,
    /// The checkpoint has the effects of all records before this.
    checkpointed: LogOffset,
    /// The first frame of an earlier repair that the checkpoint does not cover.
    unsettled: Option<LogOffset>,
}

impl Stopped {
    /// Reads the whole store, and changes nothing.
    pub fn inspect(self, watch: Watch) -> io::Result<Inspection> {
        let Self { disk, mut layout } = self;
        let (start, total_bytes) = (layout.start(), layout.end() - layout.start());
        let mut inspector = Inspector::new(&*disk, &layout);
        let mut faults = start_faults(&layout, inspector.checkpointed);
        let mut walk = Walk::new(&*disk, &mut layout, start);
        while walk.step(&mut |met| inspector.meet(met))? {
            let done_bytes = walk.position.offset - start;
            watch(Progress { pass: "checking", done_bytes, total_bytes });
        }
        let (end, torn) = (walk.position, walk.torn);
        if inspector.replay.is_uncertain {
            inspector.replay.consult_index(&*disk, end.offset)?;
        }
        let index_faults = inspector.close_queues()?;

        faults.extend(layout.slots.iter().flat_map(Slot::faults));
        faults.extend(inspector.mends.iter().filter_map(|mend| mend.breach.fault()));
        faults.extend(inspector.unsettled.map(|at| {
            let problem =
                format!("was mended at log offset {at}, and no later checkpoint is intact");
            Fault::primary(&layout.slot_at(at).path(), problem)
        }));
        faults.append(&mut layout.faults);
        let deferred_losses = inspector.replay.deferred.salvage(&*disk)?;
        faults.extend(deferred_losses.iter().map(|(damage, count)| {
            Fault::primary(damage, format_args!("({count} held message(s))"))
        }));
        inspector.replay.lost_deferred = deferred_losses.iter().map(|(_, count)| count).sum();
        faults.extend(index_faults);
        if let Some(checkpoint) = &layout.checkpoint {
            faults.extend(checkpoint.keys.verify(&*disk)?.into_iter().map(Fault::derived));
        }
        if rebuild::was_interrupted(&*disk)? {
            let marker = rebuild::MARKER;
            faults.push(Fault::derived(format!("{marker} says that the index must be rebuilt")));
        }
        let index_entries = inspector.index.compared;
        let Inspector { replay, mends, .. } = inspector;
        Ok(Inspection { faults, index_entries, disk, layout, replay, mends, end, torn })
    }
}

fn start_faults(layout: &Layout, checkpointed: LogOffset) -> Vec<Fault> {
    let start = layout.start();
    let missing = layout.rightful_start.filter(|&rightful| rightful < start).map(|rightful| {
        let problem = format!("is missing, up to log offset {start}");
        Fault::primary(&segment::path(rightful), problem)
    });
    let unreached = (checkpointed < start).then(|| {
        let problem = format!("has no intact file that reaches the log, which starts at {start}");
        Fault::primary(checkpoint::DIRECTORY, problem)
    });
    missing.into_iter().chain(unreached).collect()
}

impl<'a> Inspector<'a> {
    fn new(disk: &'a dyn Disk, layout: &Layout) -> Self {
        let empty = Checkpoint::default();
        let checkpoint = layout.checkpoint.as_ref().unwrap_or(&empty);
        let checkpointed = checkpoint.position.offset;
        Self {
            replay: Replay::new(checkpoint, layout),
            index: IndexCheck::new(disk, checkpoint),
            mends: Vec::new(),
            checkpointed,
            unsettled: None,
        }
    }

    fn meet(&mut self, met: Met) -> io::Result<()> {
        match met {
            Met::Record(intact) => return self.record(&intact),
            Met::Mended(at) if at >= self.checkpointed => {
                self.unsettled.get_or_insert(at);
                self.replay.is_uncertain = true;
            }
            Met::Mended(_) => {}
            Met::Breach(breach) => {
                self.replay.is_uncertain |= breach.extent.end > self.checkpointed;
                self.mends.push(Mend { breach, kept: Vec::new() });
            }
            Met::Remains(queue, offset) => self.replay.count_remains(queue, offset),
            Met::Salvaged(intact) => return self.salvaged(&intact),
        }
        Ok(())
    }

    fn salvaged(&mut self, intact: &Intact) -> io::Result<()> {
        let message = intact.message.as_ref().map(|(it, _)| (it.queue, it.queue_offset));
        if message.is_some_and(|(queue, offset)| self.is_taken(queue, offset)) {
            return Ok(());
        }
        let kept = Kept { place: intact.place.clone(), checksum: intact.checksum, message };
        self.mends.last_mut().expect("a breach precedes its records").kept.push(kept);
        self.record(intact)
    }

    /// Two messages have one offset only if one is left from a torn write that a start has cut.
    fn is_taken(&self, queue: QueueKey, offset: QueueOffset) -> bool {
        self.replay.queues.get(&queue).is_some_and(|it| it.newest.0 > 0 && Some(offset) < it.next)
    }

    fn record(&mut self, intact: &Intact) -> io::Result<()> {
        let at = intact.place.start;
        if let Some(change) = intact.change.as_ref().filter(|_| at >= self.checkpointed) {
            self.replay.apply(at, change);
        }
        intact.message.as_ref().map_or(Ok(()), |(it, record)| self.message(at, *it, record))
    }

    fn message(&mut self, at: LogOffset, message: Descriptor, record: &Record) -> io::Result<()> {
        let Descriptor { queue, queue_offset: offset, entry } = message;
        if self.replay.is_uncertain && at >= self.checkpointed {
            self.replay.restore(at, queue, record.topic());
        }
        if !self.mends.is_empty() && self.is_taken(queue, offset) {
            // This message is in the chain, so the salvaged ones are the leftovers.
            let stands = |kept: &Kept| kept.message.is_none_or(|it| it.0 != queue || it.1 < offset);
            self.mends.iter_mut().for_each(|mend| mend.kept.retain(stands));
        }
        let Some((lost, before)) = self.replay.count(&message) else { return Ok(()) };
        if !lost.is_empty() {
            self.index.expect(queue, lost, Entry::lost(before))?;
        }
        self.index.expect(queue, offset..offset + 1, entry)
    }

    /// Counts what each queue lacks at its end as lost, and returns the faults of the index.
    fn close_queues(&mut self) -> io::Result<Vec<Fault>> {
        for (&queue, tally) in &mut self.replay.queues {
            let lost = tally.skip_to(tally.end());
            self.index.expect(queue, lost, Entry::lost(tally.newest))?;
        }
        self.index.finish(|queue| self.replay.catalog.topic_by_id(queue.topic).is_some())
    }
}

impl Inspection {
    /// Whether the log itself is whole, so that rebuilding the index mends every fault.
    pub fn log_is_intact(&self) -> bool {
        self.faults.iter().all(|fault| fault.derived)
    }

    /// The parts of the log that are destroyed, in order.
    pub(super) fn lost_bytes(&self) -> Vec<Range<LogOffset>> {
        let front = self.layout.rightful_start.map(|start| start..self.layout.start());
        let holes = front.into_iter().chain(self.mends.iter().flat_map(Mend::holes));
        let mut merged: Vec<Range<LogOffset>> = Vec::new();
        for hole in holes.filter(|hole| !hole.is_empty()) {
            match merged.last_mut() {
                Some(last) if last.end == hole.start => last.end = hole.end,
                _ => merged.push(hole),
            }
        }
        merged
    }
}
