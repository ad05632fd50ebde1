//! Turns a request into a change to the route table, or a look-up in it, and a reply.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::bodies::{self, Keys};
use super::table::{Applicant, ConnectionId, MASTER_ID, RouteTable};
use super::values::{Contents, Values};
use crate::access::{Security, gate};
use crate::protocol::bodies::{DataVersion, Registration, TopicConfig, body_crc, from_fastjson};
use crate::protocol::{
    Command, FrameWriter, MAX_FRAME_BYTES, Refusal, RequestCode, Status, perm, settings,
};

/// Release 4.9.4, the first whose clients are sent standard JSON without asking for it.
const STANDARD_JSON_SINCE: i32 = 401;
/// The namespace that says, for each ordered topic, how many queues it has on each broker.
const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";
const ORDER_SETTING: &str = "orderMessageEnable";
// Bits of a topic's `topicSysFlag`.
const UNIT: i32 = 1;
const UNIT_SUBSCRIBED: i32 = 2;

/// All that a name server knows.
pub struct State {
    pub address: SocketAddr,
    pub table: RefCell<RouteTable>,
    pub values: Values,
    pub security: Arc<Security>,
}

#[derive(Debug, Default)]
struct Reply {
    fields: Vec<(&'static str, String)>,
    body: String,
}

impl Reply {
    fn with_body(body: String) -> Self {
        Self { fields: Vec::new(), body }
    }

    fn with_field(name: &'static str, value: impl ToString) -> Self {
        Self { fields: vec![(name, value.to_string())], body: String::new() }
    }
}

/// Serves `request`, and appends the reply to `out` if one is due.
pub async fn answer(
    state: &State,
    connection: ConnectionId,
    request: &Command<'_>,
    now: Instant,
    out: &mut Vec<u8>,
) {
    // The name server asks nothing, so a reply answers nothing.
    if request.head.is_reply() {
        return;
    }
    let reply = match serve(state, connection, request, now).await {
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

async fn serve(
    state: &State,
    connection: ConnectionId,
    request: &Command<'_>,
    now: Instant,
) -> Result<Reply, Refusal> {
    if let Some(rules) = state.security.rules() {
        gate::at_name_server(rules.authenticate(request)?, request)?;
    }
    let owned = |name| request.text(name).map(str::to_owned);
    let written = match request.code() {
        RequestCode::PUT_VALUE => {
            let (namespace, key, value) = (owned("namespace")?, owned("key")?, owned("value")?);
            state.values.edit(move |all| all.put(&namespace, &key, &value)).await
        }
        RequestCode::DELETE_VALUE => {
            let (namespace, key) = (owned("namespace")?, owned("key")?);
            state.values.edit(move |all| all.delete(&namespace, &key)).await
        }
        RequestCode::SET_NAME_SERVER_CONFIG => {
            let value = settings::sole_update(request.body, ORDER_SETTING)?;
            let value = value.parse().map_err(|_| {
                Refusal::invalid(format_args!("{ORDER_SETTING} is {value:?}, not true or false"))
            })?;
            state.values.edit(move |all| all.order_message_enable = value).await
        }
        _ => return serve_from_memory(state, connection, request, now),
    };
    written.map(|()| Reply::default())
}

fn serve_from_memory(
    state: &State,
    connection: ConnectionId,
    request: &Command,
    now: Instant,
) -> Result<Reply, Refusal> {
    let (table, values) = (&mut *state.table.borrow_mut(), &*state.values.current());
    Ok(match request.code() {
        RequestCode::REGISTER_BROKER => Reply {
            body: listing(values, ORDER_NAMESPACE).unwrap_or_default(),
            ..register(table, connection, request, now)?
        },
        RequestCode::UNREGISTER_BROKER => {
            table.unregister(request.text("brokerName")?, request.text("brokerAddr")?);
            Reply::default()
        }
        RequestCode::BROKER_HEARTBEAT => {
            table.renew(request.text("brokerName")?, request.text("brokerAddr")?, now);
            Reply::default()
        }
        RequestCode::QUERY_DATA_VERSION => compare_versions(table, request, now)?,
        RequestCode::ROUTE => route(table, values, request)?,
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
        _ => serve_tool(state.address, table, values, request)?,
    })
}

fn serve_tool(
    address: SocketAddr,
    table: &mut RouteTable,
    values: &Contents,
    request: &Command,
) -> Result<Reply, Refusal> {
    let flagged = |mask: i32, bits: i32| {
        Reply::with_body(bodies::topic_list(&table.flagged(|flag| flag & mask == bits)))
    };
    let absent = |what| Refusal::new(Status::NOT_FOUND, format_args!("there is no such {what}"));
    let (read, write) = (i32::from(perm::READ), i32::from(perm::WRITE));
    Ok(match request.code() {
        RequestCode::UNIT_TOPICS => flagged(UNIT, UNIT),
        RequestCode::UNIT_SUBSCRIBED_TOPICS => flagged(UNIT_SUBSCRIBED, UNIT_SUBSCRIBED),
        RequestCode::ONLY_UNIT_SUBSCRIBED_TOPICS => {
            flagged(UNIT | UNIT_SUBSCRIBED, UNIT_SUBSCRIBED)
        }
        RequestCode::REPLICAS => {
            let (cluster, name) = (request.text("clusterName")?, request.text("brokerName")?);
            Reply::with_body(bodies::replicas(cluster, name, table.broker(name)))
        }
        RequestCode::REGISTER_TOPIC => register_topic(table, request)?,
        RequestCode::WIPE_WRITE_PERM => {
            let count = table.change_perm(request.text("brokerName")?, |perm| perm & !write);
            Reply::with_field("wipeTopicCount", count)
        }
        RequestCode::ADD_WRITE_PERM => {
            let count = table.change_perm(request.text("brokerName")?, |perm| perm | read | write);
            Reply::with_field("addTopicCount", count)
        }
        RequestCode::GET_VALUE => {
            let value = values.get(request.text("namespace")?, request.text("key")?);
            Reply::with_field("value", value.ok_or_else(|| absent("key"))?)
        }
        RequestCode::LIST_VALUES => {
            let body = listing(values, request.text("namespace")?);
            Reply::with_body(body.ok_or_else(|| absent("namespace"))?)
        }
        RequestCode::NAME_SERVER_CONFIG => Reply::with_body(settings::write(&[
            ("bindAddress", &address.ip()),
            ("listenPort", &address.port()),
            (ORDER_SETTING, &values.order_message_enable),
            ("supportActingMaster", &false),
        ])),
        other => return Err(Refusal::unsupported(other)),
    })
}

fn listing(values: &Contents, namespace: &str) -> Option<String> {
    values.namespaces.get(namespace).map(|table| json!({ "table": table }).to_string())
}

fn register_topic(table: &mut RouteTable, request: &Command) -> Result<Reply, Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Route {
        queue_datas: Vec<Share>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Share {
        broker_name: String,
        #[serde(flatten)]
        config: TopicConfig,
    }
    let topic = request.text("topic")?;
    let failed = |remark| Refusal::new(Status::SYSTEM_ERROR, remark);
    let route: Route = from_fastjson(request.body)
        .map_err(|error| failed(format!("the body is not a route: {error}")))?;
    if let Some(share) = route.queue_datas.iter().find(|it| table.broker(&it.broker_name).is_none())
    {
        return Err(failed(format!("the broker {} is not registered", share.broker_name)));
    }
    route.queue_datas.iter().for_each(|it| table.put_share(topic, &it.broker_name, &it.config));
    Ok(Reply::default())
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

fn route(table: &RouteTable, values: &Contents, request: &Command) -> Result<Reply, Refusal> {
    let topic = request.text("topic")?;
    let shares = table.route(topic).ok_or_else(|| {
        Refusal::new(Status::NO_TOPIC, format_args!("no registered broker has the topic {topic}"))
    })?;
    let standard = request.head.version >= STANDARD_JSON_SINCE
        || request.bool_or("acceptStandardJsonOnly", false);
    let keys = if standard { Keys::Quoted } else { Keys::Bare };
    let order = values.get(ORDER_NAMESPACE, topic).filter(|_| values.order_message_enable);
    Ok(Reply::with_body(bodies::route(shares, keys, order)))
}

fn optional_text<'a>(request: &Command<'a>, name: &str) -> Result<Option<&'a str>, Refusal> {
    request.field(name).map(|_| request.text(name)).transpose()
}
