//! One queue, for as long as it is in this member's share.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Mode;
use super::delivery::{Lease, Offer, Outcome};
use super::member::{Member, Seek};
use super::window::Window;
use crate::client::pull::{PAUSE, Pulled, Source};
use crate::client::request::{Reply, Request};
use crate::client::{Error, Received, Start};
use crate::protocol::{RequestCode, Status};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// A broker keeps a lock for 60 s.
const LOCK_TRUSTED: Duration = Duration::from_secs(30);
const LOCK_RENEWAL: Duration = Duration::from_secs(10);
/// How long a queue that is being given up waits for deliveries that are in hand.
const GRACE: Duration = Duration::from_secs(5);
const ORDERED_GRACE: Duration = Duration::from_secs(30);

type Pull = Pin<Box<dyn Future<Output = Result<Pulled, Error>> + Send>>;

pub(super) struct Worker {
    member: Arc<Member>,
    source: Arc<Source>,
    mode: Mode,
    /// The broker's last known address.
    address: String,
    start: Start,
    was_told: bool,
}

/// An unbroken stretch of consuming from one offset on.
struct Session {
    window: Window,
    lease: Arc<Lease>,
    outcomes: mpsc::UnboundedReceiver<(u64, Outcome)>,
    outcome_count: u64,
    committed: Option<u64>,
    /// When to renew the lock, if there is one.
    renewal: Option<Instant>,
}

impl Session {
    /// A broker that has restarted, or another replica, lacks the lock and perhaps the last commit.
    fn doubt_broker(&mut self, now: Instant) {
        self.committed = None;
        self.renewal = self.renewal.map(|_| now);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Stopped,
    LostLock,
    /// The broker has put the group at this offset.
    Moved(u64),
}

impl Worker {
    pub(super) fn new(member: Arc<Member>, source: Source, address: &str, start: Start) -> Self {
        let (mode, source) = (member.settings.mode, Arc::new(source));
        Self { member, source, mode, address: address.into(), start, was_told: false }
    }

    /// Works until the other end of `seeks` is dropped. An error means that the last commit failed.
    pub(super) async fn run(
        mut self,
        mut seeks: mpsc::UnboundedReceiver<Seek>,
    ) -> Result<(), Error> {
        let mut moved_to = None;
        loop {
            let mut session = match self.begin(moved_to).await {
                Ok(Some(session)) => session,
                unready => {
                    unready.err().into_iter().for_each(|error| self.report(error));
                    tokio::select! {
                        seek = seeks.recv() => if let Some(seek) = seek {
                            seek.refuse();
                            continue;
                        },
                        () = sleep(PAUSE) => continue,
                    }
                    self.unlock().await;
                    return Ok(());
                }
            };
            let ending = self.consume(&mut session, &mut seeks).await;
            let is_settled = self.drain(&mut session, ending).await;
            moved_to = match ending {
                Ending::Moved(offset) => Some(offset),
                Ending::LostLock => None,
                Ending::Stopped => {
                    let committed = self.commit(&mut session).await;
                    // Otherwise the lock is left to expire, which gives the handler more time.
                    if is_settled {
                        self.unlock().await;
                    }
                    return committed;
                }
            };
        }
    }

    /// `None` while another member has the lock.
    async fn begin(&mut self, moved_to: Option<u64>) -> Result<Option<Session>, Error> {
        self.follow_route();
        let locked_at = (self.mode == Mode::Ordered).then(Instant::now);
        if locked_at.is_some() && !self.lock().await? {
            return Ok(None);
        }
        let stored = if moved_to.is_none() { self.stored_offset().await? } else { None };
        let next = match moved_to.or(stored) {
            Some(offset) => offset,
            None => self.source.locate(&self.member.pool, &self.address, self.start).await?,
        };
        let (settled, outcomes) = mpsc::unbounded_channel();
        Ok(Some(Session {
            window: Window::new(next, self.mode == Mode::Ordered),
            lease: Arc::new(Lease::new(settled, locked_at.map(|at| at + LOCK_TRUSTED))),
            outcomes,
            outcome_count: 0,
            committed: stored,
            renewal: locked_at.map(|at| at + LOCK_RENEWAL),
        }))
    }

    async fn consume(
        &mut self,
        session: &mut Session,
        seeks: &mut mpsc::UnboundedReceiver<Seek>,
    ) -> Ending {
        let (mut pull, mut pause, mut commit_at) = (None, Duration::ZERO, Instant::now());
        loop {
            let now = Instant::now();
            while let Some(message) = session.window.next_offer(now) {
                _ = self.member.out.send(Ok(Offer { message, lease: session.lease.clone() }));
            }
            let wants_pull = pull.is_none() && session.window.has_room();
            if (wants_pull || now >= commit_at) && self.follow_route() {
                session.doubt_broker(now);
                (pull, pause, commit_at) = (None, Duration::ZERO, now);
            }
            if now >= commit_at {
                if !self.renew(session).await {
                    return Ending::LostLock;
                }
                self.commit(session).await.unwrap_or_else(|error| self.report(error));
                commit_at = Instant::now() + COMMIT_INTERVAL;
            }
            if pull.is_none() && session.window.has_room() {
                pull = Some(self.pull(session.window.next, std::mem::take(&mut pause)));
            }
            tokio::select! {
                seek = seeks.recv() => {
                    let Some(Seek { to, done, .. }) = seek else { return Ending::Stopped };
                    let moved = self.seek(session, to).await;
                    pull = pull.filter(|_| moved.is_err());
                    _ = done.send(moved);
                }
                Some((offset, outcome)) = session.outcomes.recv() => self.settle(session, offset, outcome).await,
                Some(pulled) = async { Some(pull.as_mut()?.await) } => {
                    pull = None;
                    match pulled {
                        // What is unsettled may still be in the queue, and must not be passed.
                        Ok(pulled) if pulled.has_moved && pulled.is_short => {
                            return Ending::Moved(pulled.next.min(session.window.position()));
                        }
                        Ok(pulled) if pulled.has_moved => return Ending::Moved(pulled.next),
                        Ok(pulled) => {
                            self.was_told = false;
                            session.window.add(pulled.messages, pulled.next);
                        }
                        Err(error) => {
                            self.report(error);
                            pause = PAUSE;
                            session.doubt_broker(now);
                        }
                    }
                }
                () = sleep_until(session.window.due().map_or(commit_at, |due| due.min(commit_at))) => {}
            }
        }
    }

    /// Begins the session anew at `to`. Deliveries that are in hand are not waited for: the one
    /// who asks may be holding them.
    async fn seek(&mut self, session: &mut Session, to: Start) -> Result<u64, Error> {
        while let Ok((offset, outcome)) = session.outcomes.try_recv() {
            self.settle(session, offset, outcome).await;
        }
        let offset = self.source.locate(&self.member.pool, &self.address, to).await?;
        self.commit_at(session, offset).await?;
        let (settled, outcomes) = mpsc::unbounded_channel();
        session.lease = Arc::new(session.lease.replace(settled));
        session.window = Window::new(offset, self.mode == Mode::Ordered);
        (session.outcomes, session.outcome_count) = (outcomes, 0);
        Ok(offset)
    }

    /// Ends the lease, and tells whether all deliveries made under it were settled in time.
    async fn drain(&mut self, session: &mut Session, ending: Ending) -> bool {
        let taken = session.lease.end();
        let grace = if self.mode == Mode::Ordered { ORDERED_GRACE } else { GRACE };
        let deadline = Instant::now() + grace;
        while session.outcome_count < taken {
            // The next owner is about to read the offset, and need not repeat what is done.
            if ending == Ending::Stopped && session.outcomes.is_empty() {
                self.commit(session).await.unwrap_or_else(|error| self.report(error));
            }
            match timeout_at(deadline, session.outcomes.recv()).await {
                Ok(Some((_, Outcome::Dropped))) => session.outcome_count += 1,
                // Each send-back could wait for a broker that does not answer, so these messages
                // stay unsettled.
                Ok(Some((_, Outcome::Failed))) if Instant::now() >= deadline => {
                    session.outcome_count += 1;
                }
                Ok(Some((offset, outcome))) => self.settle(session, offset, outcome).await,
                _ => return false,
            }
        }
        true
    }

    async fn settle(&mut self, session: &mut Session, offset: u64, outcome: Outcome) {
        session.outcome_count += 1;
        if outcome == Outcome::Done {
            return session.window.settle(offset);
        }
        let Some(message) = session.window.get(offset) else { return };
        let is_spent = message.retries() >= self.member.max_retries();
        let is_off_our_hands = match (self.mode, outcome) {
            (Mode::Broadcasting, _) => is_spent,
            (Mode::Clustering, Outcome::Failed) => self.send_back(message, is_spent).await,
            _ => is_spent && self.send_back(message, true).await,
        };
        match is_off_our_hands {
            true => session.window.settle(offset),
            false => session.window.postpone(offset, Instant::now()),
        }
    }

    /// Has the broker copy a message to the group's retry topic, or to its dead letters.
    async fn send_back(&mut self, message: &Received, is_dead: bool) -> bool {
        let request = Request::new(RequestCode::SEND_BACK)
            .field("group", &self.source.group)
            .field("offset", message.log_offset())
            .field("delayLevel", if is_dead { -1 } else { 0 })
            .field("originMsgId", message.id())
            .field("originTopic", message.full_topic())
            .field("unitMode", false)
            .field("maxReconsumeTimes", self.member.max_retries().min(i32::MAX as u32));
        self.call(&request).await.map_err(|error| self.report(error)).is_ok()
    }

    fn pull(&self, offset: u64, pause: Duration) -> Pull {
        let (member, source, address) =
            (self.member.clone(), self.source.clone(), self.address.clone());
        Box::pin(async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            source.pull(&member.pool, &address, offset, true).await
        })
    }

    async fn stored_offset(&self) -> Result<Option<u64>, Error> {
        if self.mode == Mode::Broadcasting {
            return Ok(None);
        }
        let request =
            self.source.request(RequestCode::QUERY_OFFSET).field("setZeroIfNotFound", false);
        match self.call(&request).await {
            Ok(reply) => Ok(reply.field::<i64>("offset")?.try_into().ok()),
            Err(error) if error.status() == Some(Status::NOT_FOUND) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn commit(&self, session: &mut Session) -> Result<(), Error> {
        self.commit_at(session, session.window.position()).await
    }

    async fn commit_at(&self, session: &mut Session, position: u64) -> Result<(), Error> {
        if self.mode != Mode::Broadcasting && session.committed != Some(position) {
            let request = self.source.request(RequestCode::COMMIT_OFFSET);
            self.call(&request.field("commitOffset", position)).await?;
            session.committed = Some(position);
        }
        Ok(())
    }

    /// Renews the lock if that is due, and tells whether the queue is still this member's.
    async fn renew(&mut self, session: &mut Session) -> bool {
        let now = Instant::now();
        if session.renewal.is_some_and(|due| due <= now) {
            match self.lock().await {
                Ok(true) => {
                    session.lease.extend(now + LOCK_TRUSTED);
                    session.renewal = Some(now + LOCK_RENEWAL);
                }
                Ok(false) => return false,
                Err(error) => self.report(error),
            }
        }
        session.lease.is_valid()
    }

    async fn lock(&self) -> Result<bool, Error> {
        self.call(&self.about_lock(RequestCode::LOCK_QUEUES)).await?.grants_lock()
    }

    /// A lock that this fails to release expires.
    async fn unlock(&self) {
        if self.mode == Mode::Ordered {
            _ = self.call(&self.about_lock(RequestCode::UNLOCK_QUEUES)).await;
        }
    }

    fn about_lock(&self, code: RequestCode) -> Request {
        let Source { group, topic, queue, .. } = &*self.source;
        Request::new(code).json(&queue.lock_body(topic, group, &self.member.id))
    }

    async fn call(&self, request: &Request) -> Result<Reply, Error> {
        self.member.pool.call(&self.address, request).await?.ok()
    }

    /// Tells whether the queue is now served at another address.
    fn follow_route(&mut self) -> bool {
        let route = self.member.route(&self.source.topic);
        let address = route.as_ref().and_then(|route| route.address(&self.source.queue).ok());
        let Some(address) = address.filter(|it| *it != self.address) else { return false };
        address.clone_into(&mut self.address);
        true
    }

    fn report(&mut self, error: Error) {
        let is_lasting = !error.is_transient();
        self.member.report(error, is_lasting, &mut self.was_told);
    }
}
