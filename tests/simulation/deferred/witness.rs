//! Sees all that the scheduler is asked, answers and writes, and demands a cause for each.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ringmq::broker::features::deferred::{DeferredCommand, Verdict as Decision};
use ringmq::message::names::ABANDONED_TOPIC;
use ringmq::message::record::{COMMITTED, Draft, Record, Stamps};
use ringmq::message::{LogOffset, QueueKey, Timestamp, TopicId, properties};
use ringmq::protocol::{Refusal, Status};
use ringmq::store::CLOCK_TOLERANCE;
use ringmq::store::catalog::{Catalog, Change};
use ringmq::store::commit_log::{ENVELOPE_BYTES, Placed};
use ringmq::store::deferred::{DeferredId, EncodedMessage, Kind};
use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;

use crate::disk::SimulatedDisk;
use crate::ledger::{Append, Fate, Ledger, Message};
use crate::run::World;
use crate::verdict::{Verdict, ensure};
use crate::workload::host;

const MESSAGE: u8 = 1;

pub type Answer = Result<Placed, ringmq::broker::api::Error>;

enum Request {
    End { deferred_id: DeferredId, fate: Fate, is_genuine: bool },
    Store { encoded: EncodedMessage, due: Option<Timestamp> },
}

pub struct Witness {
    check_limit: u32,
    unanswered: Vec<(Request, Receiver<Answer>)>,
    /// The retries and dead letters that are not in a batch yet.
    copies: VecDeque<(EncodedMessage, Option<Timestamp>)>,
    /// First decisions that the log has refused for now. They stand all the same.
    refused: BTreeMap<DeferredId, Fate>,
    /// How often each half message has been checked: by the log at the start, and since.
    pub checks: BTreeMap<DeferredId, u32>,
    abandoned: BTreeSet<DeferredId>,
}

impl Witness {
    pub fn new(check_limit: u32, ledger: &Ledger) -> Self {
        let checks =
            ledger.summary.held.iter().map(|(deferred_id, held)| (*deferred_id, held.checks));
        let (unanswered, copies, refused, abandoned) = Default::default();
        Self { check_limit, unanswered, copies, refused, checks: checks.collect(), abandoned }
    }

    pub fn expect(
        &mut self,
        command: &DeferredCommand,
        is_genuine: bool,
        answer: Receiver<Answer>,
    ) {
        let end = |deferred_id, fate| Request::End { deferred_id, fate, is_genuine };
        let request = match *command {
            DeferredCommand::Decide { half, verdict: Decision::Commit, .. } => {
                end(half, Fate::Delivered)
            }
            DeferredCommand::Decide { half: deferred_id, .. }
            | DeferredCommand::Cancel { id: deferred_id, .. }
            | DeferredCommand::Recall { timer: deferred_id, .. } => end(deferred_id, Fate::Dropped),
            DeferredCommand::Store { ref encoded, due } => {
                self.copies.push_back((encoded.clone(), due));
                Request::Store { encoded: encoded.clone(), due }
            }
        };
        self.unanswered.push((request, answer));
    }

    pub fn has_heard_all(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub fn is_out_of_checks(&self, deferred_id: DeferredId) -> bool {
        self.checks.get(&deferred_id).copied().unwrap_or(0) >= self.check_limit
    }

    /// Call this before the log has the scheduler's next batch, so that all its appends in `ledger`
    /// are committed.
    pub fn hear_answers(&mut self, ledger: &Ledger, disk: &SimulatedDisk) -> Verdict {
        for (request, mut answer) in std::mem::take(&mut self.unanswered) {
            match answer.try_recv() {
                Err(TryRecvError::Empty) => self.unanswered.push((request, answer)),
                Err(TryRecvError::Closed) => return Err("a command gets no answer".into()),
                Ok(Ok(placed)) => check_success(&request, placed, ledger)?,
                Ok(Err(refusal)) => self.check_refusal(&request, &refusal.into(), ledger, disk)?,
            }
        }
        Ok(())
    }

    /// The model has checked the causes of the log's own refusals.
    fn check_refusal(
        &mut self,
        request: &Request,
        Refusal { status, remark }: &Refusal,
        ledger: &Ledger,
        disk: &SimulatedDisk,
    ) -> Verdict {
        let is_from_log = [Status::UNAVAILABLE, Status::NO_TOPIC].contains(status);
        let Request::End { deferred_id, fate, is_genuine } = *request else {
            ensure!(is_from_log, "a copy is refused: {remark}");
            return Ok(());
        };
        if *status == Status::UNAVAILABLE && deferred_id.kind == Kind::Half {
            disk.note(format_args!("no room for a decision on {deferred_id:?}"));
            self.refused.entry(deferred_id).or_insert(fate);
        }
        let is_too_late = !ledger.summary.held.contains_key(&deferred_id)
            || self.refused.get(&deferred_id).is_some_and(|first| *first != fate);
        let lacks_descriptor = remark.starts_with("cannot use held/");
        ensure!(
            is_from_log || !is_genuine || is_too_late || lacks_descriptor,
            "a request that {deferred_id:?} be {fate:?} is refused: {remark}"
        );
        Ok(())
    }

    /// What the first word about a deferred message asks for, of those that still count.
    fn decided(&self, wanted: DeferredId) -> Option<Fate> {
        let first = self.unanswered.iter().find_map(|(request, _)| match *request {
            Request::End { deferred_id, fate, is_genuine: true } if deferred_id == wanted => {
                Some(fate)
            }
            _ => None,
        });
        self.refused.get(&wanted).copied().or(first)
    }

    /// Reads the batch of one step, in which `checks` were sent, as appends for the model.
    pub fn examine(
        &mut self,
        batch: &[u8],
        checks: &[(DeferredId, Vec<u8>)],
        (told, catalog): (LogOffset, &Catalog),
        wall: Timestamp,
        World { model, disk, .. }: &World,
    ) -> Verdict<Vec<Append>> {
        let (ledger, mut checks, mut appends) = (&model.latest, checks.iter(), Vec::new());
        let mut written = read(batch)?.into_iter().peekable();
        while let Some(next) = written.next() {
            appends.push(match next {
                Written::Message(topic, record) => {
                    let queue = QueueKey { topic, queue: record.queue() };
                    let is_next_copy = |(encoded, due): &mut (EncodedMessage, Option<_>)| {
                        (encoded.topic, *due) == (topic, None)
                            && blank(encoded) == record.as_bytes()
                    };
                    if self.copies.pop_front_if(is_next_copy).is_some() {
                        disk.note("a dead letter");
                        Append::Messages(queue, vec![Message::of(&record)])
                    } else if let Some(Written::Change(Change::Finish(deferred_id))) =
                        written.next()
                    {
                        let fate = self.check_release(
                            deferred_id,
                            (topic, &record),
                            wall,
                            ledger,
                            catalog,
                        )?;
                        disk.note(format_args!(
                            "{fate:?} {:?} {}",
                            deferred_id.kind, deferred_id.log_offset
                        ));
                        Append::Release {
                            deferred_id,
                            fate,
                            told,
                            queue,
                            message: Message::of(&record),
                        }
                    } else {
                        return Err("the scheduler invents a message".into());
                    }
                }
                Written::Change(Change::Defer(hold)) => {
                    let asked = self.copies.pop_front();
                    let is_asked = asked == Some((hold.encoded.clone(), Some(hold.due)));
                    ensure!(is_asked && hold.kind == Kind::Timer, "the scheduler invents a timer");
                    disk.note("a retry");
                    Append::hold(hold)
                }
                Written::Change(change @ Change::Finish(deferred_id)) => {
                    let topic = ledger.held(deferred_id)?.encoded.topic;
                    let is_wanted = self.decided(deferred_id) == Some(Fate::Dropped);
                    // One that was abandoned gets here only if that topic was deleted just then.
                    let is_homeless = !ledger.summary.topics.contains_key(&topic)
                        || self.abandoned.contains(&deferred_id);
                    ensure!(is_wanted || is_homeless, "{deferred_id:?} is dropped without cause");
                    let how = if is_wanted { "Dropped" } else { "Homeless" };
                    disk.note(format_args!(
                        "{how} {:?} {}",
                        deferred_id.kind, deferred_id.log_offset
                    ));
                    Append::Change(change)
                }
                Written::Change(change @ Change::Checked(deferred_id)) => {
                    let sent = checks.next().filter(|(sent, _)| *sent == deferred_id);
                    let (_, record) = sent.ok_or("a check is counted, and was not sent")?;
                    self.check_check(deferred_id, record, wall, ledger)?;
                    Append::Change(change)
                }
                Written::Change(change) => {
                    return Err(format!("the scheduler logs {change:?}").into());
                }
            });
        }
        ensure!(checks.next().is_none(), "a check is sent, and not counted");
        Ok(appends)
    }

    fn check_release(
        &mut self,
        deferred_id: DeferredId,
        (topic, record): (TopicId, &Record),
        wall: Timestamp,
        ledger: &Ledger,
        catalog: &Catalog,
    ) -> Verdict<Fate> {
        let encoded = &ledger.held(deferred_id)?.encoded;
        let (held, host) = (encoded.record().ok_or("a held record does not parse")?, host());
        let counted = with_checks(&held, self.checks.get(&deferred_id).copied().unwrap_or(0));
        let mut draft = Draft { properties: [&counted, &[]], ..held.draft(&host, &host) };
        if let Some(topic) = catalog.topic(held.topic_name()) {
            // The topic may have shrunk.
            draft.queue %= topic.read_queues.max(1);
        }
        if deferred_id.kind == Kind::Timer {
            ensure!(deferred_id.due <= wall, "{deferred_id:?} is delivered early, at {wall}");
        } else if record.property("REAL_TOPIC").is_some() {
            ensure!(
                !self.refused.contains_key(&deferred_id),
                "{deferred_id:?} is decided, and abandoned"
            );
            ensure!(
                self.is_out_of_checks(deferred_id),
                "{deferred_id:?} is abandoned with checks left"
            );
            let kept = (record.topic_name(), record.property("REAL_TOPIC"), record.body());
            let right = (ABANDONED_TOPIC, Some(held.topic()), held.body());
            ensure!(kept == right, "{deferred_id:?} is abandoned as another message");
            self.abandoned.insert(deferred_id);
            return Ok(Fate::Abandoned);
        } else {
            let first = self.decided(deferred_id);
            ensure!(first == Some(Fate::Delivered), "{deferred_id:?} is committed after {first:?}");
            draft = Draft { sys_flag: COMMITTED, half_offset: deferred_id.log_offset, ..draft };
        }
        let mut right = Vec::new();
        draft.encode(&mut right);
        let is_same = topic == encoded.topic && record.as_bytes() == right;
        ensure!(is_same, "{deferred_id:?} is delivered as another message");
        Ok(Fate::Delivered)
    }

    fn check_check(
        &mut self,
        deferred_id: DeferredId,
        record: &[u8],
        wall: Timestamp,
        ledger: &Ledger,
    ) -> Verdict {
        let (encoded, host) = (&ledger.held(deferred_id)?.encoded, host());
        let held = encoded.record().ok_or("a held record does not parse")?;
        let counted = with_checks(&held, self.checks.get(&deferred_id).copied().unwrap_or(0) + 1);
        let draft = Draft { properties: [&counted, &[]], ..held.draft(&host, &host) };
        let right = EncodedMessage::of(encoded.topic, &draft, held.stamps().stored_at);
        let is_half = deferred_id.kind == Kind::Half && right.record == record;
        ensure!(is_half, "a check of {deferred_id:?} shows another message");
        ensure!(
            !self.refused.contains_key(&deferred_id),
            "{deferred_id:?} is checked after its decision"
        );
        ensure!(!self.is_out_of_checks(deferred_id), "{deferred_id:?} is checked too often");
        let count = self.checks.entry(deferred_id).or_default();
        let is_misdated = held.stamps().stored_at > wall.after(CLOCK_TOLERANCE);
        ensure!(
            *count > 0 || deferred_id.due <= wall || is_misdated,
            "{deferred_id:?} is checked early, at {wall}"
        );
        *count += 1;
        Ok(())
    }
}

/// What a client is told has happened is committed.
fn check_success(request: &Request, placed: Placed, ledger: &Ledger) -> Verdict {
    match *request {
        Request::End { deferred_id, fate, .. } => {
            let real = ledger.fates.get(&deferred_id);
            ensure!(
                real == Some(&fate),
                "{deferred_id:?} is confirmed as {fate:?}, and is {real:?}"
            );
        }
        Request::Store { ref encoded, due: Some(due) } => {
            let deferred_id = DeferredId { kind: Kind::Timer, due, log_offset: placed.log_offset };
            ensure!(
                ledger.held(deferred_id)?.encoded == *encoded,
                "a retry is confirmed, and not held"
            );
        }
        Request::Store { ref encoded, due: None } => {
            let queue = encoded.record().ok_or("a copy does not parse")?.queue();
            let queue = ledger.queues.get(&QueueKey { topic: encoded.topic, queue });
            let found = queue.and_then(|all| all.get(placed.queue_offset.0 as usize));
            ensure!(
                found.is_some_and(|message| message.record == blank(encoded))
                    || !ledger.summary.topics.contains_key(&encoded.topic),
                "a dead letter is confirmed, and not stored"
            );
        }
    }
    Ok(())
}

/// The properties of a deferred message that has had so many checks.
fn with_checks(held: &Record, checks: u32) -> Vec<u8> {
    let mut text = held.properties().to_vec();
    if checks > 0 {
        properties::push(&mut text, b"TRANSACTION_CHECK_TIMES", checks.to_string().as_bytes());
    }
    text
}

fn blank(encoded: &EncodedMessage) -> Vec<u8> {
    let mut record = encoded.record.to_vec();
    Stamps::default().write(&mut record);
    record
}

pub enum Written<'a> {
    Message(TopicId, Record<'a>),
    Change(Change),
}

/// Takes a batch's records out of their envelopes, by docs/disk-format.md.
pub fn read(mut bytes: &[u8]) -> Verdict<Vec<Written<'_>>> {
    let mut records = Vec::new();
    while let Some(&[_, _, _, _, kind, a, b, c, d, e, f, g]) = bytes.split_off(..ENVELOPE_BYTES) {
        let content = bytes.split_off(..u32::from_be_bytes([0, a, b, c]) as usize);
        let record = content.and_then(|content| match kind {
            MESSAGE => {
                let topic = TopicId(u32::from_be_bytes([d, e, f, g]));
                Some(Written::Message(topic, Record::parse(content)?))
            }
            _ => Change::decode(content).ok().map(Written::Change),
        });
        records.push(record.ok_or("the scheduler's batch does not parse")?);
    }
    Ok(records)
}
