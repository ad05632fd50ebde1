//! The scheduler's turns in a life, and the progress that it owes once nothing is lacking.

use std::time::Duration;

use ringmq::message::names::ABANDONED_TOPIC;
use ringmq::store::deferred::{DeferredId, Kind};

use super::{MAX_IDLE_TURNS, Process, SCHEDULER};
use crate::verdict::{Verdict, ensure};

/// A sleep, and then a pause after a setback, each of a second at most.
const LONGEST_SETBACK: Duration = Duration::from_secs(2);
/// Checks go out at a pace.
const PER_CHECK: Duration = Duration::from_millis(1);

impl Process<'_> {
    /// Call this with nothing lacking. Each timer that is due must soon be delivered, and each half
    /// message checked, whatever the disk and the clock have done before.
    pub fn keep_time(&mut self) -> Verdict {
        self.deferred.set_producer(true);
        let (started, checks) = (self.world.wall, self.deferred.witness.checks.clone());
        let policy = self.world.checks;
        let most_checks = self.world.model.latest.summary.held.len() as u32 * (policy.limit + 1);
        self.pass(LONGEST_SETBACK + 2 * policy.interval + PER_CHECK * most_checks)?;

        let witness = &self.deferred.witness;
        ensure!(witness.has_heard_all(), "a command is never run");
        let late = self.waiting().find(|deferred_id| match deferred_id.kind {
            Kind::Timer => deferred_id.due <= self.world.wall,
            Kind::Half => {
                deferred_id.due <= started
                    && witness.checks.get(deferred_id) == checks.get(deferred_id)
            }
        });
        ensure!(late.is_none(), "{late:?} is overdue at {}", self.world.wall);
        Ok(())
    }

    /// In the end, nothing is held.
    pub fn outwait_holds(&mut self) -> Verdict {
        // A retry that is still on its way becomes a timer.
        self.pass(Duration::ZERO)?;
        let last =
            self.waiting().map(|deferred_id| deferred_id.due).fold(self.world.wall, Ord::max);
        self.world.set_clock(last);
        for _ in 0..=self.world.checks.limit {
            if self.waiting().next().is_some() {
                self.keep_time()?;
            }
        }
        let left = self.waiting().next();
        ensure!(left.is_none(), "{left:?} is held for ever");
        Ok(())
    }

    /// A half message that is out of checks stays until there is a topic to abandon it to.
    fn waiting(&self) -> impl Iterator<Item = DeferredId> {
        let summary = &self.world.model.latest.summary;
        let can_abandon = summary.topics.values().any(|topic| &*topic.name == ABANDONED_TOPIC);
        summary.held.keys().copied().filter(move |&deferred_id| {
            can_abandon
                || deferred_id.kind == Kind::Timer
                || !self.deferred.witness.is_out_of_checks(deferred_id)
        })
    }

    pub(super) fn stop_scheduler(&mut self) -> Verdict {
        self.deferred.stop();
        self.pass(Duration::ZERO)?;
        ensure!(self.deferred.witness.has_heard_all(), "the scheduler stops with commands undone");
        Ok(())
    }

    /// Lets time pass with all parties prompt, and then as much as the scheduler's batch needs.
    fn pass(&mut self, time: Duration) -> Verdict {
        let end = self.now + time;
        for _ in 0..MAX_IDLE_TURNS {
            self.finish_work()?;
            if !(self.take_lane()? || self.schedule()?) {
                if self.now >= end && self.deferred.is_idle() {
                    return Ok(());
                }
                let end = Some(end).filter(|end| self.now < *end);
                let times = [self.deferred.wake_at, self.writer.deadline(), end];
                self.wait_until(times.into_iter().flatten().fold(self.threads.due_at, Ord::min));
            }
        }
        Err("the scheduler never comes to rest".into())
    }

    pub(super) fn schedule(&mut self) -> Verdict<bool> {
        self.deferred.turn(self.world, self.now)
    }

    pub(super) fn take_lane(&mut self) -> Verdict<bool> {
        let Some((batch, appends)) = self.deferred.lane.take() else { return Ok(false) };
        self.world.model.submit(appends);
        self.writer.append(SCHEDULER, batch, self.world.wall);
        self.learn_outcomes()?;
        Ok(true)
    }

    pub(super) fn ask_scheduler(&mut self) -> Verdict<bool> {
        self.deferred.request(self.world);
        Ok(true)
    }
}
