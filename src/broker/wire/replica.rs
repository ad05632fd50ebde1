//! A slave's fetches and confirmations, which go from its shard straight to the log.

use crate::broker::caller::{Answer, Caller};
use crate::broker::exchange::Exchange;
use crate::broker::replication::{Link, Progress};
use crate::client::Error;
use crate::client::request::{Reply, Request};
use crate::message::LogOffset;
use crate::protocol::{Command, Refusal, RequestCode};
use crate::store::replica::{Cursor, Load};

pub fn is_for_replicator(code: RequestCode) -> bool {
    matches!(code, RequestCode::FETCH | RequestCode::CONFIRM)
}

pub fn to_replicator(
    command: &Command,
    caller: impl FnOnce() -> Caller,
    exchange: &Exchange,
) -> Result<(), Refusal> {
    let offset = |name| command.int(name).map(LogOffset);
    if command.code() == RequestCode::FETCH {
        let (from, caller) =
            (Cursor { frame: offset("from")?, skip: command.int("skip")? }, caller());
        exchange
            .to_replicator(move |it, _, now| it.fetch(Link(caller.peer.id.0), from, caller, now));
    } else {
        let progress =
            Progress { written: offset("written")?, durable: offset("durable")?, flaw: None };
        let caller = caller();
        exchange.to_replicator(move |it, _, now| {
            it.confirm(Link(caller.peer.id.0), &progress, caller, now)
        });
    }
    Ok(())
}

pub fn fetch(from: Cursor) -> Request {
    Request::new(RequestCode::FETCH).field("from", from.frame).field("skip", from.skip)
}

/// `segment_bytes` is the size of the segments that this master makes.
pub fn loaded(load: Load, segment_bytes: u64) -> Answer {
    let fields = vec![
        ("next", load.next.frame.to_string()),
        ("skip", load.next.skip.to_string()),
        ("nextSegmentBytes", load.next_segment_bytes.unwrap_or(segment_bytes).to_string()),
    ];
    Answer::Fields(fields, load.bytes)
}

/// Where to fetch next, and the size of the next segment.
pub fn read_loaded(reply: &Reply) -> Result<(Cursor, u64), Error> {
    let next = Cursor { frame: LogOffset(reply.field("next")?), skip: reply.field("skip")? };
    Ok((next, reply.field("nextSegmentBytes")?))
}

pub fn confirm(progress: &Progress) -> Request {
    let request = Request::new(RequestCode::CONFIRM);
    request.field("written", progress.written).field("durable", progress.durable)
}

pub fn confirmed(bytes_per_second: u64) -> Answer {
    Answer::Fields(vec![("bytesPerSecond", bytes_per_second.to_string())], Vec::new())
}

pub fn read_confirmed(reply: &Reply) -> Result<u64, Error> {
    reply.field("bytesPerSecond")
}
