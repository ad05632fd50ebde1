//! The broker's configuration under Apache's names, and the one setting that can change.

use super::data_version;
use crate::broker::Config;
use crate::broker::features::replication::Mode;
use crate::broker::inboxes::RoleWatch;
use crate::broker::remoting::response::{Response, Served};
use crate::broker::services::catalog::{CatalogService, FULL_PERMISSION};
use crate::message::names::TRACE_TOPIC;
use crate::protocol::{Command, Refusal, settings};
use crate::store::FlushMode;

const PERMISSION: &str = "brokerPermission";

pub fn read(config: &Config, node: &RoleWatch, catalog: &CatalogService) -> Response {
    let checks = &config.deferred.checks;
    let hours = config.store.retention.map(|time| time.as_secs().div_ceil(3600));
    let hours = hours.and_then(|hours| i32::try_from(hours).ok()).unwrap_or(i32::MAX);
    let flush = match config.store.flush {
        FlushMode::Sync => "SYNC_FLUSH",
        FlushMode::Async => "ASYNC_FLUSH",
    };
    let role = match config.replication {
        _ if node.is_slave() => "SLAVE",
        Mode::Async => "ASYNC_MASTER",
        Mode::Sync => "SYNC_MASTER",
    };
    let host = config.advertised_name.clone().unwrap_or_else(|| config.advertise.ip().to_string());
    let body = settings::write(&[
        ("autoCreateSubscriptionGroup", &config.auto_create.groups),
        ("autoCreateTopicEnable", &config.auto_create.topics),
        ("bindAddress", &config.listen.ip()),
        ("brokerClusterName", &config.cluster),
        ("brokerIP1", &host),
        ("brokerId", &node.get().id),
        ("brokerName", &config.name),
        (PERMISSION, &catalog.permission()),
        ("brokerRole", &role),
        ("defaultTopicQueueNums", &config.auto_create_queues),
        ("enablePropertyFilter", &true),
        ("fileReservedTime", &hours),
        ("filterServerNums", &0),
        ("flushDiskType", &flush),
        ("listenPort", &config.listen.port()),
        ("mappedFileSizeCommitLog", &config.store.segment_bytes),
        ("maxMessageSize", &config.max_body_bytes),
        ("messageDelayLevel", &config.deferred.levels),
        ("msgTraceTopicName", &TRACE_TOPIC),
        ("namesrvAddr", &config.name_servers.join(";")),
        ("recallMessageEnable", &true),
        ("slaveReadEnable", &true),
        ("timerWheelEnable", &true),
        ("traceOn", &true),
        ("traceTopicEnable", &true),
        ("transactionCheckInterval", &checks.interval.as_millis()),
        ("transactionCheckMax", &checks.limit),
        ("transactionTimeOut", &checks.timeout.as_millis()),
        ("useServerSideResetOffset", &true),
        ("useTLS", &false),
    ]);
    Response::body(body).field("version", data_version(catalog))
}

pub async fn update(catalog: &CatalogService, request: &Command<'_>) -> Served {
    let value = settings::sole_update(request.body, PERMISSION)?;
    let bits =
        value.parse::<u8>().ok().filter(|bits| bits & !FULL_PERMISSION == 0).ok_or_else(|| {
            let choices = "6 (read and write), 4 (read), 2 (write) or 0";
            Refusal::invalid(format_args!("{PERMISSION} is {choices}, not {value:?}"))
        })?;
    catalog.set_permission(bits).await?;
    Ok(Response::default())
}
