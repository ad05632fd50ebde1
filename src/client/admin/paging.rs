//! Pages through a topic's messages, across its queues, in the order in which they were stored.
//!
//! Each queue is read from the same place in that order, and has a *frontier*: the last message that
//! has been looked at. A page is complete up to the nearest frontier, so the queue that has it is
//! read next. A filter may match nothing for millions of messages, so a page also ends at a deadline.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Instant;

use super::cluster::{Cluster, gather};
use super::node::{Node, Result};
use super::topic::TopicState;
use crate::client::{Filter, Queue, Received, Start};
use crate::message::{LogOffset, Timestamp};

/// The most messages of one pull, and the most offsets of one step backwards.
const PULL: u32 = 32;
const MAX_STRETCH: u64 = 1 << 16;
const PREVIEW_BYTES: usize = 200;
/// A body that inflates to more has no preview.
const MAX_PREVIEWED_BYTES: usize = 64 << 10;

/// A message's place in the order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub stored_at: Timestamp,
    broker: String,
    log_offset: LogOffset,
}

impl Place {
    fn of(message: &Received) -> Self {
        let (stored_at, broker) = (message.stored_at().into(), message.queue().broker().into());
        Self { stored_at, broker, log_offset: message.log_offset() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.stored_at, self.log_offset, self.broker)
    }
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let mut parts = text.splitn(3, '.');
        let mut number = || parts.next()?.parse::<i64>().ok()?.try_into().ok();
        match (number(), number(), parts.next()) {
            (Some(time), Some(offset), Some(broker)) => Ok(Self {
                stored_at: Timestamp(time),
                broker: broker.into(),
                log_offset: LogOffset(offset),
            }),
            _ => Err("it is not a place that a page has linked to"),
        }
    }
}

/// What a list shows of a message. It keeps none of the message's bytes.
#[derive(Clone, Debug)]
pub(crate) struct Brief {
    pub place: Place,
    pub queue: Queue,
    pub offset: u64,
    pub id: String,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub producer: String,
    /// Of the body as it is stored.
    pub bytes: usize,
    /// How the body begins. `None` if it inflates to too much, or not at all.
    pub preview: Option<Vec<u8>>,
}

impl Brief {
    pub(crate) fn of(message: &Received) -> Self {
        let body = message.body_within(MAX_PREVIEWED_BYTES).ok();
        Self {
            place: Place::of(message),
            queue: message.queue().clone(),
            offset: message.offset(),
            id: message.id().into(),
            tag: message.tag().map(String::from),
            keys: message.keys().map(String::from).collect(),
            producer: message.producer_host(),
            bytes: message.record().body().len(),
            preview: body.map(|it| it[..it.len().min(PREVIEW_BYTES)].into()),
        }
    }
}

/// Where a page begins, and which way it goes.
#[derive(Clone, Debug)]
pub(crate) enum Anchor {
    Newest,
    Before(Place),
    From(Start),
    After(Place),
}

impl Anchor {
    pub(crate) fn goes_back(&self) -> bool {
        matches!(self, Self::Newest | Self::Before(_))
    }

    /// Which of two places a page comes to first.
    fn order(&self, one: &Place, other: &Place) -> Ordering {
        if self.goes_back() { other.cmp(one) } else { one.cmp(other) }
    }

    /// Whether an earlier page has had this place.
    fn has_passed(&self, place: &Place) -> bool {
        matches!(self, Self::Before(own) | Self::After(own) if self.order(place, own).is_le())
    }
}

pub(crate) struct MessagePage {
    /// In the anchor's direction.
    pub messages: Vec<Brief>,
    /// Where the next page goes on. `None` if every queue has been read to its end.
    pub next: Option<Place>,
}

/// One queue's part in a page.
struct Scan<'a> {
    node: &'a Node,
    topic: &'a str,
    queue: Queue,
    unread: Range<u64>,
    /// How many offsets the next step takes. It grows while more is wanted.
    stretch: u64,
    frontier: Option<Place>,
}

impl Cluster {
    /// Up to `count` messages. A queue whose broker does not answer is left out, as the topic's gaps
    /// say.
    pub(crate) async fn page(
        &self,
        topic: &TopicState,
        queues: &[Queue],
        (anchor, filter): (&Anchor, &Filter),
        count: usize,
        deadline: Instant,
    ) -> Result<MessagePage> {
        let (start, until) = match anchor {
            Anchor::Newest => (Start::First, None),
            Anchor::Before(place) => (Start::First, Some(place.stored_at + 1)),
            Anchor::From(start) => (*start, None),
            Anchor::After(place) => (Start::Time(place.stored_at.into()), None),
        };
        let stretch = (count / queues.len().max(1) + 2) as u64;
        let mut scans = Vec::new();
        for (queue, (_, unread)) in self.spans(topic, queues, start, until).await?.0 {
            let (node, topic) = (self.reader_of(queue.broker())?, &*topic.name);
            scans.push(Scan { node, topic, queue, unread, stretch, frontier: None });
        }
        if let Some(scan) = scans.first() {
            scan.node.check_filter(&topic.name, filter).await?;
        }
        let mut messages = Vec::new();
        loop {
            scans.retain(|it| !it.unread.is_empty());
            let frontiers = scans.iter().map(|it| it.frontier.as_ref());
            let nearest = frontiers
                .collect::<Option<Vec<_>>>()
                .map(|all| all.into_iter().min_by(|a, b| anchor.order(a, b)).cloned());
            if let Some(nearest) = &nearest {
                let is_sure = |it: &Brief| {
                    nearest.as_ref().is_none_or(|end| anchor.order(&it.place, end).is_le())
                };
                let sure = messages.partition_point(is_sure);
                let is_late = |end| !anchor.has_passed(end) && deadline <= Instant::now();
                if sure > count || nearest.as_ref().is_none_or(is_late) {
                    messages.truncate(sure.min(count));
                    let last = messages.last().filter(|_| sure > count).map(|it| it.place.clone());
                    return Ok(MessagePage { messages, next: last.or(nearest.clone()) });
                }
            }
            let nearest = nearest.flatten();
            let due = scans.iter_mut().filter(|it| it.frontier == nearest);
            let found = gather(due.map(|it| it.step(anchor, filter, count + 1))).await?;
            messages.extend(found.into_iter().flatten());
            messages.sort_by(|a, b| anchor.order(&a.place, &b.place));
            messages.truncate(count + 1);
        }
    }
}

impl Scan<'_> {
    /// Reads on, and returns what it finds, of which the nearest `wanted` matter.
    async fn step(
        &mut self,
        anchor: &Anchor,
        filter: &Filter,
        wanted: usize,
    ) -> Result<Vec<Brief>> {
        let Range { start, end } = self.unread;
        let (found, edge) = if anchor.goes_back() {
            let from = start.max(end.saturating_sub(self.stretch));
            let (found, reached) = self.read(from..end, filter, wanted.max(PULL as usize)).await?;
            if reached < end {
                // So many match that a shorter stretch will do.
                self.stretch = (end - from).div_ceil(4);
                return Ok(Vec::new());
            }
            self.unread.end = from;
            (found, from)
        } else {
            let to = end.min(start.saturating_add(self.stretch));
            let (found, reached) = self.read(start..to, filter, wanted).await?;
            self.unread.start = reached;
            (found, reached - 1)
        };
        self.stretch = MAX_STRETCH.min(self.stretch * if found.is_empty() { 4 } else { 2 });
        self.frontier = match found.iter().find(|it| it.offset == edge) {
            Some(message) => Some(message.place.clone()),
            None => {
                self.node.read(self.topic, self.queue.id(), edge, 1).await?.first().map(Place::of)
            }
        };
        if self.frontier.is_none() {
            // The rest has expired.
            self.unread = 0..0;
        }
        Ok(found.into_iter().filter(|it| !anchor.has_passed(&it.place)).collect())
    }

    /// The matches among `offsets`, and the offset that it has come to. It stops once it has over `most`.
    async fn read(
        &self,
        offsets: Range<u64>,
        filter: &Filter,
        most: usize,
    ) -> Result<(Vec<Brief>, u64)> {
        let (Range { start: mut at, end }, mut found) = (offsets, Vec::new());
        while at < end && found.len() <= most {
            let count = (end - at).min(PULL.into()) as u32;
            let (pulled, next) =
                self.node.pull(self.topic, self.queue.id(), at, count, filter).await?;
            found.extend(pulled.iter().filter(|it| it.offset() < end).map(Brief::of));
            at = next.map_or(end, |next| next.min(end));
        }
        Ok((found, at))
    }
}
