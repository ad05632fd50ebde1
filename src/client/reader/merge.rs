//! Reads what several queues already hold, in the order in which it was stored.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::Shared;
use crate::client::pull::Source;
use crate::client::{Received, Start};

const BATCH: usize = 32;

/// One queue's messages up to the end that it had at first.
struct Backlog<'a> {
    source: &'a Source,
    /// What has not been pulled.
    span: &'a mut Range<u64>,
    address: String,
    end: u64,
    pulled: VecDeque<Received>,
}

impl Shared {
    /// Moves each span on. A queue that fails is left to its own task, which knows what to do.
    pub(super) async fn merge(&self, spans: &mut [(Source, Range<u64>)]) {
        let mut backlogs = Vec::new();
        for (source, span) in spans {
            let address = self.route.borrow().address(&source.queue).map(String::from);
            let Ok(address) = address else { continue };
            let Ok(end) = source.locate(&self.pool, &address, Start::Last).await else { continue };
            let end = end.min(span.end);
            backlogs.push(Backlog { source, span, address, end, pulled: VecDeque::new() });
        }
        let (mut heads, mut batch) = (BTreeMap::new(), Vec::new());
        let mut lacking = Vec::from_iter(0..backlogs.len());
        loop {
            for at in lacking.drain(..) {
                if let Some(head) = self.next(&mut backlogs[at]).await {
                    heads.insert((head.stored_at(), head.log_offset(), at), head);
                }
            }
            let Some(((.., at), oldest)) = heads.pop_first() else { break };
            lacking.push(at);
            batch.push(oldest);
            // The next pull may take long, if a filter leaves little.
            if batch.len() == BATCH || backlogs[at].pulled.is_empty() {
                _ = self.out.send(Ok(std::mem::take(&mut batch))).await;
            }
        }
    }

    async fn next(&self, backlog: &mut Backlog<'_>) -> Option<Received> {
        let Backlog { source, span, address, end, pulled } = backlog;
        while pulled.is_empty() && span.start < *end {
            let reply = source.pull(&self.pool, address, span.start, false).await.ok()?;
            if reply.next <= span.start {
                return None;
            }
            span.start = reply.next.min(*end);
            pulled.extend(reply.messages.into_iter().filter(|message| message.offset() < *end));
        }
        pulled.pop_front()
    }
}
