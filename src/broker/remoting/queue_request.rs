//! Reads the requests that concern one queue.

use std::time::Duration;

use crate::broker::api::{PullCommand, PullFilter, QueueCommand, QueueOperation};
use crate::message::{QueueOffset, Timestamp};
use crate::protocol::{Command, Refusal, RequestCode as Code, pull_flag};

/// `None` for any other request.
pub fn queue_command<'a>(request: &Command<'a>) -> Result<Option<QueueCommand<'a>>, Refusal> {
    let group = || request.text("consumerGroup");
    let operation = match request.code() {
        Code::PULL | Code::LITE_PULL => pull(request).map(QueueOperation::Pull),
        Code::COMMIT_OFFSET => group().and_then(|group| {
            Ok(QueueOperation::CommitOffset { group, offset: offset(request, "commitOffset")? })
        }),
        Code::QUERY_OFFSET => group().map(|group| QueueOperation::GroupOffset {
            group,
            or_zero: request.bool_or("setZeroIfNotFound", true),
        }),
        Code::SEARCH_OFFSET => request.int::<i64>("timestamp").map(|time| QueueOperation::Search {
            time: Timestamp(time.max(0) as u64),
            last_before: (request.field("boundaryType"))
                .is_some_and(|kind| kind.eq_ignore_ascii_case(b"UPPER")),
        }),
        Code::MAX_OFFSET => Ok(QueueOperation::MaxOffset),
        Code::MIN_OFFSET => Ok(QueueOperation::MinOffset),
        Code::EARLIEST_STORE_TIME => Ok(QueueOperation::EarliestStoreTime),
        _ => return Ok(None),
    };
    let (topic, queue) = (request.text("topic")?, request.int("queueId")?);
    Ok(Some(QueueCommand { topic, queue, operation: operation? }))
}

fn pull<'a>(request: &Command<'a>) -> Result<PullCommand<'a>, Refusal> {
    let (group, flags) = (request.text("consumerGroup")?, request.int::<i32>("sysFlag")?);
    let has = |flag| flags & flag != 0;
    let commit = if has(pull_flag::COMMIT) { offset(request, "commitOffset")? } else { None };
    let filter = if has(pull_flag::SUBSCRIPTION) {
        let text = |name| String::from_utf8_lossy(request.field(name).unwrap_or_default());
        PullFilter::Given { kind: text("expressionType"), expression: text("subscription") }
    } else {
        // The pull's own `expressionType` is not looked at: Go says TAG whatever it subscribed by.
        PullFilter::Subscribed { version: request.int_or("subVersion", 0)? }
    };
    let wait_ms: i64 =
        if has(pull_flag::SUSPEND) { request.int_or("suspendTimeoutMillis", 0)? } else { 0 };
    Ok(PullCommand {
        group,
        offset: offset(request, "queueOffset")?,
        max_records: request.int::<i32>("maxMsgNums")?.max(0) as usize,
        filter,
        max_wait: Duration::from_millis(wait_ms.max(0) as u64),
        commit,
    })
}

/// Go sends -1 for a queue that it has no offset for.
fn offset(request: &Command, field: &str) -> Result<Option<QueueOffset>, Refusal> {
    Ok(u64::try_from(request.int::<i64>(field)?).ok().map(QueueOffset))
}
