//! The requests between a broker's replicas, and of the tools that manage them.

use serde_json::json;

use super::asker::asker;
use super::response::{Response, Served};
use crate::broker::api::Peer;
use crate::broker::features::replication::{Hello, Progress, Report, Request, Role, SlaveState};
use crate::broker::services::replication::ReplicationService;
use crate::client;
use crate::message::LogOffset;
use crate::protocol::{Command, Refusal, RequestCode as Code};
use crate::store::replica::{Cursor, Outline};

pub fn fetch(request: &Command) -> Result<Cursor, Refusal> {
    Ok(Cursor { frame: LogOffset(request.int("from")?), skip: request.int("skip")? })
}

pub fn confirm(request: &Command) -> Result<Progress, Refusal> {
    let offset = |name| request.int(name).map(LogOffset);
    Ok(Progress { written: offset("written")?, durable: offset("durable")?, flaw: None })
}

/// Apache's tools send a deletion to every replica, in any order, and stop at a refusal. So a slave
/// passes a deletion on to its master.
pub fn is_for_replication(code: Code, replication: &ReplicationService) -> bool {
    let is_deletion = matches!(code, Code::DELETE_TOPIC | Code::DELETE_GROUP);
    matches!(code, Code::HA_STATUS | Code::BROKER_EPOCH)
        || code.is_between_replicas()
        || (is_deletion && replication.role.is_slave())
}

pub async fn serve(replication: &ReplicationService, peer: &Peer, request: &Command<'_>) -> Served {
    replication.check_is_open()?;
    let done = |()| Response::default();
    let ask = async |request| replication.request(request).await.map(drop);
    Ok(match request.code() {
        Code::REPLICA_STATE => Response::json(replication.report().await),
        Code::HA_STATUS => ha_status(&replication.report().await),
        Code::FOLLOW => {
            let mut hello: Hello = request.json_body("a greeting")?;
            hello.address = hello.long_address.take().unwrap_or(hello.address);
            Response::json(replication.greet(peer, hello).await?)
        }
        Code::SNAPSHOT => Response::json(&replication.snapshot(peer).await?.manifest),
        Code::SNAPSHOT_PIECE => {
            let (part, position) = (request.int("part")?, request.int("position")?);
            Response::body(replication.piece(peer, part, position).await?)
        }
        Code::HAND_OVER_OFFSETS => {
            done(replication.take_offsets(peer, request.json_body("a list of offsets")?).await?)
        }
        Code::FENCE => {
            ask(Request::Fence(request.int("term")?)).await?;
            Response::json(replication.report().await)
        }
        Code::PROMOTE => {
            let term = request.int("term")?;
            ask(Request::Promote(term)).await?;
            tracing::info!("promoted to be the master of term {term}, by {}", asker(peer, request));
            Response::default()
        }
        Code::RETIRE => {
            let id = request.int("id")?;
            ask(Request::Retire(id)).await?;
            tracing::info!("retired slave {id}, by {}", asker(peer, request));
            Response::default()
        }
        Code::GO_ALONE => {
            ask(Request::GoAlone).await?;
            let asker = asker(peer, request);
            tracing::warn!("going on with one copy until a slave has caught up, by {asker}");
            Response::default()
        }
        Code::RELEASE => {
            ask(Request::Release).await?;
            tracing::warn!("taken from its controllers, by {}", asker(peer, request));
            Response::default()
        }
        Code::BROKER_EPOCH => epoch(&replication.report().await, &replication.config.cluster)?,
        code @ (Code::DELETE_TOPIC | Code::DELETE_GROUP) => {
            let fields = ["topic", "groupName", "cleanOffset"].into_iter();
            let fields = fields.filter_map(|name| Some((name, request.text(name).ok()?)));
            let deletion = client::request::Request::new(code);
            done(replication.pass_on(&fields.fold(deletion, |it, (k, v)| it.field(k, v))).await?)
        }
        code => return Err(Refusal::unsupported(code)),
    })
}

/// A node's report in the shape that `mqadmin haStatus` reads.
fn ha_status(report: &Report) -> Response {
    let (end, upstream) = (report.outline.end.offset, &report.upstream);
    let is_master = report.role() != Role::Slave;
    let connection = |slave: &SlaveState| {
        json!({
            "addr": slave.address,
            "slaveAckOffset": slave.confirmed,
            "diff": slave.lag_bytes,
            "inSync": slave.is_in_step,
            "transferredByteInSecond": slave.bytes_per_second,
            "transferFromWhere": slave.from,
        })
    };
    Response::json(json!({
        "master": is_master,
        "masterCommitLogMaxOffset": if is_master { end.0 } else { 0 },
        "inSyncSlaveNums": report.slaves.iter().filter(|slave| slave.is_in_step).count(),
        "haConnectionInfo": Vec::from_iter(report.slaves.iter().map(connection)),
        "haClientRuntimeInfo": {
            "masterAddr": upstream.master,
            "transferredByteInSecond": upstream.bytes_per_second,
            "maxOffset": end,
            "lastReadTimestamp": upstream.heard_at,
            "lastWriteTimestamp": upstream.confirmed_at,
            "activated": upstream.master.is_some() && upstream.problem.is_none(),
        },
    }))
}

/// What `mqadmin getBrokerEpoch` reads. A log does not keep where each term began, so the one epoch
/// is that of the last frame, from the start of its run.
fn epoch(report: &Report, cluster: &str) -> Served {
    if report.state.control.is_none() {
        return Err(Refusal::failed("failover is off for this broker, so it has no epochs"));
    }
    let Outline { end, history, .. } = &report.outline;
    let start = history.runs.last().map(|it| it.start).unwrap_or_default();
    Ok(Response::json(json!({
        "clusterName": cluster,
        "brokerName": report.name,
        "brokerId": report.state.id,
        "maxOffset": end.offset,
        "epochList": [{ "epoch": end.term, "startOffset": start, "endOffset": end.offset }],
    })))
}
