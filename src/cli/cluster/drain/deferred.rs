//! A broker's deferred messages: delayed ones, retries and half messages.

use std::collections::BTreeMap;
use std::time::Duration;

use super::left::{Kind, Left};
use crate::cli::session::Outcome;
use crate::client::admin::{AllOffsets, Extent, Node};
use crate::message::Timestamp;
use crate::protocol::RequestCode;

const AWAIT_DISPATCH: Duration = Duration::from_millis(500);
const LEVEL_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
const USUAL_LEVELS: usize = 18;
const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
const HALF_GROUP: &str = "CID_RMQ_SYS_TRANS";
const POP_TOPIC_PREFIX: &str = "rmq_sys_REVIVE_LOG_";

/// Under each of these settings, Apache's broker keeps something where no request counts it.
const UNCOUNTED: [(&str, &str); 4] = [
    ("timerRocksDBEnable", "timers"),
    ("transRocksDBEnable", "half messages"),
    ("popConsumerKVServiceEnable", "unacknowledged POP deliveries"),
    ("enableLmq", "light message queues"),
];

type Table = BTreeMap<String, String>;

pub async fn in_ringmq(broker: &Node) -> Vec<Left> {
    match broker.deferred_counts().await {
        Ok([timers, halves]) => {
            let both = [Left::some(Kind::Delayed, timers), Left::some(Kind::HalfMessages, halves)];
            both.into_iter().flatten().collect()
        }
        Err(error) => vec![Left::unknown(format!("delayed and half messages: {error}"))],
    }
}

pub async fn in_apache(broker: &Node, offsets: &AllOffsets) -> Outcome<Vec<Left>> {
    let (config, figures) = (broker.config().await?, broker.figures().await?);
    let uncounted = UNCOUNTED.iter().filter(|(key, _)| is_on(&config, key));
    let mut left = Vec::from_iter(
        uncounted.map(|(key, what)| Left::unknown(format!("{what} are not counted under {key}"))),
    );
    if !is_dispatched(broker, &figures).await? {
        left.push(Left::unknown("some of its log has yet to reach its queues"));
    }
    left.extend(halves(broker, offsets).await?);
    left.extend(levels(broker, &config).await?);
    left.extend(timers(broker, &config, &figures).await?);
    left.extend(pops(broker, &config).await?);
    Ok(left)
}

fn is_on(config: &Table, key: &str) -> bool {
    config.get(key).is_some_and(|it| it == "true")
}

fn number(table: &Table, key: &str) -> Option<u64> {
    table.get(key)?.parse().ok()
}

/// Whether the log, as far as it went in `figures`, reaches the queues in a moment.
async fn is_dispatched(broker: &Node, figures: &Table) -> Outcome<bool> {
    let (end, behind) = ("commitLogMaxOffset", "dispatchBehindBytes");
    if number(figures, behind) == Some(0) {
        return Ok(true);
    }
    tokio::time::sleep(AWAIT_DISPATCH).await;
    let later = broker.figures().await?;
    let reached = || Some(number(&later, end)?.saturating_sub(number(&later, behind)?));
    Ok(number(figures, end).is_some_and(|end| reached() >= Some(end)))
}

async fn beyond(broker: &Node, topic: &str, queue: u32, offset: u64) -> Outcome<u64> {
    let start = broker.queue_bounds(RequestCode::MIN_OFFSET, &[(topic, queue)]).await?[0];
    let end = broker.queue_bounds(RequestCode::MAX_OFFSET, &[(topic, queue)]).await?[0];
    Ok(end.saturating_sub(offset.max(start)))
}

/// The broker's scan moves its offset past the half messages that are decided, and stores the
/// others anew.
async fn halves(broker: &Node, offsets: &AllOffsets) -> Outcome<Option<Left>> {
    let scanned = offsets.get(HALF_TOPIC).and_then(|it| it.get(HALF_GROUP)?.get(&0));
    let scanned = scanned.and_then(|&it| u64::try_from(it).ok()).unwrap_or(0);
    let left = Left::some(Kind::HalfMessages, beyond(broker, HALF_TOPIC, 0, scanned).await?);
    Ok(left.map(|it| it.within(HALF_TOPIC).saying("decided ones count until its next scan")))
}

/// Each level has a queue. The topic's settings say 18 of them, however many there are.
async fn levels(broker: &Node, config: &Table) -> Outcome<Option<Left>> {
    let levels = config.get("messageDelayLevel").map_or(0, |it| it.split_whitespace().count());
    let (delivered, mut count) = (broker.delay_offsets().await?, 0u64);
    for level in (1..).take(levels.max(USUAL_LEVELS)) {
        let offset = delivered.get(&level).copied().unwrap_or(0);
        count = count.saturating_add(beyond(broker, LEVEL_TOPIC, level - 1, offset).await?);
    }
    Ok(Left::some(Kind::Delayed, count).map(|it| it.within(LEVEL_TOPIC)))
}

/// A timer waits in its topic until it is put on the wheel.
async fn timers(broker: &Node, config: &Table, figures: &Table) -> Outcome<Option<Left>> {
    let extents = broker.extents(TIMER_TOPIC).await?;
    let Some(last) = extents.values().filter_map(Extent::last_stored_at).max() else {
        return Ok(None);
    };
    let longest = number(config, "timerMaxDelaySec");
    let may_wait = longest.is_none_or(|seconds| (Timestamp::now() - last) / 1000 <= seconds);
    let counts = number(figures, "timerOffsetBehind").zip(number(figures, "timerCongestNum"));
    let left = match counts.filter(|_| is_on(config, "timerWheelEnable")) {
        // A recall lowers the count even if it finds nothing, and so can hide another timer.
        Some((0, 0)) if may_wait && is_on(config, "recallMessageEnable") => {
            Some(Left::unknown("timers are not counted reliably under recallMessageEnable"))
        }
        Some((queued, on_wheel)) => Left::some(Kind::Delayed, queued.saturating_add(on_wheel)),
        None => may_wait.then(|| Left::unknown("it has had timers, and gives no count of them")),
    };
    Ok(left.map(|it| it.within(TIMER_TOPIC)))
}

/// POP moves a group's offset at delivery, before the message is acknowledged.
async fn pops(broker: &Node, config: &Table) -> Outcome<Option<Left>> {
    let cluster = config.get("brokerClusterName").map_or("", String::as_str);
    let topic = format!("{POP_TOPIC_PREFIX}{cluster}");
    let is_used = broker.extents(&topic).await?.values().any(|it| it.messages() > 0);
    let why = "it has served POP consumers, whose unacknowledged messages are not counted";
    Ok(is_used.then(|| Left::unknown(why).within(&topic)))
}
