//! A slave's fetches and confirmations, as it sends them and reads their replies.

use crate::broker::features::replication::Progress;
use crate::client::Error;
use crate::client::request::{Reply, Request};
use crate::message::LogOffset;
use crate::protocol::RequestCode;
use crate::store::replica::Cursor;

pub fn fetch(from: Cursor) -> Request {
    Request::new(RequestCode::FETCH).field("from", from.frame).field("skip", from.skip)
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

pub fn read_confirmed(reply: &Reply) -> Result<u64, Error> {
    reply.field("bytesPerSecond")
}
