//! Sends messages in rounds. In a round all queues are served at once, and each queue has one
//! request under way at a time. So any broker stores a queue's messages in the order given, and a
//! failure has nothing after it in its queue. Batches make up for the waiting.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde_json::json;

use crate::cli::session::{Outcome, explain, fail};
use crate::cli::table::{print, unless_reader_left};
use crate::client::{Error, Message, Producer, Queue, Receipt};
use crate::display::escape::json_line;

/// Well below any broker's limit for a body, which a batch must fit as a whole.
const BATCH_BYTES: usize = 48 << 10;
/// What an entry of a batch takes besides its body and its properties.
const ENTRY_BYTES: usize = 96;
const ROUND_BYTES: usize = 1 << 20;
/// The most failures that are named.
const NAMED: usize = 3;

struct Entry {
    /// Its place in the round.
    at: usize,
    /// Such as `line 3`.
    source: String,
    message: Message,
}

/// The messages of one request, or with a delay or a priority of several that are under way together.
#[derive(Default)]
struct Batch {
    entries: Vec<Entry>,
    bytes: usize,
}

pub struct Sender {
    pub producer: Producer,
    /// A batch cannot have a delay.
    is_delayed: bool,
    /// Nor can a priority choose a queue for each of its messages.
    pub has_priority: bool,
    shows_receipts: bool,
    round: BTreeMap<Queue, Vec<Batch>>,
    count: usize,
    bytes: usize,
    pub stored: u64,
}

impl Sender {
    pub fn new(producer: Producer, is_delayed: bool, shows_receipts: bool) -> Self {
        let (round, count, bytes, stored) = Default::default();
        Self {
            producer,
            is_delayed,
            has_priority: false,
            shows_receipts,
            round,
            count,
            bytes,
            stored,
        }
    }

    /// Whether the round has messages for any other queue.
    pub fn has_others(&self, queue: &Queue) -> bool {
        self.round.keys().any(|it| it != queue)
    }

    pub async fn push(&mut self, source: String, message: Message, queue: Queue) -> Outcome {
        let (bytes, message) = (message.len() + ENTRY_BYTES, message.queue(queue.clone()));
        if let Some(flaw) = message.flaw() {
            return Err(fail(format!("{source} could not be stored: {flaw}")));
        }
        let batches = self.round.entry(queue).or_default();
        if batches.last().is_none_or(|last| last.bytes + bytes > BATCH_BYTES) {
            batches.push(Batch::default());
        }
        let batch = batches.last_mut().expect("it has one");
        batch.entries.push(Entry { at: self.count, source, message });
        (batch.bytes, self.bytes, self.count) =
            (batch.bytes + bytes, self.bytes + bytes, self.count + 1);
        if self.bytes >= ROUND_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> Outcome {
        let round = std::mem::take(&mut self.round);
        (self.count, self.bytes) = (0, 0);
        let (this, is_one_queue) = (&*self, round.len() == 1);
        let sent = join_all(round.into_iter().map(|(queue, batches)| async move {
            let mut receipts = Vec::new();
            for batch in batches {
                if let Err((sources, error)) = this.send(batch, &mut receipts).await {
                    let fate =
                        if error.may_be_stored() { "may or may not be" } else { "could not be" };
                    let place = if is_one_queue {
                        String::new()
                    } else {
                        format!("of those for queue {queue}, ")
                    };
                    return (
                        receipts,
                        Some(format!("{place}{sources} {fate} stored: {}", explain(&error))),
                    );
                }
            }
            (receipts, None)
        }));
        let (receipts, failures): (Vec<_>, Vec<_>) = sent.await.into_iter().unzip();
        let mut receipts = receipts.concat();
        receipts.sort_by_key(|(at, _)| *at);
        self.stored += receipts.len() as u64;
        let lines = receipts.iter().filter(|_| self.shows_receipts).map(|(_, it)| self.line(it));
        // A reader of receipts that has left does not stop the sending.
        unless_reader_left(print(&String::from_iter(lines)))?;
        let mut failures = Vec::from_iter(failures.into_iter().flatten());
        if let more @ 1.. = failures.len().saturating_sub(NAMED) {
            failures.truncate(NAMED);
            failures.push(format!("and so for {more} more queue(s)"));
        }
        if failures.is_empty() { Ok(()) } else { Err(fail(failures.join("; "))) }
    }

    /// An error comes with the sources that it is about.
    async fn send(
        &self,
        batch: Batch,
        receipts: &mut Vec<(usize, Receipt)>,
    ) -> Result<(), (String, Error)> {
        if self.is_delayed || self.has_priority || batch.entries.len() == 1 {
            let (mut pending, mut outcome) = (Vec::new(), Ok(()));
            for Entry { at, source, message } in batch.entries {
                pending.push((at, source, self.producer.enqueue(message).await));
            }
            for (at, source, send) in pending {
                match async { send?.await }.await {
                    Ok(receipt) => receipts.push((at, receipt)),
                    Err(error) => outcome = outcome.and(Err((source, error))),
                }
            }
            return outcome;
        }
        let (first, last) = (&batch.entries[0], &batch.entries[batch.entries.len() - 1]);
        let sources = format!("{} to {}", first.source, last.source);
        let (places, messages): (Vec<_>, Vec<_>) =
            batch.entries.into_iter().map(|it| (it.at, it.message)).unzip();
        let sent = self.producer.send_batch(messages).await.map_err(|error| (sources, error))?;
        receipts.extend(places.into_iter().zip(sent));
        Ok(())
    }

    fn line(&self, receipt: &Receipt) -> String {
        let (broker, queue) = (receipt.queue().broker(), receipt.queue().id());
        let offset = (!self.is_delayed).then(|| receipt.offset());
        json_line(
            &json!({ "id": receipt.id(), "broker": broker, "queue": queue, "offset": offset }),
        )
    }
}
