//! The choice of messages by their properties, within a bound on work.

use bytes::Bytes;

use super::pull::{MAX_BYTES, Pull};
use crate::broker::features::filter::sql::Program;
use crate::message::QueueOffset;
use crate::message::record::Record;

/// What one pull may spend on a shard, in the units of a filter's work. Once the pulls of one turn
/// have spent as much together, the others wait for the next.
pub const SHARD_WORK: usize = 256 << 10;
/// What one pull may spend on a reader. The first message is judged whatever it costs.
const READER_WORK: usize = 4 * SHARD_WORK;

/// Is offered a queue's records in order, and keeps those that match.
pub struct FilterScan<'a> {
    pull: &'a Pull,
    program: &'a Program,
    record_bytes: u64,
    /// Becomes 0 when a record is turned away for its cost.
    pub work_left: usize,
    is_full: bool,
    pub records: Vec<Bytes>,
    /// Just past the last record that was kept or filtered out.
    pub next: QueueOffset,
}

impl<'a> FilterScan<'a> {
    pub fn on_shard(pull: &'a Pull, program: &'a Program, from: QueueOffset) -> Self {
        Self {
            pull,
            program,
            record_bytes: 0,
            work_left: SHARD_WORK,
            is_full: false,
            records: Vec::new(),
            next: from,
        }
    }

    pub fn on_reader(pull: &'a Pull, program: &'a Program, from: QueueOffset) -> Self {
        Self { work_left: READER_WORK, ..Self::on_shard(pull, program, from) }
    }

    /// A scan that is done ignores what it is offered.
    pub fn is_done(&self) -> bool {
        self.is_full || self.work_left == 0
    }

    pub fn offer(&mut self, offset: QueueOffset, record: Bytes) {
        if self.is_done() {
            return;
        } else if !self.pull.may_want(offset) {
            self.next = offset + 1;
            return;
        }
        let properties = Record::stored(&record).properties();
        let evaluation = self.program.prepare(properties);
        // Only a reader's first message finds all of that work left.
        let may_judge = evaluation.work <= self.work_left || self.work_left == READER_WORK;
        self.work_left = self.work_left.saturating_sub(evaluation.work);
        if !may_judge {
            return;
        }
        if evaluation.matches() {
            self.record_bytes += record.len() as u64;
            if self.record_bytes > MAX_BYTES && !self.records.is_empty() {
                self.is_full = true;
                return;
            }
            self.records.push(record);
            self.is_full = self.records.len() == self.pull.limit();
        }
        self.next = offset + 1;
    }
}
