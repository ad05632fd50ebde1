//! How deferred messages are named and asked about on the wire.
//!
//! A client hands back a half message's log offset and its "queue offset". A half message is in no
//! queue, so the second is its time of first check, and together they make its id.

use std::sync::Arc;

use super::response::{Response, Served};
use crate::access::Account;
use crate::broker::Config;
use crate::broker::api::RecallHandle;
use crate::broker::features::deferred::{DeferredCommand, Verdict};
use crate::broker::features::send::Receipt;
use crate::broker::services::deferred::DeferredService;
use crate::message::record::{Record, Stamps, offset_id};
use crate::message::{LogOffset, QueueOffset, Timestamp};
use crate::protocol::{Command, FrameWriter, Head, Refusal, RequestCode};
use crate::store::deferred::{DeferredId, Kind};

/// The reply to a send that is deferred at log offset `id`.
pub fn write_deferred(
    reply: FrameWriter,
    receipt: &Receipt,
    queue: u32,
    id: LogOffset,
    config: &Config,
) {
    let mut reply = reply
        .plain("MSG_REGION", b"DefaultRegion")
        .plain("TRACE_ON", b"true")
        .text("msgId", &offset_id(&config.advertise.into(), id))
        .int("queueId", queue)
        .int("queueOffset", if receipt.producer_group.is_some() { receipt.due.0 } else { 0 })
        .text("transactionId", &receipt.unique_key);
    if receipt.is_timer {
        let handle =
            RecallHandle::text(&receipt.topic, &config.name, receipt.id(id), &receipt.unique_key);
        reply = reply.text("recallHandle", &handle);
    }
    reply.finish(&[]);
}

pub async fn recall(
    deferred: &DeferredService,
    broker: &str,
    by: Option<Arc<Account>>,
    request: &Command<'_>,
) -> Served {
    let handle =
        RecallHandle::parse(request.bytes("recallHandle")?).ok_or(RecallHandle::MALFORMED)?;
    if handle.topic != request.text("topic")? || handle.broker != broker {
        return Err(RecallHandle::MISPLACED.into());
    }
    let RecallHandle { timer, unique_key, .. } = handle;
    deferred.submit(DeferredCommand::Recall { timer, unique_key: unique_key.clone(), by }).await?;
    Ok(Response::default().field("msgId", unique_key))
}

pub async fn end_transaction(
    deferred: &DeferredService,
    by: Option<Arc<Account>>,
    request: &Command<'_>,
) -> Served {
    let verdict = match request.int::<i32>("commitOrRollback")? {
        // The producer does not know yet.
        0 => return Ok(Response::default()),
        8 => Verdict::Commit,
        12 => Verdict::Rollback,
        other => {
            return Err(Refusal::invalid(format_args!(
                "commitOrRollback is {other}, not 0, 8 or 12"
            )));
        }
    };
    let half = DeferredId {
        kind: Kind::Half,
        due: Timestamp(request.int("tranStateTableOffset")?),
        log_offset: LogOffset(request.int("commitLogOffset")?),
    };
    let decided = deferred
        .submit(DeferredCommand::Decide {
            half,
            group: request.text("producerGroup")?.into(),
            verdict,
            by,
        })
        .await;
    // The request is one-way, so only the log output can tell of a refusal.
    decided.inspect_err(|error| tracing::debug!("{error}"))?;
    Ok(Response::default())
}

/// Asks a producer what has become of a transaction.
pub fn write_check(half: DeferredId, record: &Record, config: &Config, out: &mut Vec<u8>) {
    let unique_key = String::from_utf8_lossy(record.property("UNIQ_KEY").unwrap_or_default());
    FrameWriter::new(out, Head::one_way(RequestCode::CHECK_TRANSACTION))
        .int("commitLogOffset", half.log_offset.0)
        .int("tranStateTableOffset", half.due.0)
        .text("msgId", &unique_key)
        .text("transactionId", &unique_key)
        .text("offsetMsgId", &offset_id(&config.advertise.into(), half.log_offset))
        .text("bname", &config.name)
        .text("topic", record.topic_name())
        .finish_with(|out| write_record(half, record, out));
}

/// A deferred message's record, with its id in place of its offsets.
pub fn write_record(id: DeferredId, record: &Record, out: &mut Vec<u8>) {
    let (start, queue_offset) = (out.len(), QueueOffset(id.due.0));
    out.extend_from_slice(record.as_bytes());
    Stamps { queue_offset, log_offset: id.log_offset, ..record.stamps() }.write(&mut out[start..]);
}
