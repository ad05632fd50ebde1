//! The scheduler's thread. The scheduler may block on the files of deferred messages.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam::channel::Receiver;

use crate::access::Right;
use crate::broker::Config;
use crate::broker::api::{Notice, Peer};
use crate::broker::features::deferred::{Check, Effect, Scheduler, TimerStats};
use crate::broker::inboxes::{
    CommandResponder, Lane, Published, RoleWatch, SchedulerEvent, Shards,
};
use crate::broker::services::membership::SharedProducers;
use crate::message::Timestamp;
use crate::store::catalog::Catalog;
use crate::store::deferred::DeferredStore;

/// Due times are by the wall clock, and nothing announces that the clock has been set.
const LONGEST_SLEEP_MS: u64 = 1000;

/// What the scheduler may use of the other threads.
pub struct Handles {
    pub shards: Shards,
    pub catalog: Published<Catalog>,
    pub producers: SharedProducers,
    pub timer_stats: Arc<Mutex<TimerStats>>,
    pub role: RoleWatch,
    pub config: Arc<Config>,
}

pub fn run(
    mut store: Arc<DeferredStore>,
    events: &Receiver<SchedulerEvent>,
    mut lane: Lane,
    handles: &Handles,
) {
    let mut scheduler = handles.new_scheduler(&store, !handles.role.is_slave());
    let mut stopping = Vec::new();
    loop {
        let sleep_ms = scheduler.deadline().map(|at| LONGEST_SLEEP_MS.min(at - Timestamp::now()));
        // A slave's scheduler gets no events about timers, and still publishes their number.
        let first = match sleep_ms.or(scheduler.is_stopped().then_some(LONGEST_SLEEP_MS)) {
            Some(ms) => events.recv_timeout(Duration::from_millis(ms)).ok(),
            None => events.recv().ok(),
        };
        for event in first.into_iter().chain(events.try_iter().take(events.len())) {
            match event {
                SchedulerEvent::Written(frame) => scheduler.written(&frame.deferred),
                SchedulerEvent::Appended(batch) => scheduler.appended(batch, Timestamp::now()),
                SchedulerEvent::Command(..) if scheduler.is_stopped() => {}
                SchedulerEvent::Command(command, to) => scheduler.submit(command, to),
                SchedulerEvent::Count(responder) => drop(responder.send(scheduler.counts())),
                SchedulerEvent::Page(from, read, to) => drop(to.send(scheduler.page(from, read))),
                SchedulerEvent::ProducerJoined => {
                    let groups = handles.producers.lock().take_joined_groups();
                    groups.iter().for_each(|it| scheduler.producer_joined(it, Timestamp::now()));
                }
                SchedulerEvent::Start => {
                    assert!(scheduler.is_idle(), "a scheduler has stopped before the next starts");
                    scheduler = handles.new_scheduler(&store, true);
                }
                SchedulerEvent::Stop(responder) => {
                    scheduler.stop();
                    stopping.push(responder);
                }
                SchedulerEvent::Reopened(reopened) => {
                    store = reopened;
                    scheduler = handles.new_scheduler(&store, false);
                }
            }
        }
        // Answers do not wait for the reads of the next step.
        handles.carry_out(&mut scheduler, &mut lane);
        scheduler.step(&handles.catalog.load(), Timestamp::now());
        handles.carry_out(&mut scheduler, &mut lane);
        let (report, now) = (scheduler.take_report(), Timestamp::now());
        handles.timer_stats.lock().expect("a panic ends the process").note(report, now);
        if scheduler.is_idle() {
            stopping.drain(..).for_each(|responder| _ = responder.send(()));
        }
    }
}

impl Handles {
    fn new_scheduler<C>(&self, store: &Arc<DeferredStore>, is_running: bool) -> Scheduler<C> {
        let (host, checks) = (self.config.advertise.into(), self.config.deferred.checks);
        let mut scheduler = Scheduler::new(store.clone(), host, checks);
        if !is_running {
            scheduler.stop();
        }
        scheduler
    }

    fn carry_out(&self, scheduler: &mut Scheduler<CommandResponder>, lane: &mut Lane) {
        while let Some(effect) = scheduler.next_effect() {
            match effect {
                Effect::Append(batch) => lane.push(batch),
                Effect::Answer(to, outcome) => _ = to.send(outcome),
                Effect::Check(check) => {
                    let was_sent = self.send(&check);
                    scheduler.checked(check, was_sent, &self.catalog.load(), Timestamp::now());
                }
            }
        }
    }

    /// False if no producer is connected that may be asked.
    fn send(&self, check: &Check) -> bool {
        let Some(record) = check.message.record() else { return false };
        let group = record.property("PGROUP").and_then(|group| str::from_utf8(group).ok());
        // Any account may join a producer group, and a check carries the message.
        let rules = self.config.security.rules();
        let may_publish = |peer: &Peer| {
            let Some(rules) = &rules else { return true };
            let account = peer.account.get().and_then(|old| rules.successor(old));
            account.is_some_and(|it| it.check_found(Right::Publish, record.topic_name()).is_ok())
        };
        let producer = group.and_then(|group| self.producers.lock().any_of(group, may_publish));
        let notice = || Notice::CheckTransaction(check.half, record.as_bytes().to_vec());
        producer.map(|peer| self.shards.notify(peer, notice())).is_some()
    }
}
