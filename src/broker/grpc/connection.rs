//! What a gRPC thread knows of one connection. Several clients of one process may share it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, oneshot};

use super::call::Delivering;
use super::leases::Leases;
use super::wire::Wire;
use crate::access::Account;
use crate::broker::api::{ClientRole, Error, Peer};
use crate::broker::features::queues::Ack;
use crate::protocol::grpc::TelemetryCommand;
use crate::protocol::http2::StreamId;
use crate::runtime::memory::Charge;

const RECENT_DELIVERIES: usize = 8;
/// A consumer that is paused for longer than this is disconnected, if it has leases.
const RECENT_FOR: Duration = Duration::from_secs(15);
const MAX_CLIENTS: usize = 1024;
/// What a client is taken to use, beside its text.
const CLIENT_BYTES: usize = 512;
/// What clients wait for a reply, unless their Settings say otherwise.
pub const USUAL_REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Connection {
    pub peer: Arc<Peer>,
    pub wire: Wire,
    pub clients: RefCell<HashMap<Rc<str>, Client>>,
    pub leases: RefCell<Leases>,
    /// The latest deliveries that have left, in case their cancellation is on its way.
    recent: RefCell<VecDeque<(StreamId, Vec<Ack>, Instant)>>,
    /// Held by a request that waits for another thread, and that later ones must not overtake.
    pub in_order: Mutex<()>,
    /// The bytes of the requests that are being served.
    pub input_bytes: Rc<Cell<usize>>,
    pub waiting_receives: Cell<usize>,
    /// Tools that wait for a client's answer, by the nonce of their question.
    pub questions: RefCell<HashMap<String, oneshot::Sender<TelemetryCommand>>>,
    pub pulse: Pulse,
}

/// The signs of life of a connection. They are counted in sweeps, so that a pause of the broker is
/// not held against its clients.
#[derive(Default)]
pub struct Pulse {
    pub since_call: Cell<u32>,
    pub since_ping: Cell<u32>,
    /// Counted in the shorter looks, while the socket has no room.
    pub since_write: Cell<u32>,
}

pub struct Client {
    /// From its Settings, or else from its calls.
    role: Option<ClientRole>,
    pub account: Option<Arc<Account>>,
    pub telemetry: Option<StreamId>,
    pub request_timeout: Duration,
    pub heard_at: Instant,
    /// When its Telemetry stream ended, unless it has opened another.
    pub cut_off_at: Option<Instant>,
    charge: Charge,
}

impl Connection {
    pub fn new(peer: Arc<Peer>) -> Self {
        let (clients, recent, input_bytes, waiting_receives, questions, pulse) = Default::default();
        let (wire, leases) = (Wire::new(peer.clone()), Leases::new(&peer.budget.in_flight).into());
        Self {
            peer,
            wire,
            clients,
            leases,
            recent,
            in_order: Mutex::new(()),
            input_bytes,
            waiting_receives,
            questions,
            pulse,
        }
    }

    /// The reply with these messages is about to be written, so their consumer has them.
    pub fn delivered(&self, stream: StreamId, Delivering { mut unsent, lessee }: Delivering) {
        // Nothing would end the leases of a client that has left while its receive waited.
        if lessee.as_ref().is_some_and(|(id, _)| !self.clients.borrow().contains_key(id)) {
            return;
        }
        let (acks, now) = (std::mem::take(&mut unsent.acks), Instant::now());
        if let Some((client_id, attempt)) = lessee {
            self.leases.borrow_mut().begin(&acks, &client_id, attempt, now);
        }
        let mut recent = self.recent.borrow_mut();
        if recent.len() == RECENT_DELIVERIES {
            recent.pop_front();
        }
        recent.push_back((stream, acks, now));
    }

    /// The messages of a receive that was cancelled while its reply was on its way. Clients read a
    /// reply to its end before they use any of it, and cancel no call after that.
    pub fn missed(&self, stream: StreamId) -> Vec<Ack> {
        let mut recent = self.recent.borrow_mut();
        let at = recent.iter().position(|(id, ..)| *id == stream);
        let acks = at.and_then(|at| recent.remove(at)).map(|(_, acks, _)| acks).unwrap_or_default();
        acks.iter().for_each(|ack| self.leases.borrow_mut().end(ack));
        acks
    }

    /// Frees what only a busy connection needs.
    pub fn rest(&self) {
        self.recent.borrow_mut().retain(|(.., at)| at.elapsed() < RECENT_FOR);
        self.wire.http2().shrink();
    }

    /// Notes that the client with this id has been heard, and shows it to `edit`.
    pub fn hear<T>(
        &self,
        id: &str,
        edit: impl FnOnce(&Rc<str>, &mut Client) -> T,
    ) -> Result<T, Error> {
        let (mut clients, pool) = (self.clients.borrow_mut(), &self.peer.budget.requests);
        let id = match clients.get_key_value(id) {
            Some((id, _)) => id.clone(),
            None if clients.len() >= MAX_CLIENTS => {
                return Err(Error::at_limit("clients on one connection", MAX_CLIENTS));
            }
            None if pool.is_short() => return Err(Error::NoMemory("clients")),
            None => id.into(),
        };
        let client = clients.entry(id.clone()).or_insert_with(|| Client {
            role: None,
            account: None,
            telemetry: None,
            request_timeout: USUAL_REQUEST_TIMEOUT,
            heard_at: Instant::now(),
            cut_off_at: None,
            charge: pool.charge(CLIENT_BYTES + id.len()),
        });
        client.heard_at = Instant::now();
        Ok(edit(&id, client))
    }
}

impl Client {
    pub fn role(&self) -> Option<&ClientRole> {
        self.role.as_ref()
    }

    /// Returns the role that the client had.
    pub fn set_role(&mut self, role: ClientRole) -> Result<Option<ClientRole>, Error> {
        let (old, new) = (self.role.as_ref().map_or(0, role_bytes), role_bytes(&role));
        if new > old && self.charge.pool().is_short() {
            return Err(Error::NoMemory("clients"));
        }
        self.charge.set(self.charge.bytes() - old + new);
        Ok(self.role.replace(role))
    }

    /// A producer is in a producer group for each of its topics.
    pub fn topics(&self) -> Option<&BTreeSet<String>> {
        if let Some(ClientRole::Producer(topics)) = &self.role { Some(topics) } else { None }
    }
}

fn role_bytes(role: &ClientRole) -> usize {
    const ENTRY_BYTES: usize = 128;
    match role {
        ClientRole::Producer(topics) => topics.iter().map(|it| ENTRY_BYTES + it.len()).sum(),
        ClientRole::Consumer(data) => data
            .subscriptions
            .iter()
            .map(|it| ENTRY_BYTES + it.topic.len() + it.expression.len())
            .sum(),
    }
}
