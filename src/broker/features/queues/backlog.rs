//! Answers a [`Job`] from the index and the log. The store's reader blocks, so no shard calls this.

use super::filter_scan::FilterScan;
use super::job::{Job, Task};
use super::offsets::no_offset;
use super::pull::{MAX_RECORDS, Pull, found, pulled};
use crate::broker::api::{Answer, Error, PullResult};
use crate::broker::features::filter::Filter;
use crate::message::{QueueOffset, Timestamp};
use crate::store::consume_queue::Entry;
use crate::store::{ReadError, Reader};

/// A read starts again after correcting a damaged index entry, at most this often.
pub const MAX_HEALED: usize = 1000;
/// A pull with an SQL92 filter that has read this much lets its client ask again.
const MAX_SCANNED_BYTES: usize = 4 << 20;

type Read<T> = Result<T, ReadError>;

/// What a job waits for, before it is run again.
#[derive(Debug, PartialEq, Eq)]
pub enum Blocked {
    /// A search's messages have left the cache before they were indexed.
    Index,
    /// It needs a [patient](Reader::patient) reader.
    Archive,
}

impl Job {
    pub fn run(&mut self, reader: &Reader) -> Result<Answer, Blocked> {
        let mut healed = 0;
        loop {
            let error = match self.attempt(reader) {
                Ok(answer) => return answer.ok_or(Blocked::Index),
                Err(ReadError::Archived) => return Err(Blocked::Archive),
                Err(error) => error,
            };
            let min = reader.bounds(self.queue).start;
            match error {
                ReadError::Healed if healed < MAX_HEALED => healed += 1,
                // Retention has overtaken the job, which starts again from the new minimum.
                ReadError::Expired if min > self.bounds.start => {
                    self.bounds = min..self.bounds.end.max(min)
                }
                error => {
                    tracing::error!("{error}");
                    return Ok(Error::failed(error).into());
                }
            }
        }
    }

    fn attempt(&self, reader: &Reader) -> Read<Option<Answer>> {
        let (min, max) = (self.bounds.start, self.bounds.end);
        Ok(Some(match self.task {
            Task::Pull(_, offset) if offset < min => pulled(PullResult::Moved, min, min..max),
            Task::Pull(_, offset) if !self.caller.peer.may_be_given_messages() => {
                pulled(PullResult::Again, offset, min..max)
            }
            Task::Pull(ref pull, offset) => self.pull(reader, pull, offset)?,
            Task::Search { time, last_before, searched_from, found } => {
                let indexed = reader.bounds(self.queue).end.clamp(min, max);
                if indexed < searched_from {
                    return Ok(None);
                }
                let earlier = reader.search(self.queue, min..indexed, time)?;
                let after = if earlier < indexed { earlier } else { found.max(indexed) };
                Answer::Offset(if last_before { self.intact_before(reader, after)? } else { after })
            }
            Task::EarliestTime => Answer::StoreTime(self.earliest_time(reader)?),
            Task::ZeroIfSince(time) if min.0 == 0 && self.earliest_time(reader)? >= Some(time) => {
                Answer::Offset(min)
            }
            Task::ZeroIfSince(_) => no_offset().into(),
        }))
    }

    /// Up to `count` entries from `from` on, out of the job itself or the index.
    fn entries(&self, reader: &Reader, from: QueueOffset, count: usize) -> Read<Vec<Entry>> {
        let brought = self.recent.get((from - self.recent_start) as usize..).unwrap_or_default();
        if from >= self.recent_start && !brought.is_empty() {
            return Ok(brought[..count.min(brought.len())].to_vec());
        }
        reader.entries(self.queue, from, (count as u64).min(self.bounds.end - from))
    }

    fn pull(&self, reader: &Reader, pull: &Pull, mut from: QueueOffset) -> Read<Answer> {
        let mut ahead = self.entries(reader, from, pull.reach())?;
        // A lost segment may have had millions of messages, too many to pass one reply at a time.
        if let Some(&lost) = ahead.first().filter(|entry| entry.is_lost()) {
            from = reader.end_of_loss(self.queue, from, lost)?.min(self.bounds.end);
            ahead = self.entries(reader, from, pull.reach())?;
        }
        if let Filter::Sql(selector) = &pull.filter {
            return self.scan(reader, FilterScan::on_reader(pull, &selector.program, from), &ahead);
        }
        let selection = pull.select(from, ahead.iter());
        let mut records = Vec::with_capacity(selection.messages.len());
        let next = match reader.records(self.queue, &selection.messages, |it| records.push(it)) {
            Ok(()) => selection.next,
            // The messages before a damaged one are served, and the next pull gets the error.
            Err(ReadError::Io(_)) if !records.is_empty() => selection.messages[records.len()].0,
            Err(error) => return Err(error),
        };
        Ok(found(records, next, self.bounds.clone()))
    }

    /// Offers `scan` the records of `ahead`, a reply's worth at a time, until it has enough.
    fn scan(&self, reader: &Reader, mut scan: FilterScan, ahead: &[Entry]) -> Read<Answer> {
        let unfiltered = Pull { max_records: MAX_RECORDS, ..Pull::default() };
        let (from, mut bytes) = (scan.next, 0);
        while !scan.is_done()
            && bytes < MAX_SCANNED_BYTES
            && let rest @ [_, ..] = &ahead[(scan.next - from) as usize..]
        {
            let (selection, mut seen) = (unfiltered.select(scan.next, rest.iter()), 0);
            let read = reader.records(self.queue, &selection.messages, |record| {
                bytes += record.len();
                scan.offer(selection.messages[seen].0, record);
                seen += 1;
            });
            match read {
                Ok(()) if scan.is_done() => {}
                // The scan passes the entries of lost messages too.
                Ok(()) => scan.next = selection.next,
                Err(ReadError::Io(_)) if scan.next > from => break,
                Err(error) => return Err(error),
            }
        }
        Ok(found(scan.records, scan.next, self.bounds.clone()))
    }

    /// The last message before `offset` that is not lost, or else the queue's first offset.
    fn intact_before(&self, reader: &Reader, offset: QueueOffset) -> Read<QueueOffset> {
        let last = QueueOffset(offset.0.saturating_sub(1)).max(self.bounds.start);
        let Some(entry) = self.entries(reader, last, 1)?.pop() else { return Ok(last) };
        Ok(reader.last_intact(self.queue, last, entry)?.0)
    }

    fn earliest_time(&self, reader: &Reader) -> Read<Option<Timestamp>> {
        let start = self.bounds.start;
        if reader.has_left_log(self.queue, start) {
            return reader.archived_time(self.queue, start).map(Some);
        }
        let first = self.entries(reader, start, 1)?.pop();
        first.map(|entry| reader.stored_at(self.queue, start, entry)).transpose()
    }
}
