//! What each queue must have in it, and what a pull may therefore be told.
//!
//! A message is known by its serial number, from which its tag and its properties follow.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use ringmq::broker::api::PullFilter;
use ringmq::message::record::Record;
use ringmq::message::{QueueKey, QueueOffset, Timestamp, TopicId};
use ringmq::store::Opened;
use ringmq::store::commit_log::Commit;

use crate::verdict::{Verdict, ensure};

pub type Serial = u64;

/// The filter of a pull.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wants {
    Everything,
    Tags,
    Sql,
}

impl Wants {
    pub fn matches(self, serial: Serial) -> bool {
        match self {
            Self::Everything => true,
            Self::Tags => serial % 5 < 2,
            Self::Sql => serial % 7 < 2,
        }
    }

    pub fn filter(self) -> PullFilter<'static> {
        let (kind, expression) = match self {
            Self::Everything => ("TAG", "*".into()),
            Self::Tags => ("TAG", "t0 || t1".into()),
            // Each mention of a long property costs work, and a few messages exhaust a shard's turn.
            Self::Sql => ("SQL92", format!("n < 2{}", " OR pad = 'x'".repeat(40))),
        };
        PullFilter::Given { kind: kind.into(), expression: expression.into() }
    }
}

pub fn properties(serial: Serial) -> Vec<u8> {
    let pad = "p".repeat(if serial.is_multiple_of(3) { (serial * 613 % 7000) as usize } else { 0 });
    format!("TAGS\x01t{}\x02n\x01{}\x02pad\x01{pad}\x02", serial % 5, serial % 7).into()
}

pub fn body(serial: Serial) -> Vec<u8> {
    serial.to_be_bytes().repeat(1 + (serial * 31 % 80) as usize)
}

#[derive(Clone, Copy)]
pub struct Stored {
    pub serial: Serial,
    pub at: Timestamp,
}

fn read(record: &[u8], offset: QueueOffset) -> Verdict<Stored> {
    let record = Record::parse(record).ok_or("a record is malformed")?;
    let serial = Serial::from_be_bytes(*record.body().first_chunk().ok_or("a body is short")?);
    ensure!(record.body() == body(serial), "message {serial} has another body");
    let stamps = record.stamps();
    ensure!(stamps.queue_offset == offset, "message {serial} at {offset} has {stamps:?}");
    Ok(Stored { serial, at: stamps.stored_at })
}

#[derive(Default)]
pub struct Messages {
    /// All that has ever been committed, expired or not.
    queues: BTreeMap<QueueKey, Vec<Stored>>,
    /// Messages that have been admitted, and neither committed nor refused.
    admitted: BTreeMap<Serial, QueueKey>,
    last_serial: Serial,
    /// Topics whose deletion has been submitted. Nothing is promised of their queues.
    pub doomed: BTreeSet<TopicId>,
}

impl Messages {
    pub fn new_serials(&mut self, count: u64) -> Range<Serial> {
        self.last_serial += count;
        self.last_serial - count..self.last_serial
    }

    pub fn of(&self, queue: QueueKey) -> &[Stored] {
        self.queues.get(&queue).map_or(&[], Vec::as_slice)
    }

    pub fn end(&self, queue: QueueKey) -> QueueOffset {
        QueueOffset(self.of(queue).len() as u64)
    }

    pub fn admit(&mut self, serials: Range<Serial>, queue: QueueKey) {
        self.admitted.extend(serials.map(|serial| (serial, queue)));
    }

    pub fn refuse(&mut self, mut serials: Range<Serial>) -> Verdict {
        let stored = serials.find(|serial| self.admitted.remove(serial).is_none());
        ensure!(stored.is_none(), "message {stored:?} is stored, and its send is refused");
        Ok(())
    }

    fn add(&mut self, queue: QueueKey, record: &[u8]) -> Verdict {
        let stored @ Stored { serial, .. } = read(record, self.end(queue))?;
        let admitted = self.admitted.remove(&serial);
        ensure!(
            admitted == Some(queue),
            "{queue:?} gets message {serial}, admitted to {admitted:?}"
        );
        self.queues.entry(queue).or_default().push(stored);
        Ok(())
    }

    pub fn commit(&mut self, commit: &Commit) -> Verdict {
        commit.contents.messages.iter().try_for_each(|message| {
            let start = (message.entry.log_offset - commit.offset) as usize;
            self.add(message.queue, &commit.blocks[start..][..message.entry.size as usize])
        })
    }

    /// A start must find all that was committed, and may find what was on its way.
    pub fn recover(&mut self, Opened { catalog, queues, reader, .. }: &Opened) -> Verdict {
        let doomed = std::mem::take(&mut self.doomed);
        let is_deleted = |id| doomed.contains(&id) && catalog.topic_by_id(id).is_none();
        self.queues.retain(|queue, _| !is_deleted(queue.topic));
        let ends = BTreeMap::from_iter(queues.iter().map(|(queue, bounds)| (*queue, bounds.end)));
        for &queue in self.queues.keys() {
            let (found, end) = (ends.get(&queue).copied().unwrap_or_default(), self.end(queue));
            ensure!(found >= end, "{queue:?} ended at {end}, and restarts at {found}");
        }
        for (queue, end) in ends {
            while let offset = self.end(queue)
                && offset < end
            {
                let (entry, mut record) = (reader.entries(queue, offset, 1)?[0], Bytes::new());
                reader.records(queue, &[(offset, entry)], |found| record = found)?;
                self.add(queue, &record)?;
            }
        }
        self.admitted.clear();
        Ok(())
    }

    pub fn check_acknowledged(
        &self,
        queue: QueueKey,
        at: QueueOffset,
        sent: Range<Serial>,
    ) -> Verdict {
        let stored = self.of(queue).iter().skip(at.0 as usize).map(|it| it.serial);
        let is_there = stored.take(sent.clone().count()).eq(sent.clone());
        ensure!(is_there, "messages {sent:?} are acknowledged, and are not at {at} of {queue:?}");
        Ok(())
    }

    /// The offsets in `range` of the messages that a filter wants.
    pub fn matching(&self, queue: QueueKey, wants: Wants, range: Range<QueueOffset>) -> Vec<u64> {
        let stored = self.of(queue);
        (range.start.0..range.end.0)
            .filter(|at| wants.matches(stored[*at as usize].serial))
            .collect()
    }

    /// A reply that moves a consumer over `range` must carry the matches in it, and nothing else.
    pub fn check_pulled(
        &self,
        queue: QueueKey,
        wants: Wants,
        range: Range<QueueOffset>,
        records: &[Bytes],
    ) -> Verdict {
        let is_sound = range.start <= range.end && range.end <= self.end(queue);
        ensure!(is_sound, "a pull of {queue:?} goes over {range:?}");
        let matches = self.matching(queue, wants, range.clone());
        ensure!(
            matches.len() == records.len(),
            "a pull of {wants:?} passes {range:?} of {queue:?}, which has the matches {matches:?}, \
             and gets {} messages",
            records.len()
        );
        for (at, record) in matches.into_iter().zip(records) {
            let serial = read(record, QueueOffset(at))?.serial;
            ensure!(serial == self.of(queue)[at as usize].serial, "{queue:?} has {serial} at {at}");
        }
        Ok(())
    }
}
