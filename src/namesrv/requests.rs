//! Turns a request into a change to the route table, or a look-up in it, and a reply.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::accounts::Accounts;
use super::bodies::{self, Keys};
use super::registration::{self, optional_text};
use super::table::{Broker, ConnectionId, Listing, MASTER_ID, RouteTable};
use super::unsent::Unsent;
use super::values::{Contents, Values};
use crate::access::{Security, gate};
use crate::message::perm;
use crate::protocol::bodies::{
    DataVersion, TopicConfig, from_fastjson, registration_field as field,
};
use crate::protocol::signature::ACCESS_KEY;
use crate::protocol::{
    Command, FrameWriter, MAX_FRAME_BYTES, Refusal, RequestCode, Status, settings,
};
use crate::watch::logs::audit;

/// Release 4.9.4, the first whose clients are sent standard JSON without asking for it.
const STANDARD_JSON_SINCE: i32 = 401;
/// The namespace that says, for each ordered topic, how many queues it has on each broker.
const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";
const ORDER_SETTING: &str = "orderMessageEnable";
/// Set by a client that wants only the brokers of its own zone.
const ZONE_MODE: &str = "__ZONE_MODE";
/// How often a route that waits for a new master looks for it.
const LOOK_EVERY: Duration = Duration::from_millis(10);
// Bits of a topic's `topicSysFlag`.
const UNIT: i32 = 1;
const UNIT_SUBSCRIBED: i32 = 2;

/// All that a name server knows.
pub struct State {
    pub address: SocketAddr,
    pub table: RefCell<RouteTable>,
    pub accounts: RefCell<Accounts>,
    pub values: Values,
    pub unsent: Unsent,
    pub security: Arc<Security>,
}

#[derive(Debug, Default)]
struct Reply {
    fields: Vec<(&'static str, String)>,
    body: String,
}

type Served = Result<Reply, Refusal>;

impl Reply {
    fn with_body(body: String) -> Self {
        Self { fields: Vec::new(), body }
    }

    fn with_field(name: &'static str, value: impl ToString) -> Self {
        Self { fields: vec![(name, value.to_string())], body: String::new() }
    }
}

/// Serves `request`, and returns the frame of the reply, which is empty if none is due.
pub async fn answer(
    state: &State,
    connection: ConnectionId,
    from: SocketAddr,
    request: &Command<'_>,
) -> Vec<u8> {
    let mut out = Vec::new();
    // The name server asks nothing, so a reply answers nothing.
    if request.head.is_reply() {
        return out;
    }
    match serve(state, connection, from, request)
        .await
        .inspect(|_| note_change(state, from, request))
    {
        Ok(_) if request.head.is_one_way() => {}
        Ok(reply) => {
            let frame = FrameWriter::new(&mut out, request.head.reply(Status::SUCCESS));
            let frame = reply.fields.iter().fold(frame, |frame, (name, it)| frame.text(name, it));
            frame.finish(reply.body.as_bytes());
        }
        Err(refusal) => refusal.write(request.head, &mut out),
    }
    if out.len() > MAX_FRAME_BYTES {
        out.clear();
        let refusal = Refusal::failed("the reply would exceed the frame limit of 16 MiB");
        refusal.write(request.head, &mut out);
    }
    out
}

async fn serve(
    state: &State,
    connection: ConnectionId,
    from: SocketAddr,
    request: &Command<'_>,
) -> Served {
    if let Some(file) = state.security.rules().filter(|rules| !rules.is_public(request)) {
        let accounts = state.accounts.borrow();
        let rules = accounts.rules_for(&file, request.field(ACCESS_KEY));
        let verdict = rules.authenticate(request).and_then(|it| gate::at_name_server(it, request));
        verdict.inspect_err(|why| state.security.note_denial_by(rules, request, from, why))?;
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
        RequestCode::REGISTER_ACCOUNTS => register_accounts(state, connection, request),
        RequestCode::ROUTE => {
            let topic = request.text("topic")?;
            while state.table.borrow().awaits_master(topic, Instant::now()) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
            return serve_from_memory(state, connection, request);
        }
        _ => return serve_from_memory(state, connection, request),
    };
    written.map(|()| Reply::default())
}

/// A request without a body only asks whether accounts are wanted.
fn register_accounts(
    state: &State,
    connection: ConnectionId,
    request: &Command,
) -> Result<(), Refusal> {
    if state.security.rules().is_none() {
        return Err(Refusal::new(Status::NOT_SUPPORTED, "this name server has no --access"));
    } else if !request.body.is_empty() {
        let users = serde_json::from_slice(request.body);
        let users = users.map_err(|_| Refusal::invalid("the body is not a list of accounts"))?;
        state.accounts.borrow_mut().replace(connection, users);
    }
    Ok(())
}

fn note_change(state: &State, from: SocketAddr, request: &Command) {
    let field = |name| request.text(name).unwrap_or_default();
    let what = match request.code() {
        RequestCode::PUT_VALUE => format!("set the key {} of {}", field("key"), field("namespace")),
        RequestCode::DELETE_VALUE => {
            format!("deleted the key {} of {}", field("key"), field("namespace"))
        }
        RequestCode::SET_NAME_SERVER_CONFIG => format!("set {ORDER_SETTING}"),
        RequestCode::DELETE_ROUTE => format!("deleted the route of {}", field("topic")),
        RequestCode::REGISTER_TOPIC => format!("set the route of {}", field("topic")),
        RequestCode::WIPE_WRITE_PERM => format!("closed {} to sends", field("brokerName")),
        RequestCode::ADD_WRITE_PERM => format!("opened {} to sends", field("brokerName")),
        _ => return,
    };
    audit(format_args!("{what}"), &gate::asker(request, from, state.security.rules().is_some()));
}

fn serve_from_memory(state: &State, connection: ConnectionId, request: &Command) -> Served {
    let now = Instant::now();
    let (table, values) = (&mut *state.table.borrow_mut(), &*state.values.current());
    Ok(match request.code() {
        RequestCode::REGISTER_BROKER => register(table, values, connection, request, now)?,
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
        RequestCode::CLUSTER_INFO => {
            let lost = request.bool_or("withLost", false).then_some(&table.lost);
            Reply::with_body(bodies::cluster_info(&table.brokers(), lost))
        }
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
) -> Served {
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
        RequestCode::FORGET_BROKER => {
            table.set_may_leave(request.text("brokerName")?, request.bool_or("forget", true));
            Reply::default()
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

fn register_topic(table: &mut RouteTable, request: &Command) -> Served {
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
    let route: Route = from_fastjson(request.body)
        .map_err(|error| Refusal::failed(format_args!("the body is not a route: {error}")))?;
    let shares = route.queue_datas.iter().map(|it| (&*it.broker_name, (&it.config).into()));
    table.put_shares(topic, &Vec::from_iter(shares)).map_err(Refusal::failed)?;
    Ok(Reply::default())
}

fn register(
    table: &mut RouteTable,
    values: &Contents,
    connection: ConnectionId,
    request: &Command,
    now: Instant,
) -> Served {
    let registrant = registration::registrant(request, connection)?;
    table.register(registrant, &registration::topics(request)?, now).map_err(Refusal::failed)?;

    let mut reply = match registrant.listing {
        // Only RingMQ's broker states its listing, and that broker has no use for the table of
        // ordered topics.
        Listing::Stated { .. } => Reply::with_field(field::REMOVES_TOPICS, true),
        Listing::Unstated => Reply::with_body(listing(values, ORDER_NAMESPACE).unwrap_or_default()),
    };
    let master = table.broker(registrant.name).and_then(Broker::master);
    if let Some(master) = master.filter(|_| registrant.id != MASTER_ID) {
        reply.fields.push(("masterAddr", master.address.clone()));
        reply.fields.extend(master.replication_address.clone().map(|it| ("haServerAddr", it)));
    }
    Ok(reply)
}

fn compare_versions(table: &mut RouteTable, request: &Command, now: Instant) -> Served {
    let theirs: DataVersion = request.json_body("a data version")?;
    let replica = table.renew(request.text("brokerName")?, request.text("brokerAddr")?, now);
    // A broker that has registered only a change must follow it with all its topics.
    let ours = replica.filter(|replica| replica.is_complete).map(|replica| replica.version);
    Ok(Reply {
        fields: vec![("changed", (ours != Some(theirs)).to_string())],
        body: ours.map(|version| json!(version).to_string()).unwrap_or_default(),
    })
}

fn route(table: &RouteTable, values: &Contents, request: &Command) -> Served {
    let topic = request.text("topic")?;
    let shares = table.route(topic).ok_or_else(|| {
        Refusal::new(Status::NO_TOPIC, format_args!("no registered broker has the topic {topic}"))
    })?;
    let standard = request.head.version >= STANDARD_JSON_SINCE
        || request.bool_or("acceptStandardJsonOnly", false);
    let keys = if standard { Keys::Quoted } else { Keys::Bare };
    let order = values.get(ORDER_NAMESPACE, topic).filter(|_| values.order_message_enable);
    let zone = optional_text(request, field::ZONE)?.filter(|_| request.bool_or(ZONE_MODE, false));
    let shares = shares.filter(|(broker, _)| zone.is_none_or(|zone| serves_zone(broker, zone)));
    let with_grpc = request.bool_or(field::WITH_GRPC, false);
    Ok(Reply::with_body(bodies::route(shares, keys, order, with_grpc)))
}

/// A broker without a master serves every zone, so that what its slaves hold is still consumed. So
/// does a broker without a zone, such as an earlier release's during an upgrade.
fn serves_zone(broker: &Broker, zone: &str) -> bool {
    broker.master().is_none() || broker.zone.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(zone))
}
