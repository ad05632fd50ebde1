//! Reads the three kinds of send.

use crate::broker::api::{RetryLimit, Send};
use crate::message::names::RETRY_PREFIX;
use crate::protocol::{Command, Refusal, parse_bool, parse_int};

/// Java's clients from this version on, which is 5.1.1, count the attempt that they give up on.
const COUNTS_LAST_ATTEMPT: i32 = 435;

#[inline(always)]
pub fn send<'a>(request: &Command<'a>) -> Result<Send<'a>, Refusal> {
    let topic = field(request, "b", "topic").ok_or_else(|| Refusal::missing("topic"))?;
    let is_retry = topic.starts_with(RETRY_PREFIX.as_bytes());
    Ok(Send {
        topic,
        queue: int(request, "e", "queueId")?.ok_or_else(|| Refusal::missing("queueId"))?,
        sys_flag: int::<i32>(request, "f", "sysFlag")?.unwrap_or(0) as u32,
        born_at: int(request, "g", "bornTimestamp")?.unwrap_or(0),
        flag: int(request, "h", "flag")?.unwrap_or(0),
        properties: field(request, "i", "properties").unwrap_or_default(),
        reconsume_times: int(request, "j", "reconsumeTimes")?.unwrap_or(0),
        is_batch: field(request, "m", "batch").is_some_and(parse_bool),
        body: request.body,
        retry: if is_retry { Some(retry_limit(request)?) } else { None },
    })
}

/// Fields have long names under code 10, and letters under the other two.
#[inline(always)]
fn field<'a>(request: &Command<'a>, letter: &str, name: &str) -> Option<&'a [u8]> {
    match request.field(letter) {
        None => request.field(name),
        found => found,
    }
}

#[inline(always)]
fn int<T: TryFrom<i64>>(request: &Command, letter: &str, name: &str) -> Result<Option<T>, Refusal> {
    match field(request, letter, name) {
        Some(value) => parse_int(name, value).map(Some),
        None => Ok(None),
    }
}

#[cold]
fn retry_limit(request: &Command) -> Result<RetryLimit, Refusal> {
    let counts_last_attempt = request.head.version >= COUNTS_LAST_ATTEMPT;
    Ok(RetryLimit { max_retries: int(request, "l", "maxReconsumeTimes")?, counts_last_attempt })
}

/// The topic that a send's own may be copied from, and the queues that the send asks for.
#[cold]
pub fn topic_template(request: &Command) -> Result<(String, i32), Refusal> {
    let template = String::from_utf8_lossy(field(request, "c", "defaultTopic").unwrap_or_default());
    Ok((template.into(), int(request, "d", "defaultTopicQueueNums")?.unwrap_or(4)))
}
