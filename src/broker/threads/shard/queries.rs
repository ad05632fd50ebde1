//! Answers the control thread's questions about a shard's queues and traffic.

use std::time::Instant;

use super::meter::Meter;
use crate::broker::features::queues::Queues;
use crate::broker::features::traffic::Traffic;
use crate::broker::inboxes::{Consumption, OffsetScope, Responder, ShardQuery};

pub fn answer<C>(query: ShardQuery, queues: &Queues<C>, meter: &Meter, now: Instant) {
    let (offsets, traffic) = (queues.offsets(), &meter.traffic);
    match query {
        ShardQuery::Stats(rows, to) => {
            let stats = |(at, key, group)| (at, queues.stats(key, group, now));
            send(to, rows.into_iter().map(stats).collect())
        }
        ShardQuery::FirstMessages(to) => send(to, queues.first_messages(now)),
        ShardQuery::Offsets(OffsetScope::All, to) => send(to, offsets.all().collect()),
        ShardQuery::Offsets(OffsetScope::Groups(first, last), to) => {
            send(to, offsets.of_groups(first..=last).collect())
        }
        ShardQuery::Offsets(OffsetScope::Topic(id), to) => send(to, offsets.of_topic(id).collect()),
        ShardQuery::Upcoming(keys, group, most, to) => {
            let all = keys.into_iter().flat_map(|key| queues.upcoming(key, group, most));
            send(to, all.take(most).collect())
        }
        ShardQuery::PopCounts(to) => send(to, queues.pop_counts()),
        ShardQuery::Pullers(group, to) => send(to, queues.pullers(group, now)),
        ShardQuery::Consumption(most, to) => send(to, consumption(queues, traffic, most)),
        ShardQuery::Tallies(keys, to) => {
            send(to, (keys.iter().map(|key| traffic.tallies(*key)).collect(), traffic.is_full()))
        }
        ShardQuery::BrokerTallies(is_in, to) => send(to, traffic.broker_tallies(is_in)),
        ShardQuery::Totals(keys, to) => {
            send(to, keys.iter().map(|it| traffic.total(*it)).collect())
        }
        ShardQuery::Summary(to) => send(to, traffic.summary()),
        ShardQuery::Uncounted(to) => send(to, traffic.uncounted),
        ShardQuery::Histograms(to) => send(to, meter.recorder.clone().into()),
    }
}

fn send<T>(to: Responder<T>, answer: T) {
    // A thread that has given up needs no answer.
    let _ = to.send(answer);
}

fn consumption<C>(queues: &Queues<C>, traffic: &Traffic, most: usize) -> Consumption {
    let (offsets, keys) = (queues.offsets().all(), traffic.keys());
    let unseen = offsets.len().saturating_sub(most) + keys.len().saturating_sub(most);
    let stored = offsets.take(most).map(|it| ((it.group, it.queue.topic), true));
    let read = keys.take(most).filter_map(|(topic, group)| Some(((group?, topic), false)));
    Consumption { pairs: stored.chain(read).collect(), unseen }
}
