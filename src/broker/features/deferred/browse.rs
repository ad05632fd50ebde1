//! Goes through the pending messages for a tool, in pages that hold up no timer for long.

use std::collections::BTreeMap;
use std::io;

use super::pending::Pending;
use super::quota::Quota;
use crate::message::TopicId;
use crate::store::deferred::{DeferredId, EncodedMessage, Listing};

/// The most messages that one page looks at.
const PAGE_IDS: usize = 2048;

/// The messages of one kind from some id up to `next`, in the order in which they fall due.
#[derive(Debug, Default)]
pub struct Page {
    pub counts: BTreeMap<TopicId, u64>,
    /// Those of the topic that was asked for, each with the number of its checks.
    pub messages: Vec<(DeferredId, EncodedMessage, u32)>,
    /// None after the last page.
    pub next: Option<DeferredId>,
}

pub(super) fn page(pending: &Pending, from: DeferredId, read: Option<TopicId>) -> io::Result<Page> {
    let Listing { deferred_ids: mut ids, end } = pending.list(from)?;
    ids.sort_unstable();
    ids.dedup();
    let next = Some(end).filter(|it| *it < DeferredId::end(from.kind));
    let (mut page, mut quota) = (Page { next, ..Page::default() }, Quota::default());
    for (seen, id) in ids.into_iter().enumerate() {
        if seen == PAGE_IDS || !quota.is_left() {
            page.next = Some(id);
            break;
        }
        let Some(topic) = pending.topic(id)? else { continue };
        *page.counts.entry(topic).or_default() += 1;
        if Some(topic) == read {
            let encoded = pending.read(id, &mut quota)?;
            page.messages.extend(encoded.map(|it| (id, it, pending.checks(id))));
        }
    }
    Ok(page)
}
