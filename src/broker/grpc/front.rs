//! All the state of one gRPC thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tokio::runtime;
use tokio::sync::{Notify, Semaphore};

use super::call::Call;
use super::cluster::Cluster;
use super::connection::Connection;
use super::engine::{Engine, Handles};
use super::leases::Lease;
use super::workers::Workers;
use crate::broker::Config;
use crate::broker::api::{Extension, PeerId};
use crate::broker::features::queues::Ack;
use crate::broker::inboxes::{GrpcCounts, GrpcEvent};
use crate::broker::refusals::RequestKind;
use crate::message::TopicId;
use crate::protocol;
use crate::protocol::grpc::{Code, Method};

/// The messages of a consumer that has left return after this time, unless its last acks come first.
const RETURN_AFTER: Duration = Duration::from_secs(1);
/// What one connection gets to read before the others, and its calls, have their turn.
const READ_BYTES: usize = 64 << 10;

/// A connection, with the thread that has it.
#[derive(Clone)]
pub struct Dispatcher {
    pub front: Rc<Front>,
    pub connection: Rc<Connection>,
}

/// A call, with its whole request.
pub struct Job(pub Dispatcher, pub Call, pub Bytes);

pub struct Front {
    pub engine: Rc<Engine>,
    pub cluster: Rc<Cluster>,
    pub connections: RefCell<FxHashMap<PeerId, Rc<Connection>>>,
    pub senders: Rc<Workers<Job>>,
    pub ackers: Rc<Workers<Job>>,
    /// All connections are read into this, one at a time.
    pub read_buffer: RefCell<Vec<u8>>,
    /// Wakes the sweep, which sleeps while there is no connection.
    pub connected: Notify,
    /// Has one thread, which writes the long replies in turn.
    pub helper: runtime::Handle,
    /// One reply at a time has its bodies unpacked, which bounds the memory that they take meanwhile.
    pub unpacking: Arc<Semaphore>,
    /// How many messages have taken a queue in turn. Topics share these by their ids.
    turns: [Cell<u32>; 256],
    calls: RefCell<BTreeMap<(Method, i32), u64>>,
}

impl Front {
    pub fn new(handles: Handles, helper: runtime::Handle) -> Self {
        let (engine, (connections, connected, calls)) =
            (Rc::new(Engine::new(handles)), Default::default());
        let (cluster, turns) = (Cluster::new(engine.clone()).into(), [const { Cell::new(0) }; _]);
        Self {
            engine,
            cluster,
            connections,
            senders: Workers::new(),
            ackers: Workers::new(),
            read_buffer: vec![0; READ_BYTES].into(),
            connected,
            helper,
            unpacking: Semaphore::new(1).into(),
            turns,
            calls,
        }
    }

    pub fn config(&self) -> &Config {
        &self.engine.handles.config
    }

    pub fn connection(&self, id: PeerId) -> Option<Rc<Connection>> {
        self.connections.borrow().get(&id).cloned()
    }

    pub fn next_turn(&self, topic: TopicId) -> u32 {
        let turn = &self.turns[topic.0 as usize % self.turns.len()];
        turn.replace(turn.get().wrapping_add(1))
    }

    /// `holder` is the connection that has received the message, on whichever thread.
    pub fn end_lease(&self, holder: PeerId, ack: &Ack) {
        if let Some(connection) = self.connection(holder) {
            connection.leases.borrow_mut().end(ack);
        }
    }

    pub fn end_lease_anywhere(&self, own: &Connection, holder: PeerId, ack: &Ack) {
        let threads = &self.engine.handles.threads;
        match holder == own.peer.id {
            true => own.leases.borrow_mut().end(ack),
            false => threads.post(threads.of(holder), GrpcEvent::EndLease(holder, *ack)),
        }
    }

    /// Lets the messages of consumers that have left return.
    pub fn release(&self, connection: &Connection, has_left: impl Fn(&Lease) -> bool) {
        let soon = Extension { invisible: RETURN_AFTER, is_uncounted: false };
        for ack in connection.leases.borrow_mut().end_all(has_left) {
            self.engine.tell(&connection.peer, ack, Some(soon));
        }
    }

    /// A refusal counts among those of Remoting too, under the nearest of its codes.
    pub fn count(&self, method: Method, code: i32) {
        *self.calls.borrow_mut().entry((method, code)).or_default() += 1;
        let (refusals, is_send) = (&self.config().refusals, method == Method::SendMessage);
        let nearest = match Code::try_from(code).unwrap_or_default() {
            Code::Ok | Code::MessageNotFound => return,
            Code::HaNotAvailable | Code::SlavePersistenceTimeout if is_send => {
                return refusals.count_unconfirmed();
            }
            Code::Unauthorized | Code::Forbidden => protocol::Status::NO_PERMISSION,
            Code::TopicNotFound => protocol::Status::NO_TOPIC,
            Code::TooManyRequests => protocol::Status::UNAVAILABLE,
            other if other >= Code::InternalServerError => protocol::Status::UNAVAILABLE,
            _ if is_send => protocol::Status::MESSAGE_ILLEGAL,
            _ => protocol::Status::INVALID_PARAMETER,
        };
        refusals.count(if is_send { RequestKind::Send } else { RequestKind::Other }, nearest);
    }

    pub fn counts(&self) -> GrpcCounts {
        let (connections, calls) = (self.connections.borrow(), self.calls.borrow());
        GrpcCounts {
            calls: calls
                .iter()
                .map(|((method, code), count)| ((method.name(), *code), *count))
                .collect(),
            connections: connections.len(),
            leases: connections.values().map(|it| it.leases.borrow().len()).sum(),
        }
    }
}
