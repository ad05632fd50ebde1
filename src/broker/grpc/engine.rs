//! A gRPC thread's way to the rest of the broker. The commands of one turn go to each shard in one
//! event, and each answer finds the task that waits for it.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tokio::sync::{Notify, oneshot};

use crate::access::Account;
use crate::broker::Config;
use crate::broker::api::*;
use crate::broker::features::filter::recent::RecentFilters;
use crate::broker::features::groups::subscriptions::Subscriptions;
use crate::broker::features::queues::{Ack, Operation, Request};
use crate::broker::features::routing::{Route, Tables};
use crate::broker::features::topics::no_group;
use crate::broker::inboxes::*;
use crate::message::QueueKey;
use crate::store::catalog::{Catalog, Group, Topic};

/// The memory of a command while it is away. A send's body has been charged as input.
const COMMAND_BYTES: usize = 256;

/// What a gRPC thread may use of the other threads.
#[derive(Clone)]
pub struct Handles {
    pub config: Arc<Config>,
    pub shards: Shards,
    pub control: ControlInbox,
    pub scheduler: SchedulerInbox,
    pub threads: GrpcThreads,
    pub catalog: Published<Catalog>,
    pub role: RoleWatch,
    pub destination: DestinationWatch,
}

pub struct Engine {
    pub handles: Handles,
    /// This turn's commands, for each shard.
    outbox: RefCell<Vec<Vec<(Caller, Relayed)>>>,
    has_commands: Notify,
    waiting: RefCell<FxHashMap<u64, oneshot::Sender<Answered>>>,
    last_tag: Cell<u64>,
    filters: RefCell<RecentFilters>,
    random: RefCell<fastrand::Rng>,
    /// Empty, since each receive brings its filter.
    subscriptions: Subscriptions,
}

/// An answer, and the messages that it has hidden, if any.
pub struct Answered(pub Answer, pub Option<UnsentMessages>);

/// Messages that a POP has hidden, and that no consumer has yet. Dropping this makes them visible
/// again, without counting an attempt.
pub struct UnsentMessages {
    engine: Rc<Engine>,
    peer: Arc<Peer>,
    /// One for each message, in the order of the answer.
    pub acks: Vec<Ack>,
}

/// For a message that no consumer has seen.
pub const GIVE_BACK: Extension = Extension { invisible: Duration::ZERO, is_uncounted: true };

impl UnsentMessages {
    pub fn give_back_from(&mut self, first: usize) {
        self.acks.drain(first..).for_each(|ack| self.engine.tell(&self.peer, ack, Some(GIVE_BACK)));
    }
}

impl Drop for UnsentMessages {
    fn drop(&mut self) {
        self.give_back_from(0);
    }
}

/// The answer to a command, once it comes.
pub struct Awaited<'a> {
    engine: &'a Engine,
    tag: u64,
    answer: oneshot::Receiver<Answered>,
}

impl Future for Awaited<'_> {
    type Output = Answered;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Answered> {
        Pin::new(&mut self.answer)
            .poll(context)
            .map(|it| it.expect("a sender is kept until it sends"))
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.engine.waiting.borrow_mut().remove(&self.tag);
    }
}

impl Engine {
    pub fn new(handles: Handles) -> Self {
        let budget = handles.config.budget;
        let filter_bytes = budget.recent_filter_bytes() / handles.threads.0.len();
        let (has_commands, waiting, last_tag, random, subscriptions) = Default::default();
        Self {
            outbox: RefCell::new(handles.shards.iter().map(|_| Vec::new()).collect()),
            filters: RecentFilters::new(&budget.requests, filter_bytes).into(),
            handles,
            has_commands,
            waiting,
            last_tag,
            random,
            subscriptions,
        }
    }

    pub fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.handles.catalog.load().topic(name).cloned()
    }

    /// The group, which is created if `--auto-create-groups` allows that.
    pub async fn group_or_new(&self, name: &str) -> Result<Arc<Group>, Error> {
        let find = || self.handles.catalog.load().group(name).cloned();
        if find().is_none() && self.handles.config.auto_create.groups {
            self.create(CreateRequest::Group(name.into())).await?;
        }
        find().ok_or_else(|| no_group(name))
    }

    pub async fn create(&self, request: CreateRequest) -> Result<(), Error> {
        self.handles.control.serve(ServiceCommand::Create(request)).await
    }

    pub fn with_tables<T>(&self, look: impl FnOnce(&Tables) -> T) -> T {
        let (catalog, auto_create) = (self.handles.catalog.load(), self.handles.config.auto_create);
        look(&Tables::new(&catalog, &self.subscriptions, auto_create))
    }

    pub fn check_filter(&self, kind: &str, expression: &str) -> Result<(), Error> {
        self.filters.borrow_mut().get(kind, expression).map(drop)
    }

    /// The sends of one connection reach the log in the order of these calls.
    pub fn send(
        &self,
        peer: &Arc<Peer>,
        send: OwnedSend,
        by: Option<&Arc<Account>>,
    ) -> Awaited<'_> {
        let awaited = self.ask(peer, peer.shard, Relayed::Send(send));
        if let Some((caller, _)) = self.outbox.borrow_mut()[peer.shard].last_mut() {
            caller.limiter = by.and_then(|it| it.send_limiter.clone());
        }
        awaited
    }

    pub async fn pop(&self, peer: &Arc<Peer>, command: &PopCommand<'_>) -> Result<Answered, Error> {
        loop {
            let route = self.with_tables(|tables| {
                let (filters, random) =
                    (&mut self.filters.borrow_mut(), &mut self.random.borrow_mut());
                tables.route_pop(command.clone(), filters, random)
            });
            match route? {
                Route::Create(request) => self.create(request).await?,
                Route::Owner(request) => {
                    return Ok(self
                        .ask(peer, self.owner(request.queue), Relayed::Request(request))
                        .await);
                }
            }
        }
    }

    /// Acknowledges a message, or else hides it for another time.
    pub fn acknowledge(
        &self,
        peer: &Arc<Peer>,
        ack: Ack,
        extension: Option<Extension>,
    ) -> Awaited<'_> {
        self.ask(peer, self.owner(ack.queue), relayed(ack, extension))
    }

    /// As [`acknowledge`](Self::acknowledge), where nobody waits for the outcome.
    pub fn tell(&self, peer: &Arc<Peer>, ack: Ack, extension: Option<Extension>) {
        self.post(peer, self.owner(ack.queue), RequestTag::default(), relayed(ack, extension));
    }

    fn owner(&self, queue: QueueKey) -> usize {
        self.handles.shards.owners().of(queue)
    }

    fn ask(&self, peer: &Arc<Peer>, shard: usize, command: Relayed) -> Awaited<'_> {
        let (tag, (sender, answer)) = (self.last_tag.get() + 1, oneshot::channel());
        self.last_tag.set(tag);
        self.waiting.borrow_mut().insert(tag, sender);
        self.post(peer, shard, RequestTag(tag), command);
        Awaited { engine: self, tag, answer }
    }

    fn post(&self, peer: &Arc<Peer>, shard: usize, tag: RequestTag, command: Relayed) {
        let mut caller = Caller::new(peer.clone(), tag, COMMAND_BYTES, Instant::now());
        caller.reply_to.shard = shard as u32;
        let commands = &mut self.outbox.borrow_mut()[shard];
        if commands.is_empty() {
            self.has_commands.notify_one();
        }
        commands.push((caller, command));
    }

    /// This task runs after those that were ready with the first command, and so sends all theirs.
    pub async fn flush_forever(self: Rc<Self>) {
        loop {
            self.has_commands.notified().await;
            for (shard, commands) in self.handles.shards.iter().zip(&mut *self.outbox.borrow_mut())
            {
                if !commands.is_empty() {
                    shard.post(ShardEvent::Relay(std::mem::take(commands)));
                }
            }
        }
    }

    pub fn take(self: &Rc<Self>, mut reply: Reply) {
        let answer = std::mem::replace(&mut reply.answer, Answer::Done);
        let Caller { reply_to, peer, reads, .. } = &reply.caller;
        let unsent = match (&answer, *reads) {
            (Answer::Popped(popped), Some((topic, group))) => {
                let acks = popped.messages.iter().map(|message| Ack {
                    queue: QueueKey { topic, queue: message.queue },
                    group,
                    offset: message.offset,
                    handle: popped.handle,
                    other: None,
                });
                Some(UnsentMessages {
                    engine: self.clone(),
                    peer: peer.clone(),
                    acks: acks.collect(),
                })
            }
            _ => None,
        };
        let (waiter, answered) =
            (self.waiting.borrow_mut().remove(&reply_to.request.0), Answered(answer, unsent));
        _ = waiter.map(|waiter| waiter.send(answered));
        reply.settle();
    }
}

fn relayed(ack: Ack, extension: Option<Extension>) -> Relayed {
    Relayed::Request(Request {
        queue: ack.queue,
        commit: None,
        operation: Operation::Ack(ack, extension),
    })
}
