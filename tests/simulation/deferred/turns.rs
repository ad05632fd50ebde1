//! The scheduler's turns: a backlog of one group, or of one kind of work, holds up no other.

use std::sync::Arc;
use std::time::Duration;

use ringmq::broker::features::deferred::{CheckPolicy, DeferredCommand, Scheduler, Verdict};
use ringmq::message::record::{Draft, Record};
use ringmq::message::{LogOffset, Timestamp, TopicId};
use ringmq::store::catalog::{Catalog, Change, Topic};
use ringmq::store::deferred::{DeferredId, EncodedMessage, Kind};
use ringmq::store::{self, Config, FlushMode};
use tokio::sync::oneshot;

use super::witness::{Written, read};
use super::{ReplyTo, step};
use crate::disk::SimulatedDisk;
use crate::workload::host;

const INTERVAL_MS: u64 = 30_000;
/// More half messages than the scheduler's schedule has room for.
const FLOOD: usize = 70_000;

/// A scheduler on a clock that each step moves by a millisecond. Its batches never reach a log.
struct Bench {
    scheduler: Scheduler<ReplyTo>,
    catalog: Catalog,
    now: Timestamp,
    last_id: LogOffset,
    /// The groups that have a producer.
    present: Vec<&'static str>,
    /// The half messages for which the scheduler has looked for a producer, and whether it found one.
    asked: Vec<(DeferredId, bool)>,
    ended: Vec<DeferredId>,
    delivered: usize,
}

impl Bench {
    fn new(present: &[&'static str]) -> Self {
        let config = Config { reserve_bytes: 4096, ..Config::new(FlushMode::Sync, 512 << 10) };
        let store = store::open(Arc::new(SimulatedDisk::new(None)), config, &mut || 7).unwrap();
        let interval = Duration::from_millis(INTERVAL_MS);
        let policy = CheckPolicy { timeout: interval, interval, limit: 15 };
        let mut catalog = Catalog::default();
        for (id, name) in [(1, "T"), (2, "U")] {
            let topic = Topic { id: TopicId(id), name: name.into(), ..Topic::default() };
            catalog.apply(&Change::PutTopic(topic.into()));
        }
        Self {
            scheduler: Scheduler::new(store.deferred, host(), policy),
            catalog,
            now: Timestamp(1000),
            last_id: LogOffset(1 << 20),
            present: present.to_vec(),
            asked: Vec::new(),
            ended: Vec::new(),
            delivered: 0,
        }
    }

    /// Holds a message that is due now.
    fn hold(&mut self, kind: Kind, topic: &str, properties: &str, body_bytes: usize) -> DeferredId {
        self.hold_for(0, kind, topic, properties, body_bytes)
    }

    fn hold_for(
        &mut self,
        delay_ms: u64,
        kind: Kind,
        topic: &str,
        properties: &str,
        body_bytes: usize,
    ) -> DeferredId {
        let properties = properties.replace('=', "\u{1}").replace(' ', "\u{2}");
        let draft = Draft {
            topic,
            queue: 0,
            flag: 0,
            sys_flag: 0,
            born_at: 0,
            born_host: &host(),
            store_host: &host(),
            reconsume_times: 0,
            half_offset: LogOffset(0),
            body: &vec![0; body_bytes],
            properties: [properties.as_bytes(), &[]],
        };
        self.last_id += 1;
        let deferred_id = DeferredId { kind, due: self.now + delay_ms, log_offset: self.last_id };
        let encoded = EncodedMessage::of(self.catalog.topic(topic).unwrap().id, &draft, self.now);
        self.scheduler.written(&[(deferred_id, encoded)]);
        deferred_id
    }

    fn half(&mut self, group: &str) -> DeferredId {
        self.hold(Kind::Half, "T", &format!("PGROUP={group}"), 1)
    }

    fn commit(&mut self, half: DeferredId, group: &str) {
        let command = DeferredCommand::Decide {
            half,
            group: group.into(),
            verdict: Verdict::Commit,
            by: None,
        };
        self.scheduler.submit(command, oneshot::channel().0);
    }

    fn run(&mut self, steps: u64) {
        for _ in 0..steps {
            let check = |deferred_id, record: &Record| {
                let group = record.property("PGROUP").unwrap();
                let is_present = self.present.iter().any(|it| it.as_bytes() == group);
                self.asked.push((deferred_id, is_present));
                is_present
            };
            if let Some(batch) = step(&mut self.scheduler, &self.catalog, self.now, check) {
                for written in read(batch.bytes()).ok().unwrap() {
                    match written {
                        Written::Change(Change::Finish(deferred_id)) => {
                            self.ended.push(deferred_id)
                        }
                        Written::Change(_) => {}
                        Written::Message(..) => self.delivered += 1,
                    }
                }
                self.scheduler.appended(batch, self.now);
            }
            self.now += 1;
        }
    }

    fn was_checked(&self, half: DeferredId) -> bool {
        self.asked.contains(&(half, true))
    }
}

#[test]
fn a_flood_of_undecided_transactions_delays_no_other_groups_check() {
    let mut bench = Bench::new(&["A", "B"]);
    (0..FLOOD).for_each(|_| _ = bench.half("A"));
    bench.run(100);
    let other = bench.half("B");
    bench.run(1);
    assert!(bench.was_checked(other));
    assert!(bench.asked.len() <= 3 * 64 + 1, "group A keeps its pace");
}

#[test]
fn groups_without_producers_leave_room_for_one_that_has_a_producer() {
    let mut bench = Bench::new(&["B"]);
    (0..FLOOD).for_each(|group| _ = bench.half(&group.to_string()));
    bench.run(100);
    let others = [(); 10].map(|()| bench.half("B"));
    bench.run(1);
    assert!(others.iter().all(|half| bench.was_checked(*half)));
}

#[test]
fn half_messages_that_found_no_room_are_checked_once_there_is_some() {
    let mut bench = Bench::new(&["A"]);
    (0..FLOOD).for_each(|_| _ = bench.half("A"));
    let last = bench.hold(Kind::Half, "U", "PGROUP=A", 1);
    bench.run(100);
    bench.catalog.apply(&Change::DeleteTopic { id: TopicId(1), name: "T".into() });
    bench.run(100);
    assert!(!bench.was_checked(last));
    bench.now += INTERVAL_MS;
    bench.run(100);
    assert!(bench.was_checked(last));
}

#[test]
fn a_producer_that_joins_costs_only_its_own_groups_half_messages() {
    let mut bench = Bench::new(&[]);
    (0..5000).for_each(|_| _ = bench.half("A"));
    let own = bench.half("B");
    bench.run(100);
    bench.asked.clear();
    bench.present.push("B");
    bench.scheduler.producer_joined("B", bench.now);
    bench.run(300);
    assert_eq!(bench.asked, [(own, true)]);
}

#[test]
fn large_timers_leave_decisions_and_checks_their_turns() {
    let mut bench = Bench::new(&["A"]);
    (0..5).for_each(|_| _ = bench.hold(Kind::Timer, "T", "", 2 << 20));
    let [decided, undecided] = [(); 2].map(|()| bench.half("A"));
    bench.commit(decided, "A");
    bench.run(1);
    assert!(bench.ended.contains(&decided) && bench.was_checked(undecided));
}

#[test]
fn a_groups_decision_waits_neither_for_another_groups_nor_for_repeats() {
    let mut bench = Bench::new(&[]);
    let halves = Vec::from_iter((0..20_000).map(|_| bench.half("A")));
    let other = bench.half("B");
    halves.iter().flat_map(|half| [half; 2]).for_each(|half| bench.commit(*half, "A"));
    bench.commit(other, "B");
    bench.run(1);
    assert!(bench.ended.contains(&other) && bench.ended.contains(&halves[1000]));
}

#[test]
fn a_topics_timers_pass_another_topics_backlog_and_each_topic_keeps_its_order() {
    let mut bench = Bench::new(&[]);
    let backlog = Vec::from_iter((0..50_000).map(|_| bench.hold(Kind::Timer, "T", "", 1)));
    let mut others = vec![bench.hold(Kind::Timer, "U", "", 1)];
    bench.run(2);
    others.push(bench.hold(Kind::Timer, "U", "", 1));
    bench.run(1);
    assert!(bench.ended.len() < backlog.len() / 2);
    assert!(others.iter().all(|timer| bench.ended.contains(timer)));
    bench.run(20);
    bench.ended.retain(|timer| !others.contains(timer));
    assert!(bench.ended == backlog);
}

#[test]
fn a_cancelled_timer_does_not_slip_past_a_backlog() {
    let mut bench = Bench::new(&[]);
    (0..20_000).for_each(|_| _ = bench.hold(Kind::Timer, "T", "", 1));
    bench.hold(Kind::Timer, "U", "TIMER_OUT_MS=1000 TIMER_DEL_UNIQKEY=K", 1);
    bench.hold_for(1, Kind::Timer, "U", "TIMER_OUT_MS=1001 UNIQ_KEY=K", 1);
    bench.run(50);
    assert_eq!((bench.ended.len(), bench.delivered), (20_002, 20_000));
}

#[test]
fn a_retry_and_a_first_check_keep_their_delays_when_the_clock_was_ahead() {
    const YEAR_MS: u64 = 365 * 24 * 3_600_000;
    let mut bench = Bench::new(&["A"]);
    bench.now += YEAR_MS;
    let retry = bench.hold_for(100, Kind::Timer, "T", "DELAY=3", 1);
    let half = bench.hold_for(100, Kind::Half, "T", "PGROUP=A", 1);
    bench.hold_for(100, Kind::Timer, "T", &format!("DELAY=0 TIMER_OUT_MS={}", retry.due), 1);
    bench.run(1);
    bench.now = Timestamp(1000);
    bench.run(100);
    assert!(bench.ended.is_empty() && bench.asked.is_empty());
    bench.run(1);
    assert!(bench.ended == [retry] && bench.was_checked(half));
}

#[test]
fn a_delay_is_not_cut_short_by_a_clock_that_was_behind_for_a_while() {
    const HOUR_MS: u64 = 3_600_000;
    let mut bench = Bench::new(&[]);
    bench.now += 8 * HOUR_MS;
    let delayed = bench.hold_for(2 * HOUR_MS, Kind::Timer, "T", "DELAY=18", 1);
    for (hours, ended) in [(8, 0), (0, 0), (8, 0), (11, 1)] {
        bench.now = Timestamp(hours * HOUR_MS);
        bench.run(2);
        assert_eq!(bench.ended, vec![delayed; ended], "at hour {hours}");
    }
}

#[test]
fn a_timer_that_the_first_release_held_cancels_nothing() {
    let mut bench = Bench::new(&[]);
    let old = "TIMER_DEL_UNIQKEY=K TIMER_DELIVER_MS=2000 TIMER_OUT_MS=2000";
    bench.hold_for(1000, Kind::Timer, "T", old, 1);
    bench.hold_for(1800, Kind::Timer, "T", "UNIQ_KEY=K TIMER_OUT_MS=2800", 1);
    bench.run(2000);
    assert_eq!(bench.delivered, 2);
}
