//! What consumers say of the messages that they have: acks, changes of the invisible time, and the
//! offsets that pull consumers of the same group commit.

use std::time::Duration;

use super::super::pop_request::Ack;
use super::deliveries::{Deliveries, Key};
use super::journal::{Then, Waiter};
use super::owner::Owner;
use crate::broker::api::{Answer, Caller, Error, Extension, Handle};
use crate::message::QueueOffset;
use crate::store::pop::Delivery;

/// The members of a group have all followed a change of its mode within this time.
const SWITCH_TIME: Duration = Duration::from_secs(60);

impl<C> Owner<'_, C> {
    pub fn acknowledge(&mut self, caller: Caller, ack: &Ack, extension: Option<Extension>) {
        let outcome = match extension {
            None => self.ack(ack),
            Some(extension) => self.extend(ack, extension),
        };
        match outcome {
            Ok(Some(answer)) => {
                self.state.journal.waiters.push(Waiter { caller, then: Then::Answer(answer) })
            }
            Ok(None) => self.out.reply(caller, Answer::Stale(ack.handle)),
            Err(error) => self.out.reply(caller, error),
        }
    }

    /// Takes this shard's acks of a batch. Those that name no message in flight are passed over.
    pub fn acknowledge_all(&mut self, caller: Caller, mut acks: Vec<Ack>) {
        let own =
            acks.iter().take_while(|it| self.out.owners.of(it.queue) == self.out.shard).count();
        for ack in acks.drain(..own) {
            if let Err(error @ Error::TooManyInFlight(_)) = self.ack(&ack) {
                return self.out.reply(caller, error);
            }
        }
        let then =
            if acks.is_empty() { Then::Answer(Answer::Done) } else { Then::Acknowledge(acks) };
        self.state.journal.waiters.push(Waiter { caller, then });
    }

    /// `None` if the handle is stale.
    fn ack(&mut self, ack: &Ack) -> Result<Option<Answer>, Error> {
        let Some(deliveries) = self.deliveries_of(ack, true)? else { return Ok(None) };
        let is_news = deliveries.acknowledge(ack.offset);
        self.state.counts.acknowledged += u64::from(is_news);
        Ok(Some(Answer::Done))
    }

    fn extend(&mut self, ack: &Ack, extension: Extension) -> Result<Option<Answer>, Error> {
        let Extension { invisible, is_uncounted } = extension;
        let (now, visible_at) = (self.now.wall, self.clock.visible_at(self.now.instant, invisible));
        let Some(deliveries) = self.deliveries_of(ack, false)? else { return Ok(None) };
        let Some(last) = deliveries.reclaim(ack.offset, ack.handle) else { return Ok(None) };
        deliveries.hide(ack.offset, Delivery { visible_at, is_uncounted, ..last });
        let handle = match ack.handle {
            Handle { pop_time, seal: None, .. } => Handle {
                invisible: Duration::from_millis(now - pop_time) + invisible,
                ..ack.handle
            },
            Handle { seal, .. } => Handle {
                pop_time: now.max(deliveries.earliest_pop_time(ack.offset)),
                invisible,
                seal,
            },
        };
        deliveries.latest_pop = deliveries.latest_pop.max(handle.pop_time);
        self.state.table.set_alarm((ack.queue, ack.group), visible_at);
        Ok(Some(Answer::Extended(handle)))
    }

    /// What `ack` may change, unless its handle is stale. Only an ack may name the end of the queue.
    fn deliveries_of(
        &mut self,
        ack: &Ack,
        allows_end: bool,
    ) -> Result<Option<&mut Deliveries>, Error> {
        let (key, offset, bounds) =
            ((ack.queue, ack.group), ack.offset, self.partition.bounds(ack.queue));
        let is_end = offset == bounds.end;
        if !(bounds.contains(&offset) || (is_end && allows_end)) {
            return Err(Error::NoMessage { offset, bounds });
        } else if let Some(other) = ack.other {
            return Err(Error::BadHandle(format!("is for another {other}")));
        }
        let table = &mut self.state.table;
        match table.get(key).filter(|_| !is_end) {
            Some(it) if !it.is_current(ack)? => Ok(None),
            Some(it) if offset >= it.next() && table.room_for(it) == 0 => {
                Err(Error::TooManyInFlight(it.entries()))
            }
            Some(_) => Ok(table.change(key)),
            None => Ok(None),
        }
    }

    /// Moves POP's position to a pull consumer's `offset`. False if the offset is to be stored as
    /// any other, because the group's POP of the queue has not begun, or ends with this.
    ///
    /// While a group switches, its last pull consumers bring offsets that the acks have long passed.
    /// So only an offset that `may_rewind` moves the group back, and only once the POPs have ceased.
    pub fn commit(&mut self, key: Key, offset: QueueOffset, may_rewind: bool) -> bool {
        let Some(deliveries) = self.state.table.get(key) else {
            if self.offsets.get(key.0, key.1) > Some(offset) {
                self.state.table.unsettle(key);
            }
            return false;
        };
        let rewinds = may_rewind && deliveries.latest_pop.after(SWITCH_TIME) < self.now.wall;
        if offset >= deliveries.next() || (offset < deliveries.floor() && rewinds) {
            self.end(key);
            return false;
        } else if offset > deliveries.floor() {
            self.state.table.change(key).expect("it is there").skip_to(offset);
        }
        true
    }

    /// Ends the group's POP of a queue, which makes its handles stale. The plain offset that is
    /// logged next tells the log so.
    pub fn end(&mut self, key @ (queue, group): Key) {
        self.state.table.unsettle(key);
        if self.state.table.get(key).is_some() {
            // The acks of this turn are to last, even if that offset is refused.
            self.write();
            self.state.table.remove(key);
            self.offsets.log_later(queue, group, self.now.instant);
        }
    }
}
