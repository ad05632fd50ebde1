//! Each broker's share of each topic, indexed both by topic and by broker.

use std::collections::HashMap;
use std::rc::Rc;

use crate::protocol::bodies::{QueueMapping, TopicConfig};

/// What a share counts for against the table's limits, beside its topic's name.
const SHARE_BYTES: usize = 192;
const MAPPED_QUEUE_BYTES: usize = 32;

/// Each list is sorted by broker, is not empty, and mirrors those brokers' [`BrokerShares`].
pub type Topics = HashMap<Rc<str>, Vec<Share>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queues {
    pub readable: i32,
    pub writable: i32,
    pub perm: i32,
    pub sys_flag: i32,
}

impl From<&TopicConfig> for Queues {
    fn from(config: &TopicConfig) -> Self {
        Self {
            readable: config.read_queue_nums,
            writable: config.write_queue_nums,
            perm: config.perm,
            sys_flag: config.topic_sys_flag,
        }
    }
}

/// One broker's share of a topic.
#[derive(Debug)]
pub struct Share {
    pub broker: Rc<str>,
    /// What routes show.
    pub queues: Queues,
    /// What the broker last registered. This differs from `queues` after a change by a tool.
    registered: Queues,
    /// Only a static topic has one.
    pub mapping: Option<Box<QueueMapping>>,
}

/// The topics of one broker. Work on one broker visits these, and no other broker's.
#[derive(Debug)]
pub struct BrokerShares {
    broker: Rc<str>,
    /// For each topic, the value of `listing` when the topic was last named.
    topics: HashMap<Rc<str>, u64>,
    /// Counts the complete lists of its topics that the broker has begun to send.
    listing: u64,
    bytes: usize,
}

impl BrokerShares {
    pub fn new(broker: Rc<str>) -> Self {
        Self { broker, topics: HashMap::new(), listing: 0, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn topics(&self) -> impl Iterator<Item = &Rc<str>> {
        self.topics.keys()
    }

    pub fn has(&self, topic: &str) -> bool {
        self.topics.contains_key(topic)
    }

    /// Takes what the broker says of a topic. A mere repetition leaves a tool's change in place.
    pub fn register(&mut self, all: &mut Topics, topic: &str, queues: Queues, is_news: bool) {
        let share = self.entry(all, topic);
        if is_news || share.registered != queues {
            (share.queues, share.registered) = (queues, queues);
        }
    }

    /// Takes what a tool says of a topic.
    pub fn put(&mut self, all: &mut Topics, topic: &str, queues: Queues) {
        self.entry(all, topic).queues = queues;
    }

    /// Does nothing unless the broker has the topic.
    pub fn put_mapping(&mut self, all: &mut Topics, topic: &str, mapping: &QueueMapping) {
        let Some(share) = find(all, topic, &self.broker) else { return };
        let old = share.mapping.replace(mapping.clone().into());
        self.bytes = self.bytes + mapping_bytes(mapping) - old.as_deref().map_or(0, mapping_bytes);
    }

    pub fn change_perm(&self, all: &mut Topics, change: impl Fn(i32) -> i32) -> usize {
        for topic in self.topics.keys() {
            let share = find(all, topic, &self.broker).expect("the two indexes agree");
            share.queues.perm = change(share.queues.perm);
        }
        self.topics.len()
    }

    pub fn remove(&mut self, all: &mut Topics, topic: &str) {
        if self.topics.remove(topic).is_some() {
            self.bytes -= take(all, topic, &self.broker);
        }
    }

    pub fn remove_all(self, all: &mut Topics) {
        let freed: usize = self.topics.keys().map(|topic| take(all, topic, &self.broker)).sum();
        debug_assert_eq!(freed, self.bytes);
    }

    pub fn begin_listing(&mut self) {
        self.listing += 1;
    }

    /// Removes the topics that have not been named since [`begin_listing`](Self::begin_listing).
    pub fn end_listing(&mut self, all: &mut Topics) {
        for (topic, _) in self.topics.extract_if(|_, listing| *listing != self.listing) {
            self.bytes -= take(all, &topic, &self.broker);
        }
    }

    fn entry<'a>(&mut self, all: &'a mut Topics, topic: &str) -> &'a mut Share {
        let topic = intern(all, topic);
        let shares = all.entry(topic.clone()).or_insert_with(|| Vec::with_capacity(1));
        let at = position(shares, &self.broker).unwrap_or_else(|at| {
            let (broker, (queues, registered)) = (self.broker.clone(), Default::default());
            shares.insert(at, Share { broker, queues, registered, mapping: None });
            self.bytes += share_bytes(&topic);
            at
        });
        self.topics.insert(topic, self.listing);
        &mut shares[at]
    }
}

pub fn share_bytes(topic: &str) -> usize {
    SHARE_BYTES + topic.len()
}

pub fn mapping_bytes(mapping: &QueueMapping) -> usize {
    let text = mapping.topic.len() + mapping.broker_name.len();
    let scope = mapping.scope.as_ref().map_or(0, String::len);
    SHARE_BYTES + text + scope + mapping.queue_ids.len() * MAPPED_QUEUE_BYTES
}

fn position(shares: &[Share], broker: &str) -> Result<usize, usize> {
    shares.binary_search_by(|share| (*share.broker).cmp(broker))
}

fn find<'a>(all: &'a mut Topics, topic: &str, broker: &str) -> Option<&'a mut Share> {
    let shares = all.get_mut(topic)?;
    position(shares, broker).ok().map(|at| &mut shares[at])
}

/// Removes a share, and its topic with the last one. Returns the bytes that it counted for.
fn take(all: &mut Topics, topic: &str, broker: &str) -> usize {
    let shares = all.get_mut(topic).expect("the two indexes agree");
    let share = shares.remove(position(shares, broker).expect("the two indexes agree"));
    if shares.is_empty() {
        all.remove(topic);
    }
    share_bytes(topic) + share.mapping.as_deref().map_or(0, mapping_bytes)
}

/// The map's own copy of `name` if it has one, so that each name is in memory once.
pub fn intern<T>(map: &HashMap<Rc<str>, T>, name: &str) -> Rc<str> {
    map.get_key_value(name).map_or_else(|| name.into(), |(key, _)| key.clone())
}
