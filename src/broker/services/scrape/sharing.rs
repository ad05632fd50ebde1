//! The metrics of what teams share: the archive, and the limits.

use std::sync::atomic::Ordering::Relaxed;

use super::names::*;
use super::{Scraper, cut};
use crate::bucket::Cause;
use crate::limit::{Rate, Tally};
use crate::message::LogOffset;
use crate::metrics::Page;

/// Those that have slowed most have series.
const MAX_LIMITS: usize = 2000;

impl Scraper {
    pub(super) fn measure_archive(&self, page: &mut Page) {
        let Some((sealed, is_held)) = self.lookups.sealed() else { return };
        page.put(ARCHIVE_HOLDS_LOG, &[], u8::from(is_held));
        let Some(archive) = &self.archive else { return };
        let (bucket, catalog) = (&archive.bucket, self.catalog.current());
        page.put(ARCHIVE_OBJECTS, &[], catalog.archived.count);
        page.put(ARCHIVE_OBJECTS_LIMIT, &[], self.config.store.max_objects);
        page.put(ARCHIVE_BYTES, &[], catalog.archived.bytes);
        page.put(ARCHIVE_READ, &[], bucket.read_bytes());
        page.put(ARCHIVE_WRITTEN, &[], bucket.written_bytes());
        for cause in Cause::ALL {
            page.put(ARCHIVE_FAULTS, &[("cause", cause.name())], bucket.faults(cause));
        }
        if !self.role.is_slave() {
            let done_until = LogOffset(archive.done_until.load(Relaxed));
            page.put(ARCHIVE_BEHIND, &[], sealed - done_until.max(self.lookups.positions().start));
            page.put(ARCHIVE_FAILING, &[], u8::from(archive.failure.load().is_some()));
        }
    }

    pub(super) fn measure_limits(&self, page: &mut Page) {
        let (catalog, rules) = (self.catalog.current(), self.config.security.rules());
        let topics = catalog.send_limiters.iter();
        let topics =
            topics.filter_map(|(id, it)| Some(("topic", &*catalog.topic_by_id(*id)?.name, it)));
        let groups = catalog.read_limiters.iter();
        let groups =
            groups.filter_map(|(id, it)| Some(("group", &*catalog.group_by_id(*id)?.name, it)));
        let accounts = rules.iter().flat_map(|rules| rules.accounts());
        let accounts =
            accounts.filter_map(|it| Some(("account", it.name(), it.send_limiter.as_ref()?)));
        let all = topics.chain(groups).chain(accounts);
        let mut all = Vec::from_iter(all.map(|(kind, name, it)| (kind, name, it.rate, it.tally())));
        all.sort_unstable_by_key(|it| std::cmp::Reverse(it.3.delay));
        page.put(LEFT_OUT, &[("what", "limits")], cut(&mut all, MAX_LIMITS));
        for (kind, name, rate, Tally { slowed, delay, refused }) in all {
            let labels = [("kind", kind), ("name", name)];
            match rate {
                Rate::Messages(count) => page.put(LIMIT_MESSAGES, &labels, count),
                Rate::Bytes(count) => page.put(LIMIT_BYTES, &labels, count),
            }
            page.put(SLOWED, &labels, slowed);
            page.put(SLOWED_SECONDS, &labels, delay.as_secs_f64());
            page.put(OVER_LIMIT, &labels, refused);
        }
    }
}
