//! Slows the senders that are over a limit. Their messages are stored at once, and their replies
//! wait. So order is kept, and other topics on the same connection notice nothing.

use std::time::{Duration, Instant};

use crate::broker::api::Error;
use crate::broker::features::routing::Tables;
use crate::limit::Limiter;

/// Clients give a send 3 s.
const MAX_DELAY: Duration = Duration::from_secs(2);
/// A refusal waits too, or its client would only send again at once.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);

/// A send that must not be stored yet.
pub struct FarOver<'a> {
    /// When to refuse the send or, if it is one-way, to look at it again.
    pub until: Instant,
    limiter: &'a Limiter,
    of: &'static str,
}

impl FarOver<'_> {
    pub fn refuse(&self) -> Error {
        self.limiter.count_refused();
        Error::OverLimit { of: self.of, rate: self.limiter.rate }
    }
}

/// The limits that one send counts against.
pub struct SendLimits<'a> {
    topic: Option<&'a Limiter>,
    account: Option<&'a Limiter>,
}

impl<'a> SendLimits<'a> {
    #[inline]
    pub fn of(tables: &'a Tables, topic: &[u8], account: Option<&'a Limiter>) -> Option<Self> {
        let limiters = &tables.catalog.send_limiters;
        let id = (!limiters.is_empty()).then(|| tables.topic(topic)).flatten().map(|it| it.id);
        let topic = id.and_then(|id| limiters.get(&id)).map(|it| &**it);
        topic.or(account).map(|_| Self { topic, account })
    }

    /// The limit that holds a send up longest, with what it is a limit of.
    fn tightest(&self, now: Instant) -> (Duration, &'a Limiter, &'static str) {
        let both = [(self.topic, "topic"), (self.account, "account")].into_iter();
        let delays = both.filter_map(|(limiter, of)| limiter.map(|it| (it.delay(now), it, of)));
        delays.max_by_key(|it| it.0).expect("there is a limit")
    }

    /// `None` unless the send's client would give up before the reply is due.
    pub fn far_over(&self, now: Instant) -> Option<FarOver<'a>> {
        let (delay, limiter, of) = self.tightest(now);
        (delay > MAX_DELAY).then(|| FarOver { until: now + REFUSAL_DELAY, limiter, of })
    }

    /// Counts a send that has been admitted. Returns when to answer it, unless that is at once.
    pub fn charge(&self, messages: usize, bytes: usize, now: Instant) -> Option<Instant> {
        let (delay, tightest, _) = self.tightest(now);
        self.topic.iter().chain(&self.account).for_each(|it| it.charge(messages, bytes, now));
        (!delay.is_zero()).then(|| {
            tightest.count_slowed(delay);
            now + delay
        })
    }
}
