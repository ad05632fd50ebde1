//! Delivers timers as they fall due, unless they are recalled or cancelled first.

use std::io;

use super::backoff::Backoff;
use super::bypass::Bypass;
use super::cancellations::{Cancellations, cancelled_key};
use super::cursor::DueCursor;
use super::quota::Quota;
use super::skew::{Skewed, is_skewed};
use super::turn::{Message, Turn};
use crate::broker::api::Error;
use crate::message::Timestamp;
use crate::store::deferred::{DeferredId, EncodedMessage, Kind};

pub struct Timers {
    pub cursor: DueCursor,
    /// Present while more timers are due than one turn takes.
    bypass: Option<Bypass>,
    skewed: Skewed,
    pub backoff: Backoff,
    /// Taken from the cursor, and not yet carried out. No timer of their second is delivered.
    cancellations: Option<Cancellations>,
    /// No timer that is due after this time has been delivered, however the clock has been set.
    delivered_until: Timestamp,
}

impl Timers {
    pub fn new(delivered_until: Timestamp) -> Self {
        let (bypass, backoff, cancellations) = Default::default();
        let cursor = DueCursor::from(Kind::Timer, Timestamp(0));
        let skewed = Skewed::new(Kind::Timer, delivered_until);
        Self { cursor, bypass, skewed, backoff, cancellations, delivered_until }
    }

    pub fn add(&mut self, id: DeferredId) {
        self.cursor.add(id);
        self.bypass.iter_mut().for_each(|it| it.cursor.add(id));
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let at_once = self.cancellations.as_ref().map(|_| Timestamp(0));
        let deadlines = [at_once, self.cursor.deadline(), self.skewed.deadline()];
        deadlines.into_iter().flatten().min().map(|at| at.max(self.backoff.until))
    }

    /// The log has refused for now to end this timer. The timer may have been cancelled, so the
    /// cancellations start over.
    pub fn refused(&mut self, id: DeferredId) {
        let gathered = self.cancellations.take().into_iter().flat_map(|it| it.ids);
        gathered.chain([id]).for_each(|id| self.cursor.add(id));
        self.skewed.refused(id);
        self.bypass = None;
    }

    pub fn step(&mut self, turn: &mut Turn) {
        if self.backoff.is_over(turn.now)
            && let Err(error) = self.deliver(turn)
        {
            tracing::error!("delayed messages must wait: {error}");
            self.backoff.start(turn.now);
        }
    }

    fn deliver(&mut self, turn: &mut Turn) -> io::Result<()> {
        self.deliver_skewed(turn)?;
        self.deliver_in_order(turn)?;
        let Some(waiting) = self.cursor.due(turn.pending, turn.now)? else {
            self.bypass = None;
            return Ok(());
        };
        let bypass = self.bypass.get_or_insert_with(|| Bypass::new(waiting.due));
        bypass.skipped.extend(self.cancellations.iter().flat_map(|it| &it.topics));
        bypass.deliver(turn, &mut self.delivered_until)
    }

    fn deliver_skewed(&mut self, turn: &mut Turn) -> io::Result<()> {
        self.skewed.search(turn.pending, turn.now)?;
        let mut quota = Quota::default();
        while quota.is_left()
            && let Some(id) = self.skewed.due(turn.now)
        {
            let encoded = turn.pending.read(id, &mut quota)?;
            self.skewed.take();
            // If the clock was only behind for a while, the timer keeps its own time.
            if let Some(timer) = Message::parse(id, &encoded).filter(|it| is_skewed(it, turn.now)) {
                self.cursor.remove(id);
                turn.deliver_timer(&timer);
            }
        }
        Ok(())
    }

    fn deliver_in_order(&mut self, turn: &mut Turn) -> io::Result<()> {
        let mut quota = Quota::default();
        while quota.is_left() {
            let next = self.cursor.due(turn.pending, turn.now)?;
            if let Some(cancellations) = &mut self.cancellations
                && !next.is_some_and(|next| cancellations.can_wait_for(next))
            {
                if cancellations.carry_out(turn)? {
                    self.cancellations = None;
                }
                break;
            }
            let Some(id) = next else { break };
            let encoded = turn.pending.read(id, &mut quota)?;
            self.cursor.remove(id);
            let Some(timer) = Message::parse(id, &encoded) else { continue };
            if let Some(key) = cancelled_key(&timer) {
                let all = self.cancellations.get_or_insert_with(|| Cancellations::new(id.due));
                all.gather(&timer, key);
            } else {
                turn.deliver_timer(&timer);
                self.delivered_until = self.delivered_until.max(id.due);
            }
        }
        Ok(())
    }

    /// `encoded` is the timer, if it is pending.
    pub fn recall(
        &mut self,
        id: DeferredId,
        encoded: &Option<EncodedMessage>,
        unique_key: &str,
        turn: &mut Turn,
    ) -> Result<(), Error> {
        match Message::parse(id, encoded) {
            Some(timer) if timer.record.property("UNIQ_KEY") == Some(unique_key.as_bytes()) => {
                self.cursor.remove(id);
                turn.discard(id);
                Ok(())
            }
            Some(_) => Err(Error::CannotRecall("the recall handle names no message")),
            // The timer has been recalled before.
            None if turn.now.max(self.delivered_until) < id.due => Ok(()),
            None => Err(Error::CannotRecall("the message's time has passed")),
        }
    }
}
