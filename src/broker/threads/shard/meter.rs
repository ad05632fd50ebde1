//! Times a shard's work. All that a turn produces leaves at its end, so one reading of the clock
//! there closes every stage, and a batch costs the same however many sends it holds.

use std::time::Instant;

use crate::broker::Now;
use crate::broker::api::{Answer, PullResult, Pulled, Reply};
use crate::broker::features::queues::Update;
use crate::broker::features::traffic::{Total, Traffic};
use crate::metrics::{Recorder, Stage};
use crate::store::Descriptor;
use crate::store::commit_log::Timeline;

pub struct Meter {
    pub recorder: Recorder,
    pub traffic: Traffic,
    max_counters: usize,
    started: Now,
    /// The stages that end with this turn: when each began, and for how many messages.
    ending: Vec<(Stage, Instant, u64)>,
}

impl Meter {
    pub fn new(max_counters: usize, started: Now) -> Self {
        let traffic = Traffic::new(max_counters, started.wall);
        Self { recorder: Recorder::default(), traffic, max_counters, started, ending: Vec::new() }
    }

    pub fn forget_traffic(&mut self, now: Now) {
        (self.traffic, self.started) = (Traffic::new(self.max_counters, now.wall), now);
    }

    /// Rates go by the time since the start, so a jump of the wall clock does not disturb them.
    #[inline]
    pub fn start_turn(&mut self, now: Instant) {
        self.traffic.set_clock(self.started.wall.after(now - self.started.instant));
    }

    pub fn sends_committed(&mut self, timeline: Timeline, sends: u64) {
        let Timeline {
            read: Some(read),
            queued: Some(queued),
            submitted: Some(submitted),
            written: Some(written),
            replicated,
        } = timeline
        else {
            return;
        };
        self.recorder.time(Stage::Parse, queued - read, sends);
        self.recorder.time(Stage::Ring, submitted - queued, sends);
        self.recorder.time(Stage::Write, written - submitted, sends);
        if let Some(replicated) = replicated {
            self.recorder.time(Stage::Slave, replicated - written, sends);
        }
        let committed = replicated.unwrap_or(written);
        self.ending.extend([(Stage::Reply, committed, sends), (Stage::Send, read, sends)]);
    }

    /// `readable` is what the update has added to this shard's queues.
    pub fn applied(&mut self, update: &Update, readable: &[Descriptor]) {
        match *update {
            Update::Committed { at, .. } => {
                self.ending.push((Stage::Index, at, readable.len() as u64));
                self.traffic.stored(readable);
            }
            Update::TopicDeleted(topic) => self.traffic.remove_topic(topic),
            Update::GroupDeleted(group) => self.traffic.remove_group(group),
            _ => {}
        }
    }

    pub fn replied(&mut self, Reply { caller, answer, in_transit }: &Reply) {
        let Some((topic, group)) = caller.reads else { return };
        let messages = match answer {
            Answer::Pulled(Pulled { result: PullResult::Found(_), .. }) | Answer::Popped(_) => {
                answer.messages() as u64
            }
            Answer::Pulled(_) => return self.traffic.missed(),
            _ => return,
        };
        let total = Total { messages, bytes: in_transit.bytes() as u64 };
        self.traffic.delivered(topic, group, total);
        let (stage, counter) = if caller.from_disk {
            (Stage::DiskPull, &mut self.recorder.cache_misses)
        } else {
            (Stage::Pull, &mut self.recorder.cache_hits)
        };
        *counter += messages;
        self.ending.push((stage, caller.since, 1));
    }

    pub fn end_turn(&mut self, start: Instant, end: Instant) {
        self.recorder.time(Stage::Turn, end - start, 1);
        for (stage, since, count) in self.ending.drain(..) {
            let time = end - since;
            self.recorder.time(stage, time, count);
            match stage {
                Stage::Send => self.traffic.acknowledged(count, time),
                Stage::Pull | Stage::DiskPull => {
                    self.traffic.longest_pull = self.traffic.longest_pull.max(time)
                }
                _ => {}
            }
        }
    }
}
