//! Compares every index entry that a start would trust with what the log says it should be.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::fault::{Fault, span};
use crate::message::{QueueKey, QueueOffset};
use crate::store::checkpoint::{self, Checkpoint};
use crate::store::consume_queue::{Flaw, QueueFiles, QueueIndex};
use crate::store::disk::Disk;
use crate::store::format::Entry;

/// Entries are compared when a queue has this many waiting, or all queues together that many.
const QUEUE_BATCH: usize = 8192;
const TOTAL_BATCH: usize = 2_000_000;

struct Checked {
    topic: Arc<str>,
    stored: QueueIndex,
    /// The right entries from `first` on, which are yet to be compared.
    waiting: Vec<Entry>,
    first: QueueOffset,
}

/// Entries after the checkpoint are not checked, since a start makes them anew.
pub struct IndexCheck<'a> {
    disk: &'a dyn Disk,
    queues: FxHashMap<QueueKey, Checked>,
    waiting: usize,
    faults: Vec<(QueueKey, Fault)>,
    pub compared: u64,
}

impl<'a> IndexCheck<'a> {
    pub fn new(disk: &'a dyn Disk, checkpoint: &Checkpoint) -> Self {
        let queues = checkpoint.queues.iter().filter_map(|(key, stored)| {
            let (topic, first) =
                (checkpoint.catalog.topic_by_id(key.topic)?.name.clone(), stored.bounds().start);
            Some((*key, Checked { topic, stored: stored.clone(), waiting: Vec::new(), first }))
        });
        Self { disk, queues: queues.collect(), waiting: 0, faults: Vec::new(), compared: 0 }
    }

    /// Each entry in `offsets` should be `right`.
    pub fn expect(
        &mut self,
        key: QueueKey,
        offsets: Range<QueueOffset>,
        right: Entry,
    ) -> io::Result<()> {
        let Some(bounds) = self.queues.get(&key).map(|it| it.stored.bounds()) else {
            return Ok(());
        };
        for offset in
            (offsets.start.max(bounds.start).0..offsets.end.min(bounds.end).0).map(QueueOffset)
        {
            let Checked { first, waiting, .. } = &self.queues[&key];
            if waiting.len() >= QUEUE_BATCH || *first + waiting.len() as u64 != offset {
                self.compare(key)?;
            }
            self.queues.entry(key).and_modify(|queue| {
                queue.first = if queue.waiting.is_empty() { offset } else { queue.first };
                queue.waiting.push(right);
            });
            self.waiting += 1;
        }
        if self.waiting >= TOTAL_BATCH { self.compare_all() } else { Ok(()) }
    }

    fn compare_all(&mut self) -> io::Result<()> {
        let keys: Vec<_> = self.queues.keys().copied().collect();
        keys.into_iter().try_for_each(|key| self.compare(key))
    }

    fn compare(&mut self, key: QueueKey) -> io::Result<()> {
        let Some(queue) = self.queues.get_mut(&key) else { return Ok(()) };
        let (right, written) = (std::mem::take(&mut queue.waiting), queue.stored.in_files().end);
        self.waiting -= right.len();
        self.compared += right.len() as u64;
        let (in_files, inline) = right.split_at(right.len().min((written - queue.first) as usize));
        let files = QueueFiles::new(self.disk, &queue.topic, key.queue);
        let flaws = files.compare(queue.first, in_files)?;
        let flaws: Vec<_> = flaws.into_iter().zip(in_files.iter().map(Entry::is_lost)).collect();
        let mut at = queue.first;
        for run in flaws.chunk_by(|one, other| one == other) {
            if let (Some(flaw), lost) = run[0] {
                let ((path, byte), entries) =
                    (files.place(at), span(at.0, at.0 + run.len() as u64));
                let problem = describe(flaw, lost);
                let text = format!("{path} at byte {byte} (queue offset {entries}) {problem}");
                self.faults.push((key, Fault::derived(text)));
            }
            at += run.len() as u64;
        }
        let stored = queue.stored.unwritten().iter().skip((at - written) as usize);
        if let Some(wrong) = inline.iter().zip(stored).position(|(right, stored)| right != stored) {
            let text = format!(
                "the newest file in {} has an entry that the log does not bear out: \
                 topic {}, queue {}, queue offset {}",
                checkpoint::DIRECTORY,
                queue.topic,
                key.queue,
                at + wrong as u64
            );
            self.faults.push((key, Fault::derived(text)));
        }
        Ok(())
    }

    /// The faults of the queues that `is_live`. The files of the others went with their topics.
    pub fn finish(&mut self, is_live: impl Fn(QueueKey) -> bool) -> io::Result<Vec<Fault>> {
        self.compare_all()?;
        self.faults.sort_by_key(|(key, _)| *key);
        Ok(self.faults.drain(..).filter(|(key, _)| is_live(*key)).map(|(_, it)| it).collect())
    }
}

fn describe(flaw: Flaw, lost: bool) -> &'static str {
    match flaw {
        Flaw::Absent => "lacks entries: the file is missing or short",
        _ if lost => "stands for a message that is not intact in the log",
        Flaw::LogOffset => "has the wrong log offset",
        Flaw::Size => "has the wrong size",
        Flaw::Tag => "has the wrong tag hash",
    }
}
