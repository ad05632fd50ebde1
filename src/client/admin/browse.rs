//! Chooses the stretch of each queue that a reader is to read.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::cluster::{Cluster, gather};
use super::node::Result;
use super::topic::TopicState;
use crate::client::{Queue, ReaderBuilder, Received, Start};
use crate::message::Timestamp;

/// Queues, each with the node to read it from and its offsets.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spans(pub BTreeMap<Queue, (String, Range<u64>)>);

impl Cluster {
    /// What `queues` hold now, from `start` on and before `until`. A queue whose broker does not
    /// answer is left out, as the topic's gaps say.
    pub(crate) async fn spans(
        &self,
        topic: &TopicState,
        queues: &[Queue],
        start: Start,
        until: Option<Timestamp>,
    ) -> Result<Spans> {
        let span = async |queue: &Queue| {
            let (extent, node) = (topic.extents.get(queue), self.broker(queue.broker())?.reader());
            let Some((extent, node)) = extent.zip(node) else { return Ok(None) };
            let at = |time| node.offset_at(&topic.name, queue.id(), time);
            let end = match until {
                Some(time) => at(time).await?.min(extent.max_offset),
                None => extent.max_offset,
            };
            let from = match start {
                Start::First => 0,
                Start::Last => end,
                Start::Offset(offset) => offset,
                Start::Time(time) => at(time.into()).await?,
            };
            let offsets = from.max(extent.min_offset).min(end)..end;
            Ok(Some((queue.clone(), (node.address.clone(), offsets))))
        };
        Ok(Spans(gather(queues.iter().map(span)).await?.into_iter().flatten().collect()))
    }
}

impl Spans {
    /// Moves the starts up, so that `count` messages are left of those that `reader` gives and
    /// `admits` takes. Each queue is read backwards, in stretches that double.
    pub(crate) async fn keep_last(
        &mut self,
        count: usize,
        reader: &ReaderBuilder,
        admits: impl Fn(&Received) -> bool,
    ) -> Result<()> {
        let (mut unread, mut stretch) = (self.clone(), count as u64);
        let mut last = BTreeSet::new();
        while unread.0.values().any(|(_, offsets)| !offsets.is_empty()) {
            let mut round = unread.clone();
            for ((_, now), (_, later)) in round.0.values_mut().zip(unread.0.values_mut()) {
                now.start = now.start.max(now.end.saturating_sub(stretch));
                later.end = now.start;
            }
            let mut found = BTreeMap::<_, usize>::new();
            let mut reader = reader.clone().within(round.0).build().await?;
            while let Some(message) = reader.recv().await? {
                if admits(&message) {
                    let queue = message.queue().clone();
                    *found.entry(queue.clone()).or_default() += 1;
                    last.insert((
                        message.stored_at(),
                        message.log_offset(),
                        queue,
                        message.offset(),
                    ));
                    (last.len() > count).then(|| last.pop_first());
                }
            }
            // A queue is done once it has had a message that is too old to be among the last.
            let mut kept = BTreeMap::<_, usize>::new();
            for (.., queue, offset) in &last {
                let is_new = unread.0.get(queue).is_some_and(|(_, it)| *offset < it.end + stretch);
                *kept.entry(queue).or_default() += usize::from(is_new);
            }
            unread.0.retain(|queue, _| {
                found.get(queue).copied().unwrap_or(0) <= kept.get(queue).copied().unwrap_or(0)
            });
            stretch = stretch.saturating_mul(2);
        }
        self.0.values_mut().for_each(|(_, offsets)| offsets.start = offsets.end);
        for (.., queue, offset) in last {
            self.0.entry(queue).and_modify(|(_, it)| it.start = it.start.min(offset));
        }
        Ok(())
    }
}
