//! Slows the senders that are over a limit. Their messages are stored at once, and their replies
//! wait. So order is kept, and other topics on the same connection notice nothing.

use std::time::{Duration, Instant};

use crate::broker::api::Error;
use crate::broker::features::routing::Tables;
use crate::limit::Limiter;

/// Clients give a send 3 s.
const MAX_DELAY: Duration = Duration::from_secs(2);
/// A refusal waits too, or its client would only send again at once.
pub const REFUSAL_DELAY: Duration = Duration::from_secs(1);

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

    pub fn is_far_over(&self, now: Instant) -> bool {
        self.tightest(now).0 > MAX_DELAY
    }

    /// Refuses a send whose client would give up before its reply is due.
    pub fn check(&self, now: Instant) -> Result<(), Error> {
        let (delay, limiter, of) = self.tightest(now);
        if delay <= MAX_DELAY {
            return Ok(());
        }
        limiter.count_refused();
        Err(Error::OverLimit { of, rate: limiter.rate })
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
