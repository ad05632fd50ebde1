//! The upkeep's part in retention: takes segments out of the log, and then off the disk.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::clock::{self, Reading};
use super::commit_log::segment;
use super::healing::Healer;
use super::retention::{self, budget_bytes, span};
use super::upkeep::{Report, Upkeep};
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp};

/// The pause after a whole piece of a file has gone back to the file system.
const RELEASE_PAUSE: Duration = Duration::from_millis(25);
const GROUPS_NAMED: usize = 5;

/// Why a segment expires.
#[derive(Clone, Copy)]
enum Limit {
    Age,
    Size,
}

/// An expiry that has begun. A shortage can stop it at any step, and each can be repeated.
pub(super) struct Expiry {
    log_start: LogOffset,
    limit: Limit,
    /// Each queue's minimum before it began.
    minimums: FxHashMap<QueueKey, QueueOffset>,
}

impl Upkeep {
    /// Sees to it that no jump of the wall clock expires anything, and logs each one.
    pub(super) fn follow_clock(&mut self, now: Reading) {
        let earlier = self.last_reading.replace(now);
        match earlier {
            None => self.check_clock_at_start(now.wall),
            Some(earlier) => self.ages.pass(now.instant - earlier.instant),
        }
        if let Some(jump) = earlier.and_then(|earlier| now.jump_since(earlier)) {
            tracing::warn!("the clock has jumped {jump}; no message expires sooner for that");
            self.ages.follow(jump, self.segment_in_use().end);
            self.ages_moved = true;
        }
        let had_future =
            self.config.retention.is_some_and(|it| self.ages.drop_future(it, now.wall));
        // A slave whose master's clock is ahead finds one in every round.
        self.ages_moved |= had_future && earlier.is_none();
    }

    fn check_clock_at_start(&mut self, now: Timestamp) {
        let last = self.ages.last_stored_at();
        if clock::is_far_ahead(last, now) {
            tracing::warn!(
                "the last message's store time is {} ahead of the clock; one of them is wrong, \
                 and new messages get the clock's time",
                clock::distance(last, now)
            );
        }
        if let Some(since) = self.config.retention.and_then(|it| self.ages.skip_gap(it, now)) {
            tracing::warn!(
                "by the clock, messages from {} ago are all overdue; the clock may have jumped \
                 forward, so --retention does not count that time",
                clock::distance(since, now)
            );
            self.ages_moved = true;
        }
    }

    /// Expires some of what is due. A backlog goes in rounds, each after the files of the last.
    pub(super) fn expire(
        &mut self,
        now: Timestamp,
        report: &mut dyn FnMut(Report),
    ) -> io::Result<()> {
        if self.expiry.is_none()
            && !self.spares.has_backlog()
            && let Some((log_start, limit)) = self.next_round(now)
        {
            // Either checkpoint may be the one that a restart replays from.
            if self.checkpointed < log_start {
                self.checkpoint()?;
            }
            let bounds = self.state.index.all_bounds().into_iter();
            let minimums = bounds.map(|(key, bounds)| (key, bounds.start)).collect();
            self.expiry = Some(Expiry { log_start, limit, minimums });
        }
        self.finish_expiry(report)?;

        // An idle log would never fill the segment that holds its last messages.
        let in_use = self.segment_in_use();
        if self.ages.too_old(self.config.retention, now) >= in_use.end && self.ended < in_use.end {
            self.ended = in_use.end;
            report(Report::EndSegment(in_use.start));
        }
        Ok(())
    }

    /// Where the log should start next, and why.
    fn next_round(&self, now: Timestamp) -> Option<(LogOffset, Limit)> {
        let in_use = self.segment_in_use().start;
        let (by_age, by_size) =
            (self.ages.too_old(self.config.retention, now), self.start_by_size());
        let extents = self.segments.read();
        let (&start, &second) = extents.first_key_value()?;
        let reach = segment::containing(&extents, start + self.config.expiry_bytes);
        let most = reach.map_or(in_use, |reach| reach.start.max(second).min(in_use));
        let rounds = [(by_age.min(most), Limit::Age), (by_size.min(most), Limit::Size)];
        rounds.into_iter().find(|&(log_start, _)| log_start > start)
    }

    pub(super) fn start_by_size(&self) -> LogOffset {
        let incoming_bytes = if self.wanted.is_some() { self.config.segment_bytes } else { 0 };
        retention::start_by_size(&self.segments.read(), &self.config, incoming_bytes)
    }

    /// The segment in which the durable log ends.
    fn segment_in_use(&self) -> Range<LogOffset> {
        let extent = segment::containing(&self.segments.read(), self.state.position.offset);
        extent.expect("the log never ends outside a segment")
    }

    pub(super) fn finish_expiry(&mut self, report: &mut dyn FnMut(Report)) -> io::Result<()> {
        // A checkpoint would apply these too, and could delete a queue from under `moved`.
        self.apply()?;
        let Some(Expiry { log_start, limit, ref minimums }) = self.expiry else { return Ok(()) };
        self.expire_index(log_start)?;
        let moved = self.state.index.all_bounds().into_iter().filter_map(|(key, bounds)| {
            Some((key, *minimums.get(&key)?..bounds.start)).filter(|(_, gone)| !gone.is_empty())
        });
        let moved: Vec<_> = moved.collect();
        report(Report::Minimums(moved.iter().map(|(key, gone)| (*key, gone.end)).collect()));

        if self.log_start() < log_start {
            self.ages.forget_before(log_start);
            self.checkpoint_from(log_start)?;
            // This waits for the reads in progress, and later ones find the segments gone.
            let mut extents = self.segments.write();
            let kept = extents.split_off(&log_start);
            let expired = std::mem::replace(&mut *extents, kept);
            drop(extents);
            self.spares.extend(expired.into_iter().map(|(base, end)| base..end));
            self.count_unread(&moved, limit);
        }
        self.state.index.remove_expired_files(&moved)?;
        self.expiry = None;
        Ok(())
    }

    /// Where the index is too damaged to tell which messages are left, the log does.
    fn expire_index(&self, log_start: LogOffset) -> io::Result<()> {
        let (index, mut gave_up) = (&self.state.index, false);
        index.expire(log_start..self.state.position.offset, &mut |queue| {
            if gave_up {
                return Ok(None);
            }
            let healer = Healer::new(&*self.disk, &self.segments, index, self.log.salt, queue);
            let first = healer.first_from(log_start)?;
            if first.is_none() {
                tracing::warn!("expiry has met a damaged index; run `ringmq store rebuild-index`");
                gave_up = true;
            }
            Ok(first)
        })
    }

    fn count_unread(&mut self, dropped: &[(QueueKey, Range<QueueOffset>)], limit: Limit) {
        let counts = retention::unread(dropped, self.state.offsets.table(&self.state.catalog));
        if counts.is_empty() {
            return;
        }
        let unread: u64 = counts.values().sum();
        self.dropped_unread += unread;
        let flag = match limit {
            Limit::Age => "--retention",
            Limit::Size => "--retention-size",
        };
        let groups = self.state.catalog.groups();
        let mut worst: Vec<_> =
            groups.filter_map(|group| Some((*counts.get(&group.id)?, &group.name))).collect();
        worst.sort_unstable_by_key(|&(count, name)| (Reverse(count), name));
        let named = worst.iter().take(GROUPS_NAMED).map(|(count, name)| format!("{name}: {count}"));
        tracing::warn!(
            "{flag} dropped {unread} unread message(s) of {} group(s) ({}); {} since the start",
            counts.len(),
            named.collect::<Vec<_>>().join(", "),
            self.dropped_unread
        );
    }

    /// Gives a piece of the expired files back, and says when to come again, if soon.
    /// The last of them is kept to be recycled, if there is room for it.
    pub(super) fn release(&mut self, now: Instant, hurry: bool) -> io::Result<Option<Instant>> {
        let (disk, spare_bytes) = (&*self.disk, self.spares.bytes());
        let log = span(&self.segments.read());
        let has_room = !hurry && log.end - log.start + spare_bytes <= budget_bytes(&self.config);
        if spare_bytes == 0 || (spare_bytes == self.config.segment_bytes && has_room) {
            let had_backlog = self.spares.has_backlog();
            self.spares.fetch(disk)?;
            if !had_backlog {
                return Ok(None);
            }
            // Two small segments can add up to the size of a new one.
            if !self.spares.has_backlog() {
                return Ok(Some(now));
            }
        }
        if let Some(at) = self.release_at.filter(|&at| now < at && !hurry) {
            return Ok(Some(at));
        }
        let most = self.config.release_bytes;
        let share = self.spares.shrink(disk, most)? as f64 / most as f64;
        self.release_at = Some(if hurry { now } else { now + RELEASE_PAUSE.mul_f64(share) });
        Ok(self.release_at)
    }
}
