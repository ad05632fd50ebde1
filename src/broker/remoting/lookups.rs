//! Look-ups of messages: by offset id, by unique key and by key.

use std::sync::Arc;

use super::response::{Response, Served};
use crate::access::Account;
use crate::broker::api::{Error, Peer};
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::lookups::{Found, LookupService, no_message};
use crate::message::{LogOffset, Timestamp, record};
use crate::protocol::{Command, Refusal, Status};
use crate::store::key_index::{Among, Query};

const MAX_MESSAGES: usize = 64;
/// Java asks for one message by its unique key, and chooses among the copies that it gets.
const COPIES: usize = 32;

pub async fn view(
    lookups: &LookupService,
    peer: &Peer,
    by: Option<Arc<Account>>,
    request: &Command<'_>,
) -> Served {
    // Java writes the digits of an id as a signed number.
    let offset = LogOffset(request.int::<i64>("offset")?.cast_unsigned());
    let message = lookups.message_at(offset, by.as_deref()).await?;
    if lookups.is_hidden(&message)? {
        return Err(no_message(offset).into());
    }
    peer.check_has_room()?;
    Ok(Response::body(message.record))
}

pub async fn query(
    lookups: &LookupService,
    catalog: &CatalogService,
    peer: &Peer,
    request: &Command<'_>,
) -> Served {
    let among = among(request)?;
    if request.field("lastKey").is_some() {
        let remark = "paging by lastKey is not supported; ask for an earlier time";
        return Err(Refusal::new(Status::NOT_SUPPORTED, remark));
    }
    let most = match (among, request.int("maxNum")?) {
        (Among::UniqueKey, _) => COPIES,
        (_, 0) => return Err(Refusal::invalid("maxNum must be at least 1")),
        (_, most) => MAX_MESSAGES.min(most),
    };
    let time = |name| request.int(name).map(|time: i64| Timestamp(time.max(0) as u64));
    let stored = time("beginTimestamp")?..=time("endTimestamp")?;
    let key = request.bytes("key")?.to_vec();
    let topic = catalog.topic(request.text("topic")?);
    let topic = topic.map_err(|error| Error::NotFound(error.to_string()))?.id;
    let query = Query { topic, key, among, stored, most, most_bytes: record::MAX_BYTES };
    // A time cannot divide the messages of one millisecond into pages, so RingMQ's tools add this.
    let before = LogOffset(request.int_or("beforeLogOffset", u64::MAX)?);
    let Found { records, searched: (offset, time), partial } =
        lookups.find(peer, query, before).await?;
    let response = partial
        .into_iter()
        .fold(Response::body(records.concat()), |it, why| it.field("ringmqPartial", why));
    Ok(response.field("indexLastUpdateTimestamp", time).field("indexLastUpdatePhyoffset", offset))
}

fn among(request: &Command) -> Result<Among, Refusal> {
    match (request.field("indexType"), request.bool_or("_UNIQUE_KEY_QUERY", false)) {
        (Some(b"U"), _) | (None | Some(b"K"), true) => Ok(Among::UniqueKey),
        (Some(b"K"), false) => Ok(Among::Words),
        (None, false) => Ok(Among::Both),
        (Some(_), _) => Err(Refusal::new(
            Status::NOT_SUPPORTED,
            "only the indexType K (key) and U (unique key) are supported",
        )),
    }
}
