//! The requests that Apache's `mqadmin` sends to a controller.
//!
//! Apache numbers a broker's replicas from 1, the master among them. So do these replies, by the id
//! that each node has as a slave.

use std::time::Instant;

use serde_json::{Map, Value, json};

use super::service::Controller;
use crate::election::{Order, Record};
use crate::protocol::{Command, Refusal, RequestCode as Code, settings};

#[derive(Default)]
pub struct Reply {
    pub fields: Vec<(&'static str, String)>,
    pub body: String,
}

pub async fn serve(controller: &Controller, request: &Command<'_>) -> Result<Reply, Refusal> {
    let obey = async |order| {
        controller.check_leads()?;
        controller.obey(request.text("brokerName")?, order).await.map_err(Refusal::failed)
    };
    Ok(match request.code() {
        Code::CONTROLLER_METADATA => metadata(controller)?,
        Code::SYNC_STATE => {
            controller.check_leads()?;
            let names: Vec<String> = request.json_body("a list of brokers")?;
            let described = names.into_iter().filter_map(|name| {
                let record = controller.record(&name).filter(Record::is_on)?;
                Some((name.clone(), sync_state(controller, &name, &record)))
            });
            let table = Map::from_iter(described);
            Reply { body: json!({ "replicasInfoTable": table }).to_string(), ..Reply::default() }
        }
        Code::ELECT_MASTER => {
            let id = u32::try_from(request.int::<i64>("brokerId")?).ok();
            let record = obey(Order::Promote { id, force: false }).await?;
            let master = record.appointee().filter(|it| id.is_none_or(|id| id == it.slave_id));
            let master = master.ok_or_else(|| Refusal::failed("that node has not taken over"))?;
            let addresses =
                record.nodes.values().map(|it| (it.slave_id.to_string(), json!(it.address)));
            let fields = vec![
                ("masterBrokerId", master.slave_id.to_string()),
                ("masterAddress", master.address.clone()),
                ("masterEpoch", record.term.to_string()),
                ("syncStateSetEpoch", record.members_version.to_string()),
            ];
            Reply { fields, body: json!({ "brokerAddrs": Map::from_iter(addresses) }).to_string() }
        }
        Code::CLEAN_BROKER => {
            let usage = "name the stopped replicas to retire with -b; a broker's record stays";
            let ids =
                request.text("brokerControllerIdsToClean").map_err(|_| Refusal::invalid(usage))?;
            for id in ids.split(';') {
                obey(Order::Retire { id: id.trim().parse().map_err(|_| Refusal::invalid(usage))? })
                    .await?;
            }
            Reply::default()
        }
        Code::CONTROLLER_CONFIG => {
            let body = settings::write(&[
                ("controllerDLegerPeers", &peers(controller)),
                ("controllerDLegerSelfId", &name(controller.id)),
                ("enableElectUncleanMaster", &false),
            ]);
            Reply { body, ..Reply::default() }
        }
        Code::SET_CONTROLLER_CONFIG => {
            return Err(Refusal::failed(
                "a running controller has no settings to change; `ringmq cluster controllers` \
                 changes the group, and the brokers' flags say when to elect",
            ));
        }
        other => return Err(Refusal::unsupported(other)),
    })
}

fn name(controller: u64) -> String {
    format!("{controller:016x}")
}

fn peers(controller: &Controller) -> String {
    let voters = controller.state().voters.into_iter();
    Vec::from_iter(voters.map(|(id, address)| format!("{}-{address}", name(id)))).join(";")
}

fn metadata(controller: &Controller) -> Result<Reply, Refusal> {
    let state = controller.state();
    let leader = state.voters.iter().find(|(_, address)| Some(*address) == state.leader.as_ref());
    let (&id, address) = leader.ok_or_else(|| Refusal::failed("the controllers have no leader"))?;
    let fields = vec![
        ("group", state.quorum.map(|it| name(it.0)).unwrap_or_default()),
        ("controllerLeaderId", name(id)),
        ("controllerLeaderAddress", address.clone()),
        ("isLeader", state.is_leader.to_string()),
        ("peers", peers(controller)),
    ];
    Ok(Reply { fields, ..Reply::default() })
}

fn sync_state(controller: &Controller, broker: &str, record: &Record) -> Value {
    let (supervisor, now) = (controller.supervisor.borrow(), Instant::now());
    let replicas = |are_members| {
        let nodes =
            record.nodes.iter().filter(|(id, _)| record.members.contains(id) == are_members);
        Vec::from_iter(nodes.map(|(&id, node)| {
            json!({
                "brokerName": broker,
                "brokerId": node.slave_id,
                "brokerAddress": node.address,
                "alive": supervisor.live(broker, id, now).is_some(),
            })
        }))
    };
    json!({
        "masterBrokerId": record.appointee().map(|it| it.slave_id),
        "masterAddress": record.appointee().map(|it| &it.address),
        "masterEpoch": record.term,
        "syncStateSetEpoch": record.members_version,
        "inSyncReplicas": replicas(true),
        "notInSyncReplicas": replicas(false),
    })
}
