//! The scheduler's thread. It may block on the files of deferred messages, which no shard may.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam::channel::Receiver;

use crate::access::{Right, Security};
use crate::broker::api::{Notice, Peer};
use crate::broker::features::deferred::{Outlets, Scheduler, TimerFigures};
use crate::broker::inboxes::{Lane, Published, RoleWatch, SchedulerEvent, Shards};
use crate::broker::services::membership::SharedProducers;
use crate::message::Timestamp;
use crate::message::record::Record;
use crate::store::catalog::Catalog;
use crate::store::deferred::DeferredId;

/// Due times are by the wall clock, and nothing announces that the clock has been set.
const LONGEST_SLEEP_MS: u64 = 1000;

/// What the scheduler may use of the other threads.
pub struct Handles {
    pub shards: Shards,
    pub catalog: Published<Catalog>,
    pub producers: SharedProducers,
    pub figures: Arc<Mutex<TimerFigures>>,
    pub role: RoleWatch,
    pub security: Arc<Security>,
}

pub fn run(
    mut scheduler: Scheduler,
    events: &Receiver<SchedulerEvent>,
    mut lane: Lane,
    handles: &Handles,
) {
    let mut stopping = None;
    while !(stopping.is_some() && scheduler.is_idle()) {
        let sleep_ms = scheduler.deadline().map(|at| LONGEST_SLEEP_MS.min(at - Timestamp::now()));
        // A slave's scheduler gets no events about timers, and still publishes their number.
        let first = match sleep_ms.or(handles.role.is_slave().then_some(LONGEST_SLEEP_MS)) {
            Some(ms) => events.recv_timeout(Duration::from_millis(ms)).ok(),
            None => events.recv().ok(),
        };
        for event in first.into_iter().chain(events.try_iter().take(events.len())) {
            match event {
                SchedulerEvent::Written(frame) => scheduler.held(&frame.deferred),
                SchedulerEvent::Appended(batch) => scheduler.appended(batch, Timestamp::now()),
                SchedulerEvent::Command(..) if stopping.is_some() => {}
                SchedulerEvent::Command(command, asker) => scheduler.ask(command, asker),
                SchedulerEvent::Count(responder) => drop(responder.send(scheduler.counts())),
                SchedulerEvent::ProducerJoined => {
                    let groups = handles.producers.lock().take_joined_groups();
                    groups
                        .iter()
                        .for_each(|group| scheduler.producer_joined(group, Timestamp::now()));
                }
                SchedulerEvent::Stop(responder) => {
                    scheduler.stop();
                    stopping = Some(responder);
                }
            }
        }
        let check = &mut |half, record: &Record| handles.check(half, record);
        let mut outlets = Outlets { catalog: &handles.catalog.load(), check };
        if let Some(batch) = scheduler.step(Timestamp::now(), &mut outlets) {
            lane.push(batch);
        }
        let report = scheduler.take_report();
        handles.figures.lock().expect("a panic ends the process").note(report, Timestamp::now());
    }
    stopping.map(|responder| responder.send(()));
}

impl Handles {
    /// Asks a producer about a half message. False if none is connected that may be asked.
    fn check(&self, half: DeferredId, record: &Record) -> bool {
        let group = record.property("PGROUP").and_then(|group| str::from_utf8(group).ok());
        // Any account may join a producer group, and a check carries the message.
        let rules = self.security.rules();
        let may_publish = |peer: &Peer| {
            let Some(rules) = &rules else { return true };
            let account = peer.account.get().and_then(|old| rules.successor(old));
            account.is_some_and(|it| it.check_found(Right::Publish, record.topic_name()).is_ok())
        };
        let producer = group.and_then(|group| self.producers.lock().any_of(group, may_publish));
        let notice = || Notice::CheckTransaction(half, record.as_bytes().to_vec());
        producer.map(|peer| self.shards.notify(peer, notice())).is_some()
    }
}
