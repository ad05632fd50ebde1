//! Tells a damaged index entry from a damaged record, and corrects the entry.
//!
//! A message lies after the one before it in its queue, so a search of the log from there either
//! finds it, or finds a later one and so shows that the record itself is damaged.

use std::io;
use std::ops::Range;

use super::applied::Descriptor;
use super::commit_log::envelope::{self, Content, GLANCE_BYTES};
use super::commit_log::frame::MAX_PAYLOAD_BYTES;
use super::commit_log::segment::Table;
use super::commit_log::{RawLog, Salt};
use super::consume_queue::Index;
use super::disk::Disk;
use super::format::Entry;
use super::rebuild;
use crate::message::{LogOffset, QueueKey, QueueOffset};
use crate::runtime::buffers::BLOCK;

/// How far back an intact neighbour is sought: more than the entries in one damaged block.
const MAX_NEIGHBOURS: u64 = 256;
/// A search occupies a reader. If so many bytes are not enough, the next start rebuilds the index.
const MAX_SEARCH_BYTES: u64 = 256 << 20;
/// The most that a segment leaves unused at its end.
const MAX_UNUSED_BYTES: u64 = (MAX_PAYLOAD_BYTES + 2 * BLOCK) as u64;

enum Finding {
    Found(Entry),
    RecordIsDamaged,
    TooFar,
}

pub(super) struct Healer<'a> {
    disk: &'a dyn Disk,
    index: &'a Index,
    log: RawLog<'a>,
    /// The part of the log that is in the index.
    indexed: Range<LogOffset>,
    queue: QueueKey,
}

impl<'a> Healer<'a> {
    pub fn new(
        disk: &'a dyn Disk,
        table: &Table,
        index: &'a Index,
        salt: Salt,
        queue: QueueKey,
    ) -> Self {
        let segments: Vec<_> = table.extents.read().iter().map(|(&base, &end)| base..end).collect();
        let indexed = segments.first().map_or(LogOffset(0), |first| first.start)..table.indexed();
        Self { disk, index, log: RawLog::new(disk, salt, segments), indexed, queue }
    }

    /// Takes an entry that did not lead to its message. True if the entry was at fault and is now
    /// right, false if the record is damaged.
    pub fn heal(mut self, offset: QueueOffset, entry: Entry) -> io::Result<bool> {
        let place = self.index.place(self.queue, offset);
        let Some((path, byte)) = place.filter(|_| self.index.is_in_file(self.queue, offset)) else {
            return Ok(false);
        };
        match self.seek(offset, entry)? {
            Finding::Found(right) if right != entry => {
                self.index.correct(self.queue, offset, right)?;
                tracing::warn!("{path} had a damaged entry at byte {byte}, which is corrected");
                Ok(true)
            }
            Finding::Found(_) | Finding::RecordIsDamaged => Ok(false),
            Finding::TooFar => {
                rebuild::arrange(self.disk)?;
                let message = format!(
                    "the entry at byte {byte} of {path} does not match the log; the next start \
                     rebuilds the index, and `ringmq store verify` tells whether the log is intact"
                );
                Err(io::Error::new(io::ErrorKind::InvalidData, message))
            }
        }
    }

    /// The queue's first offset from `at` on, or `queue_end`. `None` if that lies too far to search.
    pub fn first_from(
        mut self,
        mut at: LogOffset,
        queue_end: QueueOffset,
    ) -> io::Result<Option<QueueOffset>> {
        let end = self.indexed.end.min(at + MAX_SEARCH_BYTES);
        while let Some((start, glance)) = self.log.next_glance(at..end)? {
            match (self.log.open(start..self.indexed.end)?, glance.message) {
                (Some(_), Some((queue, offset))) if queue == self.queue => return Ok(Some(offset)),
                (opened, _) => at = start + opened.map_or(1, |it| it.length as u64),
            }
        }
        Ok((end == self.indexed.end).then_some(queue_end))
    }

    fn seek(&mut self, offset: QueueOffset, entry: Entry) -> io::Result<Finding> {
        let from = match self.start_of(offset, entry)? {
            Some(start) => start,
            None => self.start_of_neighbour(offset)?.unwrap_or(self.indexed.start),
        };
        let finding = self.search(from, offset, entry)?;
        // The unused end of a segment may hold the rest of a torn write, whose queue offsets were
        // given out again. Of two records that claim one, the later is the message.
        if let Finding::Found(found) = finding
            && found.log_offset != entry.log_offset
            && let Some(end) = self.log.segment_end(found.log_offset)
            && end < self.indexed.end
            && end - found.log_offset <= MAX_UNUSED_BYTES
        {
            return Ok(match self.search(end, offset, entry)? {
                Finding::RecordIsDamaged => finding,
                later => later,
            });
        }
        Ok(finding)
    }

    fn search(
        &mut self,
        mut at: LogOffset,
        offset: QueueOffset,
        entry: Entry,
    ) -> io::Result<Finding> {
        let end = self.indexed.end.min(at + MAX_SEARCH_BYTES);
        while let Some((start, glance)) = self.log.next_glance(at..end)? {
            let claims_to_be_it = glance.message == Some((self.queue, offset));
            let Some(opened) = self.log.open(start..self.indexed.end)? else {
                if claims_to_be_it && start + envelope::BYTES as u64 == entry.log_offset {
                    return Ok(Finding::RecordIsDamaged);
                }
                at = start + 1;
                continue;
            };
            if let Content::Message(topic, record) = opened.content {
                let found = Descriptor::of(topic, &record);
                if claims_to_be_it {
                    return Ok(Finding::Found(found.entry));
                }
                if found.queue == self.queue && found.queue_offset > offset {
                    return Ok(Finding::RecordIsDamaged);
                }
            }
            at = start + opened.length as u64;
        }
        Ok(if end == self.indexed.end { Finding::RecordIsDamaged } else { Finding::TooFar })
    }

    /// Where the envelope of message `offset` is, if `entry` is right about that much.
    fn start_of(&mut self, offset: QueueOffset, entry: Entry) -> io::Result<Option<LogOffset>> {
        let start = LogOffset(entry.log_offset.0.saturating_sub(envelope::BYTES as u64));
        let glance = envelope::glance(self.log.read(start, GLANCE_BYTES)?, start);
        Ok(glance.filter(|glance| glance.message == Some((self.queue, offset))).map(|_| start))
    }

    fn start_of_neighbour(&mut self, offset: QueueOffset) -> io::Result<Option<LogOffset>> {
        let first =
            offset.0.saturating_sub(MAX_NEIGHBOURS).max(self.index.bounds(self.queue).start.0);
        for earlier in (first..offset.0).rev().map(QueueOffset) {
            let entries = self.index.read(self.queue, earlier, 1).map_err(io::Error::other)?;
            if let Some(&entry) = entries.first()
                && let Some(start) = self.start_of(earlier, entry)?
            {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }
}
