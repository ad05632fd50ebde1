//! Reads a broker's registration, request 103: its fields, and its body in either encoding.

use std::time::Duration;

use bytes::Buf;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use serde::de::DeserializeOwned;

use super::table::{ConnectionId, Listing, Registrant};
use crate::protocol::bodies::{QueueMapping, Registration, TopicConfig, TopicTable};
use crate::protocol::bodies::{body_crc, from_fastjson, registration_field as field};
use crate::protocol::{Command, MAX_FRAME_BYTES, Refusal};

pub fn registrant<'a>(
    request: &Command<'a>,
    connection: ConnectionId,
) -> Result<Registrant<'a>, Refusal> {
    let timeout_ms = u64::try_from(request.int_or("heartbeatTimeoutMillis", 0i64)?);
    let flag = |name| request.field(name).map(|_| request.bool_or(name, false));
    Ok(Registrant {
        cluster: request.text("clusterName")?,
        name: request.text("brokerName")?,
        address: request.text("brokerAddr")?,
        id: request.int("brokerId")?,
        zone: optional_text(request, field::ZONE)?,
        replication_address: optional_text(request, "haServerAddr")?,
        grpc_address: optional_text(request, field::GRPC_ADDRESS)?,
        timeout: timeout_ms.ok().filter(|&ms| ms > 0).map(Duration::from_millis),
        acting_master: flag("enableActingMaster"),
        listing: match (flag(field::LISTING_BEGINS), flag(field::LISTING_ENDS)) {
            (Some(begins), Some(ends)) => Listing::Stated { begins, ends },
            _ => Listing::Unstated,
        },
        is_controlled: request.bool_or(field::FAILOVER, false),
        connection,
    })
}

/// A blank field counts as absent, as it does for Apache's name server.
pub fn optional_text<'a>(request: &Command<'a>, name: &str) -> Result<Option<&'a str>, Refusal> {
    let text = request.field(name).map(|_| request.text(name)).transpose()?;
    Ok(text.filter(|text| !text.trim().is_empty()))
}

pub fn topics(request: &Command) -> Result<TopicTable, Refusal> {
    let checksum = request.int_or("bodyCrc32", 0i64)?;
    if checksum != 0 && checksum != i64::from(body_crc(request.body)) {
        return Err(Refusal::failed("the body does not match its checksum, bodyCrc32"));
    }
    let registration = match request.body {
        [] => Registration::default(),
        body if request.bool_or("compressed", false) => inflate(body).map_err(|error| {
            Refusal::failed(format_args!("the body is not a compressed topic table: {error}"))
        })?,
        // Apache's 5.x broker leaves the field false when it compresses, which no name server takes.
        body => from_fastjson(body).map_err(|error| {
            let cure = "on Apache's 5.x broker, set compressedRegister=false";
            Refusal::failed(format_args!("the body is not a broker's topic table: {error}; {cure}"))
        })?,
    };
    if !registration.filter_server_list.is_empty() {
        return Err(Refusal::failed("filter servers are not supported; set filterServerNums=0"));
    }
    Ok(registration.topic_config_serialize_wrapper)
}

/// The compressed encoding is zlib around: the data version, a count and that many topics, the
/// filter servers, and since 5.0 a count and that many mappings of static topics.
fn inflate(body: &[u8]) -> Result<Registration, String> {
    let inflated = decompress_to_vec_zlib_with_limit(body, MAX_FRAME_BYTES)
        .map_err(|error| format!("{error}, with a limit of 16 MiB"))?;
    let mut parts = Parts(&inflated);
    let mut table = TopicTable { data_version: parts.json()?, ..TopicTable::default() };
    for _ in 0..parts.number()? {
        let config = topic_line(parts.next()?).ok_or("a topic's settings are malformed")?;
        table.topic_config_table.insert(config.topic_name.clone(), config);
    }
    let filter_server_list = parts.json()?;
    for _ in 0..if parts.0.is_empty() { 0 } else { parts.number()? } {
        let mapping: QueueMapping = parts.json()?;
        table.topic_queue_mapping_info_map.insert(mapping.topic.clone(), mapping);
    }
    Ok(Registration { filter_server_list, topic_config_serialize_wrapper: table })
}

/// The rest of an inflated body. Each part in it follows its length.
struct Parts<'a>(&'a [u8]);

impl<'a> Parts<'a> {
    const SHORT: &'static str = "it ends early";

    fn number(&mut self) -> Result<u32, String> {
        self.0.try_get_u32().map_err(|_| Self::SHORT.into())
    }

    fn next(&mut self) -> Result<&'a [u8], String> {
        let length = self.number()? as usize;
        self.0.split_off(..length).ok_or_else(|| Self::SHORT.into())
    }

    fn json<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        from_fastjson(self.next()?).map_err(|error| error.to_string())
    }
}

/// Reads `name readQueues writeQueues perm`. The words after those have no place in a route.
fn topic_line(line: &[u8]) -> Option<TopicConfig> {
    let mut words = str::from_utf8(line).ok()?.split(' ');
    let topic_name = words.next()?.into();
    let mut number = || words.next()?.parse().ok();
    let (read_queue_nums, write_queue_nums, perm) = (number()?, number()?, number()?);
    Some(TopicConfig { topic_name, read_queue_nums, write_queue_nums, perm, ..Default::default() })
}
