//! Delivers timers as they fall due, unless they are recalled first.

use std::io;

use super::agenda::Agenda;
use super::outbox::{Asker, Outbox};
use super::pause::{Pause, SETBACK};
use super::pending::Pending;
use crate::broker::refusals::failure;
use crate::message::Timestamp;
use crate::protocol::{Refusal, Status};
use crate::store::held::{Kind, Parcel, Ticket};

/// A step looks at no more timers than this.
const STEP_TIMERS: usize = 4096;

pub struct Timers {
    pub agenda: Agenda,
    pub pause: Pause,
    /// None that is due after this has been delivered, wherever the clock has been set since.
    delivered_until: Timestamp,
}

impl Timers {
    pub fn new(delivered_until: Timestamp) -> Self {
        Self { agenda: Agenda::new(Kind::Timer), pause: Pause::default(), delivered_until }
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        self.agenda.deadline().map(|at| at.max(self.pause.until))
    }

    pub fn step(&mut self, pending: &mut Pending, outbox: &mut Outbox, now: Timestamp) {
        if self.pause.is_over(now)
            && let Err(error) = self.deliver(pending, outbox, now)
        {
            tracing::error!("delayed messages must wait: {error}");
            self.pause.take(SETBACK, now);
        }
    }

    fn deliver(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        now: Timestamp,
    ) -> io::Result<()> {
        for _ in 0..STEP_TIMERS {
            let due = self.agenda.due(pending, now)?;
            let Some(ticket) = due.filter(|_| !outbox.has_filled(1)) else { break };
            let parcel = pending.get_intact(ticket)?;
            self.agenda.remove(ticket);
            if let Some(parcel) = &parcel
                && let Some(record) = parcel.record()
            {
                let (born_host, host) = (record.born_host(), outbox.host);
                let draft = record.draft(&born_host, &host);
                outbox.release(pending, ticket, parcel.topic, &draft, None);
                self.delivered_until = self.delivered_until.max(ticket.due);
            }
        }
        Ok(())
    }

    pub fn recall(
        &mut self,
        pending: &mut Pending,
        outbox: &mut Outbox,
        (timer, unique_key): (Ticket, &str),
        now: Timestamp,
        asker: &mut Option<Asker>,
    ) -> Result<(), Refusal> {
        let parcel = pending.get(timer).map_err(failure)?;
        let why = match parcel.as_ref().and_then(Parcel::record) {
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
        Err(Refusal::new(Status::ILLEGAL_OPERATION, why))
    }
}
