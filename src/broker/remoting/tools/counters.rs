//! Rates and totals: of one topic or group, and of the whole broker.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::json;

use crate::broker::Config;
use crate::broker::features::traffic::{CounterKey, Rates, SEND_TIMES, Summary, Tally};
use crate::broker::inboxes::{LogInbox, ShardQuery, Shards};
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::deferred::DeferredService;
use crate::broker::services::health::Health;
use crate::broker::services::lookups::{LookupService, Positions};
use crate::broker::services::stats;
use crate::message::Timestamp;
use crate::metrics::{Stage, histogram};
use crate::protocol::{Command, Refusal, VERSION};
use crate::store::FlushMode;
use crate::store::catalog::Catalog;

/// These keys describe locks, buffers and thread pools that this broker does not have, so nothing
/// waits for them. Tools fail without the keys.
const NOTHING_WAITS: [&str; 15] = [
    "ackThreadPoolQueueHeadWaitTimeMills",
    "ackThreadPoolQueueSize",
    "dispatchMaxBuffer",
    "pageCacheLockTimeMills",
    "pullThreadPoolQueueCapacity",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "queryThreadPoolQueueCapacity",
    "queryThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueSize",
    "remainTransientStoreBufferNumbs",
    "sendThreadPoolQueueCapacity",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "sendThreadPoolQueueSize",
    "startAcceptSendRequestTimeStamp",
];

type Table = Vec<(&'static str, String)>;

pub async fn histograms(shards: &Shards, log: &LogInbox, request: &Command<'_>) -> Served {
    let mut threads = stats::histograms(shards, log).await;
    // Tools that ask for no version fail on a stage that they do not know.
    if request.int_or("version", 1)? < 2 {
        threads.iter_mut().for_each(|(_, it)| it.remove(Stage::Slave));
    }
    Ok(Response::body(serde_json::to_vec(&threads).map_err(Refusal::failed)?))
}

pub async fn counter(
    config: &Config,
    catalog: &CatalogService,
    shards: &Shards,
    request: &Command<'_>,
) -> Served {
    let (name, text) = (request.text("statsName")?, request.text("statsKey")?);
    let absent = || Refusal::failed(format_args!("there is no counter {name} of {text}"));
    let lots = if matches!(name, "BROKER_PUT_NUMS" | "BROKER_GET_NUMS") && text == config.cluster {
        shards.query(|to| ShardQuery::BrokerTallies(name == "BROKER_PUT_NUMS", to)).await
    } else {
        let key = counter_key(&catalog.current(), name, text).ok_or_else(absent)?;
        let lots = shards.query(|to| ShardQuery::Tallies([key].into(), to)).await;
        if lots.iter().any(|(tallies, is_full)| tallies[0].is_none() && *is_full) {
            return Err(Refusal::failed("the broker has its limit of counters, set by --memory"));
        }
        lots.into_iter().filter_map(|(tallies, _)| tallies[0]).collect()
    };
    if lots.is_empty() {
        return Err(absent());
    }
    let [minute, hour, day] = [0, 1, 2].map(|period| {
        let Tally { messages, batches, per_second } = lots.iter().map(|it| it[period]).sum();
        json!({ "avgpt": ratio(messages, batches), "sum": messages, "tps": per_second })
    });
    Ok(Response::json(json!({ "statsDay": day, "statsHour": hour, "statsMinute": minute })))
}

fn counter_key(catalog: &Catalog, name: &str, text: &str) -> Option<CounterKey> {
    match (name, text.split_once('@')) {
        ("TOPIC_PUT_NUMS", None) => Some((catalog.topic(text)?.id, None)),
        ("GROUP_GET_NUMS", Some((topic, group))) => {
            Some((catalog.topic(topic)?.id, Some(catalog.group(group)?.id)))
        }
        _ => None,
    }
}

pub async fn runtime_info(
    config: &Config,
    lookups: &LookupService,
    deferred: &DeferredService,
    shards: &Shards,
    health: &Health,
) -> Served {
    let started_at = config.started_at;
    let minutes = (Timestamp::now() - started_at) / 60_000;
    let (days, hours) = (minutes / (24 * 60), minutes / 60 % 24);
    let mut table = vec![
        ("bootTimestamp", started_at.to_string()),
        ("brokerActive", "true".into()),
        ("brokerVersion", VERSION.to_string()),
        ("brokerVersionDesc", "V5_5_0".into()),
        ("ringmqIo", config.backend.to_string()),
        ("ringmqVersion", env!("CARGO_PKG_VERSION").into()),
        ("runtime", format!("[ {days} days, {hours} hours, {} minutes ]", minutes % 60)),
    ];
    let (security, problems) = (&config.security, health.problems().await.join("; "));
    let expiry = security.validity().map(|it| Timestamp::from(it.until).to_string());
    table.extend(expiry.map(|time| ("ringmqCertificateExpiry", time)));
    let archive_failure = health.archive.as_ref().and_then(|it| it.failure.load_full());
    table.extend(archive_failure.map(|why| ("ringmqArchiveFailure", why.to_string())));
    table.extend(security.reload_failure().map(|why| ("ringmqReloadFailure", why.to_string())));
    table.extend((!problems.is_empty()).then_some(("ringmqNotReady", problems)));
    table.extend(NOTHING_WAITS.map(|key| (key, "0".into())));
    table.extend(traffic_table(&shards.query(ShardQuery::Summary).await));
    table.extend(deferred.timer_stats());
    table.extend(store_table(config, lookups, shards).await?);
    Ok(Response::json(json!({ "table": BTreeMap::from_iter(table) })))
}

/// These are no part of the runtime info, which must not wait for the scheduler.
pub async fn deferred_counts(deferred: &DeferredService) -> Served {
    let [timers, halves] = deferred.counts().await?;
    Ok(Response::json(json!({ "timers": timers, "halfMessages": halves })))
}

async fn store_table(
    config: &Config,
    lookups: &LookupService,
    shards: &Shards,
) -> Result<Table, Refusal> {
    let volume = lookups.volume().await?;
    let used = volume.f_blocks.saturating_sub(volume.f_bfree);
    let used = format!("{:.4}", ratio(used, used + volume.f_bavail));
    let size = |blocks: u64| ByteSize(blocks.saturating_mul(volume.f_frsize));
    let capacity = format!("Total : {}, Free : {}.", size(volume.f_blocks), size(volume.f_bavail));
    let Positions { start, indexed, committed: end } = lookups.positions();
    let firsts = async { shards.query(ShardQuery::FirstMessages).await.concat() };
    let earliest = lookups.earliest_time(firsts).await?;
    let unsynced = if config.store.flush == FlushMode::Sync { 0 } else { end - indexed };
    Ok(vec![
        ("remainHowManyDataToFlush", ByteSize(unsynced).to_string()),
        ("commitLogDirCapacity", capacity),
        ("commitLogDiskRatio", used.clone()),
        ("commitLogMaxOffset", end.to_string()),
        ("commitLogMinOffset", start.to_string()),
        ("consumeQueueDiskRatio", used),
        ("dispatchBehindBytes", (end - indexed).to_string()),
        ("earliestMessageTimeStamp", earliest.map_or(-1, |time| time.0 as i64).to_string()),
    ])
}

fn traffic_table(shards: &[Summary]) -> Table {
    type Part = fn(&Summary) -> Rates;
    let [stored, delivered, found, missed]: [Part; 4] =
        [|it| it.stored, |it| it.delivered, |it| it.found, |it| it.missed];
    let all = |part: Part| shards.iter().map(part);
    let rates = |parts: &[Part]| {
        let tallies = |period: usize| {
            parts.iter().flat_map(|part| all(*part)).map(move |it| it.recent[period])
        };
        [0, 1, 2]
            .map(|period| format!("{:.3}", tallies(period).sum::<Tally>().per_second))
            .join(" ")
    };
    let total = |part, when: usize| all(part).map(|rates| rates.totals[when]).sum::<u64>();
    let longest = |part: fn(&Summary) -> Duration| {
        shards.iter().map(part).max().unwrap_or_default().as_millis().to_string()
    };
    let send_times = SEND_TIMES.iter().enumerate().map(|(class, (name, _))| {
        format!("[{name}]:{}", shards.iter().map(|shard| shard.send_times[class]).sum::<u64>())
    });
    let bytes: u64 = shards.iter().map(|shard| shard.stored_bytes).sum();
    let latencies = shards.iter().fold(histogram(), |sum, shard| sum + &shard.send_latencies);
    let millis_at = |quantile| format!("{:.3}", latencies.value_at_quantile(quantile) as f64 / 1e3);
    vec![
        ("putLatency99", millis_at(0.99)),
        ("putLatency999", millis_at(0.999)),
        ("putTps", rates(&[stored])),
        ("getTransferredTps", rates(&[delivered])),
        // The key's spelling in 4.9.
        ("getTransferedTps", rates(&[delivered])),
        ("getFoundTps", rates(&[found])),
        ("getMissTps", rates(&[missed])),
        ("getTotalTps", rates(&[found, missed])),
        ("msgPutTotalYesterdayMorning", total(stored, 0).to_string()),
        ("msgPutTotalTodayMorning", total(stored, 1).to_string()),
        ("msgPutTotalTodayNow", total(stored, 2).to_string()),
        ("msgGetTotalYesterdayMorning", total(delivered, 0).to_string()),
        ("msgGetTotalTodayMorning", total(delivered, 1).to_string()),
        ("msgGetTotalTodayNow", total(delivered, 2).to_string()),
        ("putMessageTimesTotal", total(stored, 2).to_string()),
        ("putMessageSizeTotal", bytes.to_string()),
        ("putMessageAverageSize", format!("{:.1}", ratio(bytes, total(stored, 2)))),
        ("putMessageEntireTimeMax", longest(|it| it.longest_send)),
        ("getMessageEntireTimeMax", longest(|it| it.longest_pull)),
        ("putMessageDistributeTime", Vec::from_iter(send_times).join(" ")),
    ]
}

fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}
