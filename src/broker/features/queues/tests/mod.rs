//! Tables for one shard's queues. Each row is a script, and the effects that it must have.

mod offsets;
mod pulls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::*;
use crate::broker::Budget;
use crate::broker::api::{Peer, PeerId, Pulled, RequestTag};
use crate::broker::features::filter::Filter;
use crate::message::record::{Draft, Host, Record, Stamps};
use crate::message::{TagHash, Timestamp, TopicId};
use crate::store::Applied;
use crate::store::consume_queue::Entry;

const QUEUE: QueueKey = QueueKey { topic: TopicId(1), queue: 0 };
const GROUP: GroupId = GroupId(1);
/// Each message has a frame of its own, which starts at this multiple of its queue offset.
const FRAME_BYTES: u64 = 1 << 16;
const REQUEST_BYTES: usize = 1000;

struct Bench {
    queues: Queues<()>,
    peer: Arc<Peer>,
    now: Now,
    indexed: LogOffset,
    seen: Vec<String>,
}

impl Bench {
    /// The queue starts empty at `start`. The shard has room for 2 offsets.
    fn new(start: u64) -> Self {
        let bounds = vec![(QUEUE, QueueOffset(start)..QueueOffset(start))];
        let (budget, owners) = (Budget::new(8 << 20), Owners { shards: 1 });
        let mut all =
            Queues::for_shards(owners, bounds, OffsetTable::new(), (2, &budget.in_flight), false);
        let peer = Peer::new(PeerId(1), ([127, 0, 0, 1], 1).into(), 0, 0, budget);
        let now = Now { instant: Instant::now(), wall: Timestamp(1_000_000) };
        Self { queues: all.next().unwrap(), peer, now, indexed: LogOffset(0), seen: Vec::new() }
    }

    /// Runs steps that are separated by semicolons, and returns their effects in the same form.
    fn run(&mut self, script: &str) -> String {
        for step in script.split("; ") {
            self.step(&Vec::from_iter(step.split(' ')));
            self.work();
        }
        std::mem::take(&mut self.seen).join("; ")
    }

    fn step(&mut self, words: &[&str]) {
        let number = |at: usize| words[at].parse::<u64>().unwrap();
        let offset = |at| QueueOffset(number(at));
        let of_group = |at| [GroupOffset { queue: QUEUE, group: GROUP, offset: offset(at) }];
        let (now, group) = (self.now.instant, Some((GROUP, Timestamp(5))));
        match words {
            ["send", tags @ ..] => tags.iter().for_each(|tag| self.send(tag)),
            ["pull", from, options @ ..] => self.pull(from, options),
            ["commit", _] => self.ask(Some((GROUP, offset(1))), Operation::CommitOnly),
            ["commit", _, "for", _] => {
                self.ask(Some((GroupId(number(3) as u32), offset(1))), Operation::CommitOnly)
            }
            ["offset"] => self.ask(None, Operation::GroupOffset { group, or_zero: false }),
            ["offset", "or", "0"] => {
                self.ask(None, Operation::GroupOffset { group, or_zero: true })
            }
            ["min"] => self.ask(None, Operation::MinOffset),
            ["max"] => self.ask(None, Operation::MaxOffset),
            ["earliest"] => self.ask(None, Operation::EarliestTime),
            ["search", _] => {
                self.ask(None, Operation::Search { time: Timestamp(number(1)), last_before: false })
            }
            ["reset", state, _] => {
                let (offsets, is_running) = (vec![(QUEUE, offset(2))], *state == "running");
                self.queues.reset(
                    Reset { group: GROUP, offsets, is_running, only_skips: false },
                    (),
                    self.now,
                )
            }
            ["raise", _] => self.queues.raise(&of_group(1), (), self.now),
            ["copy", _] => self.apply(Update::Offsets(of_group(1).into())),
            ["close", "store"] => self.queues.close(self.now),
            ["flush"] => self.queues.finish(self.now),
            ["index", _] => self.indexed = LogOffset(number(1) * FRAME_BYTES),
            ["evict", _] => self.apply(Update::Evict(LogOffset(number(1) * FRAME_BYTES))),
            ["expire", _] => self.apply(Update::Minimums(vec![(QUEUE, offset(1))])),
            ["behind", is_behind] => self.apply(Update::MayBeBehind(*is_behind == "yes")),
            ["change", "role"] => self.apply(Update::RoleChanged),
            ["delete", "topic"] => self.apply(Update::TopicDeleted(QUEUE.topic)),
            ["delete", "group"] => self.apply(Update::GroupDeleted(GROUP)),
            ["close"] => {
                self.peer.closed.store(true, Relaxed);
                self.apply(Update::PeerLeft);
            }
            ["sleep", _] => {
                let end = now + Duration::from_millis(number(1));
                while let Some(at) = self.queues.deadline(self.now.instant).filter(|at| *at <= end)
                {
                    self.now.instant = at;
                    self.work();
                }
                self.now.instant = end;
            }
            _ => panic!("{words:?} is no step"),
        }
    }

    /// Polls for as long as a shard would, and notes the effects.
    fn work(&mut self) {
        while self.queues.deadline(self.now.instant).is_some_and(|at| at <= self.now.instant) {
            self.queues.poll(self.now);
        }
        self.seen.extend(self.queues.effects().map(describe));
    }

    fn apply(&mut self, update: Update) {
        self.queues.apply(&update, self.indexed, self.now);
    }

    /// Commits a message that is stored at 10 times its offset. Its property `p` is its tag, or
    /// with the tag `long` a text of 30,000 bytes.
    fn send(&mut self, tag: &str) {
        let queue_offset = self.queues.stats(QUEUE, None, self.now.instant).bounds.end;
        let log_offset = LogOffset(queue_offset.0 * FRAME_BYTES);
        let value = if tag == "long" { "x".repeat(30_000) } else { tag.into() };
        let (host, text) =
            (Host::from(SocketAddr::from(([127, 0, 0, 1], 1))), format!("p\x01{value}"));
        let draft = Draft {
            topic: "T",
            queue: 0,
            flag: 0,
            sys_flag: 0,
            born_at: 0,
            born_host: &host,
            store_host: &host,
            reconsume_times: 0,
            half_offset: LogOffset(0),
            body: b"body",
            properties: [text.as_bytes(), &[]],
        };
        let mut bytes = Vec::new();
        draft.encode(&mut bytes);
        Stamps { queue_offset, log_offset, stored_at: Timestamp(10 * queue_offset.0) }
            .write(&mut bytes);
        let entry =
            Entry { log_offset, size: bytes.len() as u32, tag: TagHash::of(tag.as_bytes()) };
        let messages = vec![Descriptor { queue: QUEUE, queue_offset, entry }];
        let (contents, at) = (Applied { messages, ..Applied::default() }.into(), self.now.instant);
        self.apply(Update::Committed { offset: log_offset, blocks: bytes.into(), contents, at });
    }

    /// The options are `wait=MS`, `most=N`, `commit=OFFSET`, `tag=T`, and `sql=T` or `costly=T`.
    fn pull(&mut self, from: &str, options: &[&str]) {
        let offset = from.parse().ok().map(QueueOffset);
        let (mut pull, mut commit) = (Pull { offset, max_records: 32, ..Pull::default() }, None);
        let pool = &self.peer.budget.requests;
        for (name, value) in options.iter().map(|option| option.split_once('=').unwrap()) {
            let sql = |times| {
                Filter::parse("SQL92", &vec![format!("p = '{value}'"); times].join(" OR "), pool)
            };
            match name {
                "wait" => pull.max_wait = Duration::from_millis(value.parse().unwrap()),
                "most" => pull.max_records = value.parse().unwrap(),
                "commit" => commit = Some((GROUP, QueueOffset(value.parse().unwrap()))),
                "tag" => pull.filter = Filter::of_tags(value).unwrap(),
                "sql" => pull.filter = sql(4).unwrap(),
                "costly" => pull.filter = sql(10).unwrap(),
                _ => panic!("{name} is no option"),
            }
        }
        self.ask(commit, Operation::Pull(GROUP, pull));
    }

    fn ask(&mut self, commit: Option<(GroupId, QueueOffset)>, operation: Operation) {
        let caller = Caller::new(self.peer.clone(), RequestTag(1), REQUEST_BYTES, self.now.instant);
        self.queues.serve(
            caller,
            Request { queue: QUEUE, commit, operation },
            self.indexed,
            self.now,
        );
    }
}

fn describe(effect: Effect<()>) -> String {
    let reply = match effect {
        Effect::Reply(reply) => reply,
        Effect::Read(Job { task, recent, .. }) => {
            let task = match task {
                Task::Pull(_, from) => format!("from {from}"),
                Task::Search { searched_from, found, .. } => {
                    format!("before {searched_from} or else {found}")
                }
                Task::EarliestTime => "time".into(),
                Task::ZeroIfSince(time) => format!("0 if since {time}"),
            };
            return format!("read {task} with {}", recent.len());
        }
        Effect::Log(offsets, to) => {
            let offsets = Vec::from_iter(offsets.iter().map(|it| it.offset.0));
            return format!("log {offsets:?}{}", if to.is_some() { " and answer" } else { "" });
        }
        Effect::Refuse((), error) => return format!("refuse: {error}"),
        Effect::Hand(..) | Effect::Append(_) | Effect::Create(_) => unreachable!("nobody POPs"),
    };
    let text = match &reply.answer {
        Answer::Pulled(Pulled { result: PullResult::Found(records), next, .. }) => {
            let offset = |it: &bytes::Bytes| Record::parse(it).unwrap().stamps().queue_offset.0;
            format!("{:?} then {next}", Vec::from_iter(records.iter().map(offset)))
        }
        Answer::Pulled(Pulled { result, next, .. }) => format!("{result:?} {next}"),
        Answer::Offset(offset) => offset.to_string(),
        Answer::Failed(error) => error.to_string(),
        other => format!("{other:?}"),
    };
    reply.settle();
    text
}

/// Runs each script after `setup`, on a queue that starts empty at `start`.
#[track_caller]
fn check(start: u64, setup: &str, table: &[(&str, &str)]) {
    for (script, expected) in table {
        let mut bench = Bench::new(start);
        bench.run(setup);
        assert_eq!(bench.run(script), *expected, "{script}");
    }
}
