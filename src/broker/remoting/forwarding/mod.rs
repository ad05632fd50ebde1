//! Passes a client's writes on to the master, from a node that the client still takes for it.
//!
//! Clients read their routes only every 30 s, and nothing makes them do so sooner. So under
//! controllers, a node that is not the master forwards what needs one. Each client connection has
//! one connection of its own to the master, which keeps its order. Frames pass unchanged in both
//! directions, so the master checks the client's signature, and its own requests reach the client.

mod upstream;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout_at};

use self::upstream::{Forwarded, Upstream};
use crate::broker::Config;
use crate::broker::api::{Caller, Error, Peer, PeerId};
use crate::broker::inboxes::{Destination, DestinationWatch, Shards};
use crate::protocol::{Decoder, RequestCode as Code};

/// A master that hands over forwards what was forwarded to it. Stale views could make a circle.
const MAX_HOPS: u8 = 3;
const REDIAL_AFTER: Duration = Duration::from_millis(20);

enum Item {
    Request(Forwarded),
    /// A heartbeat or a reply that this node takes too. Nobody waits for the master's answer.
    Copy(Vec<u8>),
}

pub struct Forwarder {
    config: Arc<Config>,
    shards: Shards,
    destination: DestinationWatch,
    decoder: RefCell<Decoder>,
    /// To the task of each connection that has had something forwarded.
    clients: RefCell<HashMap<PeerId, mpsc::UnboundedSender<Item>>>,
}

impl Forwarder {
    pub fn new(config: Arc<Config>, shards: Shards, destination: DestinationWatch) -> Rc<Self> {
        let (decoder, clients) = Default::default();
        Rc::new(Self { config, shards, destination, decoder, clients })
    }

    /// The queue needs no limit of its own, since each caller counts against its peer's memory.
    pub fn forward(self: &Rc<Self>, caller: Caller, frame: Vec<u8>) {
        let mut decoder = self.decoder.borrow_mut();
        let head = decoder.decode(&frame).expect("its shard has decoded the frame once").head;
        let mut clients = self.clients.borrow_mut();
        let task = clients.entry(caller.peer.id).or_insert_with(|| {
            let (task, items) = mpsc::unbounded_channel();
            tokio::task::spawn_local(self.clone().serve(caller.peer.clone(), items));
            task
        });
        _ = task.send(Item::Request(Forwarded { caller, head, frame }));
    }

    /// The master must know a forwarded client in order to call it, and must hear its replies.
    pub fn copy(&self, peer: PeerId, frame: &[u8]) {
        let Some(task) = self.clients.borrow().get(&peer).cloned() else { return };
        let mut decoder = self.decoder.borrow_mut();
        let command = decoder.decode(frame).expect("its shard has decoded the frame once");
        let is_presence = matches!(command.code(), Code::HEARTBEAT | Code::UNREGISTER_CLIENT);
        if command.head.is_reply() || (is_presence && !self.destination.is_here()) {
            _ = task.send(Item::Copy(frame.into()));
        }
    }

    pub fn disconnected(&self, peer: PeerId) {
        self.clients.borrow_mut().remove(&peer);
    }

    async fn serve(self: Rc<Self>, peer: Arc<Peer>, mut items: mpsc::UnboundedReceiver<Item>) {
        let (mut upstream, mut changes) = (None::<Upstream>, self.destination.0.clone());
        loop {
            let item = tokio::select! {
                biased;
                Ok(()) = changes.changed() => {
                    let destination = changes.borrow_and_update().clone();
                    self.leave_unless(destination, &mut upstream).await;
                    continue;
                }
                item = items.recv() => item,
            };
            match item {
                Some(Item::Request(request)) => {
                    let until = request.caller.since + DestinationWatch::PATIENCE;
                    match self.reach_master(&peer, &mut upstream, until).await {
                        Ok(upstream) => upstream.send(request),
                        Err(error) => request.answer(error, &self.shards),
                    }
                }
                Some(Item::Copy(frame)) => upstream.iter().for_each(|it| it.copy(&frame)),
                None => break,
            }
        }
        // A client may send one way, and close at once.
        if let Some(upstream) = upstream {
            upstream.close().await;
        }
    }

    /// What has waited for this very node goes to it like any other client's request.
    fn address_of(&self, destination: Destination) -> Option<String> {
        match destination {
            Destination::Here => Some(self.config.route_address()),
            Destination::Undecided => None,
            Destination::Master { address, .. } => Some(address),
        }
    }

    async fn leave_unless(&self, destination: Destination, upstream: &mut Option<Upstream>) {
        let address = self.address_of(destination);
        if let Some(old) = upstream.take_if(|it| address.is_some_and(|new| !it.leads_to(&new))) {
            old.close().await;
        }
    }

    async fn reach_master<'a>(
        &self,
        peer: &Arc<Peer>,
        upstream: &'a mut Option<Upstream>,
        until: Instant,
    ) -> Result<&'a Upstream, Error> {
        if peer.hops >= MAX_HOPS {
            return Err(Error::unavailable("this broker's nodes disagree on their master"));
        }
        loop {
            let mut changes = self.destination.0.clone();
            changes.mark_unchanged();
            let destination = self.destination.decided(until).await?;
            self.leave_unless(destination.clone(), upstream).await;
            if upstream.is_some() {
                break;
            }
            let address = self.address_of(destination).expect("it is decided");
            let opening = Upstream::open(&address, peer, &self.config, &self.shards);
            let cause = tokio::select! {
                opened = timeout_at(until.into(), opening) => match opened {
                    Ok(Ok(opened)) => {
                        *upstream = Some(opened);
                        break;
                    }
                    Ok(Err(error)) => error.to_string(),
                    Err(_) => "it does not answer".into(),
                },
                Ok(()) = changes.changed() => continue,
            };
            // A master that has just died is about to be replaced.
            if until <= Instant::now() + REDIAL_AFTER {
                let why = format_args!("cannot reach this broker's master at {address}: {cause}");
                return Err(Error::unavailable(why));
            }
            sleep(REDIAL_AFTER).await;
        }
        Ok(upstream.as_ref().expect("the loop ends with one"))
    }
}
