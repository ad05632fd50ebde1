//! Reads messages back as a consumer would, and compares them with the ledger.

use std::ops::Range;
use std::rc::Rc;

use ringmq::message::record::{Record, Stamps};
use ringmq::message::{LogOffset, QueueKey, QueueOffset};
use ringmq::store::Reader;
use ringmq::store::consume_queue::Entry;

use crate::ledger::{Ledger, Message};
use crate::verdict::{Verdict, ensure};

const PULL_MESSAGES: u64 = 32;

/// Checks that `bytes` is `message`, with the stamps that it has had whenever it was seen.
pub fn check_record(message: &Message, at: QueueOffset, entry: Entry, bytes: &[u8]) -> Verdict {
    let stamps = Record::parse(bytes).ok_or("a record does not parse")?.stamps();
    let mut blank = bytes.to_vec();
    Stamps::default().write(&mut blank);
    ensure!(blank == message.record, "the record with {stamps:?} is not the one that was sent");
    ensure!(stamps.queue_offset == at, "queue offset {at} leads to {stamps:?}");
    let first = *message.stamps.get_or_init(|| stamps);
    ensure!(stamps == first, "a message that had {first:?} now has {stamps:?}");
    let right = Entry { log_offset: stamps.log_offset, size: bytes.len() as u32, tag: message.tag };
    ensure!(entry == right, "the index has {entry:?} in place of {right:?}");
    Ok(())
}

pub fn check_range(
    reader: &Reader,
    queue: QueueKey,
    Range { start: mut from, end }: Range<QueueOffset>,
    sent: &[Rc<Message>],
) -> Verdict {
    ensure!(end.0 <= sent.len() as u64, "{queue:?} ends at {end}, past what was sent");
    while from < end {
        let entries = reader.entries(queue, from, PULL_MESSAGES.min(end - from))?;
        ensure!(!entries.is_empty(), "{queue:?} has a gap at {from}");
        let wanted: Vec<_> = (from.0..).map(QueueOffset).zip(entries).collect();
        let mut records = Vec::new();
        reader.records(queue, &wanted, |record| records.push(record))?;
        ensure!(records.len() == wanted.len(), "a read of {queue:?} from {from} skips records");
        for (&(at, entry), record) in wanted.iter().zip(&records) {
            check_record(&sent[at.0 as usize], at, entry, record)?;
        }
        from += wanted.len() as u64;
    }
    Ok(())
}

/// Every message reads back, unless it lay before `log_start`.
pub fn check_all(reader: &Reader, ledger: &Ledger, log_start: LogOffset) -> Verdict {
    for (&queue, sent) in &ledger.queues {
        let bounds = reader.bounds(queue);
        ensure!(bounds.end.0 == sent.len() as u64, "{queue:?} is read as {bounds:?}");
        let mut expired = sent[..bounds.start.0 as usize].iter();
        ensure!(
            expired.all(|old| old.stamps.get().is_some_and(|at| at.log_offset < log_start)),
            "{queue:?} starts at {}, and hides messages that the log retains",
            bounds.start
        );
        check_range(reader, queue, bounds, sent)?;
    }
    Ok(())
}
