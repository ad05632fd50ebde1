//! A shard's connections, and the lists of those that need attention this turn.

use std::collections::VecDeque;
use std::fmt::Display;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use slab::Slab;

use super::Token;
use super::connection::{Connection, Creation};
use crate::broker::caller::{Peer, PeerId, Reply};
use crate::broker::exchange::{ControlLetter, Exchange};
use crate::broker::wire;
use crate::protocol::Refusal;
use crate::runtime::driver::{Completion, Driver};

const IDLE_LIMIT: Duration = Duration::from_secs(120);
const SWEEP_EVERY: Duration = Duration::from_secs(5);

pub struct Connections {
    shard: usize,
    exchange: Arc<Exchange>,
    table: Slab<Connection>,
    to_serve: VecDeque<(usize, PeerId)>,
    /// Those whose next request is a send that the log has no credit for, in order of arrival.
    starved: VecDeque<(usize, PeerId)>,
    to_flush: Vec<(usize, PeerId)>,
    sweep_at: Option<Instant>,
}

impl Connections {
    pub fn new(shard: usize, exchange: Arc<Exchange>) -> Self {
        let (table, to_serve, starved, to_flush) = Default::default();
        Self { shard, exchange, table, to_serve, starved, to_flush, sweep_at: None }
    }

    pub fn add(&mut self, socket: TcpStream, id: PeerId, address: SocketAddr, now: Instant) {
        let slot = self.table.vacant_key();
        self.table.insert(Connection::new(socket, Peer::new(id, address, self.shard, slot), now));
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

    /// The next connection to serve. With `log_has_credit`, the starved ones come first.
    pub fn next_to_serve(&mut self, log_has_credit: bool) -> Option<&mut Connection> {
        loop {
            let starved = self.starved.pop_front_if(|_| log_has_credit);
            let (slot, id) = starved.or_else(|| self.to_serve.pop_front())?;
            if self.get(slot, id).is_some() {
                let connection = self.for_output(slot, id)?;
                connection.to_serve = false;
                return Some(connection);
            }
        }
    }

    pub fn starve(&mut self, slot: usize) {
        self.table[slot].to_serve = true;
        self.starved.push_back((slot, self.table[slot].peer.id));
    }

    pub fn has_work(&self, log_has_credit: bool) -> bool {
        !self.to_serve.is_empty() || (log_has_credit && !self.starved.is_empty())
    }

    pub fn complete(&mut self, done: Completion<Token>, driver: &mut Driver<Token>, now: Instant) {
        let (Token::Received(slot, id) | Token::Sent(slot, id)) = done.token else { return };
        let Some(connection) = self.get(slot, id) else { return };
        connection.active_at = now;
        match (done.result, done.token) {
            (Ok(0), _) => return self.close(slot, "the peer closed it"),
            (Err(error), _) => return self.close(slot, error),
            (Ok(length), Token::Received(..)) => connection.received(done.buffer, length),
            (Ok(length), _) => {
                connection.sent(done.buffer, length, driver);
                self.for_output(slot, id);
            }
        }
        self.serve_soon(slot, id);
    }

    pub fn deliver(&mut self, Reply { caller, answer }: Reply) {
        let (slot, id) = (caller.peer.slot, caller.peer.id);
        let Some(connection) = self.for_output(slot, id) else { return };
        wire::write_answer(caller.request, &answer, &mut connection.output);
        connection.credit_used -= caller.credit_bytes;
        connection.publish_unsent();
        caller.peer.in_transit.fetch_sub(answer.record_bytes(), Relaxed);
        self.serve_soon(slot, id);
    }

    pub fn created(&mut self, peer: &Peer, result: Result<(), Refusal>) {
        if let Some(connection) = self.get(peer.slot, peer.id) {
            connection.creation = result.map_or_else(Creation::Failed, |()| Creation::None);
            self.serve_soon(peer.slot, peer.id);
        }
    }

    pub fn flush(&mut self, driver: &mut Driver<Token>) {
        while let Some((slot, id)) = self.to_flush.pop() {
            if let Some(connection) = self.get(slot, id) {
                connection.to_flush = false;
                connection.flush(driver);
            }
        }
    }

    pub fn all_delivered(&self) -> bool {
        self.table.iter().all(|(_, connection)| connection.has_delivered_all())
    }

    pub fn close(&mut self, slot: usize, why: impl Display) {
        let connection = self.table.remove(slot);
        tracing::debug!("the connection from {} has ended: {why}", connection.peer.address);
        self.exchange.to_control(ControlLetter::Disconnected(connection.peer.id));
        // It fails only if the peer has already gone.
        let _ = connection.close();
    }

    /// Closes the idle connections, when it is time to look.
    pub fn sweep(&mut self, now: Instant) {
        if self.sweep_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let mut idle = Vec::new();
        for (slot, connection) in &mut self.table {
            match now - connection.active_at {
                quiet if quiet >= IDLE_LIMIT => idle.push(slot),
                quiet if quiet >= SWEEP_EVERY => connection.shrink(),
                _ => {}
            }
        }
        idle.into_iter().for_each(|slot| self.close(slot, "it was idle"));
        self.sweep_at = (!self.table.is_empty()).then_some(now + SWEEP_EVERY);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.sweep_at
    }
}
