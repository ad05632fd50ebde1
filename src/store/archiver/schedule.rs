//! Decides how far a topic's next object reaches, and when it is copied.

use super::stretch::Stretch;
use crate::message::LogOffset;
use crate::store::catalog::Retention;
use crate::store::commit_log::segment;
use crate::store::error::ReadError;
use crate::store::reader::Reader;

/// A busy topic gets an object for each so much of the log. The page cache must hold as much.
const STEP_BYTES: u64 = 256 << 20;
/// A quieter topic waits until it has this part of a step, or until its messages are about to expire.
const LEAST_SHARE: u64 = 16;

pub struct Schedule<'a> {
    reader: &'a Reader,
    /// The topic outlasts the log. Any other is copied only if the size limit is about to take it early.
    is_eager: bool,
    /// The messages before this offset are past the topic's retention, and not worth copying.
    pub skipped_until: LogOffset,
    /// The messages before this one are halfway to leaving the log.
    urgent_until: LogOffset,
}

impl<'a> Schedule<'a> {
    pub fn new(reader: &'a Reader, retention: Retention) -> Self {
        let (config, sealed) = (&reader.store.config, reader.sealed());
        let is_eager = config.is_outlasted_by(retention);
        let by_size = config
            .retention_bytes
            .map(|limit| (sealed + config.segment_bytes).0.saturating_sub(limit / 2));
        let ages = &reader.store.state.lock().ages;
        let by_age =
            ages.too_old(config.retention.filter(|_| is_eager).map(|it| it / 2), ages.now());
        let skipped_until = ages.too_old(retention.time(), ages.now()).min(sealed);
        Self {
            reader,
            is_eager,
            skipped_until,
            urgent_until: by_age.max(LogOffset(by_size.unwrap_or(0))),
        }
    }

    /// Extends a stretch step by step, and says whether it is to be copied now.
    pub fn gather(&self, stretch: &mut Stretch) -> Result<bool, ReadError> {
        let (reader, sealed) = (self.reader, self.reader.sealed());
        let least_bytes = STEP_BYTES.min(reader.store.config.segment_bytes) / LEAST_SHARE;
        let mut next = Some(stretch.log.end);
        while stretch.log.end < sealed && stretch.bytes < least_bytes {
            let at = next.unwrap_or(sealed).max(stretch.log.end);
            let segment = segment::containing(&reader.segments.extents.read(), at);
            let step_end = segment
                .map(|it| it.end.min(it.start + (at - it.start + 1).next_multiple_of(STEP_BYTES)));
            let until = step_end.unwrap_or(reader.log_start().max(at + 1)).min(sealed);
            next = stretch.extend(&reader.index, until)?;
        }
        let is_urgent = stretch.first.is_some_and(|first| first < self.urgent_until);
        Ok(is_urgent || (self.is_eager && stretch.bytes >= least_bytes))
    }
}
