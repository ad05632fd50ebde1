//! A shard's connections, and the lists of those that need attention this turn.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use slab::Slab;

use super::Token;
use super::connection::{CloseReason, Connection, Creation};
use crate::broker::Config;
use crate::broker::api::{Error, Notice, Peer, PeerId, Reply};
use crate::broker::budget::Budget;
use crate::broker::features::queues::Update;
use crate::broker::inboxes::{Accepted, ControlEvent, ControlInbox, Shards};
use crate::broker::remoting::ReplyWriter;
use crate::runtime::driver::{Completion, Driver};

const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// While receive buffers are scarce, a connection that has stalled must be found sooner.
const SCARCE_SWEEP_EVERY: Duration = Duration::from_millis(100);
/// Memory is freed by any shard without notice, so connections that wait for memory try this often.
const RETRY_MEMORY_EVERY: Duration = Duration::from_millis(1);

pub struct Connections {
    shard: usize,
    shards: Shards,
    control: ControlInbox,
    writer: ReplyWriter,
    budget: &'static Budget,
    table: Slab<Connection>,
    to_serve: VecDeque<(usize, PeerId)>,
    /// The connections whose next request is a send that the log has no credit for, in order of arrival.
    awaiting_credit: VecDeque<(usize, PeerId)>,
    /// The connections that wait for memory to receive a frame into, shortest frame first.
    awaiting_memory: BTreeSet<(usize, PeerId, usize)>,
    to_flush: Vec<(usize, PeerId)>,
    sweep_at: Option<Instant>,
}

impl Connections {
    pub fn new(shard: usize, shards: Shards, control: ControlInbox, config: &Arc<Config>) -> Self {
        let (table, to_serve, awaiting_credit, awaiting_memory, to_flush) = Default::default();
        Self {
            shard,
            shards,
            control,
            writer: ReplyWriter::new(config.clone()),
            budget: config.budget,
            table,
            to_serve,
            awaiting_credit,
            awaiting_memory,
            to_flush,
            sweep_at: None,
        }
    }

    pub fn add(&mut self, accepted: Accepted, now: Instant) {
        let Accepted { stream, tls, permit, id, address } = accepted;
        let slot = self.table.vacant_key();
        let peer = Peer::new(id, address, self.shard, slot, self.budget);
        self.table.insert(Connection::new(stream, tls, permit, peer, now));
        self.serve_soon(slot, id);
        self.sweep_at.get_or_insert(now + SWEEP_EVERY);
    }

    #[inline]
    fn get(&mut self, slot: usize, id: PeerId) -> Option<&mut Connection> {
        self.table.get_mut(slot).filter(|connection| connection.peer.id == id)
    }

    /// A connection that is about to be written to, and so will be flushed this turn.
    #[inline]
    pub fn for_output(&mut self, slot: usize, id: PeerId) -> Option<&mut Connection> {
        let connection = self.table.get_mut(slot).filter(|connection| connection.peer.id == id)?;
        if !std::mem::replace(&mut connection.to_flush, true) {
            self.to_flush.push((slot, id));
        }
        Some(connection)
    }

    /// Queues a connection to be served, unless something still holds it back.
    fn serve_soon(&mut self, slot: usize, id: PeerId) {
        if let Some(connection) = self.get(slot, id)
            && connection.may_serve()
            && !std::mem::replace(&mut connection.to_serve, true)
        {
            self.to_serve.push_back((slot, id));
        }
    }

    /// The next connection to serve. With `log_has_credit`, the ones that waited for credit come first.
    pub fn next_to_serve(&mut self, log_has_credit: bool) -> Option<&mut Connection> {
        loop {
            let awaiting_credit = self.awaiting_credit.pop_front_if(|_| log_has_credit);
            let (slot, id) = awaiting_credit.or_else(|| self.to_serve.pop_front())?;
            if self.get(slot, id).is_some() {
                let connection = self.for_output(slot, id)?;
                connection.to_serve = false;
                return Some(connection);
            }
        }
    }

    /// Serves a connection again that has been slowed.
    pub fn unblock(&mut self, slot: usize, id: PeerId) {
        self.get(slot, id).into_iter().for_each(|connection| connection.to_serve = false);
        self.serve_soon(slot, id);
    }

    pub fn await_credit(&mut self, slot: usize) {
        self.table[slot].to_serve = true;
        self.awaiting_credit.push_back((slot, self.table[slot].peer.id));
    }

    /// Asks for more input, once all the whole frames have been served. False if that must wait.
    pub fn receive(&mut self, slot: usize, driver: &mut Driver<Token>, now: Instant) -> bool {
        let connection = &mut self.table[slot];
        if let Some(frame_len) = connection.input.awaited_frame() {
            self.awaiting_memory.remove(&(frame_len, connection.peer.id, slot));
        }
        let outcome = connection.receive(driver, now);
        connection.to_serve = outcome.is_err();
        if let Some(frame_len) = connection.input.awaited_frame() {
            self.awaiting_memory.insert((frame_len, connection.peer.id, slot));
        }
        outcome.is_ok()
    }

    /// Reads a connection that has been paused.
    pub fn resume(&mut self, slot: usize, id: PeerId, driver: &mut Driver<Token>, now: Instant) {
        if let Some(connection) = self.get(slot, id) {
            connection.input.drained = false;
            self.receive(slot, driver, now);
        }
    }

    pub fn retry_awaiting_memory(&mut self, driver: &mut Driver<Token>, now: Instant) {
        while let Some(&(_, _, slot)) = self.awaiting_memory.first() {
            if !self.receive(slot, driver, now) {
                // The next in line may be another shard's.
                let next = self.budget.input_line.next().map(|(slot, id)| (slot, PeerId(id)));
                if let Some((slot, _)) = next.filter(|(slot, id)| self.get(*slot, *id).is_some()) {
                    self.receive(slot, driver, now);
                }
                return;
            }
        }
    }

    pub fn has_work(&self, log_has_credit: bool) -> bool {
        !self.to_serve.is_empty() || (log_has_credit && !self.awaiting_credit.is_empty())
    }

    pub fn complete(&mut self, done: Completion<Token>, driver: &mut Driver<Token>, now: Instant) {
        let (Token::Received(slot, id) | Token::Sent(slot, id)) = done.token else { return };
        let Some(connection) = self.get(slot, id) else { return };
        connection.active_at = now;
        match (done.result, done.token) {
            (Ok(0), _) => return self.close(slot, "the peer closed it"),
            (Err(error), _) if error.raw_os_error() == Some(libc::ECANCELED) => {
                connection.received(done.buffer, 0)
            }
            (Err(error), _) => return self.close(slot, error),
            (Ok(length), Token::Received(..)) => {
                connection.received(done.buffer, length);
                if let Err(error) = connection.decrypt(length) {
                    tracing::warn!(
                        "closing the connection from {}: {error}",
                        connection.peer.address
                    );
                    return self.close(slot, error);
                }
            }
            (Ok(length), _) => {
                connection.sent(done.buffer, length, driver, now);
                self.for_output(slot, id);
            }
        }
        self.serve_soon(slot, id);
    }

    pub fn deliver(&mut self, reply: Reply) {
        let to = reply.caller.reply_to;
        self.write(to.slot as usize, to.peer, |writer, out| {
            writer.answer(to.request, &reply.answer, out)
        });
        reply.settle();
        self.serve_soon(to.slot as usize, to.peer);
    }

    pub fn notify(&mut self, peer: &Peer, notice: &Notice) {
        self.write(peer.slot, peer.id, |writer, out| writer.notice(notice, out));
        peer.in_transit.fetch_sub(notice.bytes(), Relaxed);
        self.serve_soon(peer.slot, peer.id);
    }

    fn write(&mut self, slot: usize, id: PeerId, write: impl FnOnce(&ReplyWriter, &mut Vec<u8>)) {
        if self.for_output(slot, id).is_some() {
            write(&self.writer, &mut self.table[slot].output.bytes);
            self.table[slot].publish_unsent();
        }
    }

    pub fn created(&mut self, peer: &Peer, result: Result<(), Error>) {
        if let Some(connection) = self.get(peer.slot, peer.id) {
            connection.creation = result.map_or_else(Creation::Failed, |()| Creation::None);
            self.serve_soon(peer.slot, peer.id);
        }
    }

    pub fn flush(&mut self, driver: &mut Driver<Token>, now: Instant) {
        while let Some((slot, id)) = self.to_flush.pop() {
            if let Some(connection) = self.get(slot, id) {
                connection.to_flush = false;
                connection.flush(driver, now);
            }
        }
    }

    pub fn all_delivered(&self) -> bool {
        self.table.iter().all(|(_, connection)| connection.has_delivered_all())
    }

    pub fn close(&mut self, slot: usize, why: impl Display) {
        let connection = self.table.remove(slot);
        if let Some(frame_len) = connection.input.awaited_frame() {
            self.awaiting_memory.remove(&(frame_len, connection.peer.id, slot));
        }
        tracing::debug!("the connection from {} has ended: {why}", connection.peer.address);
        self.control.post(ControlEvent::Disconnected(connection.peer.id));
        if connection.peer.request_bytes.load(Relaxed) > 0 {
            self.shards.update_all(Update::PeerLeft);
        }
        // Closing fails only if the peer has already gone.
        let _ = connection.close();
    }

    /// Takes back spare memory, and closes the connections that must go, when it is time to look.
    pub fn sweep(&mut self, driver: &mut Driver<Token>, now: Instant) {
        if self.sweep_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let inspected = self.table.iter_mut().map(|(slot, it)| (slot, it.inspect(driver, now)));
        let closing: Vec<_> = inspected.filter_map(|(slot, it)| Some((slot, it.err()?))).collect();
        let mut hoarders = closing.iter().filter(|(_, why)| !matches!(why, CloseReason::Idle));
        if let Some((slot, why)) = hoarders.next() {
            let (address, more) = (self.table[*slot].peer.address, hoarders.count());
            tracing::warn!("closing the connection from {address}, and {more} more: {why}");
        }
        closing.into_iter().for_each(|(slot, why)| self.close(slot, why));
        // Nothing tells a connection that others have given up the memory that it lacked.
        for (slot, connection) in self.table.iter_mut().filter(|(_, it)| it.may_serve()) {
            if !std::mem::replace(&mut connection.to_serve, true) {
                self.to_serve.push_back((slot, connection.peer.id));
            }
        }
        let period = if self.budget.input.is_ample() { SWEEP_EVERY } else { SCARCE_SWEEP_EVERY };
        self.sweep_at = (!self.table.is_empty()).then_some(now + period);
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.awaiting_memory.is_empty() { self.sweep_at } else { Some(now + RETRY_MEMORY_EVERY) }
    }
}
