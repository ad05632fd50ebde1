//! Which brokers serve a topic to gRPC clients, and the calls that this broker passes on to them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::engine::Engine;
use super::errors::Outcome;
use crate::broker::api::Error;
use crate::broker::inboxes::{Destination, DestinationWatch};
use crate::broker::services::routes::RouteService;
use crate::client::route::BrokerRoute;
use crate::message::names::TEMPLATE_TOPIC;
use crate::message::perm::{READ, WRITE};
use crate::protocol::grpc::{
    Channel, Code, Header, Headers, Method, Response, Status, decode_reply,
};

/// What Remoting producers ask for too.
pub const NEW_TOPIC_QUEUES: u32 = 4;
/// An older layout is still used while the name server is asked again.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A call waits for the name server if the layout is older than this.
const USABLE_FOR: Duration = Duration::from_secs(5);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(300);
/// Clients give a call 3 s.
const FORWARD_WITHIN: Duration = Duration::from_millis(2500);

/// The brokers of one topic that serve gRPC, sorted by name.
pub struct Layout(pub Vec<Share>);

/// One broker's part of a topic.
pub struct Share {
    pub name: Arc<str>,
    pub read_queues: u32,
    pub write_queues: u32,
    /// Where its replicas serve gRPC, by id. The master's is 0.
    pub endpoints: BTreeMap<i64, String>,
    /// Where its master serves Remoting.
    pub master: Option<String>,
}

pub struct Cluster {
    engine: Rc<Engine>,
    pub routes: RouteService,
    /// Each with the time at which the name server was last asked.
    layouts: RefCell<HashMap<String, (Instant, Rc<Layout>)>>,
    /// By address.
    channels: RefCell<HashMap<String, Rc<OnceCell<Channel>>>>,
}

impl Layout {
    /// The queue that Apache's proxy gives a message group, among all brokers' write queues.
    pub fn queue_of(&self, message_group: &str) -> Option<(&Share, u32)> {
        let open = || self.0.iter().filter(|it| it.endpoints.contains_key(&0));
        let hash = crate::message::TagHash::of(message_group.as_bytes()).0;
        let mut place = consistent_hash(hash.into(), open().map(|it| it.write_queues).sum());
        open().find_map(|share| match place.checked_sub(share.write_queues) {
            Some(rest) => {
                place = rest;
                None
            }
            None => Some((share, place)),
        })
    }
}

/// Lamping and Veach's jump hash, with the generator and the rounding of Guava's `consistentHash`.
fn consistent_hash(key: i64, buckets: u32) -> u32 {
    let (mut state, mut bucket) = (key.cast_unsigned(), 0);
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let draw = f64::from(((state >> 33) as i32).wrapping_add(1)) / 2f64.powi(31);
        match u32::try_from((f64::from(bucket + 1) / draw) as i32) {
            Ok(next) if next < buckets => bucket = next,
            _ => return bucket,
        }
    }
}

fn failed(broker: &str, code: Code, why: impl Display) -> Status {
    Status::new(code, format_args!("the call is for the master of {broker}: {why}"))
}

impl Cluster {
    pub fn new(engine: Rc<Engine>) -> Self {
        let (routes, (layouts, channels)) =
            (RouteService::new(&engine.handles.config), Default::default());
        Self { engine, routes, layouts, channels }
    }

    /// Whether this node is the master of the broker of this name.
    pub fn is_own(&self, broker: &str) -> bool {
        let handles = &self.engine.handles;
        broker == handles.config.name && !handles.role.is_slave() && handles.destination.is_here()
    }

    /// Under controllers, waits while this node's broker changes masters. Returns where the master
    /// serves gRPC, if that is on another node.
    pub async fn own_master(&self) -> Result<Option<String>, Error> {
        let until = Instant::now() + DestinationWatch::PATIENCE;
        match self.engine.handles.destination.decided(until).await? {
            Destination::Master { grpc_address: None, .. } => {
                Err(Error::unavailable("this broker's master has no --grpc-listen"))
            }
            Destination::Master { grpc_address, .. } => Ok(grpc_address),
            Destination::Here | Destination::Undecided => Ok(None),
        }
    }

    /// As [`is_own`](Self::is_own), once a change of masters is over.
    #[inline]
    pub async fn serves(&self, broker: &str) -> bool {
        self.is_own(broker)
            || (broker == self.engine.handles.config.name
                && Box::pin(self.own_master()).await.is_ok()
                && self.is_own(broker))
    }

    /// The layout as of a moment ago, which seldom takes a wait.
    pub async fn layout(self: &Rc<Self>, topic: &str) -> Result<Rc<Layout>, Error> {
        if let Some((asked_at, layout)) = self.layouts.borrow_mut().get_mut(topic)
            && asked_at.elapsed() < USABLE_FOR
        {
            if asked_at.elapsed() >= FRESH_FOR {
                *asked_at = Instant::now();
                let (cluster, topic) = (self.clone(), topic.to_owned());
                spawn_local(async move { cluster.ask_for_layout(&topic).await });
            }
            return Ok(layout.clone());
        }
        Box::pin(self.ask_for_layout(topic)).await
    }

    /// While no name server has the route, the last layout that is known holds. A topic that a send
    /// would create is given to one broker, so that its message groups never have to move.
    pub async fn ask_for_layout(&self, topic: &str) -> Result<Rc<Layout>, Error> {
        let route = self.routes.of(topic).await;
        let known = self.layouts.borrow().get(topic).map(|it| it.1.clone());
        let layout = match (route, known) {
            (Ok(route), _) => {
                Layout(route.brokers.iter().filter_map(|it| self.share(it)).collect()).into()
            }
            (Err(Error::NoTopic(..)), _) if self.engine.topic(topic).is_none() => {
                self.layouts.borrow_mut().remove(topic);
                return self.layout_to_create(topic).await.map(Rc::new);
            }
            (Err(_), Some(known)) => known,
            // The topic is new, and its registration is on its way.
            (Err(error @ Error::NoTopic(..)), None) => return self.own_layout(topic, error),
            (Err(error), None) => return Err(error),
        };
        self.layouts.borrow_mut().insert(topic.into(), (Instant::now(), layout.clone()));
        Ok(layout)
    }

    /// This node's share alone. It keeps clients going while no name server answers, but says
    /// nothing of where a message group belongs. Without the topic here, `no_route` stands.
    pub fn own_layout(&self, topic: &str, no_route: Error) -> Result<Rc<Layout>, Error> {
        let (own, handles) = (self.engine.topic(topic).ok_or(no_route)?, &self.engine.handles);
        let broker = BrokerRoute {
            name: handles.config.name.as_str().into(),
            addresses: [(handles.role.get().id.into(), handles.config.route_address())].into(),
            grpc_addresses: None,
            read_queues: own.read_queues,
            write_queues: own.write_queues,
            perm: handles.catalog.load().permitted(own.perm),
        };
        Ok(Layout(self.share(&broker).into_iter().collect()).into())
    }

    async fn layout_to_create(&self, topic: &str) -> Result<Layout, Error> {
        let missing = || Error::NoTopic(topic.into(), ", and no broker creates topics");
        let template = self.routes.of(TEMPLATE_TOPIC).await.map_err(|_| missing())?;
        let mut shares = template.brokers.iter().filter_map(|it| self.share(it));
        let share = shares
            .find(|it| it.write_queues > 0 && it.endpoints.contains_key(&0))
            .ok_or_else(missing)?;
        let queues = share.write_queues.min(NEW_TOPIC_QUEUES);
        Ok(Layout(vec![Share { read_queues: queues, write_queues: queues, ..share }]))
    }

    fn share(&self, broker: &BrokerRoute) -> Option<Share> {
        let config = &self.engine.handles.config;
        let grpc = config.grpc.as_ref()?;
        let endpoints = broker.addresses.iter().filter_map(|(id, address)| {
            match *address == config.route_address() {
                true => Some((*id, grpc.route_address())),
                false => Some((*id, broker.grpc_address(*id, grpc.advertise.1)?)),
            }
        });
        let (name, endpoints) = (broker.name.clone(), BTreeMap::from_iter(endpoints));
        if broker.master().is_some() && !endpoints.contains_key(&0) {
            tracing::warn!(
                "gRPC clients cannot reach the queues of {name}, which has no --grpc-listen"
            );
        }
        let permitted = |queues, bit| if broker.perm & bit == 0 { 0 } else { queues };
        (!endpoints.is_empty()).then(|| Share {
            name,
            read_queues: permitted(broker.read_queues, READ),
            write_queues: permitted(broker.write_queues, WRITE),
            endpoints,
            master: broker.master().map(String::from),
        })
    }

    /// Makes a client's call at the master of `share`, which checks the client's signature itself.
    pub async fn forward<R: Response>(
        &self,
        share: &Share,
        method: Method,
        headers: &Headers,
        request: &impl prost::Message,
    ) -> Outcome<R> {
        let Share { name, endpoints, .. } = share;
        // The routes may still name this very node.
        let is_own = **name == self.engine.handles.config.name;
        let appointed = if is_own { self.own_master().await? } else { None };
        let address = appointed.as_ref().or(endpoints.get(&0));
        let call = (method, headers, FORWARD_WITHIN);
        let frames = self.call_master((name, address), call, request).await?;
        decode_reply(&frames).map_err(|error| failed(name, Code::InternalServerError, error))
    }

    /// Returns the frames of all the replies that the master of `name` at `address` gives.
    pub async fn call_master(
        &self,
        (name, address): (&str, Option<&String>),
        (method, headers, limit): (Method, &Headers, Duration),
        request: &impl prost::Message,
    ) -> Outcome<Vec<u8>> {
        let internal = Code::InternalServerError;
        if !headers[Header::Forwarded].is_empty() {
            return Err(failed(name, internal, "the brokers' routes differ; ask again"));
        }
        let address = address.ok_or_else(|| failed(name, internal, "there is none"))?;
        // The other broker closes a connection that is idle, and when it stops.
        self.channels.borrow_mut().retain(|_, it| it.get().is_none_or(Channel::is_open));
        let cell = self.channels.borrow_mut().entry(address.clone()).or_default().clone();
        let calling = async {
            let dialer = &self.engine.handles.config.security.dialer;
            let channel = cell.get_or_try_init(|| Channel::connect(address, dialer)).await?;
            channel.call(method, headers.forwarded(), request).await
        };
        let failure = match timeout(limit, calling).await {
            Ok(Ok(frames)) => return Ok(frames),
            Ok(Err(error)) => failed(name, internal, format_args!("{address}: {error}")),
            Err(_) => {
                failed(name, Code::ProxyTimeout, format_args!("{address} has not answered in time"))
            }
        };
        self.channels.borrow_mut().retain(|_, it| !Rc::ptr_eq(it, &cell));
        Err(failure)
    }

    /// Drops the layouts that nobody has asked for lately.
    pub fn forget_unused(&self) {
        self.layouts.borrow_mut().retain(|_, (asked_at, _)| asked_at.elapsed() < FORGOTTEN_AFTER);
    }
}
