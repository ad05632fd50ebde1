//! Turns a request into a change to the route table, or a look-up in it, and a reply.

use std::time::{Duration, Instant};

use serde_json::json;

use super::bodies::{self, Keys};
use super::table::{Applicant, ConnectionId, MASTER_ID, RouteTable};
use crate::protocol::bodies::{DataVersion, Registration, body_crc};
use crate::protocol::{Command, FrameWriter, MAX_FRAME_BYTES, Refusal, RequestCode, Status};

/// Release 4.9.4, the first whose clients are sent standard JSON without asking for it.
const STANDARD_JSON_SINCE: i32 = 401;

#[derive(Debug, Default)]
struct Reply {
    fields: Vec<(&'static str, String)>,
    body: String,
}

impl Reply {
    fn with_body(body: String) -> Self {
        Self { fields: Vec::new(), body }
    }
}

/// Serves `request`, and appends the reply to `out` if one is due.
pub fn answer(
    table: &mut RouteTable,
    connection: ConnectionId,
    request: &Command,
    now: Instant,
    out: &mut Vec<u8>,
) {
    // The name server asks nothing, so a reply answers nothing.
    if request.head.is_reply() {
        return;
    }
    let reply = match serve(table, connection, request, now) {
        Ok(_) if request.head.is_one_way() => return,
        Ok(reply) => reply,
        Err(refusal) => return refusal.write(request.head, out),
    };
    let start = out.len();
    let frame = FrameWriter::new(out, request.head.reply(Status::SUCCESS));
    let frame = reply.fields.iter().fold(frame, |frame, (name, value)| frame.text(name, value));
    frame.finish(reply.body.as_bytes());
    if out.len() - start > MAX_FRAME_BYTES {
        out.truncate(start);
        Refusal::new(Status::SYSTEM_ERROR, "the reply would exceed the frame limit of 16 MiB")
            .write(request.head, out);
    }
}

fn serve(
    table: &mut RouteTable,
    connection: ConnectionId,
    request: &Command,
    now: Instant,
) -> Result<Reply, Refusal> {
    Ok(match request.code() {
        RequestCode::REGISTER_BROKER => register(table, connection, request, now)?,
        RequestCode::UNREGISTER_BROKER => {
            table.unregister(request.text("brokerName")?, request.text("brokerAddr")?);
            Reply::default()
        }
        RequestCode::BROKER_HEARTBEAT => {
            table.renew(request.text("brokerName")?, request.text("brokerAddr")?, now);
            Reply::default()
        }
        RequestCode::QUERY_DATA_VERSION => compare_versions(table, request, now)?,
        RequestCode::ROUTE => route(table, request)?,
        RequestCode::CLUSTER_INFO => Reply::with_body(bodies::cluster_info(&table.brokers())),
        RequestCode::ALL_TOPICS => Reply::with_body(bodies::topic_list(&table.topics(None))),
        RequestCode::CLUSTER_TOPICS => {
            Reply::with_body(bodies::topic_list(&table.topics(Some(request.text("cluster")?))))
        }
        RequestCode::SYSTEM_TOPICS => Reply::with_body(bodies::system_topics(&table.brokers())),
        RequestCode::DELETE_ROUTE => {
            table.delete_topic(request.text("topic")?, optional_text(request, "clusterName")?);
            Reply::default()
        }
        other => return Err(Refusal::unsupported(other)),
    })
}

fn register(
    table: &mut RouteTable,
    connection: ConnectionId,
    request: &Command,
    now: Instant,
) -> Result<Reply, Refusal> {
    let timeout_ms = u64::try_from(request.int_or("heartbeatTimeoutMillis", 0i64)?);
    let applicant = Applicant {
        cluster: request.text("clusterName")?,
        name: request.text("brokerName")?,
        address: request.text("brokerAddr")?,
        id: request.int("brokerId")?,
        replication_address: optional_text(request, "haServerAddr")?.unwrap_or_default(),
        timeout: timeout_ms.ok().filter(|&ms| ms > 0).map(Duration::from_millis),
        // Only 5.x sends the field, and its value does not matter here.
        may_stand_in: request.field("enableActingMaster").is_some(),
        connection,
    };
    table.register(applicant, &registration(request)?.topic_config_serialize_wrapper, now);

    let mut reply = Reply::default();
    if let Some(master) = table.master(applicant.name).filter(|_| applicant.id != MASTER_ID) {
        reply.fields.push(("masterAddr", master.address.clone()));
        reply.fields.push(("haServerAddr", master.replication_address.clone()));
    }
    Ok(reply)
}

fn registration(request: &Command) -> Result<Registration, Refusal> {
    let refuse = |remark| Err(Refusal::new(Status::SYSTEM_ERROR, remark));
    if request.bool_or("compressed", false) {
        return refuse("compressed registration is not supported; set compressedRegister=false");
    }
    let checksum = request.int_or("bodyCrc32", 0i64)?;
    if checksum != 0 && checksum != i64::from(body_crc(request.body)) {
        return refuse("the body does not match its checksum, bodyCrc32");
    }
    if request.body.is_empty() {
        return Ok(Registration::default());
    }
    request.json_body("a broker's topic table")
}

fn compare_versions(
    table: &mut RouteTable,
    request: &Command,
    now: Instant,
) -> Result<Reply, Refusal> {
    let theirs: DataVersion = request.json_body("a data version")?;
    let replica = table.renew(request.text("brokerName")?, request.text("brokerAddr")?, now);
    let ours = replica.map(|replica| replica.version);
    Ok(Reply {
        fields: vec![("changed", (ours != Some(theirs)).to_string())],
        body: ours.map(|version| json!(version).to_string()).unwrap_or_default(),
    })
}

fn route(table: &RouteTable, request: &Command) -> Result<Reply, Refusal> {
    let topic = request.text("topic")?;
    let shares = table.route(topic).ok_or_else(|| {
        Refusal::new(Status::NO_TOPIC, format_args!("no registered broker has the topic {topic}"))
    })?;
    let standard = request.head.version >= STANDARD_JSON_SINCE
        || request.bool_or("acceptStandardJsonOnly", false);
    Ok(Reply::with_body(bodies::route(shares, if standard { Keys::Quoted } else { Keys::Bare })))
}

fn optional_text<'a>(request: &Command<'a>, name: &str) -> Result<Option<&'a str>, Refusal> {
    request.field(name).map(|_| request.text(name)).transpose()
}
