//! Reads the three kinds of send.

use crate::broker::send::{Send, refuse_internal};
use crate::broker::topics::{Wanted, no_topic};
use crate::message::names;
use crate::protocol::{Command, Refusal, RequestCode, parse_bool, parse_int};

#[inline]
pub fn is_send(code: RequestCode) -> bool {
    matches!(code, RequestCode::SEND | RequestCode::SEND_COMPACT | RequestCode::SEND_BATCH)
}

pub fn is_reply_message(code: RequestCode) -> bool {
    matches!(code, RequestCode::SEND_REPLY | RequestCode::SEND_REPLY_COMPACT)
}

/// The limit that a consumer gives when it sends to its retry topic.
pub fn max_retries(command: &Command) -> Result<Option<i32>, Refusal> {
    int(command, "l", "maxReconsumeTimes")
}

#[inline(always)]
pub fn send_request<'a>(command: &Command<'a>) -> Result<Send<'a>, Refusal> {
    Ok(Send {
        topic: field(command, "b", "topic").ok_or_else(|| Refusal::missing("topic"))?,
        queue: int(command, "e", "queueId")?.ok_or_else(|| Refusal::missing("queueId"))?,
        sys_flag: int::<i32>(command, "f", "sysFlag")?.unwrap_or(0) as u32,
        born_at: int(command, "g", "bornTimestamp")?.unwrap_or(0),
        flag: int(command, "h", "flag")?.unwrap_or(0),
        properties: field(command, "i", "properties").unwrap_or_default(),
        reconsume_times: int(command, "j", "reconsumeTimes")?.unwrap_or(0),
        is_batch: field(command, "m", "batch").is_some_and(parse_bool),
        body: command.body,
    })
}

/// Fields have long names under code 10, and letters under the other two.
#[inline(always)]
fn field<'a>(command: &Command<'a>, letter: &str, name: &str) -> Option<&'a [u8]> {
    match command.field(letter) {
        None => command.field(name),
        found => found,
    }
}

#[inline(always)]
fn int<T: TryFrom<i64>>(command: &Command, letter: &str, name: &str) -> Result<Option<T>, Refusal> {
    match field(command, letter, name) {
        Some(value) => parse_int(name, value).map(Some),
        None => Ok(None),
    }
}

/// What to create for a send to a topic that does not exist.
#[cold]
pub fn wanted_topic(command: &Command, topic: &[u8], auto_create: bool) -> Result<Wanted, Refusal> {
    let name = names::topic(topic)?;
    refuse_internal(name)?;
    if let Some(group) = name.strip_prefix(names::RETRY_PREFIX) {
        return Ok(Wanted::Retries(names::group(group.as_bytes())?.into()));
    }
    if !auto_create {
        return Err(no_topic(name, ", and --auto-create-topics is off"));
    }
    let template =
        String::from_utf8_lossy(field(command, "c", "defaultTopic").unwrap_or_default()).into();
    let queues = int(command, "d", "defaultTopicQueueNums")?.unwrap_or(4);
    Ok(Wanted::Topic { name: name.into(), template, queues })
}
