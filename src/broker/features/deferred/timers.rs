//! Delivers timers as they fall due, unless they are recalled or cancelled first.

use std::io;

use super::agenda::Agenda;
use super::cancellations::{Cancellations, cancelled_key};
use super::misdated::{Misdated, is_misdated};
use super::outbox::{Asker, Outbox};
use super::overtaking::Overtaking;
use super::pause::{Pause, SETBACK};
use super::pending::Pending;
use super::quota::Quota;
use crate::broker::api::Error;
use crate::message::Timestamp;
use crate::store::catalog::Catalog;
use crate::store::deferred::{DeferredId, EncodedMessage, Kind};

pub struct Timers {
    agenda: Agenda,
    /// Present while more timers are due than one turn takes.
    overtaking: Option<Overtaking>,
    misdated: Misdated,
    pub pause: Pause,
    /// Taken from the agenda, and not yet carried out. No timer of their second is delivered.
    cancellations: Option<Cancellations>,
    /// None that is due after this has been delivered, wherever the clock has been set since.
    delivered_until: Timestamp,
}

impl Timers {
    pub fn new(delivered_until: Timestamp) -> Self {
        let (overtaking, pause, cancellations) = Default::default();
        let (agenda, misdated) =
            (Agenda::of_all(Kind::Timer), Misdated::new(Kind::Timer, delivered_until));
        Self { agenda, overtaking, misdated, pause, cancellations, delivered_until }
    }

    pub fn add(&mut self, deferred_id: DeferredId) {
        self.agenda.add(deferred_id);
        self.overtaking.iter_mut().for_each(|it| it.agenda.add(deferred_id));
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.agenda.next_due()
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        let at_once = self.cancellations.as_ref().map(|_| Timestamp(0));
        let deadlines = [at_once, self.agenda.deadline(), self.misdated.deadline()];
        deadlines.into_iter().flatten().min().map(|at| at.max(self.pause.until))
    }

    /// The log has refused for now to end this timer. It may have been cancelled, so the
    /// cancellations start over.
    pub fn refused(&mut self, deferred_id: DeferredId) {
        let gathered = self.cancellations.take().into_iter().flat_map(Cancellations::into_ids);
        gathered.chain([deferred_id]).for_each(|deferred_id| self.agenda.add(deferred_id));
        self.misdated.refused(deferred_id);
        self.overtaking = None;
    }

    pub fn step(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        catalog: &Catalog,
        now: Timestamp,
    ) {
        if self.pause.is_over(now)
            && let Err(error) = self.deliver(pending, outbox, catalog, now)
        {
            tracing::error!("delayed messages must wait: {error}");
            self.pause.take(SETBACK, now);
        }
    }

    fn deliver(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        catalog: &Catalog,
        now: Timestamp,
    ) -> io::Result<()> {
        self.deliver_misdated(pending, outbox, catalog, now)?;
        self.deliver_in_order(pending, outbox, catalog, now)?;
        let Some(waiting) = self.agenda.due(pending, now)? else {
            self.overtaking = None;
            return Ok(());
        };
        let overtaking = self.overtaking.get_or_insert_with(|| Overtaking::new(waiting.due));
        overtaking.leave_behind(self.cancellations.iter().flat_map(|it| it.topics.iter().copied()));
        overtaking.deliver(pending, outbox, catalog, (now, &mut self.delivered_until))
    }

    fn deliver_misdated(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        catalog: &Catalog,
        now: Timestamp,
    ) -> io::Result<()> {
        self.misdated.search(pending, now)?;
        let mut quota = Quota::default();
        while quota.is_left()
            && let Some(deferred_id) = self.misdated.due(now)
        {
            let encoded = pending.get_intact(deferred_id)?;
            self.misdated.take();
            quota.spend(encoded.as_ref());
            if let Some(encoded) = &encoded
                && let Some(record) = encoded.record()
                // Otherwise it was the clock that was wrong, and the timer keeps its own time.
                && is_misdated(deferred_id, &record, now)
            {
                self.agenda.remove(deferred_id);
                outbox.deliver_timer(pending, catalog, (deferred_id, encoded.topic, &record));
            }
        }
        Ok(())
    }

    fn deliver_in_order(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        catalog: &Catalog,
        now: Timestamp,
    ) -> io::Result<()> {
        let mut quota = Quota::default();
        while quota.is_left() {
            let next = self.agenda.due(pending, now)?;
            if let Some(cancellations) = &mut self.cancellations
                && !next.is_some_and(|next| cancellations.can_wait_for(next))
            {
                if cancellations.carry_out(pending, outbox)? {
                    self.cancellations = None;
                }
                break;
            }
            let Some(deferred_id) = next else { break };
            let encoded = pending.get_intact(deferred_id)?;
            self.agenda.remove(deferred_id);
            quota.spend(encoded.as_ref());
            let Some(encoded) = &encoded else { continue };
            let Some(record) = encoded.record() else { continue };
            if let Some(key) = cancelled_key(deferred_id, &record) {
                let all =
                    self.cancellations.get_or_insert_with(|| Cancellations::new(deferred_id.due));
                all.gather(deferred_id, encoded.topic, record.topic(), key);
                continue;
            }
            outbox.deliver_timer(pending, catalog, (deferred_id, encoded.topic, &record));
            self.delivered_until = self.delivered_until.max(deferred_id.due);
        }
        Ok(())
    }

    /// `encoded` is the timer, if it is pending.
    pub fn recall(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        (timer, encoded, unique_key): (DeferredId, Option<&EncodedMessage>, &str),
        now: Timestamp,
        asker: &mut Option<Asker>,
    ) -> Result<(), Error> {
        let why = match encoded.and_then(EncodedMessage::record) {
            Some(record) if record.property("UNIQ_KEY") == Some(unique_key.as_bytes()) => {
                self.agenda.remove(timer);
                outbox.discard(pending, timer, asker.take());
                return Ok(());
            }
            Some(_) => "the recall handle names no message",
            // It has been recalled before.
            None if now.max(self.delivered_until) < timer.due => return Ok(()),
            None => "the message's time has passed",
        };
        Err(Error::CannotRecall(why))
    }
}
