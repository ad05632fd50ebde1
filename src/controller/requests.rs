//! Turns a request to a controller into its reply.

use std::net::SocketAddr;
use std::rc::Rc;

use serde::Serialize;
use serde_json::json;

use super::apache;
use super::raft::{self, Rpc};
use super::service::{Controller, Known};
use crate::access::gate;
use crate::election::{ConnectionId, Order, Status as NodeStatus};
use crate::protocol::{Command, FrameWriter, Refusal, RequestCode as Code, Status};
use crate::store::replica::ControllerGroupId;

/// A manual master's status has its roster.
const MAX_STATUS_BYTES: usize = 8 << 10;

/// One connection.
pub struct Caller {
    pub id: ConnectionId,
    pub address: SocketAddr,
    /// The broker of the node that reports over it.
    pub broker: Option<String>,
}

/// Serves `request`, and returns the frame of the reply, which is empty if none is due.
pub async fn answer(
    controller: &Rc<Controller>,
    caller: &mut Caller,
    request: &Command<'_>,
) -> Vec<u8> {
    let mut out = Vec::new();
    if request.head.is_reply() {
        return out;
    }
    match serve(controller, caller, request).await {
        Ok(_) if request.head.is_one_way() => {}
        Ok(apache::Reply { fields, body }) => {
            let frame = FrameWriter::new(&mut out, request.head.reply(Status::SUCCESS));
            fields
                .iter()
                .fold(frame, |frame, (name, it)| frame.text(name, it))
                .finish(body.as_bytes());
        }
        Err(refusal) => refusal.write(request.head, &mut out),
    }
    out
}

async fn serve(
    controller: &Rc<Controller>,
    caller: &mut Caller,
    request: &Command<'_>,
) -> Result<apache::Reply, Refusal> {
    let security = &controller.security;
    if let Some(rules) = security.rules() {
        let verdict = rules.authenticate(request).and_then(|it| gate::at_controller(it, request));
        verdict.inspect_err(|why| security.note_denial(request, caller.address, why))?;
    }
    let known = || {
        Ok::<Known, Refusal>((
            ControllerGroupId(unsigned(request, "quorum")?),
            unsigned(request, "version")?,
        ))
    };
    let (from, is_checked) = (caller.address, security.rules().is_some());
    let note = |what: &str| {
        tracing::info!("{what}, as {} has asked", gate::asker(request, from, is_checked))
    };
    Ok(match request.code() {
        Code::RAFT if unsigned(request, "to")? != controller.id => {
            return Err(Refusal::failed("another controller has this address now"));
        }
        Code::RAFT => {
            let rpc: Rpc = request.json_body("a call of Raft")?;
            body(raft::serve(&controller.raft, rpc).await.map_err(Refusal::failed)?)
        }
        Code::REPORT_STATUS if request.body.len() > MAX_STATUS_BYTES => {
            return Err(Refusal::invalid("a node's status has a limit of 8 KiB"));
        }
        Code::REPORT_STATUS => {
            let status: NodeStatus = request.json_body("a node's status")?;
            if *caller.broker.get_or_insert_with(|| status.broker.clone()) != status.broker {
                return Err(Refusal::invalid("a connection carries the statuses of one broker"));
            }
            body(controller.hear(status, caller.id, known()?))
        }
        Code::AWAIT_RECORD => {
            body(controller.await_record(request.text("broker")?, known()?).await)
        }
        Code::CONTROLLER_STATE => body(controller.state()),
        Code::ORDER => {
            let (broker, order) =
                (request.text("broker")?, request.json_body::<Order>("an order")?);
            controller.check_leads()?;
            let record = controller.obey(broker, order).await.map_err(Refusal::failed)?;
            note(&format!("broker {broker:?}: obeyed {order:?}"));
            body(record)
        }
        code @ (Code::ADD_CONTROLLER | Code::REMOVE_CONTROLLER) => {
            let (address, adds) = (request.text("address")?, code == Code::ADD_CONTROLLER);
            controller.check_leads()?;
            let changed =
                if adds { controller.add(address).await } else { controller.remove(address).await };
            changed.map_err(Refusal::failed)?;
            note(&format!("{} the controller {address:?}", if adds { "added" } else { "removed" }));
            body(())
        }
        _ => apache::serve(controller, request).await?,
    })
}

fn body(value: impl Serialize) -> apache::Reply {
    apache::Reply { fields: Vec::new(), body: json!(value).to_string() }
}

/// Ids take all 64 bits, which the protocol's signed numbers lack.
fn unsigned(request: &Command, name: &str) -> Result<u64, Refusal> {
    request.text(name)?.parse().map_err(|_| Refusal::invalid(format_args!("{name} is no number")))
}
