//! Reads the three kinds of send.

use crate::broker::send::Send;
use crate::broker::topics::{Wanted, no_topic};
use crate::message::names;
use crate::protocol::{Command, Refusal, RequestCode, Status, parse_bool, parse_int};

#[inline]
pub fn is_send(code: RequestCode) -> bool {
    matches!(code, RequestCode::SEND | RequestCode::SEND_COMPACT | RequestCode::SEND_BATCH)
}

/// Fields have long names under code 10, and letters under the other two.
#[inline]
pub fn send_request<'a>(command: &Command<'a>) -> Result<Send<'a>, Refusal> {
    let mut send = Send { body: command.body, ..Send::default() };
    let mut queue = None;
    for (name, value) in command.fields() {
        match name {
            b"b" | b"topic" => send.topic = value,
            b"e" | b"queueId" => queue = Some(parse_int("queueId", value)?),
            b"f" | b"sysFlag" => send.sys_flag = parse_int::<i32>("sysFlag", value)? as u32,
            b"g" | b"bornTimestamp" => send.born_at = parse_int("bornTimestamp", value)?,
            b"h" | b"flag" => send.flag = parse_int("flag", value)?,
            b"i" | b"properties" => send.properties = value,
            b"j" | b"reconsumeTimes" => send.reconsume_times = parse_int("reconsumeTimes", value)?,
            b"m" | b"batch" => send.is_batch = parse_bool(value),
            _ => {}
        }
    }
    if send.topic.is_empty() {
        return Err(Refusal::missing("topic"));
    }
    send.queue = queue.ok_or_else(|| Refusal::missing("queueId"))?;
    Ok(send)
}

/// What to create for a send to a topic that does not exist.
#[cold]
pub fn wanted_topic(command: &Command, topic: &[u8], auto_create: bool) -> Result<Wanted, Refusal> {
    let name = names::topic(topic)?;
    if names::is_internal(name) {
        let remark = format_args!("{name} is a system topic, which clients cannot send to");
        return Err(Refusal::new(Status::NO_PERMISSION, remark));
    }
    if !auto_create {
        return Err(no_topic(name, ", and --auto-create-topics is off"));
    }
    let either = |short, long| command.field(short).or_else(|| command.field(long));
    let template = String::from_utf8_lossy(either("c", "defaultTopic").unwrap_or_default()).into();
    let queues =
        parse_int("defaultTopicQueueNums", either("d", "defaultTopicQueueNums").unwrap_or(b"4"))?;
    Ok(Wanted::Topic { name: name.into(), template, queues })
}
